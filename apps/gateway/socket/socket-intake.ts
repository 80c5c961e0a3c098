import type { WebSocket } from "ws";
import { MAX_MESSAGE_BYTES } from "../../../packages/wire/socket.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { ServerConnection } from "./connection.ts";

/** The size of one read from a socket. A message that is still incomplete after so many bytes must reserve memory. */
const CHUNK_BYTES = 64 * 1024;
const MESSAGES_A_SLICE = 32;
/** The WebSocket framing of a ping or a pong. */
const CONTROL_BYTES = 6;
/** How often a client is sent a pong while its socket is paused for memory. It takes a silent server for dead. */
const PONG_MS = 250;

export interface IntakeOptions {
  peer: WebSocket;
  connection: ServerConnection;
  bodies: BudgetChain;
  scheduler: Scheduler;
  /** The tenant in whose name the socket's messages are scheduled. */
  tenant: string;
}

/** Backpressure for a socket: passes messages on as the budget and the scheduler allow, and pauses it otherwise. */
export class SocketIntake {
  isPaused: boolean = false;
  private readonly options: IntakeOptions;
  private readonly closed: AbortController = new AbortController();
  private readonly inbox: Uint8Array[] = [];
  /** The bytes read since the last chunk in which a message ended. */
  private partialBytes: number = 0;
  private hasMessageEnded: boolean = false;
  /** Whether room for a message of the largest size is reserved. */
  private hasReserved: boolean = false;

  constructor(options: IntakeOptions) {
    this.options = options;
    for (const event of ["ping", "pong"]) {
      options.peer.on(event, (data: Buffer) => (this.partialBytes -= data.length + CONTROL_BYTES));
    }
  }

  message(bytes: Uint8Array): void {
    const { connection, scheduler } = this.options;
    this.hasMessageEnded = true;
    if (this.inbox.length > 0 || scheduler.isLate || !this.mayPass(bytes)) this.inbox.push(bytes);
    else connection.message(bytes);
  }

  /** To be called after `ws` has given the messages that ended in a chunk. */
  chunk(bytes: number): void {
    const { scheduler } = this.options;
    const { hasMessageEnded } = this;
    this.partialBytes = hasMessageEnded ? 0 : Math.max(this.partialBytes + bytes, 0);
    this.hasMessageEnded = false;
    if (this.isPaused || this.closed.signal.aborted) return;
    if (this.inbox.length === 0 && hasMessageEnded) this.release();
    const mustWait = this.partialBytes >= CHUNK_BYTES && !this.tryReserve();
    // Node would take in 2 MiB from one socket before it looked at the next.
    const mustYield = bytes >= CHUNK_BYTES && (scheduler.isShared || scheduler.isLate);
    if (mustWait || mustYield || this.inbox.length > 0) void this.catchUp();
  }

  close(): void {
    this.closed.abort(null);
    this.inbox.length = 0;
    this.release();
  }

  private async catchUp(): Promise<void> {
    const { peer, connection, scheduler, tenant } = this.options;
    this.isPaused = true;
    peer.pause();
    while (this.inbox.length > 0 && (connection.isLight(this.inbox[0]!) || (await this.reserve()))) {
      // Queued apart from the tenant's other work, since a waiting message, or a close, may be what ends that work.
      await scheduler.queueUp(`$sockets ${tenant}`);
      for (let left = MESSAGES_A_SLICE; left > 0 && this.inbox.length > 0 && this.mayPass(this.inbox[0]!); left--) {
        connection.message(this.inbox.shift()!);
      }
      this.release();
    }
    if (this.partialBytes >= CHUNK_BYTES) await this.reserve();
    setImmediate(() => {
      this.isPaused = false;
      peer.resume();
      // `ws` may have delivered messages from its buffer after it was paused.
      if (this.inbox.length > 0) void this.catchUp();
    });
  }

  private mayPass(bytes: Uint8Array): boolean {
    return this.hasReserved || this.options.bodies.hasRoom || this.options.connection.isLight(bytes);
  }

  private tryReserve(): boolean {
    const { bodies } = this.options;
    if (!this.hasReserved && bodies.hasRoom) {
      bodies.take(MAX_MESSAGE_BYTES);
      this.hasReserved = true;
    }
    return this.hasReserved;
  }

  /** Waits for room for a message of the largest size. Returns false if the socket closed first. */
  private async reserve(): Promise<boolean> {
    const { bodies, connection } = this.options;
    const { signal } = this.closed;
    if (signal.aborted || this.tryReserve()) return !signal.aborted;
    const timer = setInterval(() => connection.pong(), PONG_MS);
    await bodies.reserve(MAX_MESSAGE_BYTES, signal)?.then(
      () => (this.hasReserved = true),
      () => {},
    );
    clearInterval(timer);
    if (signal.aborted) this.close();
    return !signal.aborted;
  }

  private release(): void {
    if (!this.hasReserved) return;
    this.hasReserved = false;
    this.options.bodies.give(MAX_MESSAGE_BYTES);
  }
}
