import { microtasksDone } from "../../../packages/log/runtime/running.ts";
import { FairQueue } from "../../../packages/primitives/fair-queue.ts";
import { MultiTenantMode } from "../../../packages/primitives/multi-tenant-mode.ts";
import { Totals } from "../../../packages/primitives/totals.ts";

/** While several tenants are active, tasks yield to I/O once they have used this much of an iteration of the loop. */
const SLICE_MS = 0.25;
/** The same while one tenant is active. With no such limit, a second tenant's first request would never be read. */
const LONE_SLICE_MS = 20;
/**
 * After a task that took longer than this, its tenant gets no turn for `REST_SHARE` of that time. Another tenant's
 * append needs several iterations of the event loop, and could otherwise wait behind a long task in each.
 */
const LONG_TASK_MS = 25;
const REST_SHARE = 0.5;

interface Waiter {
  tenant: string;
  resume: () => void;
}

/**
 * Shares a gateway's event loop among tenants, by weight. Code awaits a *turn* before it works for a tenant. A *task*
 * is all that then runs until it next waits for I/O or for another turn, and the tenant is charged the task's time.
 *
 * Queueing costs more than a small append or read does. So small work goes on at once until its tenant has used a slice
 * of this iteration of the loop. Only a heavy tenant queues, however many light ones there are.
 */
export class Scheduler {
  readonly isFair: boolean;
  private readonly nowMs: () => number;
  private readonly multiTenantMode: MultiTenantMode<string> = new MultiTenantMode();
  private readonly queue: FairQueue<string, Waiter> = new FairQueue();
  private readonly resting: Set<string> = new Set();
  /** When this iteration of the event loop first had work. Absent until it has. */
  private startMs: number | undefined;
  /** The time that queued tasks have used in this iteration. */
  private spentMs: number = 0;
  /** The time that small work has used in this iteration without queueing. */
  private unqueued: Totals<string> = new Totals();
  /**
   * The tenant that last went on without queueing. The time until the next request for a turn is taken to be its own.
   */
  private unqueuedTenant: string | undefined;
  private unqueuedSinceMs: number = 0;
  private isServing: boolean = false;
  private servedTenant: string | undefined;

  constructor(isFair: boolean = true, nowMs: () => number = () => performance.now()) {
    this.isFair = isFair;
    this.nowMs = nowMs;
  }

  /** Whether several tenants are active. */
  get isShared(): boolean {
    return this.multiTenantMode.isSharedAt(this.nowMs());
  }

  /** Whether this iteration of the event loop has run for so long that further work must queue. */
  get isLate(): boolean {
    return this.nowMs() - this.beginIteration() > LONE_SLICE_MS;
  }

  /** Notes that the tenant is active, and says whether it may go on without queueing. */
  mayGoOn(tenant: string, isSmall: boolean): boolean {
    const nowMs = this.nowMs();
    if (this.isFair) this.multiTenantMode.saw(tenant, nowMs);
    if (nowMs - this.beginIteration() > LONE_SLICE_MS) return false;
    if (!this.multiTenantMode.isSharedAt(nowMs)) return !this.isServing && this.queue.size === 0;
    if (this.unqueuedTenant !== undefined)
      this.unqueued.add(this.unqueuedTenant, Math.min(nowMs - this.unqueuedSinceMs, SLICE_MS));
    const isLight = isSmall && this.unqueued.of(tenant) < SLICE_MS && !this.isQueued(tenant);
    this.unqueuedTenant = isLight ? tenant : undefined;
    this.unqueuedSinceMs = nowMs;
    return isLight;
  }

  /** Notes that the tenant is active, and says whether any of its work waits for a turn. */
  hasQueued(tenant: string): boolean {
    if (!this.isFair) return this.isQueued("");
    this.multiTenantMode.saw(tenant, this.startMs ?? this.nowMs());
    return this.isQueued(tenant);
  }

  /**
   * Resolves when it is the tenant's turn, in the order of that tenant's calls. A tenant that need not queue gets no
   * promise, and should do its work at once. With no `weight`, the weight that was last given for the tenant applies.
   */
  take(tenant: string, weight?: number, isSmall: boolean = false): Promise<void> | undefined {
    return this.mayGoOn(tenant, isSmall) ? undefined : this.queueUp(tenant, weight);
  }

  /** Like `take`, for work that may be long: it queues even a tenant that is alone, and does not mark it active. */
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

  /**
   * Queued tasks get as much of an iteration as the work that passed them, so that light tenants cannot starve them.
   */
  private get hasTime(): boolean {
    return this.spentMs < (this.isShared ? Math.max(SLICE_MS, this.unqueued.total) : LONE_SLICE_MS);
  }

  private isQueued(tenant: string): boolean {
    return (
      this.servedTenant === tenant || this.queue.has(tenant) || (this.resting.size > 0 && this.resting.has(tenant))
    );
  }

  private async serve(): Promise<void> {
    if (this.isServing || this.queue.size === 0) return;
    this.isServing = true;
    await microtasksDone();
    while (this.hasTime) {
      const waiter = this.queue.take(({ tenant }) => !this.resting.has(tenant));
      if (waiter === undefined) break;
      const { tenant, resume } = waiter;
      this.beginIteration();
      const startMs = this.nowMs();
      this.servedTenant = tenant;
      resume();
      await microtasksDone();
      this.servedTenant = undefined;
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

  private beginIteration(): number {
    if (this.startMs === undefined) setImmediate(() => this.endIteration());
    return (this.startMs ??= this.nowMs());
  }

  private endIteration(): void {
    this.startMs = undefined;
    this.spentMs = 0;
    this.unqueuedTenant = undefined;
    if (this.unqueued.keys > 0) this.unqueued = new Totals();
    void this.serve();
  }
}
