import { beforeAll, expect, test } from "vitest";
import type { Client, ServiceTokenSettings } from "../../packages/sdk/index.ts";
import { sharedBookName } from "../../packages/wire/shared-books.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf } from "../client/records.ts";
import { clientOf } from "../forgetting/disk.ts";
import { type Gateway, startGateway } from "../http/gateway.ts";

let gateway: Gateway;
let admin: Client;

const clientAs = (token: string) => clientOf({ url: gateway.url, token });

async function servicesAs(settings: ServiceTokenSettings) {
  return (await clientAs((await admin.tokens.create(settings)).token)).tenant("$services");
}

const outcome = (work: Promise<unknown>) =>
  work.then(
    () => "ok",
    ({ code }) => code,
  );

beforeAll(async () => {
  gateway = await startGateway({}, "with lanes");
  admin = await clientAs(gateway.admin);
});

test("$services is made on first use, has ordinary books, and no default quota holds for it", async () => {
  await admin.updateDefaults({ quota: { books: 0, storedBytes: 0, appendRecordsPerSecond: 0, subscriptions: 0 } });
  defer(() => admin.updateDefaults({ quota: null }));
  const services = admin.tenant("$services");
  const book = services.book("first/$group/g/$tenants/");
  const made = await Promise.all([book.create(), book.create()]);
  expect(made.filter(({ created }) => created)).toHaveLength(1);
  const seen = [];
  const subscription = book.observe().subscribe(({ data }) => seen.push(data));
  const { last } = await book.append({ data: 1 }, { unless: [{ after: 0 }] });
  expect(await outcome(book.append({ data: 0 }, { unless: [{ after: 0 }] }))).toBe("condition_failed");
  await book.append({ data: 2 });
  await until("both records", () => seen.length === 2);
  subscription.unsubscribe();
  await book.trim({ through: last });
  expect(await dataOf(book.read())).toEqual([2]);
  expect(await collect(services.books({ hidden: true }))).toMatchObject([{ name: book.name }]);
  await book.delete();
  expect(await outcome(book.get())).toBe("not_found");
});

test("$services is in no list, cannot be managed, and no tenant's token reaches it", async () => {
  const services = admin.tenant("$services");
  await services.book("listed").create();
  await services.book("listed").append({ data: 1 });
  const tenant = await gateway.tenant();
  expect(await collect(admin.tenants())).toMatchObject([{ name: tenant.name }]);
  expect((await admin.activity()).tenants.map((row) => row.tenant)).not.toContain("$services");
  for (const client of [admin, await clientAs((await admin.tokens.create()).token)]) {
    const reserved = client.tenant("$services");
    const tries = [reserved.create(), reserved.update({ weight: 2 }), reserved.delete(), reserved.tokens.create()];
    for (const code of await Promise.all(tries.map(outcome))) expect(["invalid", "forbidden"]).toContain(code);
  }
  for (const name of ["export.books", "import.end"] as const) {
    const call = gateway.service.call(gateway.admin, { name, params: { tenant: "$services" } });
    expect(await outcome(call)).toBe("forbidden");
  }
  const book = (await clientAs((await tenant.token()).token)).tenant("$services").book("listed");
  const tries = [book.get(), book.page(), book.append({ data: 1 })];
  expect(await Promise.all(tries.map(outcome))).toEqual(["forbidden", "forbidden", "forbidden"]);
});

test.each<[ServiceTokenSettings, book: string, prefix: string, "works" | "reads" | "nothing"]>([
  [{ scopes: ["consume"] }, "a/$group/g", "", "works"],
  [{ scopes: ["consume"] }, "/$processor/p/$log/main", "eu-", "works"],
  [{ scopes: ["consume"] }, "b/$queue", "", "reads"],
  [{ scopes: ["consume"] }, "b/$queue/$group/g", "", "reads"],
  [{ scopes: ["read", "append"] }, "c/$queue", "", "works"],
  [{ scopes: ["read", "append"] }, "c/$group/g", "", "reads"],
  [{ scopes: ["read"] }, "d/$queue", "", "reads"],
  [{ scopes: ["append"] }, "e/$queue", "", "nothing"],
  [{ tenantPrefix: "eu-" }, "f/$queue", "eu-west", "works"],
  [{ tenantPrefix: "eu-" }, "f/$queue", "eu", "nothing"],
  [{ tenantPrefix: "eu-" }, "f/$queue", "", "nothing"],
  [{ tenantPrefix: "eu-" }, "g/$queue/$tenants/eu-", "us-", "nothing"],
  [{ tenantPrefix: "a/$%" }, "h/$queue", "a/$%b", "works"],
  [{ tenantPrefix: "a%24" }, "h/$queue", "a$", "nothing"],
  [{ bookPrefix: "i" }, "i/$queue", "", "works"],
  [{ bookPrefix: "i" }, "j/$queue", "", "nothing"],
  [{ bookPrefix: "k/$queue/$tenants/" }, "k/$queue", "", "nothing"],
])("a service token of %j, on the shared books of %s for tenants %j: %s", async (settings, library, prefix, may) => {
  const services = await servicesAs(settings);
  const name = sharedBookName(library, prefix);
  const [reading, writing] = [may === "nothing" ? "forbidden" : "ok", may === "works" ? "ok" : "forbidden"];
  for (const book of [services.book(`${name}/$state/3`), services.book(name)]) {
    expect(await outcome(book.create())).toBe(writing);
    await admin.tenant("$services").book(book.name).create();
    expect(await outcome(book.append({ data: 1 }, { unless: [{ after: 0 }] }))).toBe(writing);
    const path = `/v1/tenants/$services/books/${encodeURIComponent(book.name)}/records`;
    const { token } = await admin.tokens.create(settings);
    const posted = await gateway.ask("POST", path, { token, body: { records: [{ data: 2 }] } });
    expect(posted.body.code ?? "ok").toBe(writing);
    expect(await Promise.all([book.page(), book.get(), book.count()].map(outcome))).toEqual(Array(3).fill(reading));
    const listed = await collect(services.books({ hidden: true })).catch(() => []);
    expect(listed.some((each) => each.name === book.name)).toBe(may !== "nothing");
    expect(await outcome(book.trim({ through: 2 ** 40 }))).toBe(writing);
    expect(await outcome(book.delete())).toBe(writing);
  }
});

test("even the widest service token reaches only shared books, and reads them one at a time", async () => {
  const services = await servicesAs({});
  await admin.tenant("$services").book("plain").create();
  const book = services.book("plain");
  const tries = [book.page(), book.append({ data: 1 }), services.page({ hidden: true }), services.usage()];
  expect(await Promise.all(tries.map(outcome))).toEqual(Array(4).fill("forbidden"));
  expect(await collect(services.books())).toEqual([]);
});
