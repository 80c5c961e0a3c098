/**
 * Shares one worker's slots for handlers among tenants, by start-time fair queuing. A tenant's virtual time is the time
 * for which it has held slots, divided by its weight. A free slot goes to the waiting tenant whose virtual time is least.
 */
import { Heap } from "../../../primitives/heap.ts";
import { MAX_TIMER_MS } from "../../internal.ts";
import { inNextTask } from "../handlers/next-task.ts";
import { Seat } from "./seat.ts";

export interface PoolLimits {
  concurrency: number;
  /** Either may be `Infinity`. */
  tenantConcurrency: number;
  tenantRate: number;
  /** Whether a handler may need later ones to start in order to end, as in a buffer. A tenant then needs every slot. */
  mayInterlock?: boolean | undefined;
}

/** How far a tenant may run ahead of one that waits. Quick handlers then run in batches, which commit together. */
const QUANTUM_MS = 5;
/** Handlers yield to the event loop this often. If they never waited for I/O, they would block the heartbeats. */
export const TIME_SLICE_MS: number = 5;
/** Each reservation is a claim of up to some hundred jobs. More at once would only wait for the processor. */
const MAX_RESERVATIONS = 12;
/** How often a full pool looks for handlers that hang. */
const HANG_CHECK_MS = 250;

export class FairPool {
  readonly limits: PoolLimits;
  /** The most slots that handlers which may never end can take from other tenants: three quarters. */
  readonly hangLimit: number;
  /** The virtual time of the tenant that was served last. A tenant that was idle starts from about here. */
  virtualMs: number = 0;
  /** A moving average of all handlers' times. It is the estimate for a tenant that has not finished one. */
  typicalMs: number | undefined;
  held: number = 0;
  /** Those that have not ended. */
  readonly reservations: Set<object> = new Set();
  private readonly seats: Map<number, { seat: Seat; users: number }> = new Map();
  private readonly waiting: Heap<Seat> = new Heap<Seat>((a, b) => a.rankMs - b.rankMs || a.turn - b.turn);
  private turns: number = 0;
  private sliceEndsAtMs: number = 0;
  private isDispatchDue: boolean = false;
  private isHangCheckDue: boolean = false;
  /** The slots beyond `concurrency` that make up for those of hung handlers. */
  private extra: number = 0;

  constructor(limits: PoolLimits) {
    this.limits = limits;
    this.hangLimit = Math.max(1, Math.floor(0.75 * limits.concurrency));
  }

  /** Gives the tenant's seat. Several queues of one tenant share it. Each call must be followed by `leave`. */
  join(tenant: number, weight: number): Seat {
    const known = this.seats.get(tenant) ?? { seat: new Seat(this), users: 0 };
    this.seats.set(tenant, known);
    known.users++;
    known.seat.weight = weight;
    return known.seat;
  }

  /** A seat stays until its rate allows the next start, or reopening the tenant would get round the rate. */
  leave(tenant: number): void {
    const known = this.seats.get(tenant)!;
    if (--known.users > 0) return;
    const forget = (): void => {
      if (known.users > 0 || this.seats.get(tenant) !== known) return;
      const leftMs = known.seat.nextStartAtMs - performance.now();
      if (leftMs > 0) setTimeout(forget, Math.min(leftMs, MAX_TIMER_MS)).unref?.();
      else this.seats.delete(tenant);
    };
    forget();
  }

  /** The seat with the most slots, or `undefined` if none has to wait. */
  busiest(): Seat | undefined {
    if (this.held < this.limits.concurrency) return undefined;
    let most: Seat | undefined;
    for (const { seat } of this.seats.values()) if (seat.held > (most?.held ?? 0)) most = seat;
    return most;
  }

  /** Whether the seat may take a slot without queuing. */
  admits(seat: Seat, nowMs: number): boolean {
    if (this.held >= this.limits.concurrency || nowMs >= this.sliceEndsAtMs) return false;
    const { first } = this.waiting;
    return first === undefined || seat.rankAt(nowMs) <= first.rankMs + QUANTUM_MS;
  }

  /** Call whenever what the seat asks for, or may have, has changed. */
  review(seat: Seat, nowMs: number): void {
    if (seat.isQueued) this.waiting.remove(seat);
    seat.isQueued = seat.wanted(nowMs) > 0;
    if (seat.isQueued) {
      seat.rankMs = seat.rankAt(nowMs);
      seat.turn = this.turns++;
      this.waiting.add(seat);
    }
    if (this.waiting.size === 0 || this.isDispatchDue) return;
    // Slots that come free in one task are handed out together, so that a queue claims its messages in one append.
    this.isDispatchDue = true;
    inNextTask(() => this.dispatch());
  }

  private dispatch(): void {
    const nowMs = performance.now();
    const { concurrency } = this.limits;
    const hung: Seat[] = [];
    this.sliceEndsAtMs = nowMs + TIME_SLICE_MS;
    if (this.extra > 0) this.countHung(nowMs);
    for (let seat = this.waiting.first; seat && this.held < concurrency + this.extra; seat = this.waiting.first) {
      if (this.reservations.size >= MAX_RESERVATIONS && !seat.isResuming) break;
      this.waiting.remove(seat);
      seat.isQueued = false;
      if (this.held >= concurrency && seat.isHung(nowMs)) hung.push(seat);
      else this.serve(seat, nowMs);
    }
    for (const seat of hung) this.review(seat, nowMs);
    this.isDispatchDue = false;
    if (this.waiting.size > 0 && !this.isHangCheckDue) this.checkLater();
  }

  private serve(seat: Seat, nowMs: number): void {
    const leadMs = (this.waiting.first?.rankMs ?? Infinity) + QUANTUM_MS - seat.rankAt(nowMs);
    const free = this.limits.concurrency + this.extra - this.held;
    // Where many slots are free a tenant may take several, since a claim for one job costs as much as one for ten.
    const turn = Math.max(Math.floor((leadMs * seat.weight) / seat.typicalMs), Math.ceil(free / 8));
    this.virtualMs = Math.max(this.virtualMs, seat.virtualMs);
    seat.grant(Math.min(turn, free), nowMs);
    this.review(seat, nowMs);
  }

  private checkLater(): void {
    this.isHangCheckDue = true;
    setTimeout(() => {
      this.isHangCheckDue = false;
      this.countHung(performance.now());
      this.dispatch();
    }, HANG_CHECK_MS);
  }

  private countHung(nowMs: number): void {
    let slots = 0;
    for (const { seat } of this.seats.values()) if (seat.isHung(nowMs)) slots += seat.held;
    this.extra = Math.max(Math.min(slots, this.limits.concurrency) - this.hangLimit, 0);
  }
}
