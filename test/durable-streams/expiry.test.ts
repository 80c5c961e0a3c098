import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { until } from "../../testbed/until.ts";
import { expectProblem, startGateway } from "../http/gateway.ts";
import { streamsOf } from "./streams.ts";

const HOUR_MS = 3_600_000;
const TEN_HOURS = { "stream-ttl": "36000" };
const realNow = Date.now.bind(Date);
const setClock = (hours) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + hours * HOUR_MS);

let gateway;
let streams;
beforeEach(async () => {
  gateway = await startGateway();
  streams = await streamsOf(gateway);
});
afterEach(() => vi.restoreAllMocks());

/** Lets the janitor look for expired streams, by waiting for two rounds of retention by bytes. Those come as often, even after a leap of the clock. */
async function passRounds() {
  await gateway.must("PATCH", streams.tenant.book, { retention: { bytes: 0 } });
  for (let rounds = 0; rounds < 2; rounds++) {
    await streams.tenant.append({ data: 1 });
    await until("a round", async () => (await streams.tenant.data()).length === 0);
  }
}

const statusOf = async (path) => (await streams.call("HEAD", path)).status;

test("a read under a read-only token renews a stream, as does an append, and HEAD does not", async () => {
  const { token } = await streams.tenant.token({ scopes: ["read"] });
  for (const path of ["read", "written", "looked-at"])
    await streams.must("PUT", path, { headers: TEN_HOURS, body: "1" });
  setClock(9);
  await streams.must("GET", "read", { token });
  await streams.must("POST", "written", { body: "2" });
  await streams.must("HEAD", "looked-at");
  setClock(18);
  expect([await statusOf("read"), await statusOf("written"), await statusOf("looked-at")]).toEqual([200, 200, 404]);
  setClock(20);
  expect([await statusOf("read"), await statusOf("written")]).toEqual([404, 404]);
});

test("a tenant that is out of stored bytes and producers keeps the streams that it reads", async () => {
  await streams.must("PUT", "s", { headers: TEN_HOURS, body: "1" });
  await gateway.must("PATCH", streams.tenant.path, { quota: { storedBytes: 1, producers: 0 } });
  setClock(9);
  await streams.must("GET", "s");
  setClock(18);
  expect((await streams.must("GET", "s")).text).toBe("[1]");
});

test("so does one whose appends a rate holds back", async () => {
  const { offset } = await streams.must("PUT", "s", { headers: TEN_HOURS, body: "1" });
  await gateway.must("PATCH", streams.tenant.path, { quota: { appendBytesPerSecond: 1000 } });
  await streams.tenant.append({ data: "x".repeat(500_000) });
  setClock(9);
  await streams.must("GET", "s");
  await gateway.must("PATCH", streams.tenant.path, { quota: null });
  const marks = `${streams.tenant.path}/books/s%2F$stream/records?tag=used&wait=60`;
  expect((await gateway.must("GET", `${marks}&after=${Number(offset)}`)).records).toHaveLength(1);
  setClock(18);
  expect(await statusOf("s")).toBe(200);
});

test("expired streams are deleted with no request for them, and no other book is", async () => {
  const expiresAt = new Date(Date.now() + 5 * HOUR_MS).toISOString();
  await streams.must("PUT", "unreadable", { headers: TEN_HOURS });
  await gateway.must("POST", `${streams.tenant.path}/books/unreadable%2F$stream/records`, {
    records: [{ tags: ["used"], data: 1 }],
  });
  await streams.must("PUT", "dated", { headers: { "stream-expires-at": expiresAt } });
  await streams.must("PUT", "unused", { headers: TEN_HOURS });
  await streams.must("PUT", "used", { headers: TEN_HOURS });
  await streams.must("PUT", "lasting");
  setClock(4);
  for (const path of ["dated", "used"]) await streams.must("GET", path);
  setClock(11);
  await until("the deletions", async () => (await streams.books()).length <= 7);
  const kept = ["lasting", "unreadable", "used"].flatMap((path) => [path, `${path}/$stream`]);
  expect(await streams.books()).toEqual([...kept, "orders"].toSorted());
});

test("a stream expires even if the first append to its state was refused", async () => {
  const { path } = streams.tenant;
  await streams.tenant.append({ data: 1 });
  for (const book of ["s", "s%2F$stream"]) await gateway.must("PUT", `${path}/books/${book}`);
  const body = { records: [{ book: "s/$stream", data: 1 }], unless: [{ book: "orders", after: 0 }] };
  expectProblem(await gateway.ask("POST", `${path}/records`, { body }), "condition_failed");
  await passRounds();
  await streams.must("PUT", "s", { headers: TEN_HOURS, body: "1" });
  setClock(11);
  await until("the deletion", async () => (await streams.books()).length === 1);
});

test("a clock that leaps years ahead deletes no stream, and once it is set right they expire as before", async () => {
  await streams.must("PUT", "s", { headers: TEN_HOURS, body: "1" });
  setClock(100_000);
  expect(await streams.call("PUT", "s", { headers: TEN_HOURS, body: "2" })).toMatchObject({
    status: 503,
    text: expect.stringContaining("clock"),
  });
  await streams.tenant.append({ data: "takes the log's time along" });
  await passRounds();
  setClock(5);
  await gateway.must("POST", "/v1/clock", { ignore: true });
  expect((await streams.must("GET", "s")).text).toBe("[1]");
  setClock(16);
  await until("the deletion", async () => (await streams.books()).length === 1);
});
