import { once } from "node:events";
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import { invalid } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { Reader } from "../quota/claims.ts";
import { Subscription } from "../subscription.ts";
import type { Context } from "./caller.ts";
import { pageEvents } from "./page-text.ts";
import { POSITION_HEADER, problemJson } from "./problem.ts";

export const EVENTS_TYPE: string = "text/event-stream";

/** A stalled subscriber holds one page. */
const PAGE_BYTES = 256 * 1024;
/** A comment, sent whenever a wait ends with no news. It keeps proxies from closing the stream. */
export const HEARTBEAT: string = ":\n\n";
/** nginx holds events back in its buffer unless told not to. */
export const EVENTS_HEADERS: Record<string, string> = { "Content-Type": EVENTS_TYPE, "X-Accel-Buffering": "no" };

/** Serves a subscription as server-sent events. A failure of its first read is thrown, to be an ordinary reply. */
export function streamEvents(
  context: Context,
  token: string,
  request: ReadRequest,
  reply: FastifyReply,
): Promise<void> {
  const reader = new Reader(context.service, token, request.tenant);
  const signal = context.exchanges.signalOf(reply.raw);
  const read = (next: ReadRequest): Promise<Page> =>
    reader.paced(() => context.service.read(token, next, signal), signal);
  return reader.subscribed(() => sendEvents(context, request, reply, { read, signal }));
}

async function sendEvents(
  context: Context,
  request: ReadRequest,
  reply: FastifyReply,
  { read, signal }: { read: (next: ReadRequest) => Promise<Page>; signal: AbortSignal },
): Promise<void> {
  const response = reply.raw;
  const resumedAfter = lastEventId(reply.request.headers["last-event-id"]);
  const subscription = new Subscription({ ...request, after: resumedAfter ?? request.after, maxBytes: PAGE_BYTES });

  const first = await read(subscription.next);
  subscription.advance(first);
  // Only this status keeps an EventSource from connecting again for ever.
  const isOver = subscription.finished && resumedAfter !== undefined && first.count === 0;
  reply.hijack();
  response.writeHead(isOver ? 204 : 200, headersOf(reply, first));
  if (isOver) return void response.end();

  await sendUntilEnd(context, response, async () => {
    await write(response, pageEvents(first), signal);
    while (!signal.aborted && !subscription.finished) {
      const page = await read(subscription.next);
      await write(response, subscription.advance(page) ? pageEvents(page) : HEARTBEAT, signal);
    }
  });
}

/** Ends the response when `send` does. A failure is told as a last event, unless the subscriber has left. */
export async function sendUntilEnd(
  context: Context,
  response: ServerResponse,
  send: () => Promise<void>,
): Promise<void> {
  const signal = context.exchanges.signalOf(response);
  try {
    await send();
  } catch (error) {
    if (!signal.aborted) response.write(`event: problem\ndata: ${problemJson(context.report(error))}\n\n`);
  }
  if (signal.aborted && response.writableNeedDrain) response.destroy();
  else response.end();
}

function lastEventId(header: string | string[] | undefined): number | undefined {
  if (header === undefined || header === "") return undefined;
  const seq = /^\d+$/.test(String(header)) ? Number(header) : Number.NaN;
  if (!Number.isSafeInteger(seq)) throw invalid("Last-Event-ID", "must be the id of an event");
  return seq;
}

function headersOf(reply: FastifyReply, first: Page): OutgoingHttpHeaders {
  return {
    ...(reply.getHeaders() as OutgoingHttpHeaders),
    ...EVENTS_HEADERS,
    "Cache-Control": "no-store, no-transform",
    [POSITION_HEADER]: first.position,
  };
}

export async function write(response: ServerResponse, events: Buffer | string, signal: AbortSignal): Promise<void> {
  if (!response.write(events)) await once(response, "drain", { signal });
  // A backlog in the cache can be read and written without ever giving other requests a turn.
  await nextTurn();
}
