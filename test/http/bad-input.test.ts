import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { ERROR_STATUS, type ErrorCode, WeftlogError } from "../../packages/wire/errors.ts";
import { expectProblem, type Gateway, MIB, startGateway } from "./gateway.ts";

let gateway: Gateway;
let tenant: Awaited<ReturnType<Gateway["tenant"]>>;

beforeAll(async () => {
  gateway = await startGateway();
  tenant = await gateway.tenant();
});

afterEach(async () => {
  expect(await tenant.data(), "nothing was written, and the server still serves").toEqual([]);
});

const good = { data: 1 };
const second = (record: object | string) =>
  `{"records":[{"data":1},${typeof record === "string" ? record : JSON.stringify(record)}]}`;
const many = <Item>(length: number, item: (index: number) => Item) => Array.from({ length }, (_, index) => item(index));
const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);

describe("an append", () => {
  test.each<[field: string, body: unknown]>([
    ["records", ""],
    ["records", {}],
    ["records", { records: [] }],
    ["records", { records: good }],
    ["records", '{"records":[{"data":1}],"records":[{"data":2}]}'],
    ["body", [good]],
    ["body", '{"records":[{"data":1}]} x'],
    ["body", '{"records":[{"data":1}'],
    ["extra", { records: [good], extra: 1 }],
    ["shard", { records: [good], shard: 1 }],
    ["records[1]", second("7")],
    ["records[1]", second({ data: 1, dataBase64: "" })],
    ["records[1].data", second({})],
    ["records[1].data", second('{"data":NaN}')],
    ["records[1].data", second('{"data":1,"d\\u0061ta":2}')],
    ["records[0].data", Buffer.from('{"records":[{"data":"\xff"}]}', "latin1")],
    ["records[1].tag", second({ data: 1, tag: "t" })],
    ["records[1].book", second({ data: 1, book: "other" })],
    ["records[1].tags", second({ data: 1, tags: "t" })],
    ["records[1].tags", second({ data: 1, tags: [""] })],
    ["records[1].tags", second({ data: 1, tags: ["a\nb"] })],
    ["records[1].tags[1]", second({ data: 1, tags: ["a", 7] })],
    ["records[1].key", second({ data: 1, key: null })],
    ["records[1].key", second({ data: 1, key: "\ud800" })],
    ["records[1].headers.h", second({ data: 1, headers: { h: 1 } })],
    ["records[1].dataBase64", second({ dataBase64: "AP8" })],
    ["records[1].dataBase64", second({ dataBase64: "A_8=" })],
    ["records[1].dataBase64", second({ dataBase64: "AP 8=" })],
    ["unless[0].after", { records: [good], unless: [{ tag: "t" }] }],
    ["unless[0].after", { records: [good], unless: [{ after: "1" }] }],
    ["unless[0].after", { records: [good], unless: [{ after: null }] }],
    ["unless[0].after", { records: [good], unless: [{ after: -1 }] }],
    ["unless[0].after", { records: [good], unless: [{ after: 2 ** 53 }] }],
    ["unless[0].tag", { records: [good], unless: [{ tag: "", after: 0 }] }],
  ])("is invalid at %s (%#)", async (field, body) => {
    const detail = expect.stringContaining(field);
    expectProblem(await gateway.ask("POST", tenant.records, { body }), "invalid", { field, detail });
  });

  test.each<[field: string, limit: number, body: (size: number) => unknown]>([
    ["records[1].data", MIB, (size) => second({ data: "x".repeat(size - 2) })],
    ["records[1].data", MIB, (size) => second({ dataBase64: Buffer.alloc(size).toString("base64") })],
    ["records[1].data", 128, (size) => second(`{"data":${nested(size)}}`)],
    ["records[1].tags", 64, (size) => second({ data: 1, tags: many(size, String) })],
    ["records[1].tags", 255, (size) => second({ data: 1, tags: ["t".repeat(size)] })],
    ["records[1].key", 255, (size) => second({ data: 1, key: "é".repeat(127) + "k".repeat(size - 254) })],
    ["records[1].headers", 65_536, (size) => second({ data: 1, headers: { h: "v".repeat(size - 5) } })],
    ["records", 10_000, (size) => ({ records: many(size, () => good) })],
    ["unless", 1024, (size) => ({ records: [good], unless: many(size, (n) => ({ tag: `t${n}`, after: 0 })) })],
    ["body", 8 * MIB, (size) => second(good).padEnd(size)],
  ])("may reach the limit on %s of %i, and not pass it", async (field, limit, body) => {
    await gateway.must("POST", (await gateway.tenant()).records, body(limit));
    expectProblem(await gateway.ask("POST", tenant.records, { body: body(limit + 1) }), "too_large", { field, limit });
  });

  test("across a tenant must name books that exist, or writes to none", async () => {
    const post = (...records: object[]) => gateway.ask("POST", `${tenant.path}/records`, { body: { records } });
    expectProblem(await post({ data: 1, book: "orders" }, good), "invalid", { field: "records[1].book" });
    expectProblem(await post({ data: 1, book: "orders" }, { data: 2, book: "missing" }), "not_found");
  });

  test("of lines names the broken line", async () => {
    const ask = { body: '1\n\n{"a":\n2}\n', headers: { "content-type": "application/x-ndjson" } };
    expectProblem(await gateway.ask("POST", tenant.records, ask), "invalid", { field: "line 3" });
    expectProblem(await gateway.ask("POST", `${tenant.path}/records`, ask), "invalid", { field: "Content-Type" });
  });

  test.each([
    ["Content-Type", "text/csv"],
    ["Content-Type", "not a type"],
    ["Content-Encoding", "gzip"],
    ["Idempotency-Key", ""],
  ])("is refused with %s: %s", async (field, value) => {
    const reply = await gateway.ask("POST", tenant.records, {
      body: second(good),
      headers: { [field.toLowerCase()]: value },
    });
    expectProblem(reply, "invalid", { field });
  });

  test("is refused for its token or its length before any of its body has come", async () => {
    const line = `POST ${tenant.records}`;
    const long = await gateway.raw(gateway.head(line, `Content-Length: ${9 * MIB}`, "Expect: 100-continue"));
    expect(await long.got(/too_large/)).toMatch(/^HTTP\/1.1 413/);
    const stranger = await gateway.raw(`${line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n`);
    expect(await stranger.got(/unauthenticated/)).toMatch(/^HTTP\/1.1 401/);
    const fine = await gateway.raw(gateway.head(line, "Content-Length: 100", "Expect: 100-continue"));
    expect(await fine.got(/\r\n\r\n/)).toMatch(/^HTTP\/1.1 100/);
  });

  test("of no stated length is refused as soon as it passes the limit", async () => {
    const upload = await gateway.raw(gateway.head(`POST ${tenant.records}`, "Transfer-Encoding: chunked"));
    upload.socket.write(`${(9 * MIB).toString(16)}\r\n${" ".repeat(9 * MIB)}\r\n`);
    expect(await upload.got(/too_large/)).toMatch(/^HTTP\/1.1 413/);
  });

  test("whose client leaves midway is dropped, and frees its turn", async () => {
    const head = gateway.head(`POST ${tenant.records}`, `Content-Length: ${8 * MIB}`, "Expect: 100-continue");
    for (let upload = 0; upload < 10; upload++) {
      const { socket, got } = await gateway.raw(head);
      await got(/100 Continue/);
      socket.end(second(good));
    }
  });
});

test.each([
  ["after", "after=-1"],
  ["after", "after=1.5"],
  ["after", "after=0x10"],
  ["after", "after="],
  ["after", "after=9007199254740992"],
  ["after", "after=1&after=2"],
  ["limit", "limit=0"],
  ["limit", "limit=10001"],
  ["wait", "wait=301"],
  ["direction", "direction=up"],
  ["direction", "direction=backward&wait=1"],
  ["partition", "partition=4/4"],
  ["partition", "partition=1"],
  ["partition.of", "partition=0/0"],
  ["since", "since=2026-01-01"],
  ["since", "since=2026-02-30T00:00:00Z"],
  ["since", "since=2026-01-01T00:00:00"],
  ["since", "since=2026-01-01T00:00:00+01:00"],
  ["since", "since=2026-01-01T00:00:00Z[UTC]"],
  ["onTrimmed", "onTrimmed=maybe"],
  ["tag", "tag=%FF"],
  ["tags", "tags=a"],
  ["__proto__", "__proto__=a"],
])("a read is invalid at %s with ?%s", async (field, query) => {
  expectProblem(await gateway.ask("GET", `${tenant.records}?${query}`), "invalid", { field });
});

test.each<[method: string, path: string, body: unknown, code: ErrorCode, field?: string]>([
  ["PATCH", "", { weight: 0 }, "invalid", "weight"],
  ["PATCH", "", { weight: "2" }, "invalid", "weight"],
  ["PATCH", "", '{"weight":1e400}', "invalid", "weight"],
  ["PATCH", "", { tenant: "other" }, "invalid", "tenant"],
  ["PATCH", "", '{"quota":{"books":1,"books":2}}', "invalid", "quota.books"],
  ["PUT", "/books/b", "null", "invalid", "body"],
  ["PUT", "/books/b", "{", "invalid", "body"],
  ["PUT", "/books/b", { retention: null }, "invalid", "retention"],
  ["PUT", "/books/b", { retention: { days: 1 } }, "invalid", "retention.days"],
  ["PUT", "/books/b", { placement: { shards: [1] } }, "invalid", "placement.shards[0]"],
  ["PUT", "/books/b", { metadata: [] }, "invalid", "metadata"],
  ["PUT", "/books/b", { metadata: { a: "x".repeat(16 * 1024) } }, "too_large", "metadata"],
  ["PUT", "/books/b", `{"metadata":{"a":${nested(100_000)}}}`, "too_large", "body"],
  ["PUT", "/books/b", "{}".padEnd(MIB), "too_large", "body"],
  ["PUT", "/books/b?force=true", {}, "invalid", "force"],
  ["PUT", "/books/$system", {}, "invalid", "book"],
  ["PUT", "/books/a%00b", {}, "invalid", "book"],
  ["PUT", "/books/%E2%82", {}, "invalid", "path"],
  ["PUT", "/books/%zz", {}, "invalid", "path"],
  ["PUT", `/books/${"b".repeat(256)}`, {}, "too_large", "book"],
  ["PUT", `/books/${"b".repeat(4000)}`, {}, "too_large", "path"],
  ["GET", "/books?hidden=1", undefined, "invalid", "hidden"],
  ["POST", "/books/orders/trim", {}, "invalid", "through"],
  ["POST", "/tokens", { scopes: ["root"] }, "invalid", "scopes[0]"],
  ["POST", "/tokens", { expiresAt: "tomorrow" }, "invalid", "expiresAt"],
  ["GET", "/books/missing/records", undefined, "not_found"],
  ["GET", "/tokens/missing", undefined, "not_found"],
  ["GET", "/no/such/route", undefined, "not_found"],
  ["POST", "/books/orders/tail", {}, "not_found"],
])("a bad call is refused (%#: %s)", async (method, path, body, code, field) => {
  expectProblem(await gateway.ask(method, tenant.path + path, { body }), code, field ? { field } : {});
  expect((await gateway.must("GET", `${tenant.path}/books`)).books).toHaveLength(1);
});

test.each([
  ["what is not HTTP", () => "hello\r\n\r\n", "invalid"],
  ["a URL that is not encoded", () => gateway.head(`GET ${tenant.records}?tag=é`), "invalid"],
  ["a name of dots", () => gateway.head(`PUT ${tenant.path}/books/%2E%2E`), "invalid"],
  ["a huge head", () => gateway.head("GET /healthz", `Cookie: ${"c".repeat(66_000)}`), "too_large"],
  ["the socket's path without an upgrade", () => gateway.head("GET /v1/socket"), "invalid"],
  ["half a handshake", () => gateway.head("GET /v1/socket", "Connection: Upgrade", "Upgrade: websocket"), "invalid"],
])("%s gets a problem too", async (_name, text, code) => {
  const reply = await (await gateway.raw(text())).got(/\}$/);
  expect(reply).toContain("application/problem+json");
  expect(reply).toContain(`"code":"${code}"`);
});

test("a refusal by the log has its facts as members, and the position", async () => {
  const { records, book, append, data } = await gateway.tenant();
  const { first, last } = await append({ data: 1 }, { data: 2 }, { data: 3, tags: ["t"] });
  const conflict = await gateway.ask("POST", records, { body: { records: [good], unless: [{ tag: "t", after: 0 }] } });
  expectProblem(conflict, "condition_failed", { book: "orders", tag: "t", last });
  expect(Number(conflict.headers.get("weftlog-position"))).toBeGreaterThan(last);

  await gateway.must("POST", `${book}/trim`, { through: first + 1 });
  expectProblem(await gateway.ask("GET", `${records}?after=${first}`), "trimmed", { floor: first + 1 });
  expect(await data(`after=${first}&onTrimmed=skip`)).toEqual([3]);
  expectProblem(await gateway.ask("GET", `${records}?after=${last + 1_000_000}`), "stale_cursor");
});

test("each code that the service raises has its status, and a bug's text stays in the log", async () => {
  const failWith = async (error: Error) => {
    gateway.tap.beforeAppend = () => Promise.reject(error);
    const reply = await gateway.ask("POST", tenant.records, { body: second(good) });
    gateway.tap.beforeAppend = () => undefined;
    return reply;
  };
  for (const code of Object.keys(ERROR_STATUS) as ErrorCode[]) {
    const reply = await failWith(new WeftlogError(code, "why"));
    expectProblem(reply, code, { detail: "why" });
    expect(reply.headers.has("retry-after")).toBe(code === "unavailable");
  }
  const bug = await failWith(new TypeError("an inner detail"));
  expectProblem(bug, "internal");
  expect(bug.text).not.toContain("an inner detail");
  expect(gateway.logLines.join()).toContain("an inner detail");
});
