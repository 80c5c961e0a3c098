/** The three ways to answer a read: all that there is, a long poll, and server-sent events. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { TLSSocket } from "node:tls";
import type { FastifyReply } from "fastify";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import type { Context } from "../http/caller.ts";
import { EVENTS_HEADERS, HEARTBEAT, sendUntilEnd, write } from "../http/event-stream.ts";
import { bodyOf, dataLines, type Kind, type Piece, wholeTextCount } from "./messages.ts";
import { cursorAfter, offsetOf } from "./offsets.ts";
import type { Chunk, StreamReader } from "./reader.ts";
import { LAST_EVENT_ID, type Reading } from "./requests.ts";
import { endHeaders } from "./writing.ts";

/** Proxies close a stream that is silent for a minute. */
const HEARTBEAT_MS = 25_000;
/** How far an event is drawn out in search of an append that ends with a whole character. */
const MOST_JOINED_BYTES = 8 * 1024 * 1024;
/** About what the objects of one piece take. */
const PIECE_BYTES = 128;

const UP_TO_DATE = { "Stream-Up-To-Date": "true" };
const BASE64 = { "Stream-SSE-Data-Encoding": "base64" };
const EVENTS_CACHING = { "Cache-Control": "private, no-cache, no-store, no-transform" };

/** How far a chunk goes: part of the way, to the present end, or to the end of a closed stream. */
type Reach = "part" | "end" | "closed";

export interface Answering {
  context: Context;
  reader: StreamReader;
  reading: Reading;
  reply: FastifyReply;
}

/** The protocol's own client makes one request for a read that is not live, and takes what comes for all of it. */
export async function answerToEnd(answering: Answering): Promise<void> {
  const { context, reader, reply } = answering;
  try {
    for (let isFirst = true; await sendPage(answering, isFirst); isFirst = false) await reader.keepAlive();
  } catch (error) {
    if (!reply.sent) throw error;
    if (!reply.request.admitted.exchange.signal.aborted) context.report(error);
    cutShort(reply.raw);
  }
}

/** It gives one page, so that it ends in its time. `isQuiet` says that the reader is known to be at the end of an open stream. */
export async function answerLongPoll(answering: Answering, isQuiet: boolean, endMs: number): Promise<void> {
  const { reader, reading, reply } = answering;
  let hasNews = !isQuiet && (await reader.hasNews());
  while (!hasNews && !reader.state.isClosed && (await reader.wait(endMs - performance.now()))) {
    hasNews = await reader.hasNews();
  }
  const { after, state } = reader;
  const chunk = hasNews ? await reader.read() : undefined;
  if (!(chunk?.isLast ?? state.isClosed)) reply.header("Stream-Cursor", cursorAfter(reading.cursor));
  if (chunk === undefined) reply.code(204).headers({ ...endHeaders(after, state.isClosed), ...UP_TO_DATE });
  else if (describe(answering, chunk)) reply.send(bodyOf(reader.kind, chunk.pieces));
}

export async function answerEvents(answering: Answering): Promise<void> {
  const { context, reader, reply } = answering;
  const { signal } = reply.request.admitted.exchange;
  const heartbeat = setInterval(() => {
    if (reply.sent && reply.raw.writableLength === 0) reply.raw.write(HEARTBEAT);
  }, HEARTBEAT_MS);
  await sendUntilEnd(context, reply.raw, async () => {
    try {
      for (let isUpToDate = false; !signal.aborted;) {
        const reach = await sendEvents(answering, !isUpToDate);
        if (reach === "closed") return;
        isUpToDate = reach === "end";
        await (isUpToDate ? reader.wait() : reader.look());
      }
    } finally {
      clearInterval(heartbeat);
    }
  });
}

/** Says whether more follows. */
async function sendPage(answering: Answering, isFirst: boolean): Promise<boolean> {
  const { reader, reply } = answering;
  const { pieces, from, to, isUpToDate } = await reader.read();
  if (isFirst) {
    const end = isUpToDate ? to : await reader.end();
    if (!describe(answering, { pieces, from, to: end, isUpToDate: true, isLast: reader.state.isClosed })) return false;
  }
  const body = bodyOf(reader.kind, pieces.splice(0), isFirst, isUpToDate);
  reader.pass(to);
  if (isFirst && isUpToDate) reply.send(body);
  else await send(answering, body);
  if (!isFirst && isUpToDate) reply.raw.end();
  return !isUpToDate;
}

/** With no news it sends nothing, unless a control event is owed. */
async function sendEvents(answering: Answering, owesControl: boolean): Promise<Reach> {
  const { reader, reading, reply } = answering;
  const chunk = (await readWhole(reader)) ?? (await readJoined(reader));
  reader.pass(chunk.to);
  if (!reply.sent) reply.headers({ ...EVENTS_HEADERS, ...EVENTS_CACHING, ...(reader.kind === "bytes" && BASE64) });
  if (chunk.pieces.length === 0 && !chunk.isLast && !owesControl) reader.hold(0);
  else await send(answering, eventsOf(reader.kind, chunk, chunk.pieces.splice(0), reading.cursor));
  return reachOf(chunk);
}

/** Writes the next stretch of a long reply, and holds its cost until the socket has room for more. */
async function send({ reader, reply }: Answering, bytes: Buffer): Promise<void> {
  if (!reply.sent) reply.hijack().raw.writeHead(200, reply.getHeaders() as OutgoingHttpHeaders);
  reader.hold(bytes.length);
  await write(reply.raw, bytes, reply.request.admitted.exchange.signal);
  reader.hold(0);
}

function reachOf({ isLast, isUpToDate }: Chunk): Reach {
  return isLast ? "closed" : isUpToDate ? "end" : "part";
}

/** Sets a reply's headers, and says whether it needs a body. A tenant's data is never for a shared cache. */
function describe({ reader, reading, reply }: Answering, chunk: Chunk): boolean {
  const { start, settings } = reader.state;
  reply.headers({ ...endHeaders(chunk.to, chunk.isLast), ...(chunk.isUpToDate && UP_TO_DATE) });
  if (reading.start !== "now") {
    const tag = `"${start}:${chunk.pieces[0]?.seq ?? chunk.from}:${chunk.to}:${reachOf(chunk)}"`;
    reply.headers({ ETag: tag, "Cache-Control": "private, no-cache" });
    const known = reply.request.headers["if-none-match"]?.split(",") ?? [];
    if (known.some((each) => each.trim().replace(/^W\//, "") === tag)) reply.code(304);
  }
  if (reply.statusCode !== 304) reply.header("Content-Type", settings.contentType);
  return reply.statusCode !== 304;
}

/** The head has promised more. HTTP/1.0, which nginx speaks by default, would take a plain close for the body's end. */
function cutShort(response: ServerResponse): void {
  const { socket, httpVersion } = response.req;
  if (httpVersion === "1.0" && !(socket instanceof TLSSocket) && !socket.destroyed) socket.resetAndDestroy();
  else response.destroy();
}

/** An event is text of its own, so a character that is split between appends waits for its rest. */
async function readWhole(reader: StreamReader): Promise<Chunk | undefined> {
  const chunk = await reader.read();
  return reader.kind === "text" ? wholeTextOf(chunk) : chunk;
}

/** For text of which a whole page has no append that ends with a whole character. */
async function readJoined(reader: StreamReader): Promise<Chunk> {
  await reader.reserve(MOST_JOINED_BYTES + 2 * MAX_DATA_BYTES);
  for (let chunk = await reader.read(); ;) {
    const whole = wholeTextOf(chunk);
    if (whole !== undefined) return whole;
    const { pieces, from, to } = chunk;
    if (pieces.reduce((bytes, { raw }) => bytes + raw.length + PIECE_BYTES, 0) > MOST_JOINED_BYTES) return chunk;
    reader.pass(to);
    const next = await reader.read();
    chunk = { ...next, from, pieces: [...pieces, ...next.pieces] };
  }
}

/** `undefined` if there is none in it, and more to read. */
function wholeTextOf(chunk: Chunk): Chunk | undefined {
  const count = wholeTextCount(chunk.pieces);
  if (chunk.isLast || count === chunk.pieces.length) return chunk;
  if (count === 0 && !chunk.isUpToDate) return undefined;
  const pieces = chunk.pieces.slice(0, count);
  return { ...chunk, pieces, to: pieces.at(-1)?.seq ?? chunk.from };
}

/** The ids are ours, and let a plain `EventSource` resume. */
function eventsOf(kind: Kind, chunk: Chunk, pieces: Piece[], cursor: string | undefined): Buffer {
  const offset = offsetOf(chunk.to);
  const control = {
    streamNextOffset: offset,
    ...(chunk.isLast ? { streamClosed: true } : { streamCursor: cursorAfter(cursor) }),
    ...(chunk.isUpToDate && { upToDate: true }),
  };
  const last = `event: control\ndata:${JSON.stringify(control)}\nid:${chunk.isLast ? LAST_EVENT_ID : offset}\n\n`;
  if (pieces.length === 0) return Buffer.from(last);
  const body = bodyOf(kind, pieces);
  const lines = dataLines(kind === "bytes" ? Buffer.from(body.toString("base64")) : body);
  return Buffer.concat([Buffer.from("event: data"), lines, Buffer.from(`\nid:${offset}\n\n${last}`)]);
}
