import { setImmediate as nextTurn } from "node:timers/promises";
import { onAbort } from "../../../packages/primitives/abort.ts";
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { MAX_PAGE_BYTES, MAX_PAGE_RECORDS } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { SubscriptionCursor } from "../contract/subscription.ts";
import { type PageSource, readWithinBudget, SMALL_PAGE_BYTES } from "../records/budgeted-read.ts";
import { QuotaReader } from "../records/reader-quota.ts";

/** The size of a subscription's page while several tenants are active. Encoding and sending one does not yield. */
const SHARED_PAGE_BYTES = 256 * 1024;

/** `sent` is called once the page has left this process. */
type SendPage = (page: Page, sent: () => void) => void;

/**
 * Serves one read or subscription of a connection, within the caller's budget and the subscriber's credit. Once the
 * source's signal aborts nothing more is sent, and `readOnce` or `subscribe` may either resolve or reject.
 */
export class PageSender {
  private readonly source: PageSource;
  private readonly request: ReadRequest;
  private readonly reader: QuotaReader;
  private readonly send: SendPage;
  private creditBytes: number = 0;
  /** Whether the source's signal has aborted. Asking each of a thousand signals costs several cache misses a page. */
  private isEnded: boolean = false;
  private wake: (() => void) | undefined;

  constructor(source: PageSource, request: ReadRequest, send: SendPage) {
    this.source = source;
    this.request = request;
    this.reader = new QuotaReader(source.service, source.token, request.tenant);
    this.send = send;
  }

  credit(bytes: number): void {
    this.creditBytes = Math.min(this.creditBytes + bytes, Number.MAX_SAFE_INTEGER);
    this.wake?.();
  }

  readOnce(): MaybePromise<void> {
    return andThen(this.read(this.request), (page) => this.deliver(page, !this.source.signal.aborted));
  }

  subscribe(): Promise<void> {
    return this.reader.subscribed(() => this.follow());
  }

  private async follow(): Promise<void> {
    const { request } = this;
    const { service, signal } = this.source;
    const subscription = new SubscriptionCursor(request);
    let isFirst = true;
    onAbort(signal, () => {
      this.isEnded = true;
      this.wake?.();
    });
    while (!this.isEnded) {
      if (this.creditBytes <= 0 || subscription.finished) {
        await this.woken();
        continue;
      }
      const mostBytes = service.scheduler?.isShared ? SHARED_PAGE_BYTES : MAX_PAGE_BYTES;
      const maxBytes = Math.min(request.maxBytes ?? mostBytes, mostBytes, this.creditBytes);
      const page = await this.read({ ...subscription.next, maxBytes });
      const isNews = subscription.advance(page) || isFirst;
      isFirst = false;
      if (isNews) this.creditBytes -= pageCost(page);
      await new Promise<void>((done) => this.deliver(page, isNews, done));
      // With an in-process client this loop can run on microtasks alone, which would starve timers and I/O.
      if (!isNews || !subscription.next.waitMs) await nextTurn();
      else if (page.count > 0) subscription.advance(await this.followTail(page));
    }
  }

  /**
   * Sends the records that follow `last` for as long as they come a few at a time, and returns the last page sent. It
   * stops at anything unusual, such as a trim, a revoked token or a lack of room, which the next read then deals with.
   */
  private async followTail(last: Page): Promise<Page> {
    const { service, token, replies } = this.source;
    const { limit = MAX_PAGE_RECORDS, maxBytes = MAX_PAGE_BYTES } = this.request;
    const tail = service.tail?.(token, this.request, () => this.wake?.());
    if (tail === undefined) return last;
    let isSending = false;
    const sent = (): void => {
      isSending = false;
      if (tail.hasChanged) this.wake?.();
    };
    try {
      while (!this.isEnded) {
        if (isSending || !tail.hasChanged) {
          await this.woken();
          continue;
        }
        const turn = tail.takeTurn();
        if (turn instanceof Promise) await turn;
        const mostBytes = Math.min(maxBytes, SMALL_PAGE_BYTES, this.creditBytes);
        const page = mostBytes > 0 && replies.hasRoom ? tail.read(last.cursor, limit, mostBytes) : undefined;
        if (page === undefined) break;
        if (page.count === 0) continue;
        last = page;
        isSending = true;
        this.creditBytes -= pageCost(page);
        replies.take(pageCost(page));
        this.deliver(page, true, sent);
      }
      return last;
    } finally {
      tail.close();
    }
  }

  private woken(): Promise<void> {
    return new Promise((resolve) => (this.wake = resolve));
  }

  private read(request: ReadRequest): MaybePromise<Page> {
    return this.reader.paced(() => readWithinBudget(this.source, request), this.source.signal, request.traceparent);
  }

  /** Sends the page if it is wanted, and then gives its cost back to the budget. */
  private deliver(page: Page, isWanted: boolean, done?: () => void): void {
    const release = (): void => {
      this.source.replies.give(pageCost(page));
      done?.();
    };
    if (isWanted && !this.isEnded) this.send(page, release);
    else release();
  }
}
