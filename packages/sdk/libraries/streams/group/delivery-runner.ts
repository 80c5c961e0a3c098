import type { Handler, LogRecord } from "../../../index.ts";
import type { GroupAttempts } from "./group-attempts.ts";
import { type KeySeqs, PagedRunner, type Runner, type RunnerHost } from "./runner.ts";

/** A record that is committed only once it is acknowledged. The first call of either function counts. */
export interface Delivery<Data = unknown, Item = LogRecord<Data>> {
  readonly record: Item;
  /** Aborted once an `ack` may no longer count, since the record may have gone to another member. */
  readonly signal: AbortSignal;
  readonly ack: () => void;
  /** Fails the attempt, as a handler does by throwing. */
  readonly nack: (error?: unknown) => void;
}

export interface DeliveryOptions {
  /** The most deliveries that may be unacknowledged. Keep it above the size of any later buffer. 1,000 by default. */
  maxUnacked?: number | undefined;
}

/** A handler that emits its record, and is done when that is acknowledged. */
export function delivering<Data>(emit: (delivery: Delivery<Data>) => void): Handler<Data, void> {
  return (record, signal) =>
    new Promise<void>((resolve, reject) => {
      emit({
        record,
        signal,
        ack: () => resolve(),
        nack: (error = new Error("it was refused with nack")) => reject(error),
      });
    });
}

/** Emits records in the log's order. None waits for an earlier one of its key, or a buffer could never fill. */
export class DeliveryRunner<Data> extends PagedRunner<Data> implements Runner<Data> {
  private readonly maxUnacked: number;
  private readonly handler: Handler<Data, void>;
  /** The key of each unacknowledged record, by its seq, oldest first. */
  private readonly unacked: Map<number, string | undefined> = new Map();
  private isFilling: boolean = false;

  constructor(maxUnacked: number, handler: Handler<Data, void>, host: RunnerHost, attempts: GroupAttempts<Data>) {
    super(host, attempts);
    this.maxUnacked = maxUnacked;
    this.handler = handler;
  }

  get oldest(): number {
    return this.unacked.keys().next().value ?? Infinity;
  }

  unfinished(): KeySeqs[] {
    return Array.from(this.unacked, ([seq, key]) => ({ key, seqs: [seq] }));
  }

  protected fill(): void {
    const { host } = this;
    if (this.isFilling) return;
    this.isFilling = true;
    while (!this.wantsPage && this.unacked.size < this.maxUnacked && !host.isOver()) {
      if (!host.mayStart()) return void host.ready().then(() => this.resume());
      void this.deliver(this.nextRecord());
    }
    this.isFilling = false;
    host.changed();
  }

  private resume(): void {
    this.isFilling = false;
    this.fill();
  }

  private async deliver(record: LogRecord<Data>): Promise<void> {
    const { attempts, handler } = this;
    let isDone = true;
    this.unacked.set(record.seq, record.key);
    this.running++;
    try {
      await attempts.call(record, handler);
    } catch (error) {
      isDone = await attempts.recover(record, handler, error, () => {});
    }
    this.running--;
    if (isDone && this.unacked.delete(record.seq)) this.finished++;
    this.fill();
  }
}
