import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { partitionOf } from "../../packages/wire/partition.ts";
import { Child } from "../../testbed/child.ts";
import { freePort } from "../../testbed/ports.ts";
import { programPath } from "../../testbed/programs.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { EVENTS, eventsOf, expectProblem, fill, type Gateway, MIB, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

const follow = async (path: string, headers?: Record<string, string>) =>
  eventsOf(await gateway.send("GET", path, { headers: { ...EVENTS, ...headers } }));

test("sends the backlog and then what comes, a line a record, with every digit", async () => {
  const tenant = await gateway.tenant();
  const body = '{"records":[{"data":[9007199254740993,\r\n\n1e400,"a\\n\\nid: 1"]}]}';
  const { first } = await gateway.must("POST", tenant.records, body);
  const events = await follow(tenant.records);
  const data = expect.stringContaining('"data":[9007199254740993,   1e400,"a\\n\\nid: 1"]}');
  expect(await events.nextWithData()).toEqual({ id: String(first), data });

  const { last, time } = await tenant.append({ data: "live" });
  const live = JSON.parse((await events.nextWithData())!.data!);
  expect(live).toEqual({ seq: last, time, book: "orders", tags: [], data: "live" });
  await events.leave();
  await until("the read to end", () => gateway.tap.waiting === 0);
});

test("a log's order across tenants comes as pages and as events, also for a token in the URL", async () => {
  const [one, two] = [await gateway.tenant(), await gateway.tenant()];
  const { last: after } = await one.append({ data: 0 });
  const { last: seq, time } = await two.append({ data: 1 });
  const path = `/v1/logs/main/records?book=orders&after=${after}`;
  const record = { seq, time, tenant: two.name, book: "orders", tags: [], data: 1 };
  expect(await gateway.must("GET", path)).toEqual({ records: [record], cursor: seq, position: seq, more: false });
  expect((await gateway.must("GET", `${path}&tenantPrefix=nobody`)).records).toEqual([]);
  const own = partitionOf({ key: two.name, seq: 0 }, 1000);
  expect((await gateway.must("GET", `${path}&partition=${own}/1000&partitionBy=tenant`)).records).toEqual([record]);

  const { id, token } = await gateway.must("POST", "/v1/tokens", { name: "viewer", scopes: ["read"] });
  const events = eventsOf(await gateway.send("GET", `${path}&access_token=${token}`, { token: null, headers: EVENTS }));
  expect(JSON.parse((await events.nextWithData())!.data!)).toEqual(record);
  const live = await one.append({ data: 2 });
  expect(await events.nextWithData()).toEqual({ id: `${live.last}`, data: expect.stringContaining(`"${one.name}"`) });
  await gateway.must("DELETE", `/v1/tokens/${id}`);
  expect(await events.nextWithData()).toEqual({ event: "problem", data: expect.stringContaining("unauthenticated") });

  expectProblem(await gateway.ask("GET", path, { token: (await one.token()).token }), "forbidden");
  expectProblem(await gateway.ask("GET", "/v1/logs/other/records"), "invalid", { field: "log" });
  expectProblem(await gateway.ask("GET", "/v1/tenants/$all/records"), "invalid", { field: "tenant" });
  expectProblem(await gateway.ask("GET", "/v1/tenants/$all/records", { headers: EVENTS }), "invalid");
  for (const field of ["partitionBy", "aux"])
    expectProblem(await gateway.ask("GET", `${path}&${field}=key`), "invalid", { field });
});

test("Last-Event-ID wins over after", async () => {
  const tenant = await gateway.tenant();
  const { first, last } = await tenant.append({ data: 1 }, { data: 2 }, { data: 3 });
  const events = await follow(`${tenant.records}?after=${first}`, { "last-event-id": String(first + 1) });
  expect((await events.nextWithData())?.id).toBe(String(last));
});

test("an id alone moves the cursor past what does not match", async () => {
  const tenant = await gateway.tenant();
  const { first, last } = await tenant.append({ data: 1, tags: ["t"] }, { data: 2 });
  const events = await follow(`${tenant.records}?tag=t`);
  expect([await events.next(), await events.next()]).toEqual([
    { id: String(first), data: expect.any(String) },
    { id: String(last) },
  ]);
});

test("a stream ends at its before, and tells a client that comes back to stop", async () => {
  const tenant = await gateway.tenant();
  const { first, last } = await tenant.append({ data: 1 }, { data: 2 });
  const path = `${tenant.records}?before=${last}`;
  const events = await follow(path);
  expect([(await events.nextWithData())?.id, await events.nextWithData()]).toEqual([String(first), undefined]);
  expect((await gateway.ask("GET", path, { headers: { ...EVENTS, "last-event-id": String(first) } })).status).toBe(204);
});

test("a failure is a plain problem before the first byte, and a last event after it", async () => {
  const tenant = await gateway.tenant();
  const ask = (path: string, headers?: object) => gateway.ask("GET", path, { headers: { ...EVENTS, ...headers } });
  expectProblem(await ask(`${tenant.path}/books/missing/records`), "not_found");
  expectProblem(await ask(`${tenant.records}?direction=backward`), "invalid", { field: "direction" });
  expectProblem(await ask(tenant.records, { "last-event-id": "x" }), "invalid", { field: "Last-Event-ID" });

  const events = await follow(tenant.records);
  await gateway.must("DELETE", tenant.book);
  expect(await events.nextWithData()).toEqual({ event: "problem", data: expect.stringContaining('"not_found"') });
  expect(await events.next()).toBeUndefined();
});

test("the server stops reading for a stalled subscriber, which then misses nothing", async () => {
  const tenant = await gateway.tenant();
  await fill(tenant, 64);
  const before = gateway.tap.readBytes;
  const events = await follow(tenant.records);
  await gateway.readsStop();
  // What was read lies in the buffers of the kernel and of the client.
  expect(gateway.tap.readBytes - before).toBeLessThan(48 * MIB);
  const first = Number((await events.nextWithData())?.id);
  for (let index = 1; index < 64 * 16; index++) expect(Number((await events.nextWithData())?.id)).toBe(first + index);
});

test("through nginx with its defaults, events come at once and heartbeats follow", async () => {
  const folder = scratchDir();
  const port = await freePort();
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const server = `server { listen 127.0.0.1:${port}; location / { proxy_pass ${gateway.url}; } }`;
  const process = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}";
  writeFileSync(join(folder, "nginx.conf"), `${process} http { access_log off; ${paths.join(" ")} ${server} }`);
  const nginx = new Child(programPath("nginx"), ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]);

  const tenant = await gateway.tenant();
  const { token } = await tenant.token({ scopes: ["read"] });
  const response = await until("nginx", () => {
    expect(nginx.running, nginx.output()).toBe(true);
    return fetch(`http://127.0.0.1:${port}${tenant.records}?access_token=${token}`, { headers: EVENTS }).catch(
      () => {},
    );
  });
  const events = eventsOf(response as Response);
  for (const data of [1, 2]) {
    const { last } = await tenant.append({ data });
    expect((await events.nextWithData())?.id).toBe(String(last));
  }
  expect(await events.next()).toEqual({ "": "" });
});
