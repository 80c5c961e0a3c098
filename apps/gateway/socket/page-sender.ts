import { setImmediate as nextTurn } from "node:timers/promises";
import { onAbort } from "../../../packages/primitives/abort.ts";
import { MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { SubscriptionCursor } from "../contract/subscription.ts";
import { type PageSource, readWithinBudget } from "../records/budgeted-read.ts";
import { QuotaReader } from "../records/reader-quota.ts";

/** The size of a subscription's page while several tenants are active. Encoding and sending one does not yield. */
const SHARED_PAGE_BYTES = 256 * 1024;

/**
 * Serves one read or subscription of a connection, within the caller's budget and the subscriber's credit. Once the
 * source's signal aborts nothing more is sent, and `readOnce` or `subscribe` may either resolve or reject.
 */
export class PageSender {
  private readonly source: PageSource;
  private readonly request: ReadRequest;
  private readonly reader: QuotaReader;
  /** Resolves once the page has left this process. */
  private readonly send: (page: Page) => Promise<void>;
  private creditBytes: number = 0;
  private wake: (() => void) | undefined;

  constructor(source: PageSource, request: ReadRequest, send: (page: Page) => Promise<void>) {
    this.source = source;
    this.request = request;
    this.reader = new QuotaReader(source.service, source.token, request.tenant);
    this.send = send;
  }

  credit(bytes: number): void {
    this.creditBytes = Math.min(this.creditBytes + bytes, Number.MAX_SAFE_INTEGER);
    this.wake?.();
  }

  async readOnce(): Promise<void> {
    await this.readAndSend(this.request, () => true);
  }

  subscribe(): Promise<void> {
    return this.reader.subscribed(() => this.follow());
  }

  private async follow(): Promise<void> {
    const { request } = this;
    const { service, signal } = this.source;
    const subscription = new SubscriptionCursor(request);
    let isFirst = true;
    const accept = (page: Page): boolean => {
      const isWorthSending = subscription.advance(page) || isFirst;
      isFirst = false;
      if (isWorthSending) this.creditBytes -= pageCost(page);
      return isWorthSending;
    };
    onAbort(signal, () => this.wake?.());
    while (!signal.aborted) {
      if (this.creditBytes <= 0 || subscription.finished) {
        await new Promise<void>((resolve) => (this.wake = resolve));
        continue;
      }
      const mostBytes = service.scheduler?.isShared ? SHARED_PAGE_BYTES : MAX_PAGE_BYTES;
      const maxBytes = Math.min(request.maxBytes ?? mostBytes, mostBytes, this.creditBytes);
      const sent = await this.readAndSend({ ...subscription.next, maxBytes }, accept);
      // With an in-process client this loop can run on microtasks alone, which would starve timers and I/O.
      if (!sent || !subscription.next.waitMs) await nextTurn();
    }
  }

  private async readAndSend(request: ReadRequest, accept: (page: Page) => boolean): Promise<boolean> {
    const { source } = this;
    const reading = this.reader.paced(() => readWithinBudget(source, request), source.signal);
    const page = reading instanceof Promise ? await reading : reading;
    try {
      if (source.signal.aborted || !accept(page)) return false;
      await this.send(page);
      return true;
    } finally {
      source.replies.give(pageCost(page));
    }
  }
}
