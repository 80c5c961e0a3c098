/** A kill keeps the page cache, so these tests hold back and fail the real system calls. */
import { expect, test } from "vitest";
import { until } from "../../testbed/until.ts";
import { imitating } from "../platforms/imitating.ts";
import { BOOK, call, listen, openBook, post, readAll, request, startWithBook, subscribe } from "./orders.ts";
import { inject } from "./strace.ts";

/** A small append is synced by its write to the journal. A large one goes straight to LMDB, which calls for a sync. */
const PATHS = {
  "the journal": { calls: "pwrite64", padding: "" },
  "a journal without O_DSYNC": { calls: "fdatasync", padding: "", env: imitating("windows") },
  LMDB: { calls: "fsync,fdatasync", padding: "x".repeat(300_000) },
};

/** A server with one record, which both kinds of subscriber have received. */
async function watchedServer(env = {}) {
  const server = await startWithBook({ env });
  const book = await openBook(server);
  const safe = { seq: (await book.append({ data: "safe" })).last, data: "safe" };
  const subscribers = [subscribe(book), await listen(server)];
  await until("the subscribers to start", () => subscribers.every(({ records }) => records.length === 1));
  return { server, book, safe, subscribers };
}

const APPENDS = {
  SDK: async ({ book }, data) => (await book.append({ data })).last,
  HTTP: async ({ server }, data) => (await post(server, data)).body?.last,
};

test.each([
  ["SDK", "the journal"],
  ["HTTP", "the journal"],
  ["SDK", "a journal without O_DSYNC"],
  ["SDK", "LMDB"],
])("an append by %s is neither acknowledged nor shown while its sync to %s lasts", async (way, path) => {
  const data = `held${PATHS[path].padding}`;
  const { server, book, safe, subscribers } = await watchedServer(PATHS[path].env);
  const fault = await inject(server.pid, PATHS[path].calls, "delay_enter=600s");
  let answered = false;
  const appending = APPENDS[way]({ server, book }, data).finally(() => (answered = true));
  await fault.entered();

  const longPoll = await call(server, "GET", `${BOOK}/records?after=${safe.seq}&wait=1`);
  expect(longPoll.records).toEqual([]);
  expect(await readAll(server)).toEqual([safe]);
  expect(await call(server, "GET", `${BOOK}/tail`)).toMatchObject({ last: safe.seq });
  expect(await book.readNext({ after: safe.seq })).toBeUndefined();
  expect(await book.tail()).toMatchObject({ last: safe.seq });
  for (const { records } of subscribers) expect(records).toEqual([safe]);
  expect(answered).toBe(false);

  await fault.detach();
  const both = [safe, { seq: await appending, data }];
  expect(await readAll(server)).toEqual(both);
  await until("the subscribers to get it", () => subscribers.every(({ records }) => records.length > 1));
  for (const { records } of subscribers) expect(records).toEqual(both);
});

test.each([
  ["write to the journal", PATHS["the journal"]],
  ["sync of LMDB", PATHS.LMDB],
  ["write to LMDB", { ...PATHS.LMDB, calls: "pwrite64,pwritev" }],
])("after a failed %s nothing is acknowledged or shown, and the server stops", async (_, { calls, padding }) => {
  const [sdkData, httpData] = [`by SDK${padding}`, `by HTTP${padding}`];
  const { server, book, safe, subscribers } = await watchedServer();
  await inject(server.pid, calls, "error=EIO");
  const longPoll = request(server, "GET", `${BOOK}/records?after=${safe.seq}&wait=60`);
  let answered = false;
  const posting = post(server, httpData);
  const appending = book.append({ data: sdkData }).finally(() => (answered = true));

  expect(await server.exited).toEqual({ code: 1, signal: null });
  expect(server.output()).toMatch(/EIO|input\/output error/i);
  // 503 is for an append that came when the server had already given up.
  expect([0, 503, 504]).toContain((await posting).status);
  expect((await longPoll).body?.records ?? []).toEqual([]);
  for (const { records } of subscribers) expect(records).toEqual([safe]);
  expect(answered).toBe(false);

  await server.restart();
  const bySdk = { seq: (await appending).last, data: sdkData };
  const byHttp = { seq: (await post(server, httpData)).body.last, data: httpData };
  expect(await readAll(server)).toEqual([safe, bySdk, byHttp].sort((a, b) => a.seq - b.seq));
});

test("a sync that fails behind the journal stops the server, and loses nothing that was acknowledged", async () => {
  const { server, book, safe } = await watchedServer();
  await inject(server.pid, PATHS.LMDB.calls, "error=EIO");
  const acknowledged = [safe];
  for (;;) {
    const data = `${acknowledged.length}`.padEnd(100_000, "x");
    const { status, body } = await post(server, data);
    if (status !== 200) break;
    acknowledged.push({ seq: body.last, data });
  }
  expect(acknowledged.length).toBeGreaterThan(1);
  expect(await server.exited).toEqual({ code: 1, signal: null });
  await server.restart();
  expect((await readAll(server)).slice(0, acknowledged.length)).toEqual(acknowledged);
  expect((await book.append({ data: "next" })).last).toBeGreaterThan(acknowledged.at(-1).seq);
});
