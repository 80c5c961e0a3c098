import type { Placements } from "../../wire/calls.ts";
import { type Problem, problemOf } from "../../wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../wire/limits.ts";
import type { AppendRequest } from "../../wire/requests.ts";
import { MAX_MESSAGE_BYTES } from "../../wire/socket.ts";
import { now, recentNow } from "../internal/clock.ts";
import { isRetryable } from "../internal/retry.ts";
import type { GatewayConnection, WaitingSender } from "../transport/connection.ts";
import { Outbox } from "./core/outbox.ts";
import type { Append, Caller, FrameReply, Ports } from "./core/outgoing.ts";

/** The most bytes that an `append` message needs in addition to its frame. */
const ENVELOPE_BYTES = MAX_MESSAGE_BYTES - MAX_APPEND_BYTES;

/** A loop that appends without yielding sends after this many bytes, so that the server can start on them. */
const BURST_BYTES = 240 * 1024;

/** The part of a client's `Session` that appends need. */
export interface AppendSession {
  readonly connection: GatewayConnection;
  readonly retryMs: number;
  readonly positions: { saw(tenant: string, position: number | undefined): void };
  placements(tenant: string, books: string[]): Promise<Placements>;
  checkOpen(): void;
}

export interface DriverHooks {
  addWaitingBytes(changeBytes: number): void;
  /** Asks for a call of `pump` in a microtask, so that the appends of one tick share a frame and wait for no timer. */
  schedule(driver: AppendDriver): void;
  /** Every append has its answer, so no pump is needed before the next. */
  drained(): void;
}

/** Runs one tenant's `Outbox`, which does no I/O itself, on the real connection, clock and event loop. */
export class AppendDriver {
  readonly outbox: Outbox;
  waitingBytes: number = 0;
  private readonly session: AppendSession;
  private readonly tenant: string;
  private readonly hooks: DriverHooks;
  private isScheduled: boolean = false;
  /** The part of `waitingBytes` that the last pump already saw. The rest counts towards `BURST_BYTES`. */
  private pumpedBytes: number = 0;
  private timer: ReturnType<typeof setTimeout> | undefined;
  private readonly sender: WaitingSender = {
    trySend: () => {
      this.schedule();
      return true;
    },
    unreachable: (problem) => {
      if (this.session.connection.isOverdue) this.giveUp(problem);
      else this.outbox.unreachable(problem);
      this.schedule();
    },
  };

  constructor(session: AppendSession, tenant: string, hooks: DriverHooks) {
    this.session = session;
    this.tenant = tenant;
    this.hooks = hooks;
    this.outbox = new Outbox(tenant, session.retryMs, {
      now: recentNow,
      randomBytes: (count) => crypto.getRandomValues(new Uint8Array(count)),
      send: (request, reply) => this.send(request, reply),
      isCongested: () => session.connection.link?.window?.isCongested ?? false,
      askPlacements: (books, reply) => this.askPlacements(books, reply),
      addWaitingBytes: (changeBytes) => {
        this.waitingBytes += changeBytes;
        if (changeBytes < 0) this.pumpedBytes += changeBytes;
        hooks.addWaitingBytes(changeBytes);
      },
    });
  }

  append(append: Append, caller: Caller): void {
    this.outbox.append(append, caller);
    if (this.waitingBytes - this.pumpedBytes >= BURST_BYTES) this.sendWhatMayGo();
    this.schedule();
  }

  stop(): void {
    clearTimeout(this.timer);
    this.session.connection.withdraw(this.tenant, this.sender);
  }

  pump(): void {
    this.isScheduled = false;
    this.sendWhatMayGo();
  }

  private schedule(): void {
    if (!this.isScheduled) this.hooks.schedule(this);
    this.isScheduled = true;
  }

  private sendWhatMayGo(): void {
    if (this.timer !== undefined) clearTimeout(this.timer);
    const wakeAtMs = this.outbox.pump();
    this.timer =
      wakeAtMs < Infinity ? setTimeout(() => this.schedule(), Math.max(Math.ceil(wakeAtMs - now()), 1)) : undefined;
    this.pumpedBytes = this.waitingBytes;
  }

  private send(request: AppendRequest, reply: FrameReply): boolean {
    const { connection, positions } = this.session;
    const sent = connection.link?.trySend<"append">({
      tenant: this.tenant,
      message: { type: "append", id: 0, request },
      bytes: request.frame.length + ENVELOPE_BYTES,
      receive: (message) => {
        const answer = message.type === "error" ? message.problem : message.verdict;
        positions.saw(this.tenant, answer.position);
        reply(answer);
        if (connection.isOverdue && "code" in answer && isRetryable(answer)) this.giveUp(answer);
        if (this.waitingBytes > 0 || this.timer !== undefined) this.schedule();
        else this.hooks.drained();
      },
    });
    if (sent === undefined) connection.enqueue(this.tenant, this.sender);
    return sent !== undefined;
  }

  private giveUp({ code, message }: Problem): void {
    this.outbox.unreachable({ code, message: `the client was closed, and its retryMs ran out: ${message}` }, true);
  }

  private askPlacements(...[books, reply]: Parameters<Ports["askPlacements"]>): void {
    const answered = this.session.placements(this.tenant, books).catch(problemOf);
    void answered.then((answer) => {
      reply(answer);
      this.schedule();
    });
  }
}
