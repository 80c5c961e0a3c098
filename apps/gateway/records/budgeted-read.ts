import { awaited, eagerly, type MaybePromise, type Steps } from "../../../packages/primitives/maybe-promise.ts";
import { MAX_DATA_BYTES, MAX_HEADERS_BYTES, MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import type { Service } from "../contract/service.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";
import { traceWait } from "./read-trace.ts";

/** A page may pass its `maxBytes` by one record: its data, its headers, and as much again for its labels. */
const RECORD_BYTES = MAX_DATA_BYTES + 2 * MAX_HEADERS_BYTES;
/** The largest page that may be read with no room reserved for it. */
export const SMALL_PAGE_BYTES: number = 32 * 1024;

/** On whose behalf pages are read. */
export interface PageSource {
  service: Service;
  token: string;
  replies: BudgetChain;
  signal: AbortSignal;
}

/**
 * Reads a page within the caller's budget for replies. The page's `pageCost` has been taken from that budget, and the
 * caller gives it back once the page has been sent.
 *
 * A read at a known position first reserves room for the largest page that it could get. Any other may have to wait,
 * for a record or for the index to catch up. It reserves nothing, or idle readers would use up the budget. It accepts
 * only a small page, and if the page is larger, it reserves room and reads again.
 */
export function readWithinBudget(source: PageSource, request: ReadRequest): MaybePromise<Page> {
  const mayWait = request.waitMs || request.latest || request.position === undefined;
  return eagerly(mayWait ? readUnreserved(source, request) : readReserved(source, request));
}

function* readUnreserved(source: PageSource, request: ReadRequest): Steps<Page> {
  const { service, token, replies, signal } = source;
  const onlyUpToBytes = request.aux === undefined && replies.hasRoom ? SMALL_PAGE_BYTES : 0;
  // A field that is added after a spread gives each object a hidden class of its own, which slows the whole read.
  const page = yield* awaited(service.read(token, { onlyUpToBytes, ...request }, signal));
  if (page.count === 0 ? page.more && !isPartOfSearch(request, page) : !replies.hasRoom) {
    // The second read starts after the records that did not match, so that a trim of those cannot fail it.
    const rest = request.waitMs && page.count === 0 ? continued(request, page) : request;
    return yield* readReserved(source, { ...rest, waitMs: 0, position: page.position });
  }
  replies.take(pageCost(page));
  return page;
}

/** An empty page with `more` was too large, unless a read by key has searched as far as one page may. */
function isPartOfSearch({ key, after = 0, before = Infinity }: ReadRequest, page: Page): boolean {
  return key !== undefined && (page.backward ? page.cursor < Math.min(before, page.position + 1) : page.cursor > after);
}

function* readReserved({ service, token, replies, signal }: PageSource, request: ReadRequest): Steps<Page> {
  const recordBytes = RECORD_BYTES + (request.limit === 1 ? 0 : (request.maxBytes ?? MAX_PAGE_BYTES));
  const mostBytes = recordBytes + (request.aux === undefined ? 0 : RECORD_BYTES + MAX_PAGE_BYTES);
  const reserving = replies.reserve(mostBytes, signal);
  traceWait("memory", request.traceparent, reserving);
  yield reserving;
  try {
    const page = yield* awaited(service.read(token, request, signal));
    replies.take(pageCost(page));
    return page;
  } finally {
    replies.give(mostBytes);
  }
}
