import { linkedAbort, pause } from "../../primitives/abort.ts";
import {
  type CallName,
  type Params,
  type Placements,
  type Result,
  effectOf,
  type RetryEffect,
} from "../../wire/calls.ts";
import { hasCode, WeftlogError } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import { ALL_TENANTS, type ReadRequest } from "../../wire/requests.ts";
import { Appender } from "../append/appender.ts";
import { checkInteger } from "../internal/checks.ts";
import { MAX_TIMER_MS, now } from "../internal/clock.ts";
import { backoffMs, isRetryable } from "../internal/retry.ts";
import type { Consistency } from "../model/options.ts";
import { inReadSpan, isTracedBook, tracedCaller } from "../telemetry/caller-trace.ts";
import { CLOSED, type GatewayConnection } from "../transport/connection.ts";
import { exchange } from "../transport/exchange.ts";
import { CloseHooks } from "./close-hooks.ts";
import { Positions } from "./positions.ts";

/** The state that all handles of one client share. It adds retries and read-your-writes to the connection. */
export class Session {
  readonly connection: GatewayConnection;
  readonly retryMs: number;
  readonly onWarning: (warning: WeftlogError) => void;
  readonly positions: Positions = new Positions();
  readonly appender: Appender;
  readonly closeHooks: CloseHooks = new CloseHooks();
  private isOpen: boolean = true;
  private readonly closeBegun: AbortController = new AbortController();
  private readonly closeDone: AbortController = new AbortController();

  constructor(
    connection: GatewayConnection,
    options: Pick<Session, "retryMs" | "onWarning"> & { maxWaitingBytes: number },
  ) {
    this.connection = connection;
    this.retryMs = options.retryMs;
    this.onWarning = options.onWarning;
    this.appender = new Appender(this, options.maxWaitingBytes);
  }

  /** Aborted once `close` has run the close hooks. From then on the session takes no new requests. */
  get closing(): AbortSignal {
    return this.closeBegun.signal;
  }

  checkOpen(): void {
    if (!this.isOpen) throw WeftlogError.from(CLOSED);
  }

  async call<Name extends CallName>(name: Name, params: Params<Name>, signal?: AbortSignal): Promise<Result<Name>> {
    this.checkOpen();
    return this.retrying(effectOf(name, params), signal, () => this.callOnce(name, params, signal));
  }

  /** A call that reads the index, with the same consistency options as a read of records. */
  query<Name extends CallName>(
    name: Name,
    params: Params<Name> & { tenant: string },
    options: Consistency,
  ): Promise<Result<Name>> {
    const send = (traceparent?: string): Promise<Result<Name>> =>
      this.reading(params.tenant, options, (position) =>
        this.callOnce(name, { ...params, position }, options.signal, true, traceparent),
      );
    return isTraced(params) ? inReadSpan(name.slice(name.indexOf(".") + 1), params, send) : send();
  }

  /** Also works while the client is closing, since the appends that it is finishing may need placements. */
  placements(tenant: string, books: string[]): Promise<Placements> {
    return this.retrying("none", undefined, () => this.callOnce("book.placements", { tenant, books }, undefined));
  }

  read(request: ReadRequest, options: Consistency): Promise<Page> {
    if (!isTraced(request)) return this.readPage(request, options);
    return inReadSpan("read", request, async (traceparent, span) => {
      const page = await this.readPage({ ...request, traceparent }, options);
      span?.setAttribute("weftlog.read.records", page.count);
      return page;
    });
  }

  /** The position to send with a read. It `isImplicit` if it comes from `positions`, and not from the user. */
  positionFor(tenant: string, options: Consistency): { position: number | undefined; isImplicit: boolean } {
    checkInteger("position", options.position, 0);
    // Positions are kept by tenant, so across tenants only a linearizable read is sure to see this client's writes.
    if (tenant === ALL_TENANTS && !options.linearizable) return { position: options.position, isImplicit: false };
    const isFirst = options.position === undefined && !this.positions.hasRead(tenant);
    if (options.linearizable || isFirst) return { position: undefined, isImplicit: false };
    const position = Math.max(this.positions.highest(tenant), options.position ?? 0);
    return { position, isImplicit: position !== options.position };
  }

  async close(): Promise<void> {
    const deadline = setTimeout(() => this.connection.markOverdue(), Math.min(this.retryMs, MAX_TIMER_MS));
    const hooksDone = this.closeHooks.begin(WeftlogError.from(CLOSED));
    if (hooksDone !== undefined) await hooksDone;
    this.isOpen = false;
    this.closeBegun.abort(WeftlogError.from(CLOSED));
    await this.appender.finish();
    clearTimeout(deadline);
    this.closeDone.abort();
    this.connection.close();
  }

  /** Each try overwrites `position` and `waitMs` in `request`, since copying it would noticeably slow a small read. */
  private readPage(request: ReadRequest, options: Consistency): Promise<Page> {
    const { tenant, waitMs } = request;
    const startedAtMs = waitMs ? now() : 0;
    return this.reading(tenant, options, async (position) => {
      request.position = position;
      if (waitMs) request.waitMs = Math.max(waitMs - Math.floor(now() - startedAtMs), 0);
      const message = { type: "read", id: 0, request } as const;
      const { page } = await this.trackingPosition(
        tenant,
        exchange<"read">(this.connection, tenant, message, options.signal),
      );
      this.positions.saw(tenant, page.position, true);
      return page;
    });
  }

  /**
   * Runs a read with retries. If the server refuses an implicit position as stale, as after a restore or when the
   * tenant was recreated on another log, that position is dropped and the read runs again.
   */
  private async reading<Value>(
    tenant: string,
    options: Consistency,
    attempt: (position: number | undefined) => Promise<Value>,
  ): Promise<Value> {
    this.checkOpen();
    const { position, isImplicit } = this.positionFor(tenant, options);
    try {
      return await this.retrying("none", options.signal, () => attempt(position));
    } catch (error) {
      if (!isImplicit || !hasCode(error, "stale_cursor")) throw error;
      this.positions.forget(tenant);
      return this.retrying("none", options.signal, () => attempt(options.position));
    }
  }

  async callOnce<Name extends CallName>(
    name: Name,
    params: Params<Name>,
    signal: AbortSignal | undefined,
    isRead: boolean = false,
    traceparent?: string,
  ): Promise<Result<Name>> {
    const tenant = "tenant" in params ? params.tenant : "";
    const message = { type: "call", id: 0, name, params, traceparent } as const;
    const { answer } = await this.trackingPosition(tenant, exchange<"call">(this.connection, tenant, message, signal));
    this.positions.saw(tenant, answer.position, isRead);
    return answer.result as Result<Name>;
  }

  /** Records the position that an error carries, so that a later read cannot show an older state than the error did. */
  private trackingPosition<Value>(tenant: string, reply: Promise<Value>): Promise<Value> {
    return reply.catch((error: unknown) => {
      if (error instanceof WeftlogError) this.positions.saw(tenant, error.details.position);
      throw error;
    });
  }

  private async retrying<Value>(
    effect: RetryEffect,
    signal: AbortSignal | undefined,
    attempt: () => Promise<Value>,
  ): Promise<Value> {
    let giveUpAtMs: number | undefined;
    let mayHaveHappened = false;
    for (let failures = 1; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        if (signal?.aborted || !(error instanceof WeftlogError) || !isRetryable(error)) throw error;
        mayHaveHappened ||= effect !== "none" && error.code === "outcome_unknown";
        giveUpAtMs ??= now() + this.retryMs;
        const mayRetry = now() < giveUpAtMs && !(mayHaveHappened && effect === "once");
        if (mayRetry && (await this.backOff(failures, signal))) continue;
        if (!mayHaveHappened) throw new WeftlogError("unavailable", error.message, error.details);
        throw new WeftlogError("outcome_unknown", `the call may or may not have taken effect: ${error.message}`);
      }
    }
  }

  /** Pauses before a retry. Returns false if the client was closed meanwhile. */
  private async backOff(failures: number, signal: AbortSignal | undefined): Promise<boolean> {
    const { controller, release } = linkedAbort(signal, this.closeDone.signal);
    try {
      await pause(backoffMs(failures), controller.signal);
      return true;
    } catch {
      signal?.throwIfAborted();
      return false;
    } finally {
      release();
    }
  }
}

function isTraced({ book }: { tenant: string; book?: string | undefined }): boolean {
  return tracedCaller() !== undefined && isTracedBook(book);
}
