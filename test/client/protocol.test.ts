/** What the client says on the socket, seen by a gateway that the test plays. */

import { expect, test } from "vitest";
import { connectOver } from "../../packages/sdk/handles/client.ts";
import { CREDIT_LOT_BYTES } from "../../packages/sdk/read/subscription.ts";
import { unbundle } from "../../packages/wire/bundle.ts";
import { ByteWriter } from "../../packages/wire/bytes.ts";
import { type Page, PageWriter } from "../../packages/wire/page.ts";
import { writeRecord } from "../../packages/wire/record.ts";
import {
  type ChannelListener,
  type ClientMessage,
  decodeClientMessage,
  encodeServerMessage,
  pageCost,
  type ServerMessage,
} from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { range } from "./records.ts";

async function played() {
  const heard: ClientMessage[] = [];
  let listener: ChannelListener;
  const say = (message: ServerMessage) => listener.message(encodeServerMessage(message));
  const hear = (bytes: Uint8Array) => {
    const message = decodeClientMessage(bytes);
    const welcome = { type: "welcome", id: 0, version: 1, windowBytes: 1 << 24, maxRequests: 16 } as const;
    if (message.type === "hello") queueMicrotask(() => say(welcome));
    else if (message.type !== "ping") heard.push(message);
  };
  const dial = async (given: ChannelListener) => {
    listener = given;
    return { send: (bytes: Uint8Array) => unbundle(bytes, { message: hear }), close() {} };
  };
  const client = await connectOver({ dialers: [dial], token: "token" });
  defer(() => client.close());
  const next = () => until("a message", () => heard.shift());
  return { client, book: client.tenant("acme").book("book"), heard, say, next, drop: () => listener.closed() };
}

function pageOf(position: number, ...seqs: number[]): Page {
  const record = new ByteWriter();
  writeRecord(record, {}, "null", false);
  const writer = new PageWriter();
  for (const seq of seqs) writer.add(seq, 0, "book", record.bytes, 0, record.length);
  return { cursor: position, position, more: false, backward: false, count: seqs.length, records: writer.finish() };
}

const settle = () => new Promise(setImmediate);

test("reads carry the tenant's highest position, apart from the first and linearizable ones", async () => {
  const { client, book, say, next } = await played();
  const sentBy = async (read: Promise<unknown>, position: number) => {
    const message = await next();
    say({ type: "page", id: message.id, page: pageOf(position) });
    await read;
    return message.type === "read" && message.request.position;
  };
  expect(await sentBy(book.page(), 7)).toBeUndefined();
  expect(await sentBy(book.page(), 5)).toBe(7);
  expect(await sentBy(book.page({ linearizable: true }), 9)).toBeUndefined();
  expect(await sentBy(client.tenant("other").page(), 100)).toBeUndefined();
  expect(await sentBy(book.page({ position: 3 }), 9)).toBe(9);

  const stale = book.page();
  say({ type: "error", id: (await next()).id, problem: { code: "stale_cursor", message: "restored" } });
  expect(await sentBy(stale, 2)).toBeUndefined();
  expect(await sentBy(book.page(), 2)).toBe(2);
});

test("a long burst's first frames leave within its tick, and a short one waits for the tick's end", async () => {
  const { book, heard, say, next } = await played();
  const judge = ({ id }: ClientMessage) => {
    const verdict = {
      outcome: "judged" as const,
      first: 1,
      time: 0,
      position: 1,
      placementVersion: 0,
      refusals: new Uint8Array(0),
    };
    say({ type: "verdict", id, verdict });
  };
  const first = book.append({ data: 0 });
  say({ type: "answer", id: (await next()).id, answer: { result: { version: 0, fixed: true, placements: [] } } });
  judge(await next());
  await first;

  const burst = (count: number) => range(count).map(() => book.append({ data: new Uint8Array(1024) }));
  const short = burst(100);
  expect(heard).toHaveLength(0);
  await settle();
  expect(heard).toHaveLength(1);
  const long = burst(500);
  expect(heard).toHaveLength(3);
  await settle();
  heard.forEach(judge);
  await Promise.all([...short, ...long]);
});

test("credit goes back in lots, only as the consumer takes records, and teardown cancels", async () => {
  const { book, heard, say, next } = await played();
  const handlers: (() => void)[] = [];
  const subscription = book.consume({}, () => new Promise<void>((done) => handlers.push(done))).subscribe();
  const { id } = await next();
  const [small, large] = [pageOf(1, 1), pageOf(3, 2, 3)];
  const aux = new ByteWriter();
  aux.varint(2);
  aux.blob(new Uint8Array(CREDIT_LOT_BYTES));
  large.aux = aux.view();
  for (const page of [small, large, pageOf(4, 4)]) say({ type: "page", id, page });
  for (const _ of range(3)) {
    await settle();
    expect([heard, handlers.length]).toEqual([[], 1]);
    handlers.shift()!();
  }
  expect(await next()).toEqual({ type: "credit", id, creditBytes: pageCost(small) + pageCost(large) });
  subscription.unsubscribe();
  await new Promise(setImmediate);
  expect(heard).toEqual([{ type: "cancel", id }]);
});

test("a subscription resumes from its cursor after `unavailable`", async () => {
  const { book, say, next } = await played();
  book.observe({ tag: "t" }).subscribe();
  const { id } = await next();
  say({ type: "page", id, page: pageOf(9, 4) });
  say({ type: "error", id, problem: { code: "unavailable", message: "out of touch" } });
  expect(await next()).toMatchObject({ type: "subscribe", request: { tags: ["t"], after: 9, position: 9 } });
});

test("an aborted read is cancelled", async () => {
  const { book, next } = await played();
  const controller = new AbortController();
  const read = book.page({ waitMs: 60_000, signal: controller.signal });
  const { id } = await next();
  controller.abort(new Error("enough"));
  await expect(read).rejects.toThrow("enough");
  expect(await next()).toEqual({ type: "cancel", id });
});

test("a lost create is tried again; a lost delete is not", async () => {
  const { book, say, next, drop } = await played();
  const [created, deleted] = [book.create(), book.delete()];
  await next();
  await next();
  drop();
  await expect(deleted).rejects.toMatchObject({ code: "outcome_unknown" });
  const retry = await next();
  expect(retry).toMatchObject({ name: "book.create" });
  say({ type: "answer", id: retry.id, answer: { result: {} } });
  await created;
});

test("a tenant whose requests get no answer leaves room for another", async () => {
  const { client, book, heard } = await played();
  const calls = Promise.allSettled([...range(100).map(() => book.get()), client.tenant("other").get()]);
  await settle();
  expect(heard).toHaveLength(9);
  expect(heard.at(-1)).toMatchObject({ params: { tenant: "other" } });
  await client.close();
  expect((await calls).every(({ status }) => status === "rejected")).toBe(true);
});
