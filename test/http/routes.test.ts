import { firstValueFrom } from "rxjs";
import { Value } from "typebox/value";
import { beforeAll, expect, test } from "vitest";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { hashText, partitionOfHash } from "../../packages/wire/partition.ts";
import { succeed } from "../../testbed/child.ts";
import { programPath } from "../../testbed/programs.ts";
import { until } from "../../testbed/until.ts";
import { describedPaths } from "./description.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

/** Makes a group and a processor of one name, which it gives. */
async function makeConsumers(book: string | undefined) {
  await using client = await localClient(gateway.service, gateway.admin);
  const source = book === undefined ? client.tenant("described") : client.tenant("described").book(book);
  await firstValueFrom(consumerGroup(source, "c", { tag: "t" }).consume(() => {}));
  await firstValueFrom(processor(source, "c").run(() => {}));
  return "c";
}

async function makeFailure(name: string) {
  await using client = await localClient(gateway.service, gateway.admin);
  const app = functions(client.tenant("described"), "app");
  await app.serve({ [name]: () => Promise.reject(new Error("no")) });
  await expect(app.invoke(name, null, { id: "failed" })).rejects.toThrow("no");
  return "failed";
}

async function makeService(name: string) {
  await using client = await localClient(gateway.service, gateway.admin);
  await consumerGroup(client.allTenants(), name).create();
}

test("every described operation works, and takes and gives what /openapi.json says", async () => {
  const paths = await describedPaths(gateway);
  const names: Record<string, string> = { tenant: "described", book: "b", shard: "s1", log: "eu", server: "storage" };
  Object.assign(names, { seq: "1", name: "view", app: "app", kind: "group" });
  const T = "/v1/tenants/{tenant}";
  const B = `${T}/books/{book}`;
  const Q = `${T}/queues/{name}`;
  const INVOCATION = `${T}/functions/{app}/{name}/invocations/{id}`;
  const record = { data: { a: 1 }, tags: ["t"], key: "k", headers: { h: "v" } };
  const steps: [method: string, path: string, status: number, body?: object][] = [
    ["get", "/healthz", 200],
    ["get", "/readyz", 200],
    ["get", "/openapi.json", 200],
    ["get", "/v1/cluster", 200],
    ["get", "/v1/interference", 200],
    ["get", "/v1/activity", 200],
    ["get", "/v1/activity/history", 200],
    ["post", "/v1/reclaim", 200],
    ["post", "/v1/clock", 200, { ignore: true }],
    ["get", "/v1/shards", 200],
    ["get", "/v1/logs", 200],
    // A single process refuses these. test/cluster/command.test.ts has them succeed.
    ["post", "/v1/shards", 400, { policy: "mask", copies: 3 }],
    ["put", "/v1/shards/{shard}", 400, { log: "main", servers: ["a"] }],
    ["post", "/v1/shards/{shard}/finalize", 400, { successor: "s2", graceSeconds: 0.5 }],
    ["put", "/v1/logs/{log}", 400],
    ["post", "/v1/servers/{server}/drain", 400],
    ["delete", "/v1/servers/{server}", 400],
    ["put", T, 201, { weight: 0.5, quota: { books: 99 } }],
    ["put", T, 200],
    ["patch", T, 200, { weight: null }],
    ["get", T, 200],
    ["get", `${T}/usage`, 200],
    ["get", `${T}/access`, 200],
    ["get", `${T}/activity`, 200],
    ["get", "/v1/usage", 200],
    ["patch", "/v1/defaults", 200, { quota: null }],
    ["get", "/v1/defaults", 200],
    ["get", "/v1/tenants", 200],
    ["put", B, 201, { retention: { seconds: 60 }, placement: { by: "key" }, metadata: { owner: "ops" } }],
    ["patch", B, 200, { retention: null }],
    ["get", B, 200],
    ["get", `${T}/books`, 200],
    ["post", `${B}/records`, 200, { records: [record, { dataBase64: "AP8=" }], unless: [{ tag: "t", after: 0 }] }],
    ["post", `${T}/records`, 200, { records: [{ ...record, book: "b" }], unless: [{ book: "b", tag: "u", after: 0 }] }],
    ["get", `${B}/records`, 200],
    ["get", `${T}/records`, 200],
    ["get", "/v1/logs/{log}/records", 200],
    ["get", `${B}/tail`, 200],
    ["put", `${B}/records/{seq}/aux/{name}`, 200, { data: 1 }],
    ["get", `${B}/latest`, 200],
    ["delete", `${T}/aux`, 200],
    ["delete", "/v1/aux", 200],
    ...[B, T].flatMap((within): typeof steps => [
      ["post", `${within}/groups/{name}/rewind`, 200, { after: 0 }],
      ...["groups", "processors"].flatMap((kind): typeof steps => [
        ["get", `${within}/${kind}`, 200],
        ["get", `${within}/${kind}/{name}`, 200],
        ["delete", `${within}/${kind}/{name}`, 200],
      ]),
    ]),
    ["get", "/v1/services", 200],
    ["get", "/v1/services/{kind}/{name}", 200],
    ["post", "/v1/services/group/{name}/rewind", 200, { after: 0 }],
    ["put", INVOCATION, 201, { input: 1 }],
    ["post", INVOCATION, 200, { input: 1 }],
    ["get", INVOCATION, 200],
    ...Object.entries({
      [`${T}/functions/{app}/schedules`]: { function: "f", input: 1 },
      [`${T}/queues/{name}/schedules`]: { data: 1, key: "k" },
    }).flatMap(([path, job]): typeof steps => [
      ["put", `${path}/{schedule}`, 201, { cron: "30 2 * * *", ...job }],
      ["put", `${path}/{schedule}`, 200, { cron: "30 2 * * *", timeZone: "Asia/Tokyo", missed: "all", ...job }],
      ["get", path, 200],
      ["get", `${path}/{schedule}`, 200],
      ["delete", `${path}/{schedule}`, 200],
    ]),
    ["delete", Q, 200],
    ["put", Q, 201, { partitions: 2, maxAttempts: null, visibilityMs: 60_000 }],
    ["post", `${Q}/messages`, 200, { data: 1, key: "k", delayMs: 0 }],
    ["get", `${T}/queues`, 200],
    ["get", Q, 200],
    ["post", `${Q}/pops`, 200, { count: 2, waitMs: 1000, visibilityMs: 1000 }],
    ["post", `${Q}/extensions`, 200, { receipts: ["r"], visibilityMs: 1 }],
    ["post", `${Q}/releases`, 200, { receipts: ["r"] }],
    ["post", `${Q}/nacks`, 200, { receipts: ["r"], delayMs: 1, error: { name: "E", message: "m", stack: "s" } }],
    ["post", `${Q}/acks`, 200, { receipts: ["r"] }],
    ["get", `${Q}/dead-letters`, 200],
    ["post", `${Q}/dead-letters/redrive`, 200, { ids: [1] }],
    ["post", `${Q}/dead-letters/discard`, 200],
    ["post", `${INVOCATION}/signals/{signal}`, 200, { value: 1 }],
    ["get", `${INVOCATION}/history`, 200],
    ["get", `${T}/functions`, 200],
    ["get", `${T}/functions/{app}/invocations`, 200],
    ["post", `${INVOCATION}/cancel`, 200, { force: true }],
    ["post", `${INVOCATION}/retry`, 200],
    ["post", `${B}/trim`, 200, { through: 1 }],
    ["post", `${B}/erase`, 200, { seqs: [1] }],
    ["post", `${T}/erase`, 200, { tag: "t" }],
    ["post", `${T}/move`, 200, { log: "main" }],
    ["post", "/v1/tokens/resume", 200],
    ["post", `${T}/tokens`, 201, { name: "n", books: ["b"], tags: ["t"] }],
    ["post", `${T}/tokens`, 201, { scopes: ["read"], bookPrefix: "b", expiresAt: "2999-01-01T00:00:00Z" }],
    ["get", `${T}/tokens`, 200],
    ["get", `${T}/tokens/{id}`, 200],
    ["delete", `${T}/tokens/{id}`, 200],
    ["post", "/v1/tokens", 201, { admin: true }],
    ["post", "/v1/tokens", 201, { name: "n", tenantPrefix: "d", bookPrefix: "b", expiresAt: "2999-01-01T00:00:00Z" }],
    ["get", "/v1/tokens", 200],
    ["get", "/v1/tokens/{id}", 200],
    ["delete", "/v1/tokens/{id}", 200],
    ["get", `${T}/audit`, 200],
    ["get", "/v1/audit", 200],
    ["delete", B, 200],
    ["delete", T, 200],
  ];
  for (const [method, path, status, body] of steps) {
    const { requestBody, responses } = paths[path][method];
    if (path.endsWith("groups/{name}/rewind"))
      names.name = await makeConsumers(path.startsWith(B) ? names.book : undefined);
    if (path === "/v1/services") await makeService(names.name!);
    if (path.endsWith("/retry")) names.id = await makeFailure(names.name!);
    if (path.endsWith("{log}/records")) names.log = "main";
    const filled = path.replaceAll(/\{(\w+)\}/g, (_, name: string) => names[name] ?? "first");
    const reply = await gateway.ask(method.toUpperCase(), filled, { body });
    expect(reply.status, `${method} ${path}: ${reply.text}`).toBe(status);
    if (body) expect(Value.Errors(requestBody.content["application/json"].schema, body)).toEqual([]);
    if (status === 400) expectProblem(reply, "invalid", { detail: expect.stringContaining("needs a cluster") });
    else expect(Value.Errors(responses[status].content["application/json"].schema, reply.body), path).toEqual([]);
    if (path.startsWith(`${T}/`) && !/\/(activity|audit)$/.test(path))
      expect(reply.headers.get("weftlog-position"), path).toMatch(/^\d+$/);
    if (path.endsWith("/tokens") && method === "post") names.id = reply.body.id;
  }
  const described = Object.keys(paths).flatMap((path) => Object.keys(paths[path]).map((key) => `${key} ${path}`));
  // The replies that are not JSON have their tests in test/telemetry and test/durable-streams.
  const streams = ["put", "post", "get", "head", "delete"].map((method) => `${method} ${T}/streams/{path}`);
  expect(new Set(["get /metrics", ...streams, ...steps.map(([method, path]) => `${method} ${path}`)])).toEqual(
    new Set(described.filter((operation) => !operation.startsWith("parameters"))),
  );
});

test("PUT never changes what exists, PATCH does, and DELETE removes it", async () => {
  const { book } = await gateway.tenant();
  expect(await gateway.must("PUT", book, { metadata: { a: 1 } })).not.toHaveProperty("metadata");
  await gateway.must("PATCH", book, { metadata: { a: 1 }, retention: { bytes: 5 } });
  await gateway.must("PATCH", book, { retention: null });
  const shown = await gateway.must("GET", book);
  expect([shown.metadata, shown.retention]).toEqual([{ a: 1 }, undefined]);
  await gateway.must("DELETE", book);
  expectProblem(await gateway.ask("GET", book), "not_found");
});

test("lists page by name, filter by prefix, and leave out hidden books", async () => {
  const { path } = await gateway.tenant();
  for (const name of ["a1", "a2", "a3", "orders%2F$group%2Fg"]) await gateway.must("PUT", `${path}/books/${name}`);
  const list = async (query: string) => {
    const { books, next } = await gateway.must("GET", `${path}/books?${query}`);
    return [books.map((book: { name: string }) => book.name).join(), next];
  };
  expect(await list("prefix=a&limit=2")).toEqual(["a1,a2", "a2"]);
  expect(await list("after=a2")).toEqual(["a3,orders", undefined]);
  expect(await list("prefix=o&hidden=true")).toEqual(["orders,orders/$group/g", undefined]);
});

test.each(["a/b", "100%", "%2F", "a b+c?#;", "__proto__", "€".repeat(85), `orders/$${"€".repeat(338)}`])(
  "the name %s survives a URL",
  async (name) => {
    const { path } = await gateway.tenant();
    const book = `${path}/books/${encodeURIComponent(name)}`;
    const tag = name.slice(0, 85);
    await gateway.must("PUT", book);
    await gateway.must("POST", `${book}/records`, { records: [{ data: 1, tags: [tag] }, { data: 2 }] });
    const { records } = await gateway.must("GET", `${book}/records?${new URLSearchParams({ tag }).toString()}`);
    expect(records).toMatchObject([{ book: name, tags: [tag] }]);
  },
);

test("a record reads back whole, and data keeps every digit", async () => {
  const { records } = await gateway.tenant();
  const data = '{"id": 9007199254740993,\n"huge":1e400,"__proto__":-0.10}';
  const body = `\ufeff{"records":[{"data":${data},"key":"k","headers":{"h":"é"}},\r\n{"dataBase64":"AP8=","tags":["t"]}]}`;
  const { first, last, time } = await gateway.must("POST", records, body);
  const page = await gateway.ask("GET", records);
  expect(page.text).toContain(`"data":${data}}`);
  expect(page.body.records).toEqual([
    { seq: first, time, book: "orders", tags: [], key: "k", headers: { h: "é" }, data: JSON.parse(data) },
    { seq: last, time, book: "orders", tags: ["t"], dataBase64: "AP8=" },
  ]);
  expect(page.headers.get("weftlog-position")).toBe(String(page.body.position));
});

test("takes JSON Lines", async () => {
  const tenant = await gateway.tenant();
  const headers = { "content-type": "application/x-ndjson; charset=utf-8" };
  const { body } = await gateway.ask("POST", tenant.records, { headers, body: '\ufeff{"a":1}\r\n\r\nnull\r\n"c"' });
  expect(body.last - body.first).toBe(2);
  expect(await tenant.data()).toEqual([{ a: 1 }, null, "c"]);
});

test("takes what people type into curl", async () => {
  const tenant = await gateway.tenant();
  const curl = (path: string, ...args: string[]) =>
    succeed(programPath("curl"), [
      "-sSf",
      "--noproxy",
      "*",
      "--oauth2-bearer",
      gateway.admin,
      ...args,
      gateway.url + path,
    ]);
  await curl(tenant.records, "-d", '{"records":[{"data":"a=b&c"}]}');
  await curl(tenant.records, "--http2", "-d", '{"records":[{"data":2}]}');
  await curl(
    tenant.records,
    "-H",
    "Transfer-Encoding: chunked",
    "-H",
    "Content-Type:",
    "-d",
    '{"records":[{"data":3}]}',
  );
  await curl(`${tenant.path}/books/empty`, "-X", "PUT", "-H", "Content-Type: application/json");
  await curl("/healthz", "--head");
  expect(await tenant.data()).toEqual(["a=b&c", 2, 3]);
});

test("reads by tag, range, direction, partition and shard, and pages by cursor", async () => {
  const tenant = await gateway.tenant();
  const numbers = [0, 1, 2, 3, 4, 5];
  const { first, last } = await tenant.append(...numbers.map((n) => ({ data: n, key: `k${n}`, tags: [`t${n % 3}`] })));
  expect(await tenant.data("tag=t0&tag=t2")).toEqual([0, 2, 3, 5]);
  expect(await tenant.data(`after=${first}&before=${last}&position=${last}`)).toEqual([1, 2, 3, 4]);
  expect(await tenant.data("direction=backward&limit=2")).toEqual([5, 4]);
  expect(await tenant.data("partition=1/2")).toEqual(
    numbers.filter((n) => partitionOfHash(hashText(`k${n}`), 2) === 1),
  );
  const { shards } = await gateway.must("GET", "/v1/cluster");
  expect(await tenant.data(`shard=${shards[0].name}`)).toEqual(numbers);
  const page = await gateway.must("GET", `${tenant.records}?limit=4`);
  expect(page.more).toBe(true);
  expect(await tenant.data(`after=${page.cursor}`)).toEqual([4, 5]);
  expect(await gateway.must("GET", `${tenant.book}/tail?tag=t0&tag=none`)).toMatchObject({
    last,
    tags: [
      { tag: "t0", last: first + 3 },
      { tag: "none", last: 0 },
    ],
  });
});

test("since counts records of that very time, in any zone and to any precision", async () => {
  const tenant = await gateway.tenant();
  const { time } = await tenant.append({ data: 1 });
  const inZone = new Date(Date.parse(time) + 2 * 3600_000).toISOString().replace("Z", "%2B02:00");
  for (const since of [time, time.toLowerCase(), inZone, "1960-01-01T00:00:00Z", "2016-12-31T23:59:60Z"]) {
    expect(await tenant.data(`since=${since}`), since).toEqual([1]);
  }
  expect(await tenant.data(`since=${time.replace("Z", "001Z")}`)).toEqual([]);
});

test("an idempotency key gives the first answer again, and refuses another append", async () => {
  const tenant = await gateway.tenant();
  const post = (body: string) => gateway.ask("POST", tenant.records, { body, headers: { "idempotency-key": "k-1" } });
  const { body } = await post('{"records":[{"data":1},{"data":2}]}');
  expect((await post('{ "records": [{ "data": 1 }, { "data": 2 }] }')).body).toEqual(body);
  expectProblem(await post('{"records":[{"data":1},{"data":3}]}'), "idempotency_mismatch");
  expect(await tenant.data()).toEqual([1, 2]);
});

test("a long poll ends with its first match, its wait, or its client", async () => {
  const tenant = await gateway.tenant();
  expect(await tenant.data("wait=0.05")).toEqual([]);

  const poll = tenant.data("wait=300&tag=wanted");
  await until("the poll to wait", () => gateway.tap.waiting === 1);
  await tenant.append({ data: "other" });
  await tenant.append({ data: "match", tags: ["wanted"] });
  expect(await poll).toEqual(["match"]);

  const leaving = new AbortController();
  const left = gateway.ask("GET", `${tenant.records}?wait=300&tag=never`, { signal: leaving.signal });
  await until("the poll to wait", () => gateway.tap.waiting === 1);
  leaving.abort();
  await expect(left).rejects.toThrow("aborted");
  await until("the read to end", () => gateway.tap.waiting === 0);
});
