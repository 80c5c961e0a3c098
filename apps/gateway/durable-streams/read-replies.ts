/** The three ways to answer a read: with all the data so far, as a long poll, or as server-sent events. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { TLSSocket } from "node:tls";
import type { FastifyReply } from "fastify";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import type { HttpContext } from "../http/context.ts";
import { EVENTS_HEADERS, HEARTBEAT, sendUntilEnd, writeEvents } from "../http/event-stream.ts";
import { type ContentKind, dataLines, type Fragment, joinFragments, wholeTextCount } from "./body-codec.ts";
import { cursorAfter, offsetOf } from "./offsets.ts";
import { LAST_EVENT_ID, type StreamRead } from "./parse-request.ts";
import type { StreamChunk, StreamReader } from "./stream-reader.ts";
import { endHeaders } from "./stream-writes.ts";

/** Proxies close a connection that is silent for a minute. */
const HEARTBEAT_MS = 25_000;
/** The most text that is joined into one event while looking for a record that ends with a whole character. */
const MAX_JOINED_BYTES = 8 * 1024 * 1024;
/** The approximate memory of one fragment, apart from its data. */
const FRAGMENT_OVERHEAD_BYTES = 128;

const UP_TO_DATE = { "Stream-Up-To-Date": "true" };
const BASE64 = { "Stream-SSE-Data-Encoding": "base64" };
const EVENTS_CACHING = { "Cache-Control": "private, no-cache, no-store, no-transform" };

/** Where a chunk ends: before the end of the data, at the current end, or at the end of a closed stream. */
type ChunkEnd = "part" | "end" | "closed";

export interface StreamReadContext {
  context: HttpContext;
  reader: StreamReader;
  request: StreamRead;
  reply: FastifyReply;
}

/** Streams every page in one response, since the reference client makes one request for a read that is not live. */
export async function answerToEnd(read: StreamReadContext): Promise<void> {
  const { context, reader, reply } = read;
  try {
    for (let isFirst = true; await sendPage(read, isFirst); isFirst = false) await reader.keepAlive();
  } catch (error) {
    if (!reply.sent) throw error;
    if (!reply.request.admitted.lifetime.signal.aborted) context.report(error);
    abortResponse(reply.raw);
  }
}

/** Sends one page at most, to finish on time. `isIdle` means that the reader is known to be at an open stream's end. */
export async function answerLongPoll(read: StreamReadContext, isIdle: boolean, endMs: number): Promise<void> {
  const { reader, request, reply } = read;
  let hasNewData = !isIdle && (await reader.hasNewData());
  while (!hasNewData && !reader.state.isClosed && (await reader.wait(endMs - performance.now()))) {
    hasNewData = await reader.hasNewData();
  }
  const { after, state } = reader;
  const chunk = hasNewData ? await reader.read() : undefined;
  if (!(chunk?.isLast ?? state.isClosed)) reply.header("Stream-Cursor", cursorAfter(request.cursor));
  if (chunk === undefined) reply.code(204).headers({ ...endHeaders(after, state.isClosed), ...UP_TO_DATE });
  else if (setReadHeaders(read, chunk)) reply.send(joinFragments(reader.kind, chunk.fragments));
}

export async function answerEvents(read: StreamReadContext): Promise<void> {
  const { context, reader, reply } = read;
  const { signal } = reply.request.admitted.lifetime;
  const heartbeat = setInterval(() => {
    if (reply.sent && reply.raw.writableLength === 0) reply.raw.write(HEARTBEAT);
  }, HEARTBEAT_MS);
  await sendUntilEnd(context, reply.raw, async () => {
    try {
      for (let isUpToDate = false; !signal.aborted;) {
        const end = await sendEvents(read, !isUpToDate);
        if (end === "closed") return;
        isUpToDate = end === "end";
        await (isUpToDate ? reader.wait() : reader.refreshState());
      }
    } finally {
      clearInterval(heartbeat);
    }
  });
}

/** Sends the next page, and returns whether more follow. */
async function sendPage(read: StreamReadContext, isFirst: boolean): Promise<boolean> {
  const { reader, reply } = read;
  const { fragments, from, to, isUpToDate } = await reader.read();
  if (isFirst) {
    const end = isUpToDate ? to : await reader.end();
    if (!setReadHeaders(read, { fragments, from, to: end, isUpToDate: true, isLast: reader.state.isClosed }))
      return false;
  }
  const body = joinFragments(reader.kind, fragments.splice(0), { isFirst, isLast: isUpToDate });
  reader.advanceTo(to);
  if (isFirst && isUpToDate) reply.send(body);
  else await send(read, body);
  if (!isFirst && isUpToDate) reply.raw.end();
  return !isUpToDate;
}

/** Sends the next chunk as events. With no new data it sends nothing, unless `owesControl` asks for a control event. */
async function sendEvents(read: StreamReadContext, owesControl: boolean): Promise<ChunkEnd> {
  const { reader, request, reply } = read;
  const chunk = (await readWhole(reader)) ?? (await readJoined(reader));
  reader.advanceTo(chunk.to);
  if (!reply.sent) reply.headers({ ...EVENTS_HEADERS, ...EVENTS_CACHING, ...(reader.kind === "bytes" && BASE64) });
  if (chunk.fragments.length === 0 && !chunk.isLast && !owesControl) reader.hold(0);
  else await send(read, eventsOf(reader.kind, chunk, chunk.fragments.splice(0), request.cursor));
  return endOf(chunk);
}

/** Writes part of a streamed response. The bytes count against the reply budget until the socket has drained. */
async function send({ reader, reply }: StreamReadContext, bytes: Buffer): Promise<void> {
  if (!reply.sent) reply.hijack().raw.writeHead(200, reply.getHeaders() as OutgoingHttpHeaders);
  reader.hold(bytes.length);
  await writeEvents(reply.raw, bytes, reply.request.admitted.lifetime.signal);
  reader.hold(0);
}

function endOf({ isLast, isUpToDate }: StreamChunk): ChunkEnd {
  return isLast ? "closed" : isUpToDate ? "end" : "part";
}

/** Sets the headers, and returns false for a 304, which has no body. A tenant's data must not enter a shared cache. */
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

/**
 * Breaks off a response whose headers were sent. Over HTTP/1.0, which nginx speaks by default, a plain close would look
 * like the end of the body, so the socket is reset.
 */
function abortResponse(response: ServerResponse): void {
  const { socket, httpVersion } = response.req;
  if (httpVersion === "1.0" && !(socket instanceof TLSSocket) && !socket.destroyed) socket.resetAndDestroy();
  else response.destroy();
}

/** Reads a chunk. Clients decode each event separately, so a character split between appends waits for its rest. */
async function readWhole(reader: StreamReader): Promise<StreamChunk | undefined> {
  const chunk = await reader.read();
  return reader.kind === "text" ? wholeTextOf(chunk) : chunk;
}

/** Joins pages of text, for the rare case that no record in a whole page ends with a whole character. */
async function readJoined(reader: StreamReader): Promise<StreamChunk> {
  await reader.reserve(MAX_JOINED_BYTES + 2 * MAX_DATA_BYTES);
  for (let chunk = await reader.read(); ;) {
    const whole = wholeTextOf(chunk);
    if (whole !== undefined) return whole;
    const { fragments, from, to } = chunk;
    const joinedBytes = fragments.reduce((bytes, { raw }) => bytes + raw.length + FRAGMENT_OVERHEAD_BYTES, 0);
    if (joinedBytes > MAX_JOINED_BYTES) return chunk;
    reader.advanceTo(to);
    const next = await reader.read();
    chunk = { ...next, from, fragments: [...fragments, ...next.fragments] };
  }
}

/** Cuts a chunk back to its last whole character. Returns `undefined` if that leaves nothing and more can be read. */
function wholeTextOf(chunk: StreamChunk): StreamChunk | undefined {
  const count = wholeTextCount(chunk.fragments);
  if (chunk.isLast || count === chunk.fragments.length) return chunk;
  if (count === 0 && !chunk.isUpToDate) return undefined;
  const fragments = chunk.fragments.slice(0, count);
  return { ...chunk, fragments, to: fragments.at(-1)?.seq ?? chunk.from };
}

/** A data event and a control event. Their ids are not part of the protocol: they let a plain `EventSource` resume. */
function eventsOf(kind: ContentKind, chunk: StreamChunk, fragments: Fragment[], cursor: string | undefined): Buffer {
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
