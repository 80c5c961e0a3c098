import { abortable } from "../../../primitives/abort.ts";
import type { Placed } from "../../../primitives/heap.ts";
import { MAX_TIMER_MS } from "../../internal.ts";
import type { Permit } from "../handlers/semaphore.ts";
import type { FairPool } from "./fair-pool.ts";

/** Slots that are set aside for handlers which are about to start. */
export interface Reservation {
  readonly count: number;
  /** Frees the slots that no handler has taken. `unused` says how many starts go back to the tenant's rate. */
  end(unused?: number): void;
}

interface Request {
  count: number;
  granted(count: number, nowMs: number): void;
}

/** A tenant that was away starts this far behind the pool, so a pause between two claims does not cost it its share. */
const CREDIT_MS = 100;
/** A rate allows this much of its starts at once, since timers are too coarse to space out fast ones. */
const BURST_MS = 20;
/**
 * A tenant's handlers count as hung once none has ended for this many times their usual time, and for `leastMs`. Its
 * first handlers are held to other tenants' usual time, and so get longer.
 */
const HUNG = { times: 8, leastMs: 1000, firstMs: 10_000 };
/** Unless they are slow, jobs are claimed ahead for a slot: as many as take about `ms`, and `jobs` at most. */
const BATCH = { ms: 40, jobs: 128, slowMs: 100 };
/** Quick jobs that are claimed already go before all new claims, or they would wait for every other tenant's turn. */
const RESUMING_LEAD_MS = 3_600_000;
/** The weight of the newest time in a moving average. */
const SMOOTHING = 1 / 8;

/** One tenant's place in a `FairPool`. All times are monotonic. */
export class Seat implements Placed {
  /** The tenant's name, for traces. */
  tenant: string | undefined;
  weight: number = 1;
  /** The slots of its running handlers and of its reservations. */
  held: number = 0;
  virtualMs: number = 0;
  /** The time for which it has held slots, in all. */
  usedMs: number = 0;
  /** When its rate allows the next start. */
  nextStartAtMs: number = 0;
  /** Its place in the pool's queue. */
  isQueued: boolean = false;
  rankMs: number = 0;
  turn: number = 0;
  place: number = 0;
  private readonly pool: FairPool;
  /** Work that has begun already comes before reservations, and is not held to the rate. */
  private readonly resuming: Set<Request> = new Set();
  private readonly reserving: Set<Request> = new Set();
  private readonly reservations: Set<{ left: number }> = new Set();
  private accruedAtMs: number = 0;
  /** Unset until a handler has ended. */
  private averageMs: number | undefined;
  /** When a handler last ended, or started with none running. */
  private movedAtMs: number = 0;
  private rateTimer: ReturnType<typeof setTimeout> | undefined;

  constructor(pool: FairPool) {
    this.pool = pool;
  }

  get typicalMs(): number {
    return this.averageMs ?? this.pool.typicalMs ?? BATCH.slowMs;
  }

  get isResuming(): boolean {
    return this.resuming.size > 0;
  }

  /** How many jobs to claim for one slot, so that quick ones share the claim's cost. */
  get jobsASlot(): number {
    const expectedMs = this.expectedMs(performance.now());
    if (expectedMs >= BATCH.slowMs || this.pool.limits.tenantRate < Infinity) return 1;
    return Math.min(1 + Math.ceil(BATCH.ms / expectedMs), BATCH.jobs);
  }

  /** Whether `run` may be called now. Otherwise `reserve` first. */
  mayRun(nowMs: number): boolean {
    return this.reservations.size > 0 || (this.room > 0 && this.starts(nowMs) > 0 && this.pool.admits(this, nowMs));
  }

  /** Runs a handler in a slot. A synchronous one costs no promise. */
  run<Result>(nowMs: number, work: () => Result | Promise<Result>): Result | Promise<Result> {
    if (!this.takeReserved()) {
      this.hold(1, nowMs);
      this.charge(1, nowMs);
    }
    let result: Result | Promise<Result> | undefined;
    try {
      result = work();
      return result instanceof Promise ? result.finally(() => this.finish(nowMs)) : result;
    } finally {
      if (!(result instanceof Promise)) this.finish(nowMs);
    }
  }

  /** Waits for the tenant's turn, and gives between one and `count` slots. */
  reserve(count: number, signal: AbortSignal): Promise<Reservation> {
    return abortable(signal, (resolve) => {
      const granted = (slots: number, nowMs: number): void => {
        const reservation = { left: slots };
        this.reservations.add(reservation);
        this.pool.reservations.add(reservation);
        this.charge(slots, nowMs);
        const end = (unused: number = 0): void => {
          this.pool.reservations.delete(reservation);
          this.nextStartAtMs -= (1000 * unused) / this.pool.limits.tenantRate;
          this.release(this.reservations.delete(reservation) ? reservation.left : 0, performance.now());
        };
        resolve({ count: slots, end });
      };
      return this.ask(this.reserving, { count, granted });
    });
  }

  /** A slot for work that a reservation began. It is the reserved one, if that is still held. */
  acquire(): Permit {
    let startedAtMs: number | undefined;
    let isReleased = false;
    let resolve!: () => void;
    const release = (): void => {
      if (isReleased) return;
      isReleased = true;
      if (startedAtMs === undefined) withdraw?.();
      else this.finish(startedAtMs);
      resolve();
    };
    const permit: Permit = { isGranted: false, granted: new Promise((settle) => (resolve = settle)), release };
    const granted = (_count: number, nowMs: number): void => {
      startedAtMs = nowMs;
      permit.isGranted = true;
      resolve();
    };
    const withdraw = this.takeReserved()
      ? granted(1, performance.now())
      : this.ask(this.resuming, { count: 1, granted });
    return permit;
  }

  /** The tenant that holds the most slots, if it is another and the pool is full. */
  rival(): string | undefined {
    const busiest = this.pool.busiest();
    return busiest === this ? undefined : busiest?.tenant;
  }

  /** Its virtual time, with the expected time of the handlers that have not ended. */
  rankAt(nowMs: number): number {
    this.accrue(nowMs);
    const leadMs = this.isResuming && this.expectedMs(nowMs) < BATCH.slowMs ? RESUMING_LEAD_MS : 0;
    return this.virtualMs + (this.held * this.typicalMs) / this.weight - leadMs;
  }

  isHung(nowMs: number): boolean {
    const leastMs = this.averageMs === undefined ? HUNG.firstMs : HUNG.leastMs;
    const usualMs = this.averageMs ?? this.pool.typicalMs ?? Infinity;
    return this.held > 0 && nowMs - this.movedAtMs > Math.max(HUNG.times * usualMs, leastMs);
  }

  /** How many slots its first request could take now. */
  wanted(nowMs: number): number {
    if (this.resuming.size > 0) return Math.min(1, this.room);
    if (this.reserving.size === 0) return 0;
    const starts = this.starts(nowMs);
    if (starts === 0) this.rateTimer ??= this.reviewAt(this.nextStartAtMs - BURST_MS - nowMs);
    return Math.min(this.reserving.values().next().value!.count, this.room, starts);
  }

  /** Gives its first request up to `most` slots. */
  grant(most: number, nowMs: number): void {
    const count = Math.min(most, this.wanted(nowMs));
    if (count <= 0) return;
    const requests = this.resuming.size > 0 ? this.resuming : this.reserving;
    const request = requests.values().next().value!;
    requests.delete(request);
    this.hold(count, nowMs);
    request.granted(count, nowMs);
  }

  /** Until one of its handlers has ended, all of them may hang. So it cannot take every slot yet. */
  private get room(): number {
    const { limits, hangLimit } = this.pool;
    return (
      Math.min(
        limits.tenantConcurrency,
        this.averageMs === undefined && !limits.mayInterlock ? hangLimit : limits.concurrency,
      ) - this.held
    );
  }

  /** How long its next handler is likely to take. Those that run may show that the usual time no longer holds. */
  private expectedMs(nowMs: number): number {
    return Math.max(this.typicalMs, this.held > 0 && this.reservations.size === 0 ? nowMs - this.movedAtMs : 0);
  }

  /** How many handlers its rate allows to start now. */
  private starts(nowMs: number): number {
    const aheadMs = Math.max(this.nextStartAtMs - nowMs, 0);
    return aheadMs >= BURST_MS ? 0 : Math.ceil(((BURST_MS - aheadMs) * this.pool.limits.tenantRate) / 1000);
  }

  private charge(starts: number, nowMs: number): void {
    this.nextStartAtMs = Math.max(this.nextStartAtMs, nowMs) + (1000 * starts) / this.pool.limits.tenantRate;
  }

  private reviewAt(delayMs: number): ReturnType<typeof setTimeout> {
    const review = (): void => {
      this.rateTimer = undefined;
      this.pool.review(this, performance.now());
    };
    return setTimeout(review, Math.min(Math.ceil(delayMs), MAX_TIMER_MS));
  }

  /** Returns a function that withdraws the request. */
  private ask(requests: Set<Request>, request: Request): () => void {
    requests.add(request);
    this.pool.review(this, performance.now());
    return () => {
      if (!requests.delete(request)) return;
      clearTimeout(this.rateTimer);
      this.rateTimer = undefined;
      this.pool.review(this, performance.now());
    };
  }

  private takeReserved(): boolean {
    if (this.reservations.size === 0) return false;
    const reservation = this.reservations.values().next().value!;
    if (--reservation.left === 0) this.reservations.delete(reservation);
    return true;
  }

  private hold(count: number, nowMs: number): void {
    this.accrue(nowMs);
    if (this.held === 0) this.movedAtMs = nowMs;
    this.held += count;
    this.pool.held += count;
  }

  private finish(startedAtMs: number): void {
    const { pool } = this;
    const nowMs = performance.now();
    const tookMs = nowMs - startedAtMs;
    this.averageMs = averaged(this.averageMs, tookMs);
    pool.typicalMs = averaged(pool.typicalMs, tookMs);
    this.movedAtMs = nowMs;
    this.release(1, nowMs);
  }

  private release(count: number, nowMs: number): void {
    this.accrue(nowMs);
    this.held -= count;
    this.pool.held -= count;
    this.pool.review(this, nowMs);
  }

  private accrue(nowMs: number): void {
    const usedMs = this.held * Math.max(nowMs - this.accruedAtMs, 0);
    this.accruedAtMs = Math.max(this.accruedAtMs, nowMs);
    this.usedMs += usedMs;
    this.virtualMs = Math.max(this.virtualMs + usedMs / this.weight, this.pool.virtualMs - CREDIT_MS);
  }
}

function averaged(average: number | undefined, newest: number): number {
  return average === undefined ? newest : average + SMOOTHING * (newest - average);
}
