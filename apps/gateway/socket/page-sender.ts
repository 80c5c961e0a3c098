import { setImmediate as nextTurn } from "node:timers/promises";
import { onAbort } from "../../../packages/primitives/abort.ts";
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { SubscriptionCursor } from "../contract/subscription.ts";
import { type PageSource, readWithinBudget } from "../records/budgeted-read.ts";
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
    return andThen(this.read(this.request), (page) => this.deliver(page, true));
  }

  subscribe(): Promise<void> {
    return this.reader.subscribed(() => this.follow());
  }

  private async follow(): Promise<void> {
    const { request } = this;
    const { service, signal } = this.source;
    const subscription = new SubscriptionCursor(request);
    let isFirst = true;
    onAbort(signal, () => this.wake?.());
    while (!signal.aborted) {
      if (this.creditBytes <= 0 || subscription.finished) {
        await new Promise<void>((resolve) => (this.wake = resolve));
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
    }
  }

  private read(request: ReadRequest): MaybePromise<Page> {
    return this.reader.paced(() => readWithinBudget(this.source, request), this.source.signal);
  }

  /** Sends the page if it is wanted, and then gives its cost back to the budget. */
  private deliver(page: Page, isWanted: boolean, done?: () => void): void {
    const release = (): void => {
      this.source.replies.give(pageCost(page));
      done?.();
    };
    if (isWanted && !this.source.signal.aborted) this.send(page, release);
    else release();
  }
}
