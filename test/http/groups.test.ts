import { firstValueFrom } from "rxjs";
import { Value } from "typebox/value";
import { beforeAll, expect, test } from "vitest";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { describedPaths } from "./description.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

/** A tenant whose book `orders` has the records 0, 1 and 2, with the SDK's handles on both. */
async function shop() {
  const tenant = await gateway.tenant();
  const client = await localClient(gateway.service, gateway.admin);
  defer(() => client.close());
  const { first } = await tenant.append(...[0, 1, 2].map((data) => ({ key: "k", data })));
  return { ...tenant, first, sdk: client.tenant(tenant.name), orders: client.tenant(tenant.name).book("orders") };
}

const make = (source, name, options?) => consumerGroup(source, name, options).create();

test("a group shows its lag and members, and a running one is rewound by seq and by time", async () => {
  const { book, orders, first, append } = await shop();
  const path = `${book}/groups/billing`;
  await make(orders, "billing", { partitions: 2 });
  expect(await gateway.must("GET", path)).toMatchObject({ name: "billing", book: "orders", lag: 3, members: [] });

  const seen: unknown[] = [];
  consumerGroup(orders, "billing", { member: "till" })
    .consume(({ data }) => seen.push(data))
    .subscribe();
  const caughtUp = (count: number) =>
    until(`${count} records`, async () => seen.length >= count && (await gateway.must("GET", path)).lag === 0);
  await caughtUp(3);
  const shown = await gateway.must("GET", path);
  expect(shown.members).toMatchObject([{ name: "till", partitions: [0, 1] }]);
  expect(shown.partitions).toMatchObject([0, 1].map((partition) => ({ partition, owner: shown.members[0].id })));
  const described = (await describedPaths(gateway))["/v1/tenants/{tenant}/groups/{name}"];
  expect(Value.Errors(described.get.responses[200].content["application/json"].schema, shown)).toEqual([]);

  expect(await gateway.must("POST", `${path}/rewind`, { after: first })).toEqual({ cursor: first });
  await caughtUp(5);
  const { time } = await append({ key: "k", data: 3 });
  await caughtUp(6);
  await gateway.must("POST", `${path}/rewind`, { since: time });
  await caughtUp(7);
  expect(seen).toEqual([0, 1, 2, 1, 2, 3, 3]);
});

test("a tenant's list has the groups of all its books, in pages, as far as the token reaches", async () => {
  const { path, book, sdk, orders, token } = await shop();
  await sdk.book("orders/eu").create();
  await make(orders, "a/b é");
  await make(orders, "__proto__");
  await make(sdk.book("orders/eu"), "vat");
  await make(sdk, "audit");
  await make(sdk, "audit", { bookPrefix: "orders/" });
  await firstValueFrom(processor(orders, "totals").run((_record, step) => step.state.set(1)));
  const label = ({ name, book, bookPrefix }) => `${book ?? `${bookPrefix ?? ""}*`} ${name}`;

  const pages = [await gateway.must("GET", `${path}/groups?limit=2`)];
  for (let next; (next = pages.at(-1).next);) {
    pages.push(await gateway.must("GET", `${path}/groups?limit=2&after=${encodeURIComponent(next)}`));
  }
  expect(pages.map(({ groups }) => groups.map(label))).toEqual([
    ["* audit", "orders __proto__"],
    ["orders a/b é", "orders/* audit"],
    ["orders/eu vat"],
  ]);
  expect((await gateway.must("GET", `${book}/groups`)).groups.map(label)).toEqual(["orders __proto__", "orders a/b é"]);
  expect((await gateway.must("GET", `${path}/processors`)).processors.map(label)).toEqual(["orders totals"]);
  expect(await gateway.must("GET", `${book}/groups/${encodeURIComponent("a/b é")}`)).toMatchObject({ lag: 3 });
  expect(await gateway.must("GET", `${path}/groups/audit`)).toMatchObject({ lag: 3 });
  expect(await gateway.must("GET", `${path}/groups/audit?bookPrefix=orders/`)).toMatchObject({ lag: 0 });

  const narrow = await token({ bookPrefix: "orders/" });
  const { groups } = (await gateway.ask("GET", `${path}/groups`, narrow)).body;
  expect(groups.map(label)).toEqual(expect.arrayContaining(["orders/* audit", "orders/eu vat"]));
  expect(groups.map(label)).not.toContain("* audit");
  expect((await gateway.ask("GET", `${path}/groups/audit`, narrow)).body).toMatchObject({ bookPrefix: "orders/" });
});

test.each([
  [["read"], ["list", "show"]],
  [["append"], []],
  [["consume"], ["list", "show", "rewind"]],
  [undefined, ["list", "show", "rewind", "delete"]],
])("the scopes %j allow %j and no more", async (scopes, allowed) => {
  const tenant = await shop();
  await make(tenant.orders, "g");
  const { token } = await tenant.token({ scopes });
  const attempts: Record<string, [string, string, object?]> = {
    list: ["GET", ""],
    show: ["GET", "/g"],
    rewind: ["POST", "/g/rewind", { after: 0 }],
    delete: ["DELETE", "/g"],
  };
  for (const [name, [method, path, body]] of Object.entries(attempts)) {
    const reply = await gateway.ask(method, `${tenant.book}/groups${path}`, { token, body });
    expect(reply.body.code, name).toBe(allowed.includes(name) ? undefined : "forbidden");
  }
  expectProblem(await gateway.ask("GET", "/v1/tenants/other/groups", { token }), "forbidden");
});

test("bad requests are refused, and make or move nothing", async () => {
  const { path, book, orders } = await shop();
  await make(orders, "g");
  const rewind = (body: object) => gateway.ask("POST", `${book}/groups/g/rewind`, { body });
  const time = "2030-01-01T00:00:00Z";
  for (const body of [{}, { after: 1, since: time }, { after: "1" }, { after: -1 }, { since: "now" }, { name: "h" }]) {
    expectProblem(await rewind(body), "invalid");
  }
  expectProblem(await rewind({ after: 2 ** 50 }), "stale_cursor");
  expectProblem(await gateway.ask("GET", `${book}/groups?bookPrefix=o`), "invalid", { field: "bookPrefix" });
  expectProblem(await gateway.ask("GET", `${book}/groups/%00`), "invalid");
  expectProblem(await gateway.ask("GET", `${book}/groups/g`, { token: null }), "unauthenticated");
  for (const missing of [`${book}/groups/h`, `${book}/processors/g`, `${path}/groups/g`, `${book}s/groups/g`]) {
    for (const method of ["GET", "DELETE"]) expectProblem(await gateway.ask(method, missing), "not_found");
  }
  expectProblem(await gateway.ask("GET", `${book}s/groups`), "not_found");
  expectProblem(await gateway.ask("POST", `${book}/groups/h/rewind`, { body: { after: 0 } }), "not_found");
  expect((await gateway.must("GET", `${path}/groups`)).groups).toMatchObject([{ name: "g" }]);
  expect(await gateway.must("GET", `${book}/groups/g`)).toMatchObject({ lag: 3 });
});

test("deleting a processor leaves its outputs and none of its bookkeeping", async () => {
  const { path, book, orders } = await shop();
  const copier = processor(orders, "copy");
  await firstValueFrom(copier.run(({ data }, step) => step.emit({ book: "copies", data })));
  await copier.close();
  await gateway.must("DELETE", `${book}/processors/copy`);
  const { books } = await gateway.must("GET", `${path}/books?hidden=true`);
  expect(books).toMatchObject([{ name: "copies" }, { name: "orders" }]);
});
