import { once } from "node:events";
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import { invalid } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { SubscriptionCursor } from "../contract/subscription.ts";
import { readWithinBudget } from "../records/budgeted-read.ts";
import { QuotaReader } from "../records/reader-quota.ts";
import { pageSourceOf } from "./admission.ts";
import type { HttpContext } from "./context.ts";
import { EVENTS_TYPE } from "./media-types.ts";
import { pageEvents } from "./page-text.ts";
import { POSITION_HEADER, problemJson } from "./problem.ts";

/** Small, since a subscriber that stops reading keeps one page in memory. */
const PAGE_BYTES = 256 * 1024;
const HEARTBEAT_MS = 5000;
/** An SSE comment, sent on an idle stream to keep proxies from closing it. */
export const HEARTBEAT: string = ":\n\n";
/** nginx holds events back in its buffer unless told not to. */
export const EVENTS_HEADERS: Record<string, string> = { "Content-Type": EVENTS_TYPE, "X-Accel-Buffering": "no" };

/** Serves a subscription as server-sent events. If the first read fails, it throws, for an ordinary error reply. */
export function streamEvents(context: HttpContext, request: ReadRequest, reply: FastifyReply): Promise<void> {
  const reader = new QuotaReader(context.service, reply.request.admitted.token, request.tenant);
  return reader.subscribed(() => sendEvents(context, reader, request, reply));
}

async function sendEvents(
  context: HttpContext,
  reader: QuotaReader,
  request: ReadRequest,
  reply: FastifyReply,
): Promise<void> {
  const response = reply.raw;
  const source = pageSourceOf(context, reply.request.admitted);
  const { signal, replies } = source;
  const resumedAfter = lastEventId(reply.request.headers["last-event-id"]);
  const subscription = new SubscriptionCursor({
    ...request,
    after: resumedAfter ?? request.after,
    maxBytes: PAGE_BYTES,
  });
  const heartbeat = setInterval(() => {
    if (response.headersSent && response.writableLength === 0) response.write(HEARTBEAT);
  }, HEARTBEAT_MS);
  const send = async (page: Page): Promise<void> => {
    const isWorthSending = subscription.advance(page);
    if (!response.headersSent) {
      // Only this status keeps an EventSource from connecting again for ever.
      const isOver = subscription.finished && resumedAfter !== undefined && page.count === 0;
      reply.hijack();
      response.writeHead(isOver ? 204 : 200, headersOf(reply, page));
      if (isOver) return;
    } else if (!isWorthSending) return;
    heartbeat.refresh();
    for (let slice, text = pageEvents(page); !slice?.done;) {
      if (slice !== undefined) await context.scheduler().queueUp(request.tenant);
      await writeEvents(response, (slice = text.next()).value, signal);
    }
  };
  await sendUntilEnd(context, response, async () => {
    try {
      do {
        const page = await reader.paced(() => readWithinBudget(source, subscription.next), signal);
        await send(page).finally(() => replies.give(pageCost(page)));
      } while (!signal.aborted && !subscription.finished);
    } finally {
      clearInterval(heartbeat);
    }
  });
}

/** Runs `send` and ends the response. Once the headers are out, a failure becomes a last event, unless aborted. */
export async function sendUntilEnd(
  context: HttpContext,
  response: ServerResponse,
  send: () => Promise<void>,
): Promise<void> {
  const { signal } = context.openRequests.of(response);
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

export async function writeEvents(
  response: ServerResponse,
  events: Buffer | string,
  signal: AbortSignal,
): Promise<void> {
  if (!response.write(events)) await once(response, "drain", { signal });
  // Otherwise a cached backlog could be read and written on microtasks alone, and starve other requests.
  await nextTurn();
}
