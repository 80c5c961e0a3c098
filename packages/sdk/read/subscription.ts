import { linkedAbort, onAbort, pause } from "../../primitives/abort.ts";
import type { MaybePromise } from "../../primitives/maybe-promise.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import { continued, type ReadRequest } from "../../wire/requests.ts";
import { pageCost } from "../../wire/socket.ts";
import { now } from "../internal/clock.ts";
import { backoffMs, isRetryable } from "../internal/retry.ts";
import type { Consistency } from "../model/options.ts";
import type { Session } from "../session/session.ts";
import type { GatewayConnection, WaitingSender } from "../transport/connection.ts";
import { encode } from "../transport/exchange.ts";
import type { Link, Reply, LinkRequest, SentRequest } from "../transport/link.ts";

/** Flow control: how many bytes the server may send ahead of the consumer. The last page may exceed it. */
const CREDIT_BYTES = 1024 * 1024;
/** Well under the credit, so that the server reads the next pages while the consumer works on one. */
const PAGE_BYTES = CREDIT_BYTES / 4;

/** Credit is returned once this much is due, so that each small page does not cost a `credit` message. */
export const CREDIT_LOT_BYTES: number = CREDIT_BYTES / 16;

type Step = IteratorResult<Page, void>;

const DONE: Step = { done: true, value: undefined };

/**
 * Follows a read, and subscribes again after a lost connection. It ends without an error if the client closes. With many
 * tenants a page is one record, so this is no generator: a page takes one promise at most. `return` must be called.
 */
export class Subscription {
  private readonly session: Session;
  private readonly options: Consistency;
  private readonly signal: AbortSignal;
  private readonly release: () => void;
  /** What to ask for on subscribing again. */
  private request: ReadRequest;
  private consistency: Consistency;
  private open: OpenSubscription | undefined;
  private isPositionImplicit: boolean = false;
  private mayDropPosition: boolean = true;
  private failures: number = 0;
  /** When the quota of subscriptions first refused it on subscribing again. */
  private crowdedSinceMs: number | undefined;
  private isFinished: boolean = false;
  private hasPage: boolean = false;
  /** Answers the `next` that waits. */
  private answer: ((step: MaybePromise<Step>) => void) | undefined;

  constructor(session: Session, first: ReadRequest, options: Consistency) {
    session.checkOpen();
    const { controller, release } = linkedAbort(options.signal, session.closing);
    this.session = session;
    this.request = first;
    this.options = this.consistency = options;
    this.signal = controller.signal;
    this.release = release;
    // An abort frees everything at once, even if the consumer never asks again.
    onAbort(this.signal, () => {
      this.close();
      this.wake();
    });
  }

  /** The previous call must have been answered. A page's credit is due when the consumer asks for the next page. */
  next(): MaybePromise<Step> {
    if (this.isFinished) return DONE;
    if (this.open !== undefined) this.open.giveCredit();
    else if (!this.signal.aborted) this.open = this.subscribe();
    return this.poll() ?? new Promise((resolve) => (this.answer = resolve));
  }

  return(): void {
    this.close();
    this.release();
  }

  private subscribe(): OpenSubscription {
    const { session, request } = this;
    const { position, isImplicit } = session.positionFor(request.tenant, this.consistency);
    this.isPositionImplicit = isImplicit;
    return new OpenSubscription(session.connection, { ...request, position }, () => this.wake());
  }

  private wake(): void {
    const { answer } = this;
    const step = answer && this.poll();
    if (step === undefined) return;
    this.answer = undefined;
    answer!(step);
  }

  /** Gives `undefined` if there is nothing to do but wait. */
  private poll(): MaybePromise<Step> | undefined {
    const { open } = this;
    if (open === undefined) return this.options.signal?.aborted ? Promise.reject(this.options.signal.reason) : DONE;
    const page = open.take();
    if (page === undefined) return open.problem && this.retry(WeftlogError.from(open.problem));
    this.session.positions.saw(this.request.tenant, page.position, true);
    if (this.hasPage) this.request.after = page.cursor;
    else [this.request, this.consistency] = [continued(this.request, page), {}];
    this.hasPage = this.mayDropPosition = true;
    this.failures = 0;
    this.crowdedSinceMs = undefined;
    this.isFinished = page.cursor >= (this.request.before ?? Infinity) - 1;
    return { done: false, value: page };
  }

  private async retry(error: WeftlogError): Promise<Step> {
    this.close();
    if (error.code === "stale_cursor" && this.isPositionImplicit && this.mayDropPosition) {
      this.session.positions.forget(this.request.tenant);
      this.mayDropPosition = false;
    } else if (!isRetryable(error) && !this.mayCountTwice(error)) throw error;
    // The next call reports an abort.
    await pause(backoffMs(++this.failures), this.signal).catch(() => {});
    return this.next();
  }

  /** The gateway counts the subscription of the connection before until it has seen that connection end. */
  private mayCountTwice({ code, details }: WeftlogError): boolean {
    if (!this.hasPage || code !== "quota_exceeded" || details.field !== "subscriptions") return false;
    return now() - (this.crowdedSinceMs ??= now()) < this.session.retryMs;
  }

  private close(): void {
    this.open?.stop();
    this.open = undefined;
  }
}

/** One `subscribe` request, and the pages that have arrived for it but are not yet consumed. */
class OpenSubscription implements WaitingSender {
  /** Why no more pages will arrive. */
  problem: Problem | undefined;
  private readonly connection: GatewayConnection;
  private readonly request: LinkRequest<"subscribe">;
  private readonly wake: () => void;
  private sent: SentRequest | undefined;
  private readonly arrived: Page[] = [];
  private dueBytes: number = 0;

  constructor(connection: GatewayConnection, read: ReadRequest, wake: () => void) {
    const request = { ...read, maxBytes: PAGE_BYTES };
    const message = { type: "subscribe", id: 0, request, creditBytes: CREDIT_BYTES } as const;
    const { bytes } = encode(message);
    this.connection = connection;
    this.wake = wake;
    this.request = { tenant: read.tenant, message, bytes, receive: (reply) => this.receive(reply) };
    connection.send(read.tenant, this);
  }

  take(): Page | undefined {
    const page = this.arrived.shift();
    if (page !== undefined) this.dueBytes += pageCost(page);
    return page;
  }

  /** Returns the credit of the pages that were taken. */
  giveCredit(): void {
    if (this.dueBytes < CREDIT_LOT_BYTES) return;
    this.sent?.credit(this.dueBytes);
    this.dueBytes = 0;
  }

  stop(): void {
    this.connection.withdraw(this.request.tenant, this);
    this.sent?.cancel();
    this.arrived.length = 0;
  }

  trySend(link: Link): boolean {
    if (link.window?.takesSubscriptions === false) {
      const limit = link.window.maxSubscriptions;
      const advice = "end some, read across the tenant, or use another client";
      const message = `a client can hold ${limit} subscriptions: ${advice}`;
      this.unreachable({ code: "too_large", message, field: "subscriptions", limit });
      return true;
    }
    this.sent = link.tryRequest(this.request);
    return this.sent !== undefined;
  }

  unreachable(problem: Problem): void {
    this.problem = problem;
    this.wake();
  }

  private receive(reply: Reply<"subscribe">): void {
    if (reply.type === "error") this.problem = reply.problem;
    else this.arrived.push(reply.page);
    this.wake();
  }
}
