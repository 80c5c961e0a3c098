import { invalid } from "../../../packages/wire/errors.ts";
import { MAX_PAGE_RECORDS, MAX_WAIT_MS } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest } from "../../../packages/wire/requests.ts";

/** How soon a subscriber learns that its cursor has moved past records that do not match. */
const WAIT_MS = 5000;

/** The server's only state for a subscription, on the socket or as server-sent events: the read that comes next. */
export class SubscriptionCursor {
  /** Whether the cursor has reached the request's `before`. */
  finished: boolean = false;
  /** The first read does not wait, so that the subscriber learns at once whether it may read, and from where. */
  next: ReadRequest;

  constructor(request: ReadRequest) {
    if (request.direction === "backward") throw invalid("direction", "must be forward to subscribe");
    if (request.latest) throw invalid("latest", "does not go with a subscription");
    if (request.traceparent !== undefined) throw invalid("traceparent", "does not go with a subscription");
    // An idle book is rarely checked. But with a `before`, other books' records can take the log past that end.
    const idleWaitMs = request.before === undefined ? MAX_WAIT_MS : WAIT_MS;
    this.next = { ...request, limit: request.limit ?? MAX_PAGE_RECORDS, waitMs: 0, idleWaitMs };
  }

  /** Moves past a page, and returns whether it is worth sending: it has records, or it moves the cursor. */
  advance(page: Page): boolean {
    const { after, before } = this.next;
    this.finished = before !== undefined && page.cursor >= before - 1;
    this.next = { ...continued(this.next, page), position: page.position, waitMs: page.more ? 0 : WAIT_MS };
    return page.count > 0 || page.cursor !== after;
  }
}
