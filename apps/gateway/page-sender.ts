import { setImmediate as nextTurn } from "node:timers/promises";
import { MAX_DATA_BYTES, MAX_HEADERS_BYTES, MAX_PAGE_BYTES } from "../../packages/wire/limits.ts";
import type { Page } from "../../packages/wire/page.ts";
import type { ReadRequest } from "../../packages/wire/requests.ts";
import { pageCost } from "../../packages/wire/socket.ts";
import type { ByteBudget } from "./byte-budget.ts";
import type { Reader } from "./quota/claims.ts";
import { Subscription } from "./subscription.ts";

/** A page may pass its `maxBytes` by one record: its data, its headers, and as much again for its labels. */
const RECORD_BYTES = MAX_DATA_BYTES + 2 * MAX_HEADERS_BYTES;
/** A read that waits reserves nothing, or idle subscribers would starve the busy ones. So it asks for little. */
const WAITING_PAGE_BYTES = 32 * 1024;
/** A subscription's page while several tenants are active. It is encoded and sent in one go. */
const SHARED_PAGE_BYTES = 256 * 1024;

export interface PageRoute {
  /** Shared by a connection's pages, from when they are read until they are sent. */
  budget: ByteBudget;
  reader: Reader;
  isShared(): boolean;
  read(request: ReadRequest, signal: AbortSignal): Promise<Page>;
  /** Resolves once the page has left this process. */
  send(page: Page): Promise<void>;
}

/** Serves one read or subscription of a connection, within the connection's budget and the subscriber's credit. */
export class PageSender {
  private readonly route: PageRoute;
  private readonly ending: AbortController = new AbortController();
  private creditBytes: number = 0;
  private wake: (() => void) | undefined;

  constructor(route: PageRoute) {
    this.route = route;
  }

  /** After this nothing more is sent, and `readOnce` or `subscribe` settles in either way. */
  cancel(): void {
    this.ending.abort();
    this.wake?.();
  }

  credit(bytes: number): void {
    this.creditBytes = Math.min(this.creditBytes + bytes, Number.MAX_SAFE_INTEGER);
    this.wake?.();
  }

  async readOnce(request: ReadRequest): Promise<void> {
    const mustWait = (page: Page): boolean => Boolean(request.waitMs) && page.count === 0 && !page.more;
    const sent = await this.readAndSend({ ...request, waitMs: 0 }, (page) => !mustWait(page));
    if (!sent) await this.readAndSend(request, () => true);
  }

  subscribe(request: ReadRequest): Promise<void> {
    return this.route.reader.subscribed(() => this.follow(request));
  }

  private async follow(request: ReadRequest): Promise<void> {
    const subscription = new Subscription(request);
    let isFirst = true;
    const accept = (page: Page): boolean => {
      const isNews = subscription.advance(page) || isFirst;
      isFirst = false;
      if (isNews) this.creditBytes -= pageCost(page);
      return isNews;
    };
    while (!this.ending.signal.aborted) {
      if (this.creditBytes <= 0 || subscription.finished) {
        await new Promise<void>((resolve) => (this.wake = resolve));
        continue;
      }
      const mostBytes = this.route.isShared() ? SHARED_PAGE_BYTES : MAX_PAGE_BYTES;
      const maxBytes = Math.min(request.maxBytes ?? mostBytes, mostBytes, this.creditBytes);
      const sent = await this.readAndSend({ ...subscription.next, maxBytes }, accept);
      // In one process the rest of this loop can run on microtasks alone, and would then shut out timers and the disk.
      if (!sent || !subscription.next.waitMs) await nextTurn();
    }
  }

  private async readAndSend(request: ReadRequest, accept: (page: Page) => boolean): Promise<boolean> {
    // In a cluster many small reads wait for one round of the metalog, so they must not take turns.
    const mayWait = request.waitMs || (request.latest && request.aux === undefined);
    const read = async (): Promise<Page> =>
      (mayWait ? await this.waitForPage(request) : undefined) ?? this.readPage(request);
    const page = await this.route.reader.paced(read, this.ending.signal);
    try {
      if (this.ending.signal.aborted || !accept(page)) return false;
      await this.route.send(page);
      return true;
    } finally {
      this.route.budget.give(pageCost(page));
    }
  }

  /** A page for which there is no room is dropped, to be read again when there is. */
  private async waitForPage(request: ReadRequest): Promise<Page | undefined> {
    const maxBytes = Math.min(request.maxBytes ?? MAX_PAGE_BYTES, WAITING_PAGE_BYTES);
    const page = await this.route.read({ ...request, maxBytes }, this.ending.signal);
    if (!this.route.budget.hasRoom || (request.latest && page.more)) return undefined;
    this.route.budget.take(pageCost(page));
    return page;
  }

  private async readPage(request: ReadRequest): Promise<Page> {
    const { budget } = this.route;
    const recordBytes = RECORD_BYTES + (request.limit === 1 ? 0 : (request.maxBytes ?? MAX_PAGE_BYTES));
    const mostBytes = request.aux === undefined ? recordBytes : 2 * recordBytes;
    await budget.reserve(mostBytes, this.ending.signal, request.tenant);
    try {
      const page = await this.route.read({ ...request, waitMs: 0 }, this.ending.signal);
      budget.take(pageCost(page));
      return page;
    } finally {
      budget.give(mostBytes);
    }
  }
}
