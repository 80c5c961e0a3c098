import { type Context, context } from "@opentelemetry/api";
import { isSampled, type TraceContext } from "../../wire/telemetry.ts";
import { Operation } from "./operation.ts";

/** The sends begun in this tick, which the next append may join. All have the same tenant and parent context. */
interface Tick {
  tenant: string | undefined;
  parent: Context | undefined;
  last: Send | undefined;
  /** The book handle whose append joined `last`. It is cleared when `last` ends. */
  handle: object | undefined;
  /** The tick's other sends, by destination. Most ticks have only one send, and need no map. */
  earlier: Map<string | undefined, Send> | undefined;
}

let tick: Tick | undefined;

function beginTick(): Tick {
  void Promise.resolve().then(() => (tick = undefined));
  return { tenant: undefined, parent: undefined, last: undefined, handle: undefined, earlier: undefined };
}

/**
 * One span for the appends to one book that are made in one tick under one parent span. They share a frame, so
 * OpenTelemetry's messaging conventions count them as a batch. A span for each would cost more than the append.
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

  /** Adds an append, whose outcome the caller must report. Pass `handle` if it always appends to this destination. */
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

  /** The fast path of `join`, for the same handle again. It repeats code, since a call costs 1% of an append. */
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

  /** Whether an append may join. A send with nothing unanswered has ended: all its appends were refused at once. */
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
