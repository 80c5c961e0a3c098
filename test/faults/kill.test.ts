import { expect, test } from "vitest";
import { startProxy } from "../../testbed/proxy.ts";
import { until } from "../../testbed/until.ts";
import { startLoad } from "./load.ts";
import { openBook, post, readAll, startWithBook, subscribe } from "./orders.ts";

const KILLS = 6;
const ONLY_IF_FIRST = { unless: [{ after: 0 }] };

test("kill -9 under load, again and again, loses, repeats and reorders nothing", async () => {
  const server = await startWithBook();
  const seen = subscribe(await openBook(server));
  const load = await startLoad(server);
  for (let round = 0; round < KILLS; round++) {
    await load.progress();
    await server.kill("SIGKILL");
    await server.restart();
  }
  await load.progress();

  const stored = await load.finishAndVerify();
  await until("the subscriber to catch up", () => seen.error ?? seen.records.at(-1)?.seq === stored.at(-1).seq);
  expect(seen).toEqual({ records: stored, error: undefined });
});

async function dieOnceWritten(server, proxy) {
  const written = await until("the record to be written", async () =>
    (await readAll(server)).find(({ data }) => data === "once"),
  );
  await server.kill("SIGKILL");
  proxy.cut();
  proxy.resume();
  await server.restart();
  return written;
}

// Judged a second time, each of these appends would fail its own condition.
test("a server that dies between writing and replying gives the SDK's retry the first verdict", async () => {
  const server = await startWithBook();
  const proxy = await startProxy(server.url);
  const book = await openBook({ url: proxy.url, token: server.token });
  // A client's first append asks where its book is placed, and that reply must get through.
  const first = { seq: (await book.append({ data: "first" })).last, data: "first" };
  proxy.stall("replies");

  const [verdict, written] = await Promise.all([
    book.append({ data: "once" }, { unless: [{ after: first.seq }] }),
    dieOnceWritten(server, proxy),
  ]);

  expect(verdict).toMatchObject({ first: written.seq, last: written.seq });
  const next = await book.append({ data: "next" });
  expect(await readAll(server)).toEqual([first, written, { seq: next.last, data: "next" }]);
});

test("a server that dies between writing and replying gives a repeated Idempotency-Key the first verdict", async () => {
  const server = await startWithBook();
  const proxy = await startProxy(server.url);
  proxy.stall("replies");

  const [lost, written] = await Promise.all([
    post({ url: proxy.url, token: server.token }, "once", ONLY_IF_FIRST),
    dieOnceWritten(server, proxy),
  ]);

  expect(lost.status).toBe(0);
  const retry = await post(server, "once", ONLY_IF_FIRST);
  expect(retry).toMatchObject({ status: 200, body: { first: written.seq, last: written.seq } });
  const next = await post(server, "next");
  expect(await readAll(server)).toEqual([written, { seq: next.body.last, data: "next" }]);
});
