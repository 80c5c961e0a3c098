/** What the protocol leaves to the server: tokens, quotas, and streams as books. */
import { gzipSync } from "node:zlib";
import { beforeAll, expect, test, vi } from "vitest";
import { StreamHandle } from "../../apps/gateway/durable-streams/stream-handle.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { until } from "../../testbed/until.ts";
import { eventsOf, type Gateway, MIB, startGateway } from "../http/gateway.ts";
import { producer, streamsOf, TEXT } from "./streams.ts";

let gateway: Gateway;
beforeAll(
  async () =>
    void (gateway = await startGateway({ corsOrigins: ["https://app.example"], timeouts: { longPollMs: 100 } })),
);

test("a stream is a book with only its data, in both directions and with every digit", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "chat/1", { body: "[9007199254740993, [1e400]]" });
  const book = `${tenant.path}/books/chat%2F1/records`;
  await gateway.must("POST", book, { records: [{ data: "direct" }, { dataBase64: "AP8=" }] });
  expect((await must("GET", "chat/1")).text).toBe('[9007199254740993,[1e400],"direct","AP8="]');
  const { text, body } = await gateway.ask("GET", `${tenant.path}/records`);
  expect(body.records.map((record) => record.book)).toEqual(Array(4).fill("chat/1"));
  expect(text).toContain('"data":9007199254740993');
  const rest = await must("GET", `chat/1?offset=${String(body.records[1].seq).padStart(16, "0")}`);
  expect(rest.text).toBe('["direct","AP8="]');
});

test("a book with records is not taken over as a stream, nor deleted as one", async () => {
  const { tenant, call } = await streamsOf(gateway);
  await tenant.append({ data: 1 });
  expect(await call("PUT", "orders")).toMatchObject({ status: 409, text: expect.stringContaining("not a stream") });
  for (const method of ["GET", "DELETE"]) expect((await call(method, "orders")).status).toBe(404);
  expect(await tenant.data()).toEqual([1]);
});

test.each([
  { scopes: ["read"], allowed: ["GET", "HEAD"] },
  { scopes: ["consume"], allowed: ["GET", "HEAD"] },
  { scopes: ["append"], allowed: ["POST"] },
  { scopes: ["manage"], allowed: ["PUT", "DELETE"] },
  { bookPrefix: "s", allowed: ["PUT", "POST", "GET", "HEAD", "DELETE"] },
  { bookPrefix: "other", allowed: [] },
])("a token of $scopes with the prefix $bookPrefix may $allowed", async ({ allowed, ...settings }) => {
  const { tenant, call, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: TEXT });
  const { token } = await tenant.token(settings);
  for (const method of ["PUT", "POST", "GET", "HEAD", "DELETE"]) {
    const { status } = await call(method, "s", { token, headers: TEXT, body: method === "POST" ? "x" : undefined });
    expect(status < 300 ? "allowed" : status, method).toBe(allowed.includes(method) ? "allowed" : 403);
  }
});

test("making a stream with a body needs the right to append", async () => {
  const { tenant, call, books } = await streamsOf(gateway);
  const { token } = await tenant.token({ scopes: ["manage"] });
  expect((await call("PUT", "s", { token, body: "1" })).status).toBe(403);
  expect(await books()).toEqual(["orders"]);
});

test("another tenant's token, or none, learns nothing and changes nothing", async () => {
  const { call, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: "1" });
  const { token } = await (await gateway.tenant()).token();
  for (const method of ["PUT", "POST", "GET", "HEAD", "DELETE"]) {
    const body = method.startsWith("P") ? "2" : undefined;
    const [present, absent] = [await call(method, "s", { token, body }), await call(method, "t", { token, body })];
    expect([present.status, absent.status, present.text]).toEqual([403, 403, absent.text]);
    expect((await call(method, "s", { token: null, body })).status).toBe(401);
  }
  expect((await must("GET", "s")).text).toBe("[1]");
});

test("revoking a token ends its live read", async () => {
  const { tenant, send, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: TEXT });
  const { id, token } = await tenant.token({ scopes: ["read"] });
  const events = eventsOf(await send("GET", `s?offset=-1&live=sse&access_token=${token}`, { token: null }));
  expect(await events.next()).toMatchObject({ event: "control" });
  await gateway.must("DELETE", `${tenant.path}/tokens/${id}`);
  await must("POST", "s", { headers: TEXT, body: "secret" });
  expect(await events.nextWithData()).toMatchObject({ event: "problem", data: expect.stringContaining("401") });
  expect(await events.next()).toBeUndefined();
});

test.each([
  { quota: { books: 3 }, method: "PUT", path: "t" },
  { quota: { storedBytes: 1 }, method: "POST", path: "s" },
  { quota: { appendBytesPerSecond: 0 }, method: "POST", path: "s" },
  { quota: { subscriptions: 0 }, method: "GET", path: "s?offset=-1&live=sse" },
])("the quota $quota refuses $method, until it is lifted", async ({ quota, method, path }) => {
  const { tenant, send, call, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: "1" });
  await gateway.must("PATCH", tenant.path, { quota });
  const body = method === "GET" ? undefined : "2";
  const refused = await call(method, path, { body });
  expect([refused.status, JSON.parse(refused.text).field]).toEqual([
    402,
    expect.stringContaining(Object.keys(quota)[0]),
  ]);
  expect(refused.headers.has("retry-after")).toBe(false);
  expect((await must("GET", "s")).text).toBe("[1]");
  await gateway.must("PATCH", tenant.path, { quota: null });
  const response = await send(method, path, { body });
  await response.body?.cancel();
  expect(response.ok).toBe(true);
});

test("an append with no producer that is past the rate gets Retry-After, and its Stream-Seq is still free", async () => {
  const { tenant, call, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: TEXT });
  await gateway.must("PATCH", tenant.path, { quota: { appendBytesPerSecond: 1000 } });
  const append = (seq) =>
    call("POST", "s", { headers: { ...TEXT, "stream-seq": `${seq}` }, body: "x".repeat(100_000) });
  expect((await append(0)).status).toBe(204);
  const refused = await append(1);
  expect([refused.status, Number(refused.headers.get("retry-after")) > 0]).toEqual([429, true]);
  await gateway.must("PATCH", tenant.path, { quota: null });
  expect((await append(1)).status).toBe(204);
});

test("a debt of reading holds up no append, and no long poll past its time", async () => {
  const { tenant, call, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: ["x".repeat(500_000)] });
  await gateway.must("PATCH", tenant.path, { quota: { readBytesPerSecond: 1000 } });
  const { offset } = await must("GET", "s");
  const { token } = await tenant.token();
  await must("POST", "s", { token, body: "1", headers: producer("p", 0) });
  const held = await call("GET", `s?offset=${offset}&live=long-poll`, { token });
  expect(held).toMatchObject({ status: 503, text: expect.stringContaining("held back") });
});

test("only a token that may delete a stream can write to its state, which could have it deleted", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "s");
  const body = { records: [{ tags: ["stream"], data: 1 }] };
  for (const settings of [{ scopes: ["read", "append"] }, { bookPrefix: "s/" }]) {
    const { token } = await tenant.token(settings);
    const marks = `${tenant.path}/books/s%2F$stream`;
    expect((await gateway.ask("PUT", marks, { token })).status).toBe(403);
    expect((await gateway.ask("POST", `${marks}/records`, { token, body })).status).toBe(403);
  }
});

test.each([null, { format: 1, atMs: 0, value: null }, { format: 1, atMs: 0, value: {} }])(
  "the state %j is refused by name",
  async (data) => {
    const { tenant, call, must } = await streamsOf(gateway);
    await must("PUT", "s");
    await gateway.must("POST", `${tenant.path}/books/s%2F$stream/records`, { records: [{ tags: ["stream"], data }] });
    expect(await call("GET", "s")).toMatchObject({ status: 400, text: expect.stringContaining("s/$stream") });
  },
);

test("a body that was on its way does not reach a later tenant of the same name", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: "[]" });
  const { token } = await tenant.token();
  const headers = ["Content-Type: application/json", "Content-Length: 1", "Expect: 100-continue"];
  const slow = await gateway.raw(
    gateway.head(`POST ${tenant.path}/streams/s`, ...headers).replace(gateway.admin, token),
  );
  await slow.got(/100 Continue/);
  await gateway.must("DELETE", tenant.path);
  await gateway.must("PUT", tenant.path);
  await must("PUT", "s", { body: "2" });
  slow.socket.write("1");
  expect(await slow.got(/HTTP\/1.1 [2-5]/)).toContain("HTTP/1.1 401");
  expect((await must("GET", "s")).text).toBe("[2]");
});

test("a change to a stream that was deleted fails, even while the next of its name has only its books", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "s");
  const { service, admin: token } = gateway;
  const stream = new StreamHandle({
    service,
    token,
    tenant: tenant.name,
    path: "s",
    signal: new AbortController().signal,
  });
  const state = await stream.get();
  await must("DELETE", "s");
  for (const book of [stream.path, stream.marksBook]) await stream.call("book.create", { book });
  await expect(stream.change(state, { marks: { closed: {} } })).rejects.toMatchObject({ code: "trimmed" });
});

test("a refused PUT leaves no books, and a leftover one hides no records", async () => {
  const { tenant, call, books } = await streamsOf(gateway);
  expect((await call("PUT", "s", { body: ["x".repeat(MIB)] })).status).toBe(413);
  expect(await books()).toEqual(["orders"]);
  await gateway.must("PUT", `${tenant.path}/books/orders%2F$stream`);
  await tenant.append({ data: 1 });
  expect((await call("PUT", "orders")).status).toBe(409);
});

test.each([Infinity, MIB])(
  "long text, appended %d bytes at a time, has no character split in its events",
  async (size) => {
    const { send, must } = await streamsOf(gateway);
    const whole = `a${"é".repeat(3_000_000)}`;
    const bytes = Buffer.from(whole);
    await must("PUT", "s", { headers: TEXT });
    for (let at = 0; at < bytes.length; at += size)
      await must("POST", "s", { headers: TEXT, body: bytes.subarray(at, at + size) });
    await must("POST", "s", { headers: { "stream-closed": "true" } });
    const events = await (await send("GET", "s?offset=-1&live=sse")).text();
    expect(Array.from(events.matchAll(/^event: data\ndata:(.*)$/gm), ([, text]) => text).join("") === whole).toBe(true);
  },
);

test("forks and webhook subscriptions are refused as not supported", async () => {
  const { call, books } = await streamsOf(gateway);
  for (const reply of [
    await call("PUT", "fork", { headers: { "stream-forked-from": "/s" } }),
    await call("PUT", "__ds/subscriptions/one", { body: {} }),
  ]) {
    expect(reply).toMatchObject({ status: 400, text: expect.stringContaining("not supported") });
  }
  expect(await books()).toEqual(["orders"]);
});

test("a stream's marks cannot be reached as a stream", async () => {
  const { call, must } = await streamsOf(gateway);
  await must("PUT", "s");
  for (const path of ["s/$stream", "s%2F%24stream"]) expect((await call("PUT", path)).status).toBe(400);
});

test("any origin gets a preflight without a token, and can read a refusal", async () => {
  const { call } = await streamsOf(gateway);
  const origin = { origin: "https://elsewhere.example" };
  const preflight = await call("OPTIONS", "s", {
    token: null,
    headers: { ...origin, "access-control-request-method": "PUT" },
  });
  expect([preflight.status, preflight.headers.get("access-control-allow-headers")]).toEqual([204, "Authorization, *"]);
  for (const { headers } of [
    preflight,
    await call("GET", "s", { token: null, headers: origin }),
    await call("POST", "s", { body: "x", headers: { ...origin, "content-type": "bad" } }),
    await call("GET", "%E0%A4", { headers: origin }),
    await call("PATCH", "s", { headers: origin }),
    await call("GET", "s", { headers: { ...origin, padding: "x".repeat(70_000) } }),
  ]) {
    expect(headers.get("access-control-allow-origin")).toBe("*");
  }
  expect((await call("OPTIONS", "%E0%A4", { token: null, headers: origin })).status).toBe(204);
});

test.each(["text/html", "bad", "", "a/b;\u00e9", `a/${"b".repeat(2000)}`])(
  "a POST that only closes may have any content type (%#), and one with a body may not",
  async (type) => {
    const { call, must } = await streamsOf(gateway);
    await must("PUT", "s", { body: "1" });
    const headers = { "content-type": type, "stream-closed": "true" };
    expect((await call("POST", "s", { headers, body: "2" })).status).toBe(type === "text/html" ? 409 : 400);
    expect((await call("POST", "s", { headers })).status).toBe(204);
    const read = await must("GET", "s");
    expect([read.text, read.headers.get("stream-closed")]).toEqual(["[1]", "true"]);
  },
);

test("a record that only claims to be a pack of messages leaves the stream valid JSON", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: "1" });
  const records = [[], "]", [[2], 3], { a: [4] }].map((data) => ({ data, headers: { "stream-pack": "1" } }));
  await gateway.must("POST", `${tenant.path}/books/s/records`, { records });
  expect((await must("GET", "s")).text).toBe('[1,[],"]",[2],3,{"a":[4]}]');
});

test("a reader whose rate keeps pages smaller than a stream's state still gets all of it", async () => {
  const { tenant, must } = await streamsOf(gateway);
  const headers = { "content-type": `text/plain; pad=${"x".repeat(1000)}`, "stream-closed": "true" };
  await must("PUT", "s", { headers, body: "text" });
  await gateway.must("PATCH", tenant.path, { quota: { readBytesPerSecond: 1000 } });
  const read = await must("GET", "s", await tenant.token());
  expect([read.text, read.headers.get("stream-closed")]).toEqual(["text", "true"]);
});

test("no reply is for a shared cache, and a page that was written runs no script", async () => {
  const { send, must } = await streamsOf(gateway);
  const headers = { "content-type": "text/html" };
  const { offset } = await must("PUT", "s", { headers });
  await must("POST", "s", { headers: { ...headers, "stream-closed": "true" }, body: "x".repeat(6 * MIB) });
  const reads = ["", "?offset=now", `?offset=${offset}`, "?offset=-1&live=long-poll", "?offset=-1&live=sse"];
  for (const query of reads) {
    const response = await send("GET", `s${query}`);
    await response.arrayBuffer();
    expect(response.headers.get("cache-control"), query).toMatch(/^(private,|no-store$)/);
    expect(response.headers.get("content-security-policy")).toContain("sandbox");
  }
});

test("a body of several records' size comes back whole, and one past the limit is refused", async () => {
  const { call, must } = await streamsOf(gateway);
  const body = "0123456".repeat(MIB);
  await must("PUT", "s", { headers: TEXT, body });
  expect((await call("POST", "s", { headers: TEXT, body: "x".repeat(8 * MIB) })).status).toBe(413);
  let [text, reply] = ["", undefined];
  while (!reply?.headers.has("stream-up-to-date")) {
    reply = await must("GET", `s?offset=${reply?.offset ?? -1}&live=long-poll`);
    text += reply.text;
  }
  expect(text === body).toBe(true);
});

test("events hold whole characters, however the writer split them", async () => {
  const { send, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: TEXT });
  const events = eventsOf(await send("GET", "s?offset=-1&live=sse"));
  for (const byte of Buffer.from("é€😀!")) await must("POST", "s", { headers: TEXT, body: Uint8Array.of(byte) });
  await must("POST", "s", { headers: { "stream-closed": "true" } });
  let text = "";
  for (let event; (event = await events.next());) if (event.event === "data") text += event.data;
  expect(text).toBe("é€😀!");
  const headers = { "last-event-id": "closed" };
  expect((await send("GET", "s?offset=-1&live=sse", { headers })).status).toBe(204);
});

test("an offset in what was trimmed, or of an earlier stream of the name, is gone and not skipped", async () => {
  const { tenant, call, must } = await streamsOf(gateway);
  const first = await must("PUT", "s", { body: "1" });
  const second = await must("POST", "s", { body: "2" });
  await must("POST", "s", { body: "3" });
  await gateway.must("POST", `${tenant.path}/books/s/trim`, { through: Number(second.offset) });
  expect((await call("GET", `s?offset=${first.offset}`)).status).toBe(410);
  for (const offset of [-1, second.offset]) expect((await must("GET", `s?offset=${offset}`)).text).toBe("[3]");
  await must("DELETE", "s");
  await must("PUT", "s", { body: "4" });
  expect((await call("GET", `s?offset=${second.offset}`)).status).toBe(410);
  expect((await must("GET", "s")).text).toBe("[4]");
});

test("a producer's old marks are trimmed, and its place is kept", async () => {
  const { tenant, call, must } = await streamsOf(gateway);
  await must("PUT", "s", { body: "[]" });
  const append = (seq) => call("POST", "s", { headers: producer("p", seq), body: `${seq}` });
  for (let seq = 0; seq < 130; seq++) await append(seq);
  expect([(await append(129)).status, (await append(130)).status]).toEqual([204, 200]);
  const { records } = await gateway.must("GET", `${tenant.path}/books/s%2F$stream/records`);
  expect(records.map(({ data }) => data.count)).toEqual([1, 1, 128, 129, 130, 131]);
});

test("a stream's state is stored as docs/formats.md says", async () => {
  const { tenant, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: { ...TEXT, "stream-ttl": "3600" } });
  const headers = { ...TEXT, ...producer("p", 0, 2), "stream-seq": "a", "stream-closed": "true" };
  await must("POST", "s", { headers, body: "x" });
  const { records } = await gateway.must("GET", `${tenant.path}/books/s%2F$stream/records`);
  const mark = (value) => ({ format: 1, count: 1, atMs: expect.any(Number), value });
  const by = "producer:FI3pxaekTRnlbNmuGlVL9n";
  expect(records.map(({ tags, data }) => [tags, data])).toEqual([
    [["stream", "stream:expires"], mark({ contentType: "text/plain", ttlSeconds: 3600 })],
    [["used"], mark({})],
    [[by], mark({ epoch: 2, seq: 0 })],
    [["seq"], mark({ seq: "a" })],
    [["closed"], mark({ by })],
  ]);
});

test("a deletion with unlessAfter spares a book that has had a record since, in itself or in its bookkeeping", async () => {
  await using client = await localClient(gateway.service, gateway.admin);
  const tenant = client.tenant((await gateway.tenant()).name);
  const [orders, hidden] = [tenant.book("orders"), tenant.book("orders/$notes")];
  await hidden.create();
  let last;
  for (const book of [orders, hidden]) {
    ({ last } = await book.append({ data: 1 }));
    await expect(orders.delete({ unlessAfter: last - 1 })).rejects.toMatchObject({ code: "condition_failed" });
  }
  await orders.delete({ unlessAfter: last });
  await expect(hidden.get()).rejects.toMatchObject({ code: "not_found" });
});

test("a gzipped body is stored as what it unpacks to", async () => {
  const { must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: { "content-encoding": "gzip" }, body: gzipSync("[1,2]") });
  expect((await must("GET", "s")).text).toBe("[1,2]");
});

test("idle live readers share waits that do not end by themselves, and a further poll reads nothing", async () => {
  const { tenant, send, must } = await streamsOf(gateway);
  const { offset } = await must("PUT", "s", { body: "1" });
  using read = vi.spyOn(gateway.service, "read");
  const requests = () => read.mock.calls.map(([, request]) => request).filter((each) => each.tenant === tenant.name);
  const poll = () => must("GET", `s?offset=${offset}&live=long-poll`);
  // A watch lingers for a random time. This one outlasts any gap between these polls.
  using random = vi.spyOn(Math, "random").mockReturnValue(600);
  for (let count = 0; count < 3; count++) expect((await poll()).status).toBe(204);
  // A read with no position would be a write to a cluster's metalog.
  expect(requests().map(({ position }) => typeof position)).toEqual(["number", "number", "number"]);

  const follow = async () => eventsOf(await send("GET", `s?offset=${offset}&live=sse`));
  const readers = await Promise.all([follow(), follow(), follow()]);
  for (const events of readers) await events.next();
  const waits = () => requests().flatMap(({ waitMs }) => waitMs ?? []);
  await until("their waits", () => waits().length >= 4);
  await gateway.readsStop();
  expect(waits().map((waitMs) => waitMs > 3_600_000)).toEqual([true, true, true, true]);

  await must("POST", "s", { body: "2" });
  for (const events of readers) expect(await events.next()).toMatchObject({ data: "[2]" });
  expect((await poll()).text).toBe("[2]");
  random.mockRestore();
  for (const events of readers) await events.leave();
  await until("the waits to end", () => gateway.tap.waiting === 0);
});

test("a crowd of live readers costs one watch, and its leaving makes no read", async () => {
  const { tenant, must } = await streamsOf(gateway);
  const { offset } = await must("PUT", "s", { body: "1" });
  const head = gateway.head(`GET ${tenant.path}/streams/s?offset=${offset}&live=sse`);
  const readers = await Promise.all(Array.from({ length: 300 }, () => gateway.raw(head)));
  for (const reader of readers) await reader.got(/upToDate/);
  await gateway.readsStop();
  const { reads, waiting } = gateway.tap;
  // One for the stream's records, and one for its close.
  expect(waiting).toBe(2);
  for (const reader of readers) reader.socket.destroy();
  await until("the waits to end", () => gateway.tap.waiting === 0);
  expect(gateway.tap.reads).toBe(reads);
});

test("a poll that follows an empty one sees a close, a deletion and the end of its token", async () => {
  const { tenant, call, must } = await streamsOf(gateway);
  const { id, token } = await tenant.token();
  const statusAfter = async (path, change) => {
    const { offset } = await must("PUT", path);
    const poll = () => call("GET", `${path}?offset=${offset}&live=long-poll`, { token });
    expect((await poll()).status).toBe(204);
    await change();
    const { status, headers } = await poll();
    return [status, headers.get("stream-closed")];
  };
  const close = () => must("POST", "a", { headers: { "stream-closed": "true" } });
  expect(await statusAfter("a", close)).toEqual([204, "true"]);
  expect(await statusAfter("b", () => must("DELETE", "b"))).toEqual([404, null]);
  expect(await statusAfter("c", () => gateway.must("DELETE", `${tenant.path}/tokens/${id}`))).toEqual([401, null]);
});
