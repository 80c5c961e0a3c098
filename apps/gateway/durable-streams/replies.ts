/** The three ways to answer a read: a chunk at once, a long poll, and server-sent events. */
import type { OutgoingHttpHeaders } from "node:http";
import type { FastifyReply } from "fastify";
import type { Context } from "../http/caller.ts";
import { EVENTS_HEADERS, HEARTBEAT, sendUntilEnd, write } from "../http/event-stream.ts";
import { bodyOf, kindOf, wholeTextCount } from "./messages.ts";
import { cursorAfter, offsetOf } from "./offsets.ts";
import type { Chunk, StreamReader } from "./reader.ts";
import { LAST_EVENT_ID, type Reading } from "./requests.ts";
import { endHeaders } from "./writing.ts";

/** Proxies close a stream that is silent for a minute. */
const HEARTBEAT_MS = 15_000;
/** How far an event is drawn out in search of an append that ends with a whole character. */
const MOST_JOINED_BYTES = 8 * 1024 * 1024;

export async function answerAtOnce(reader: StreamReader, reading: Reading, reply: FastifyReply): Promise<void> {
  sendChunk(reader, await reader.read(), reading, reply);
}

export async function answerLongPoll(
  reader: StreamReader,
  reading: Reading,
  reply: FastifyReply,
  endMs: number,
): Promise<void> {
  let chunk = await reader.read();
  while (chunk.records.length === 0 && !chunk.isLast && performance.now() < endMs) {
    await reader.wait(endMs - performance.now());
    chunk = await reader.read();
  }
  if (!chunk.isLast) reply.header("Stream-Cursor", cursorAfter(reading.cursor));
  if (chunk.records.length > 0) sendChunk(reader, chunk, reading, reply);
  else reply.code(204).headers({ ...endHeaders(chunk.to, chunk.isLast), "Stream-Up-To-Date": "true" });
}

/** A tenant's data is never for a shared cache. Only a chunk that cannot grow may be reused without asking. */
function sendChunk({ state }: StreamReader, chunk: Chunk, { start }: Reading, reply: FastifyReply): void {
  const { contentType } = state.settings;
  reply.headers(endHeaders(chunk.to, chunk.isLast));
  if (chunk.isUpToDate) reply.header("Stream-Up-To-Date", "true");
  if (start !== "now") {
    const reach = chunk.isLast ? "closed" : chunk.isUpToDate ? "end" : "part";
    const tag = `"${state.start}:${chunk.records[0]?.seq ?? chunk.from}:${chunk.to}:${reach}"`;
    const isSettled = !chunk.isUpToDate && start !== "oldest";
    reply.headers({ ETag: tag, "Cache-Control": isSettled ? "private, max-age=60" : "private, no-cache" });
    const known = reply.request.headers["if-none-match"]?.split(",") ?? [];
    if (known.some((each) => each.trim().replace(/^W\//, "") === tag)) return void reply.code(304);
  }
  reply.header("Content-Type", contentType).send(bodyOf(contentType, chunk.records));
}

export async function answerEvents(
  context: Context,
  reader: StreamReader,
  reading: Reading,
  reply: FastifyReply,
): Promise<void> {
  const { contentType } = reader.state.settings;
  const signal = context.exchanges.signalOf(reply.raw);
  let chunk = await readWhole(reader);
  if (kindOf(contentType) === "bytes") reply.header("Stream-SSE-Data-Encoding", "base64");
  reply.headers({ ...EVENTS_HEADERS, "Cache-Control": "private, no-cache, no-store, no-transform" }).hijack();
  reply.raw.writeHead(200, reply.getHeaders() as OutgoingHttpHeaders);
  await sendUntilEnd(context, reply.raw, async () => {
    let events = eventsOf(contentType, chunk, reading.cursor);
    for (;;) {
      await write(reply.raw, events, signal);
      if (chunk.isLast) return;
      reader.pass(chunk.to);
      const { isUpToDate } = chunk;
      await (isUpToDate ? reader.wait(HEARTBEAT_MS) : reader.look());
      chunk = await readWhole(reader);
      const isNews = chunk.records.length > 0 || chunk.isLast || !isUpToDate;
      events = isNews ? eventsOf(contentType, chunk, reading.cursor) : HEARTBEAT;
    }
  });
}

/** An event is text of its own, so a character that is split between appends waits for its rest. */
async function readWhole(reader: StreamReader): Promise<Chunk> {
  let chunk = await reader.read();
  if (kindOf(reader.state.settings.contentType) !== "text") return chunk;
  while (!chunk.isUpToDate && wholeTextCount(chunk.records) === 0) {
    if (chunk.records.reduce((bytes, { raw }) => bytes + raw.length, 0) > MOST_JOINED_BYTES) return chunk;
    reader.pass(chunk.to);
    const next = await reader.read();
    chunk = { ...next, from: chunk.from, records: [...chunk.records, ...next.records] };
  }
  const count = wholeTextCount(chunk.records);
  if (chunk.isLast || count === chunk.records.length) return chunk;
  const records = chunk.records.slice(0, count);
  return { ...chunk, records, to: records.at(-1)?.seq ?? chunk.from };
}

/** The ids are ours, and let a plain `EventSource` resume. */
function eventsOf(contentType: string, chunk: Chunk, cursor: string | undefined): string {
  const offset = offsetOf(chunk.to);
  const control = {
    streamNextOffset: offset,
    ...(chunk.isLast ? { streamClosed: true } : { streamCursor: cursorAfter(cursor) }),
    ...(chunk.isUpToDate && { upToDate: true }),
  };
  const last = `event: control\ndata:${JSON.stringify(control)}\nid:${chunk.isLast ? LAST_EVENT_ID : offset}\n\n`;
  if (chunk.records.length === 0) return last;
  const text = bodyOf(contentType, chunk.records).toString(kindOf(contentType) === "bytes" ? "base64" : "utf8");
  // A reader drops one space after the colon.
  const lines = text.split(/\r\n|\r|\n/).map((line) => `data:${line.startsWith(" ") ? " " : ""}${line}\n`);
  return `event: data\n${lines.join("")}id:${offset}\n\n${last}`;
}
