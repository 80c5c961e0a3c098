import { type Context, context } from "@opentelemetry/api";
import type { TraceContext } from "../../wire/telemetry.ts";
import { Operation } from "./operation.ts";

/** The sends of this tick that the next append may join, by destination. All are of one tenant and context. */
let open: { tenant: string; parent: Context; sends: Map<string | undefined, Send> } | undefined;

/**
 * Appends to one book that are called in one tick and under one span. They share a frame, and so are one batch by the
 * messaging conventions. A span for each, sampled or not, would cost more than the append.
 */
export class Send {
  readonly trace: TraceContext | undefined;
  private readonly operation: Operation;
  private unanswered: number = 0;
  private messages: number = 0;
  private first: number = Infinity;
  private failure: { error: unknown } | undefined;

  private constructor(tenant: string, destination: string | undefined) {
    this.operation = new Operation("append", { tenant, destination });
    this.trace = this.operation.context;
  }

  /** The caller owes one `succeeded` or `failed`. */
  static join(tenant: string, destination: string | undefined, messages: number): Send {
    const parent = context.active();
    if (open === undefined) void Promise.resolve().then(() => (open = undefined));
    if (open?.parent !== parent || open.tenant !== tenant) open = { tenant, parent, sends: new Map() };
    let send = open.sends.get(destination);
    // One with nothing unanswered has ended, since its appends were refused at once.
    if (send === undefined || send.unanswered === 0)
      open.sends.set(destination, (send = new Send(tenant, destination)));
    send.unanswered++;
    send.messages += messages;
    return send;
  }

  succeeded(seq: number): void {
    this.first = Math.min(this.first, seq);
    this.answered();
  }

  failed(error: unknown): void {
    this.failure ??= { error };
    this.answered();
  }

  private answered(): void {
    if (--this.unanswered > 0) return;
    this.operation.messages = this.messages;
    if (this.failure === undefined) this.operation.succeeded(this.first);
    else this.operation.failed(this.failure.error);
  }
}
