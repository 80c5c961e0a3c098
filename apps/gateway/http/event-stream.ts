import { once } from "node:events";
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import { invalid } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { Subscription } from "../contract/subscription.ts";
import { readWithinBudget } from "../records/budgeted-read.ts";
import { Reader } from "../records/reader-quota.ts";
import type { Context } from "./caller.ts";
import { pageEvents } from "./page-text.ts";
import { POSITION_HEADER, problemJson } from "./problem.ts";

export const EVENTS_TYPE: string = "text/event-stream";

/** A stalled subscriber holds one page. */
const PAGE_BYTES = 256 * 1024;
const HEARTBEAT_MS = 5000;
/** A comment, sent while there is no news. It keeps proxies from closing the stream. */
export const HEARTBEAT: string = ":\n\n";
/** nginx holds events back in its buffer unless told not to. */
export const EVENTS_HEADERS: Record<string, string> = { "Content-Type": EVENTS_TYPE, "X-Accel-Buffering": "no" };

/** Serves a subscription as server-sent events. A failure of its first read is thrown, to be an ordinary reply. */
export function streamEvents(context: Context, request: ReadRequest, reply: FastifyReply): Promise<void> {
  const {
    token,
    allowance: { replies },
    exchange: { signal },
  } = reply.request.admitted;
  const reader = new Reader(context.service, token, request.tenant);
  const source = { service: context.service, token, replies, signal };
  const withPage: WithPage = async (next, use) => {
    const page = await reader.paced(() => readWithinBudget(source, next), signal);
    await use(page).finally(() => replies.give(pageCost(page)));
  };
  return reader.subscribed(() => sendEvents(context, request, reply, withPage));
}

/** Reads a page, and holds its cost while `use` runs. */
type WithPage = (request: ReadRequest, use: (page: Page) => Promise<void>) => Promise<void>;

async function sendEvents(
  context: Context,
  request: ReadRequest,
  reply: FastifyReply,
  withPage: WithPage,
): Promise<void> {
  const response = reply.raw;
  const { signal } = reply.request.admitted.exchange;
  const resumedAfter = lastEventId(reply.request.headers["last-event-id"]);
  const subscription = new Subscription({ ...request, after: resumedAfter ?? request.after, maxBytes: PAGE_BYTES });
  const heartbeat = setInterval(() => {
    if (response.headersSent && response.writableLength === 0) response.write(HEARTBEAT);
  }, HEARTBEAT_MS);
  const send = async (page: Page): Promise<void> => {
    const isNews = subscription.advance(page);
    if (!response.headersSent) {
      // Only this status keeps an EventSource from connecting again for ever.
      const isOver = subscription.finished && resumedAfter !== undefined && page.count === 0;
      reply.hijack();
      response.writeHead(isOver ? 204 : 200, headersOf(reply, page));
      if (isOver) return;
    } else if (!isNews) return;
    heartbeat.refresh();
    for (let slice, text = pageEvents(page); !slice?.done;) {
      if (slice !== undefined) await context.scheduler().queueUp(request.tenant);
      await write(response, (slice = text.next()).value, signal);
    }
  };
  await sendUntilEnd(context, response, async () => {
    try {
      do await withPage(subscription.next, send);
      while (!signal.aborted && !subscription.finished);
    } finally {
      clearInterval(heartbeat);
    }
  });
}

/** Ends the response when `send` does. A failure after its head is told as a last event, unless the subscriber has left. */
export async function sendUntilEnd(
  context: Context,
  response: ServerResponse,
  send: () => Promise<void>,
): Promise<void> {
  const { signal } = context.exchanges.of(response);
  try {
    await send();
  } catch (error) {
    if (!response.headersSent) throw error;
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
