/** The three ways to answer a read: all that there is, a long poll, and server-sent events. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { TLSSocket } from "node:tls";
import type { FastifyReply } from "fastify";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import type { Context } from "../http/caller.ts";
import { EVENTS_HEADERS, HEARTBEAT, sendUntilEnd, write } from "../http/event-stream.ts";
import { joinFragments, dataLines, type ContentKind, type ReplyFragment, wholeTextCount } from "./body-codec.ts";
import { cursorAfter, offsetOf } from "./offsets.ts";
import { LAST_EVENT_ID, type StreamRead } from "./parse-request.ts";
import type { StreamChunk, StreamReader } from "./stream-reader.ts";
import { endHeaders } from "./stream-writes.ts";

/** Proxies close a stream that is silent for a minute. */
const HEARTBEAT_MS = 25_000;
/** How far an event is drawn out in search of an append that ends with a whole character. */
const MAX_JOINED_BYTES = 8 * 1024 * 1024;
/** About what the objects of one piece take. */
const FRAGMENT_OVERHEAD_BYTES = 128;

const UP_TO_DATE = { "Stream-Up-To-Date": "true" };
const BASE64 = { "Stream-SSE-Data-Encoding": "base64" };
const EVENTS_CACHING = { "Cache-Control": "private, no-cache, no-store, no-transform" };

/** How far a chunk goes: part of the way, to the present end, or to the end of a closed stream. */
type ChunkEnd = "part" | "end" | "closed";

export interface StreamReadContext {
  context: Context;
  reader: StreamReader;
  request: StreamRead;
  reply: FastifyReply;
}

/** The protocol's own client makes one request for a read that is not live, and takes what comes for all of it. */
export async function answerToEnd(readContext: StreamReadContext): Promise<void> {
  const { context, reader, reply } = readContext;
  try {
    for (let isFirst = true; await sendPage(readContext, isFirst); isFirst = false) await reader.keepAlive();
  } catch (error) {
    if (!reply.sent) throw error;
    if (!reply.request.admitted.exchange.signal.aborted) context.report(error);
    abortResponse(reply.raw);
  }
}

/** It gives one page, so that it ends in its time. `isQuiet` says that the reader is known to be at the end of an open stream. */
export async function answerLongPoll(readContext: StreamReadContext, isIdle: boolean, endMs: number): Promise<void> {
  const { reader, request, reply } = readContext;
  let hasNewData = !isIdle && (await reader.hasNewData());
  while (!hasNewData && !reader.state.isClosed && (await reader.wait(endMs - performance.now()))) {
    hasNewData = await reader.hasNewData();
  }
  const { after, state } = reader;
  const chunk = hasNewData ? await reader.read() : undefined;
  if (!(chunk?.isLast ?? state.isClosed)) reply.header("Stream-Cursor", cursorAfter(request.cursor));
  if (chunk === undefined) reply.code(204).headers({ ...endHeaders(after, state.isClosed), ...UP_TO_DATE });
  else if (setReadHeaders(readContext, chunk)) reply.send(joinFragments(reader.kind, chunk.fragments));
}

export async function answerEvents(readContext: StreamReadContext): Promise<void> {
  const { context, reader, reply } = readContext;
  const { signal } = reply.request.admitted.exchange;
  const heartbeat = setInterval(() => {
    if (reply.sent && reply.raw.writableLength === 0) reply.raw.write(HEARTBEAT);
  }, HEARTBEAT_MS);
  await sendUntilEnd(context, reply.raw, async () => {
    try {
      for (let isUpToDate = false; !signal.aborted;) {
        const reach = await sendEvents(readContext, !isUpToDate);
        if (reach === "closed") return;
        isUpToDate = reach === "end";
        await (isUpToDate ? reader.wait() : reader.refreshState());
      }
    } finally {
      clearInterval(heartbeat);
    }
  });
}

/** Says whether more follows. */
async function sendPage(readContext: StreamReadContext, isFirst: boolean): Promise<boolean> {
  const { reader, reply } = readContext;
  const { fragments, from, to, isUpToDate } = await reader.read();
  if (isFirst) {
    const end = isUpToDate ? to : await reader.end();
    if (!setReadHeaders(readContext, { fragments, from, to: end, isUpToDate: true, isLast: reader.state.isClosed }))
      return false;
  }
  const body = joinFragments(reader.kind, fragments.splice(0), isFirst, isUpToDate);
  reader.advanceTo(to);
  if (isFirst && isUpToDate) reply.send(body);
  else await send(readContext, body);
  if (!isFirst && isUpToDate) reply.raw.end();
  return !isUpToDate;
}

/** With no news it sends nothing, unless a control event is owed. */
async function sendEvents(readContext: StreamReadContext, owesControl: boolean): Promise<ChunkEnd> {
  const { reader, request, reply } = readContext;
  const chunk = (await readWhole(reader)) ?? (await readJoined(reader));
  reader.advanceTo(chunk.to);
  if (!reply.sent) reply.headers({ ...EVENTS_HEADERS, ...EVENTS_CACHING, ...(reader.kind === "bytes" && BASE64) });
  if (chunk.fragments.length === 0 && !chunk.isLast && !owesControl) reader.hold(0);
  else await send(readContext, eventsOf(reader.kind, chunk, chunk.fragments.splice(0), request.cursor));
  return endOf(chunk);
}

/** Writes the next stretch of a long reply, and holds its cost until the socket has room for more. */
async function send({ reader, reply }: StreamReadContext, bytes: Buffer): Promise<void> {
  if (!reply.sent) reply.hijack().raw.writeHead(200, reply.getHeaders() as OutgoingHttpHeaders);
  reader.hold(bytes.length);
  await write(reply.raw, bytes, reply.request.admitted.exchange.signal);
  reader.hold(0);
}

function endOf({ isLast, isUpToDate }: StreamChunk): ChunkEnd {
  return isLast ? "closed" : isUpToDate ? "end" : "part";
}

/** Sets a reply's headers, and says whether it needs a body. A tenant's data is never for a shared cache. */
function setReadHeaders({ reader, request, reply }: StreamReadContext, chunk: StreamChunk): boolean {
  const { start, settings } = reader.state;
  reply.headers({ ...endHeaders(chunk.to, chunk.isLast), ...(chunk.isUpToDate && UP_TO_DATE) });
  if (request.start !== "now") {
    const tag = `"${start}:${chunk.fragments[0]?.seq ?? chunk.from}:${chunk.to}:${endOf(chunk)}"`;
    reply.headers({ ETag: tag, "Cache-Control": "private, no-cache" });
    const known = reply.request.headers["if-none-match"]?.split(",") ?? [];
    if (known.some((each) => each.trim().replace(/^W\//, "") === tag)) reply.code(304);
  }
  if (reply.statusCode !== 304) reply.header("Content-Type", settings.contentType);
  return reply.statusCode !== 304;
}

/** The head has promised more. HTTP/1.0, which nginx speaks by default, would take a plain close for the body's end. */
function abortResponse(response: ServerResponse): void {
  const { socket, httpVersion } = response.req;
  if (httpVersion === "1.0" && !(socket instanceof TLSSocket) && !socket.destroyed) socket.resetAndDestroy();
  else response.destroy();
}

/** An event is text of its own, so a character that is split between appends waits for its rest. */
async function readWhole(reader: StreamReader): Promise<StreamChunk | undefined> {
  const chunk = await reader.read();
  return reader.kind === "text" ? wholeTextOf(chunk) : chunk;
}

/** For text of which a whole page has no append that ends with a whole character. */
async function readJoined(reader: StreamReader): Promise<StreamChunk> {
  await reader.reserve(MAX_JOINED_BYTES + 2 * MAX_DATA_BYTES);
  for (let chunk = await reader.read(); ;) {
    const whole = wholeTextOf(chunk);
    if (whole !== undefined) return whole;
    const { fragments, from, to } = chunk;
    if (fragments.reduce((bytes, { raw }) => bytes + raw.length + FRAGMENT_OVERHEAD_BYTES, 0) > MAX_JOINED_BYTES)
      return chunk;
    reader.advanceTo(to);
    const next = await reader.read();
    chunk = { ...next, from, fragments: [...fragments, ...next.fragments] };
  }
}

/** `undefined` if there is none in it, and more to read. */
function wholeTextOf(chunk: StreamChunk): StreamChunk | undefined {
  const count = wholeTextCount(chunk.fragments);
  if (chunk.isLast || count === chunk.fragments.length) return chunk;
  if (count === 0 && !chunk.isUpToDate) return undefined;
  const fragments = chunk.fragments.slice(0, count);
  return { ...chunk, fragments, to: fragments.at(-1)?.seq ?? chunk.from };
}

/** The ids are ours, and let a plain `EventSource` resume. */
function eventsOf(
  kind: ContentKind,
  chunk: StreamChunk,
  fragments: ReplyFragment[],
  cursor: string | undefined,
): Buffer {
  const offset = offsetOf(chunk.to);
  const control = {
    streamNextOffset: offset,
    ...(chunk.isLast ? { streamClosed: true } : { streamCursor: cursorAfter(cursor) }),
    ...(chunk.isUpToDate && { upToDate: true }),
  };
  const last = `event: control\ndata:${JSON.stringify(control)}\nid:${chunk.isLast ? LAST_EVENT_ID : offset}\n\n`;
  if (fragments.length === 0) return Buffer.from(last);
  const body = joinFragments(kind, fragments);
  const lines = dataLines(kind === "bytes" ? Buffer.from(body.toString("base64")) : body);
  return Buffer.concat([Buffer.from("event: data"), lines, Buffer.from(`\nid:${offset}\n\n${last}`)]);
}
