import { gzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { expectProblem, type Gateway, MIB, startGateway } from "./gateway.ts";

const origin = "https://app.example";
let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway({ corsOrigins: [origin] })));

test("HEAD answers as GET does, without the body", async () => {
  const tenant = await gateway.tenant();
  await tenant.append({ data: "x".repeat(200_000) }, { data: 2 });
  const paths = [tenant.path, tenant.book, tenant.records, `${tenant.book}/latest?tag=t`, `${tenant.book}/groups`];
  for (const path of [...paths, `${tenant.path}/books/missing`]) {
    const [head, get] = [await gateway.ask("HEAD", path), await gateway.ask("GET", path)];
    const summary = ({ status, headers }) => [status, headers.get("content-type"), headers.get("weftlog-position")];
    expect(summary(head), path).toEqual(summary(get));
    expect(head.text).toBe("");
  }
  expect((await gateway.ask("HEAD", tenant.book, { token: null })).status).toBe(401);
  expect((await gateway.ask("HEAD", tenant.records, { headers: { accept: "text/event-stream" } })).status).toBe(200);
});

test("a gzipped body is taken, and the limit holds for what it unpacks to", async () => {
  const tenant = await gateway.tenant();
  const packed = (text: string) => ({ body: gzipSync(text), headers: { "content-encoding": "gzip" } });
  const records = '{"records":[{"data":1}]}';
  expect((await gateway.ask("POST", tenant.records, packed(records.padEnd(8 * MIB)))).status).toBe(200);
  expectProblem(await gateway.ask("POST", tenant.records, packed(records.padEnd(8 * MIB + 1))), "too_large", {
    field: "body",
  });
  expect((await gateway.ask("PATCH", tenant.book, packed('{"metadata":{"a":1}}'))).body.metadata).toEqual({ a: 1 });
  expectProblem(await gateway.ask("PATCH", tenant.book, packed("{}".padEnd(MIB))), "too_large", { field: "body" });
  const other = { body: records, headers: { "content-encoding": "br" } };
  expectProblem(await gateway.ask("POST", tenant.records, other), "invalid", { field: "Content-Encoding" });
  expect(await tenant.data()).toEqual([1]);
});

test.each([
  ["text/event-stream;q=0", "application/json"],
  ["application/json, TEXT/EVENT-STREAM ; q=0.000", "application/json"],
  ["application/json, text/event-stream;q=0.5", "application/json"],
  ["*/*", "application/json"],
  ["application/json;q=0.9, text/event-stream", "text/event-stream"],
  ["text/event-stream, application/json", "text/event-stream"],
])("Accept: %s gives %s", async (accept, type) => {
  const response = await gateway.send("GET", (await gateway.tenant()).records, { headers: { accept } });
  expect(response.headers.get("content-type")).toContain(type);
  await response.body!.cancel();
});

test("an idempotency key is the same with and without quotes", async () => {
  const tenant = await gateway.tenant();
  const post = (key: string) =>
    gateway.ask("POST", tenant.records, { body: { records: [{ data: 1 }] }, headers: { "idempotency-key": key } });
  expect((await post('"a\\"b\\\\"')).body).toEqual((await post('a"b\\')).body);
  expect(await tenant.data()).toEqual([1]);
});

test("a page may send the headers of traces and of compression", async () => {
  const headers = { origin, "access-control-request-method": "POST" };
  const preflight = await gateway.ask("OPTIONS", (await gateway.tenant()).records, { token: null, headers });
  const allowed = preflight.headers.get("access-control-allow-headers")!.split(", ");
  expect(allowed).toEqual(expect.arrayContaining(["traceparent", "baggage", "Content-Encoding"]));
});
