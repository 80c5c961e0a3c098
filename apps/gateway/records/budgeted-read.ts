import { awaited, eagerly, type MaybePromise, type Steps } from "../../../packages/primitives/maybe-promise.ts";
import { MAX_DATA_BYTES, MAX_HEADERS_BYTES, MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import type { Service } from "../contract/service.ts";
import type { Share } from "../fairness/byte-budget.ts";

/** A page may pass its `maxBytes` by one record: its data, its headers, and as much again for its labels. */
const RECORD_BYTES = MAX_DATA_BYTES + 2 * MAX_HEADERS_BYTES;
const SMALL_PAGE_BYTES = 32 * 1024;

/** On whose behalf pages are read. */
export interface PageSource {
  service: Service;
  token: string;
  replies: Share;
  signal: AbortSignal;
}

/**
 * Reads a page within the caller's budget for replies. The page's `pageCost` has been taken from that budget, and the
 * caller gives it back once the page has been sent.
 *
 * A read that may wait, for a record or in a cluster for the metalog, reserves nothing, or idle readers would starve
 * the busy ones. So it takes only a small page, and a larger one is read again once there is room for it.
 */
export function readWithinBudget(source: PageSource, request: ReadRequest): MaybePromise<Page> {
  const mayWait = request.waitMs || request.latest || request.position === undefined;
  return eagerly(mayWait ? readUnreserved(source, request) : readReserved(source, request));
}

function* readUnreserved(source: PageSource, request: ReadRequest): Steps<Page> {
  const { service, token, replies, signal } = source;
  const onlyUpToBytes = request.aux === undefined && replies.hasRoom ? SMALL_PAGE_BYTES : 0;
  const page = yield* awaited(service.read(token, { ...request, onlyUpToBytes }, signal));
  if (page.count === 0 ? page.more : !replies.hasRoom) {
    // A wait may have passed records that do not match, and a trim of those is no loss.
    const rest = request.waitMs && page.count === 0 ? continued(request, page) : request;
    return yield* readReserved(source, { ...rest, waitMs: 0, position: page.position });
  }
  replies.take(pageCost(page));
  return page;
}

function* readReserved({ service, token, replies, signal }: PageSource, request: ReadRequest): Steps<Page> {
  const recordBytes = RECORD_BYTES + (request.limit === 1 ? 0 : (request.maxBytes ?? MAX_PAGE_BYTES));
  const mostBytes = recordBytes + (request.aux === undefined ? 0 : RECORD_BYTES + MAX_PAGE_BYTES);
  yield replies.reserve(mostBytes, signal);
  try {
    const page = yield* awaited(service.read(token, request, signal));
    replies.take(pageCost(page));
    return page;
  } finally {
    replies.give(mostBytes);
  }
}
