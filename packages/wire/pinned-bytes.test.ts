import { expect, test } from "vitest";
import { ByteWriter } from "./bytes.ts";
import { FrameBuilder } from "./frame.ts";
import { PageWriter } from "./page.ts";
import { writeRecord } from "./record.ts";
import { packRefusals } from "./refusals.ts";
import { encodeClientMessage, encodeServerMessage, SOCKET_VERSION } from "./socket.ts";

const hexOf = (text: string) => Buffer.from(text).toString("hex");
const RECORD = "0e 0e 01 0174 016b 04 0168 0176 5b315d";

/** Released clients speak these bytes. To change any, raise `SOCKET_VERSION` and pin the new ones under it. */
const PINNED: Record<number, Record<string, string>> = {
  2: {
    hello: `00 00 ${hexOf('{"version":1,"token":"k"}')}`,
    append: `01 ac02 0161 0173 00 00 03702c71 10 ${"07".repeat(16)} 05 03  01 01 01 02 0162 08 01 01 00 0174 8001 00 ${RECORD}`,
    call: `02 01 ${hexOf('{"name":"tenant.get","params":{"tenant":"a"}}')}`,
    read: `03 01 ${hexOf('{"request":{"tenant":"a"}}')}`,
    subscribe: `04 01 ${hexOf('{"request":{"tenant":"a"},"creditBytes":9}')}`,
    credit: `05 01 ${hexOf('{"creditBytes":9}')}`,
    cancel: "06 01 7b7d",
    ping: "07 00 7b7d",
    welcome: `00 00 ${hexOf('{"version":1,"windowBytes":2,"maxRequests":3}')}`,
    verdict: `01 01 02 03 04 05 06 07  00 00 23 00 00 20 ${hexOf('{"code":"invalid","message":"m"}')}`,
    answer: `02 01 ${hexOf('{"answer":{"result":{},"position":4}}')}`,
    page: `03 01 01 09 0a 04  05 e807 0162 ${RECORD}  02 01 00 02 01 ff  00 02 01 00 00 ${RECORD} 02 01 ff`,
    error: `04 01 ${hexOf('{"problem":{"code":"invalid","message":"m"}}')}`,
    pong: "05 00 7b7d",
  },
};

const labels = { tags: ["t"], key: "k", headers: { h: "v" } };

function sampleAppend() {
  const builder = new FrameBuilder();
  builder.begin(1, [{ book: "b", tag: "t", after: 128 }]);
  builder.record("b", labels, "[1]", false);
  const producer = { id: new Uint8Array(16).fill(7), number: 5, unanswered: 2 };
  return { tenant: "a", shard: "s", traces: ["p", "q"], producer, frame: builder.finish() };
}

function samplePage() {
  const page = new PageWriter();
  const out = new ByteWriter();
  writeRecord(out, labels, "[1]", false);
  const split = out.length;
  writeRecord(out, {}, Uint8Array.of(0xff), true);
  page.add(5, 1000, "b", out.bytes, 0, split);
  page.add(7, 1001, "b", out.bytes, split, out.length);
  page.add(8, 1001, "b", out.bytes, 0, out.length, 2);
  return { cursor: 9, position: 10, more: true, backward: false, count: 4, records: page.finish() };
}

test("the bytes on the socket are those pinned for its version", () => {
  const request = { tenant: "a" };
  const problem = { code: "invalid", message: "m" } as const;
  const refusals = packRefusals([{ append: 0, problem }]);
  const verdict = {
    outcome: "early" as const,
    first: 3,
    time: 4,
    position: 5,
    placementVersion: 6,
    frameBytes: 7,
    refusals,
  };
  const encoded = {
    hello: encodeClientMessage({ type: "hello", id: 0, version: 1, token: "k" }),
    append: encodeClientMessage({ type: "append", id: 300, request: sampleAppend() }),
    call: encodeClientMessage({ type: "call", id: 1, name: "tenant.get", params: request }),
    read: encodeClientMessage({ type: "read", id: 1, request }),
    subscribe: encodeClientMessage({ type: "subscribe", id: 1, request, creditBytes: 9 }),
    credit: encodeClientMessage({ type: "credit", id: 1, creditBytes: 9 }),
    cancel: encodeClientMessage({ type: "cancel", id: 1 }),
    ping: encodeClientMessage({ type: "ping", id: 0 }),
    welcome: encodeServerMessage({ type: "welcome", id: 0, version: 1, windowBytes: 2, maxRequests: 3 }),
    verdict: encodeServerMessage({ type: "verdict", id: 1, verdict }),
    answer: encodeServerMessage({ type: "answer", id: 1, answer: { result: {}, position: 4 } }),
    page: encodeServerMessage({ type: "page", id: 1, page: samplePage() }),
    error: encodeServerMessage({ type: "error", id: 1, problem }),
    pong: encodeServerMessage({ type: "pong", id: 0 }),
  };
  for (const [name, bytes] of Object.entries(encoded)) {
    expect(Buffer.from(bytes).toString("hex"), name).toBe(PINNED[SOCKET_VERSION]?.[name]?.replaceAll(" ", ""));
  }
});
