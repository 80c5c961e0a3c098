/** A kill keeps the page cache, so these tests hold back and fail the real system calls. */
import { expect, test } from "vitest";
import { until } from "../../testbed/until.ts";
import { BOOK, call, listen, openBook, post, readAll, request, startWithBook, subscribe } from "./orders.ts";
import { inject } from "./strace.ts";

const SYNCS = "fsync,fdatasync";

/** A server with one record, which both kinds of subscriber have received. */
async function watchedServer() {
  const server = await startWithBook();
  const book = await openBook(server);
  const safe = { seq: (await book.append({ data: "safe" })).last, data: "safe" };
  const subscribers = [subscribe(book), await listen(server)];
  await until("the subscribers to start", () => subscribers.every(({ records }) => records.length === 1));
  return { server, book, safe, subscribers };
}

const APPENDS = {
  SDK: async ({ book }) => (await book.append({ data: "held" })).last,
  HTTP: async ({ server }) => (await post(server, "held")).body?.last,
};

test.each(Object.keys(APPENDS))(
  "an append by %s is neither acknowledged nor shown while its sync lasts",
  async (way) => {
    const { server, book, safe, subscribers } = await watchedServer();
    const fault = await inject(server.pid, SYNCS, "delay_enter=600s");
    let answered = false;
    const appending = APPENDS[way]({ server, book }).finally(() => (answered = true));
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
    const both = [safe, { seq: await appending, data: "held" }];
    expect(await readAll(server)).toEqual(both);
    await until("the subscribers to get it", () => subscribers.every(({ records }) => records.length > 1));
    for (const { records } of subscribers) expect(records).toEqual(both);
  },
);

test.each([
  ["sync", SYNCS],
  ["write", "pwrite64,pwritev"],
])("after a failed %s nothing is acknowledged or shown, and the server stops", async (_, calls) => {
  const { server, book, safe, subscribers } = await watchedServer();
  await inject(server.pid, calls, "error=EIO");
  const longPoll = request(server, "GET", `${BOOK}/records?after=${safe.seq}&wait=60`);
  let answered = false;
  const posting = post(server, "by HTTP");
  const appending = book.append({ data: "by SDK" }).finally(() => (answered = true));

  expect(await server.exited).toEqual({ code: 1, signal: null });
  expect(server.output()).toMatch(/EIO|input\/output error/i);
  // 503 is for an append that came when the server had already given up.
  expect([0, 503, 504]).toContain((await posting).status);
  expect((await longPoll).body?.records ?? []).toEqual([]);
  for (const { records } of subscribers) expect(records).toEqual([safe]);
  expect(answered).toBe(false);

  await server.restart();
  const bySdk = { seq: (await appending).last, data: "by SDK" };
  const byHttp = { seq: (await post(server, "by HTTP")).body.last, data: "by HTTP" };
  expect(await readAll(server)).toEqual([safe, bySdk, byHttp].sort((a, b) => a.seq - b.seq));
});
