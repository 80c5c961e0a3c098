import { microtasksDone } from "../../packages/log/running.ts";
import { Company } from "../../packages/vlog/company.ts";
import { FairQueue } from "../../packages/wire/fair-queue.ts";

/** Tasks give way to sockets and the disk once they have had this much of a turn of the event loop. */
const SLICE_MS = 0.25;
/** With more than this held by waiting tasks they run without a break, so that no more is read meanwhile. */
const MAX_WAITING_BYTES = 64 * 1024 * 1024;

interface Waiter {
  tenant: string;
  bytes: number;
  resume: () => void;
}

/**
 * Shares a gateway's event loop among tenants, by weight. A task is all that follows from a turn until it next waits
 * for I/O or for another turn, and its tenant is charged the time that this took.
 */
export class Turns {
  readonly isFair: boolean;
  private readonly nowMs: () => number;
  private readonly company: Company<string>;
  private readonly queue: FairQueue<string, Waiter> = new FairQueue();
  private waitingBytes: number = 0;
  /** Absent until a task has run in this turn of the loop. */
  private spentMs: number | undefined;
  private isServing: boolean = false;

  constructor(isFair: boolean = true, nowMs: () => number = () => performance.now()) {
    this.isFair = isFair;
    this.nowMs = nowMs;
    this.company = new Company(nowMs);
  }

  get isShared(): boolean {
    return this.company.isShared;
  }

  /** Notes that the tenant is active, and says whether it has the gateway to itself. */
  isAlone(tenant: string): boolean {
    if (this.isFair) this.company.saw(tenant);
    return !this.isShared && !this.isServing && this.queue.size === 0;
  }

  /**
   * Resolves when it is the tenant's turn, in the order of its calls. A tenant that is alone gets no promise. `bytes`
   * is what the task holds while it waits. With no `weight`, the tenant's last one counts.
   */
  take(tenant: string, weight?: number, bytes: number = 0): Promise<void> | undefined {
    if (this.isAlone(tenant)) return undefined;
    return new Promise((resume) => {
      this.waitingBytes += bytes;
      this.queue.push(tenant, { tenant, bytes, resume }, 0, weight);
      if (this.hasTime) void this.serve();
    });
  }

  private get hasTime(): boolean {
    return (this.spentMs ?? 0) < SLICE_MS || this.waitingBytes > MAX_WAITING_BYTES;
  }

  private async serve(): Promise<void> {
    if (this.isServing || this.queue.size === 0) return;
    this.isServing = true;
    await microtasksDone();
    while (this.queue.size > 0 && this.hasTime) {
      const { tenant, bytes, resume } = this.queue.take()!;
      const startMs = this.nowMs();
      this.waitingBytes -= bytes;
      resume();
      await microtasksDone();
      this.spend(tenant, this.nowMs() - startMs);
    }
    this.isServing = false;
  }

  private spend(tenant: string, ms: number): void {
    this.queue.charge(tenant, ms);
    if (this.spentMs === undefined) setImmediate(() => this.nextTurn());
    this.spentMs = (this.spentMs ?? 0) + ms;
  }

  private nextTurn(): void {
    this.spentMs = undefined;
    void this.serve();
  }
}
