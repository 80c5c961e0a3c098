/** Ways round a quota or a scope, other than by appending records. */
import { beforeAll, expect, test, vi } from "vitest";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";
import { clientOf } from "../forgetting/disk.ts";
import { expectProblem, type Gateway, MIB, startGateway } from "../http/gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

async function limited(quota: object, settings?: object) {
  const tenant = await gateway.tenant();
  await gateway.must("PATCH", tenant.path, { quota });
  const { token } = await tenant.token(settings);
  const ask = (method: string, path: string, body?: unknown, headers?: Record<string, string>) =>
    gateway.ask(method, path, { token, body, headers });
  const sdk = (await clientOf({ url: gateway.url, token })).tenant(tenant.name);
  return {
    ...tenant,
    token,
    ask,
    sdk,
    position: async () => (await gateway.must("GET", `${tenant.book}/tail`)).position,
  };
}

const metadata = (bytes: number) => ({ metadata: { a: "x".repeat(bytes - 8) } });

test("metadata counts against stored bytes, and making it smaller gives them back", async () => {
  const { path, book, records, ask, position } = await limited({ storedBytes: 1000 });
  const before = await position();
  const refusal = { field: "storedBytes", limit: 1000 };
  expectProblem(await ask("PATCH", book, metadata(16_000)), "quota_exceeded", refusal);
  expectProblem(await ask("PUT", `${path}/books/other`, metadata(1001)), "quota_exceeded", refusal);
  expect(await position()).toBe(before);

  const racing = await Promise.all(range(5).map((n) => ask("PUT", `${path}/books/racing-${n}`, metadata(450))));
  expect(racing.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([201, 201, 429, 429, 429]);
  const record = { records: [{ data: "x".repeat(200) }] };
  expectProblem(await ask("POST", records, record), "quota_exceeded", refusal);
  const made = racing.find(({ status }) => status === 201)!.body.name;
  expect((await ask("PATCH", `${path}/books/${made}`, { metadata: null })).status).toBe(200);
  expect((await ask("POST", records, record)).status).toBe(200);
});

test("commands count against the rates, apart from those that free room and the admin's", async () => {
  const { path, book, records, ask, append } = await limited({});
  const { last } = await append({ data: 1 });
  const { id } = await gateway.must("POST", `${path}/tokens`);
  await gateway.must("PATCH", path, { quota: { appendBytesPerSecond: 100 } });
  expect((await ask("PATCH", book, metadata(16_000))).status).toBe(200);
  const over: [string, string, unknown?][] = [
    ["PATCH", book, metadata(10)],
    ["PUT", `${path}/books/other`],
    ["PATCH", path, { retention: {} }],
    ["POST", `${path}/tokens`],
    ["PUT", `${records}/${last}/aux/view`, { data: 1 }],
    ["DELETE", `${path}/aux`],
    ["POST", records, { records: [{ data: 1 }] }],
  ];
  for (const request of over) expectProblem(await ask(...request), "quota_exceeded", { field: "appendBytesPerSecond" });
  await gateway.must("PUT", `${path}/books/other`);
  expect((await ask("POST", `${book}/trim`, { through: last })).body).toEqual({ floor: last });
  for (const gone of [`${path}/books/other`, `${path}/tokens/${id}`])
    expect((await ask("DELETE", gone)).status).toBe(200);
});

test("the SDK's commands are held to the rate, and not refused", async () => {
  const { path, sdk } = await limited({ appendBytesPerSecond: 100 });
  const updated = sdk.book("orders").update(metadata(16_000));
  await until("it to be held", async () => (await gateway.must("GET", `${path}/usage`)).waitingBytes > 16_000);
  await gateway.must("PATCH", path, { quota: null });
  expect(await updated).toMatchObject(metadata(16_000));
});

test("a trim that removes nothing is not written", async () => {
  const { book, ask, append, position } = await limited({});
  const { last } = await append({ data: 1, tags: ["t"] });
  await ask("POST", `${book}/trim`, { through: last });
  const before = await position();
  for (const tag of [undefined, "t"])
    expect((await ask("POST", `${book}/trim`, { through: last + 9, tag })).body).toEqual({ floor: last });
  expect(await position()).toBe(before);
});

test("of the same removals that come together, only one is written", async () => {
  const { path, sdk, append, position } = await limited({});
  const { last } = await append({ data: 1 });
  await sdk.book("other").create();
  const { id } = await gateway.must("POST", `${path}/tokens`);
  const before = await position();
  const removals = [
    () => sdk.book("orders").trim({ through: last }),
    () => sdk.book("other").delete(),
    () => sdk.tokens.delete(id),
  ];
  await Promise.allSettled(removals.flatMap((remove) => range(100).map(remove)));
  expect(await position()).toBe(before + 3);
});

test("commands that a rate holds keep no read from its turn", async () => {
  const { path, sdk } = await limited({ appendRecordsPerSecond: 1 });
  const controller = new AbortController();
  const held = Promise.allSettled(range(2000).map((n) => sdk.book(`${n}`).create({ signal: controller.signal })));
  await until("them to be held", async () => (await gateway.must("GET", `${path}/usage`)).waitingBytes > 60_000);
  expect(await sdk.book("orders").page()).toMatchObject({ records: [] });
  controller.abort();
  await held;
});

test("a read-only token's appends are refused with nothing written, and use up no producer", async () => {
  const { path, sdk, position } = await limited({ producers: 1 }, { scopes: ["read"] });
  const before = await position();
  for (const options of [{}, {}, { idempotencyKey: "k" }]) {
    await expect(sdk.book("orders").append({ data: 1 }, options)).rejects.toMatchObject({ code: "forbidden" });
  }
  expect(await position()).toBe(before);
  expect((await gateway.must("GET", `${path}/usage`)).producers).toBe(0);
});

test("a token that may not use a route is refused before its body is asked for", async () => {
  const { path, book, records, token } = await limited({}, { scopes: ["read"] });
  const narrow = await gateway.must("POST", `${path}/tokens`, { bookPrefix: "other" });
  const routes = [`POST ${records}`, `PUT ${records}/1/aux/a`, `PATCH ${book}`, `POST ${path}/streams/orders`];
  const alsoWide = [
    `POST ${path}/records`,
    `POST ${path}/tokens`,
    `POST ${book}/groups/g/rewind`,
    "PATCH /v1/defaults",
  ];
  for (const [each, lines] of [
    [token, [...routes, ...alsoWide]],
    [narrow.token, routes],
  ]) {
    for (const line of lines) {
      const head = gateway
        .head(line, `Content-Length: ${MIB / 8}`, "Expect: 100-continue")
        .replace(gateway.admin, each);
      expect(await (await gateway.raw(head)).got(/\r\n\r\n/), line).toMatch(/^HTTP\/1.1 403/);
    }
  }
});

test("at the quota, no body is written under a used idempotency key, or under one too many", async () => {
  const { records, ask, position } = await limited({ storedBytes: 100, producers: 1 });
  const post = (key: string, data: string) => ask("POST", records, { records: [{ data }] }, { "idempotency-key": key });
  const first = await post("used", "x".repeat(90));
  const before = await position();
  expect((await post("used", "x".repeat(90))).body).toEqual(first.body);
  expectProblem(await post("used", "y".repeat(100_000)), "idempotency_mismatch");
  expectProblem(await post("new", ""), "quota_exceeded", { field: "producers" });
  expect(await position()).toBe(before);
});

// It comes last, since it moves the log's time on.
test("nor is a body written at the quota under a key that has expired", async () => {
  const { records, ask, position } = await limited({ storedBytes: 100 });
  const post = (data: string) => ask("POST", records, { records: [{ data }] }, { "idempotency-key": "old" });
  await post("x".repeat(90));
  const other = await gateway.tenant();
  const realNow = Date.now.bind(Date);
  using now = vi.spyOn(Date, "now");
  // One entry ages a key by an hour at most.
  for (const hours of range(26)) {
    now.mockImplementation(() => realNow() + hours * 3_600_000);
    await other.append({ data: hours });
  }
  const before = await position();
  expectProblem(await post("y".repeat(100_000)), "quota_exceeded", { field: "storedBytes" });
  expect(await position()).toBe(before);
});
