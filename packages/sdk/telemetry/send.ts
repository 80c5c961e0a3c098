import { type Context, context } from "@opentelemetry/api";
import { isSampled, type TraceContext } from "../../wire/telemetry.ts";
import { Operation } from "./operation.ts";

/** The sends of this tick that the next append may join. All are of one tenant and context. */
interface Tick {
  tenant: string | undefined;
  parent: Context | undefined;
  last: Send | undefined;
  /** The book's handle that joined `last`, for as long as that takes more. */
  handle: object | undefined;
  /** By destination. Most ticks have only one, and so no map. */
  earlier: Map<string | undefined, Send> | undefined;
}

let tick: Tick | undefined;

function beginTick(): Tick {
  void Promise.resolve().then(endTick);
  return { tenant: undefined, parent: undefined, last: undefined, handle: undefined, earlier: undefined };
}

function endTick(): void {
  tick = undefined;
}

/**
 * Appends to one book that are called in one tick and under one span. They share a frame, and so are one batch by the
 * messaging conventions. A span for each, sampled or not, would cost more than the append.
 */
export class Send {
  readonly trace: TraceContext | undefined;
  readonly marksRecords: boolean;
  private readonly operation: Operation;
  private readonly destination: string | undefined;
  private unanswered: number = 0;
  private messages: number = 0;
  private first: number = Infinity;
  private failure: { error: unknown } | undefined;

  private constructor(tenant: string, destination: string | undefined) {
    this.destination = destination;
    this.operation = new Operation("append", { tenant, destination });
    this.trace = this.operation.context;
    this.marksRecords = this.trace !== undefined && isSampled(this.trace);
  }

  /** The caller owes an answer for the append. `handle` is given if all its appends have this destination. */
  static join(tenant: string, destination: string | undefined, messages: number, handle: object | undefined): Send {
    const open = (tick ??= beginTick());
    const parent = context.active();
    if (open.parent !== parent || open.tenant !== tenant) {
      open.tenant = tenant;
      open.parent = parent;
      open.last = open.handle = open.earlier = undefined;
    }
    let send = open.last;
    if (send === undefined || !send.takes(destination)) send = Send.turnTo(open, tenant, destination);
    open.handle = handle;
    send.unanswered++;
    send.messages += messages;
    return send;
  }

  /** The same for the handle that joined last, which is most appends. It is flat, since a call costs 1% of an append. */
  static rejoin(handle: object, messages: number): Send | undefined {
    const open = tick;
    if (open?.handle !== handle || context.active() !== open.parent) return undefined;
    const send = open.last!;
    send.unanswered++;
    send.messages += messages;
    return send;
  }

  private static turnTo(open: Tick, tenant: string, destination: string | undefined): Send {
    if (open.last !== undefined) (open.earlier ??= new Map()).set(open.last.destination, open.last);
    const known = open.earlier?.get(destination);
    return (open.last = known?.takes(destination) ? known : new Send(tenant, destination));
  }

  succeeded(seq: number, appends: number): void {
    this.first = Math.min(this.first, seq);
    this.answered(appends);
  }

  failed(error: unknown): void {
    this.failure ??= { error };
    this.answered(1);
  }

  /** One with nothing unanswered has ended, since its appends were refused at once. */
  takes(destination: string | undefined): boolean {
    return this.destination === destination && this.unanswered > 0;
  }

  private answered(appends: number): void {
    this.unanswered -= appends;
    if (this.unanswered > 0) return;
    if (tick?.last === this) tick.handle = undefined;
    this.operation.messages = this.messages;
    if (this.failure === undefined) this.operation.succeeded(this.first);
    else this.operation.failed(this.failure.error);
  }
}
