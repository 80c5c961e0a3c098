import { microtasksDone } from "../../../packages/log/runtime/running.ts";
import { FairQueue } from "../../../packages/primitives/fair-queue.ts";
import { MultiTenantMode } from "../../../packages/vlog/fairness/multi-tenant-mode.ts";

/** Tasks give way to sockets and the disk once they have had this much of a turn of the event loop. */
const SLICE_MS = 0.25;
/** The same for a tenant that is alone. Without it, a second tenant's first request would never be read. */
const LONE_SLICE_MS = 20;
/**
 * After a task that took longer than this, its tenant gets no turn for `REST_SHARE` of that time. Another tenant's
 * append needs several turns of the event loop, and without the rest it could wait behind a long task in each.
 */
const LONG_TASK_MS = 25;
const REST_SHARE = 0.5;

interface Waiter {
  tenant: string;
  resume: () => void;
}

/**
 * Shares a gateway's event loop among tenants, by weight. A task is all that follows from a turn until it next waits
 * for I/O or for another turn, and its tenant is charged the time that this took.
 */
export class Scheduler {
  readonly isFair: boolean;
  private readonly nowMs: () => number;
  private readonly company: MultiTenantMode<string>;
  private readonly queue: FairQueue<string, Waiter> = new FairQueue();
  private readonly resting: Set<string> = new Set();
  /** When this turn of the loop first had work. Absent until it has. */
  private startMs: number | undefined;
  /** What queued tasks have taken of this turn of the loop. */
  private spentMs: number = 0;
  private isServing: boolean = false;

  constructor(isFair: boolean = true, nowMs: () => number = () => performance.now()) {
    this.isFair = isFair;
    this.nowMs = nowMs;
    this.company = new MultiTenantMode(nowMs);
  }

  get isShared(): boolean {
    return this.company.isShared;
  }

  /** Whether this turn of the event loop has run for so long that further work must queue. */
  get isLate(): boolean {
    return this.nowMs() - this.beginTurn() > LONE_SLICE_MS;
  }

  /** Notes that the tenant is active, and says whether it may go on without queueing. */
  isAlone(tenant: string): boolean {
    if (this.isFair) this.company.saw(tenant);
    return !this.isShared && !this.isServing && this.queue.size === 0 && !this.isLate;
  }

  /**
   * Resolves when it is the tenant's turn, in the order of its calls. A tenant that is alone gets no promise, and should
   * then do its work at once. With no `weight`, the tenant's last one counts.
   */
  take(tenant: string, weight?: number): Promise<void> | undefined {
    return this.isAlone(tenant) ? undefined : this.queueUp(tenant, weight);
  }

  /** Queues even a tenant that is alone, for work that may be long. It does not count the tenant as active. */
  queueUp(name: string, weight?: number): Promise<void> {
    const tenant = this.isFair ? name : "";
    return new Promise((resume) => {
      this.queue.push(tenant, { tenant, resume }, 0, weight);
      if (this.hasTime) void this.serve();
    });
  }

  /** Runs `steps` to its end, with a turn after each `yield`. `stopIfUnwanted` throws if nobody waits any more. */
  async run<Result>(tenant: string, steps: Iterator<void, Result>, stopIfUnwanted?: () => void): Promise<Result> {
    for (let step = steps.next(); ; step = steps.next()) {
      if (step.done) return step.value;
      await this.queueUp(tenant);
      stopIfUnwanted?.();
    }
  }

  private get hasTime(): boolean {
    return this.spentMs < (this.isShared ? SLICE_MS : LONE_SLICE_MS);
  }

  private async serve(): Promise<void> {
    if (this.isServing || this.queue.size === 0) return;
    this.isServing = true;
    await microtasksDone();
    while (this.hasTime) {
      const waiter = this.queue.take(({ tenant }) => !this.resting.has(tenant));
      if (waiter === undefined) break;
      const { tenant, resume } = waiter;
      this.beginTurn();
      const startMs = this.nowMs();
      resume();
      await microtasksDone();
      const ms = this.nowMs() - startMs;
      this.queue.charge(tenant, ms);
      this.spentMs += ms;
      if (ms > LONG_TASK_MS && this.isShared) this.rest(tenant, REST_SHARE * ms);
    }
    this.isServing = false;
  }

  private rest(tenant: string, ms: number): void {
    this.resting.add(tenant);
    setTimeout(() => {
      this.resting.delete(tenant);
      void this.serve();
    }, ms);
  }

  private beginTurn(): number {
    if (this.startMs === undefined) setImmediate(() => this.nextTurn());
    return (this.startMs ??= this.nowMs());
  }

  private nextTurn(): void {
    this.startMs = undefined;
    this.spentMs = 0;
    void this.serve();
  }
}
