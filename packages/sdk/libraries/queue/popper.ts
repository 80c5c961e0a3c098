import { abortable, linkedAbort } from "../../../primitives/abort.ts";
import { persist } from "../bookkeeping/backoff.ts";
import type { Actions } from "./actions.ts";
import type { Backlog } from "./backlog.ts";
import type { Bodies, Body } from "./bodies.ts";
import type { Ledger } from "./ledger.ts";

/** A message that a claim was given. */
export interface Delivery {
  id: number;
  key: string | null;
  attempt: number;
  claim: number;
  /** Above 0 for a suspect, which must run alone, and whose attempt counts only from its `start`. */
  crashes: number;
  isLast: boolean;
  visibilityMs: number;
  body: Body;
}

/** Pops on the same terms share a claim. */
export interface Terms {
  visibilityMs: number;
  isWorker: boolean;
}

interface Waiter {
  terms: Terms;
  /** Its time has run out. */
  isLate: boolean;
  /** The queue has been seen empty since it came, and no claim is under way for it. */
  isResting: boolean;
  resolve(delivery: Delivery | undefined): void;
  reject(error: unknown): void;
}

const MAX_CLAIM_MESSAGES = 1024;
const MAX_REST_MS = 60_000;

/** Serves a handle's pops in the order of their calls, with one claim at a time for all that wait. */
export class Popper {
  private readonly ledger: Ledger;
  private readonly backlog: Backlog;
  private readonly bodies: Bodies;
  private readonly actions: Actions;
  private readonly waiters: Set<Waiter> = new Set();
  private serving: Promise<void> | undefined;
  private watching: AbortController | undefined;
  private shouldLook: boolean = false;

  constructor(ledger: Ledger, backlog: Backlog, bodies: Bodies, actions: Actions) {
    this.ledger = ledger;
    this.backlog = backlog;
    this.bodies = bodies;
    this.actions = actions;
  }

  pop(waitMs: number, terms: Terms, signal: AbortSignal | undefined): Promise<Delivery | undefined> {
    return abortable(signal, (resolve, reject) => {
      const leave = (): void => {
        clearTimeout(timer);
        this.waiters.delete(waiter);
        if (this.waiters.size === 0) this.wake();
      };
      const waiter: Waiter = {
        terms,
        isLate: waitMs === 0,
        isResting: false,
        resolve: (delivery) => (leave(), resolve(delivery)),
        reject: (error) => (leave(), reject(error)),
      };
      const timer = waitMs > 0 && waitMs < Infinity ? setTimeout(() => this.timeOut(waiter), waitMs) : undefined;
      this.waiters.add(waiter);
      this.wake();
      this.serving ??= this.serve();
      return leave;
    });
  }

  /** Ends every pop with no message, and gives back what a claim under way brings. */
  async dismiss(): Promise<void> {
    for (const waiter of this.waiters) waiter.resolve(undefined);
    await this.serving;
  }

  private timeOut(waiter: Waiter): void {
    waiter.isLate = true;
    if (waiter.isResting) waiter.resolve(undefined);
  }

  private wake(): void {
    if (this.shouldLook) return;
    this.shouldLook = true;
    this.ledger.changes.notify();
  }

  private async serve(): Promise<void> {
    // Pops that are called together share the first claim.
    await Promise.resolve();
    this.ledger.follow();
    while (this.waiters.size > 0) {
      try {
        await (this.backlog.isPromising ? this.claim() : this.look());
      } catch (error) {
        for (const waiter of this.waiters) waiter.reject(error);
      }
    }
    this.watching?.abort();
    this.watching = undefined;
    this.ledger.stopFollowing();
    this.serving = undefined;
  }

  private async claim(): Promise<void> {
    const { ledger, backlog } = this;
    const { terms } = this.waiters.values().next().value!;
    const { visibilityMs } = terms;
    const plan = await backlog.plan(this.takers(terms).length);
    const takers = this.takers(terms);
    if (takers.length === 0) return;
    for (const taker of takers) taker.isResting = false;
    const { maxAttempts } = ledger.settings;
    // Looking meanwhile keeps a busy sub-queue from starving one that was empty.
    const refreshed = backlog.refresh().catch(() => {});
    const written = await ledger.write({ type: "claim", ...plan, ...terms, count: takers.length, maxAttempts });
    const { seq } = written;
    const claimed = written.outcome?.claimed ?? [...ledger.state.slots.values()].filter(({ claim }) => claim === seq);
    let data: Map<number, Body> | undefined;
    try {
      data = await this.bodies.of(claimed);
    } finally {
      const present = this.takers(terms).values();
      for (const { id, key, attempts: attempt, claim, crashes: timeouts, holder, phase, isLast } of claimed) {
        const crashes = holder === "quarantine" ? timeouts : 0;
        if (claim !== seq || phase === "dead") continue;
        const taker = data?.has(id) ? present.next().value : undefined;
        if (taker !== undefined)
          taker.resolve({ id, key, attempt, claim, crashes, isLast, visibilityMs, body: data!.get(id)! });
        else if (data === undefined || data.has(id)) this.actions.release(id, claim);
        else this.actions.send(["bury", id, claim, "its data was trimmed from outside"]).catch(() => {});
      }
    }
    await refreshed;
  }

  private takers({ visibilityMs, isWorker }: Terms): Waiter[] {
    const takers: Waiter[] = [];
    for (const waiter of this.waiters) {
      const isAlike = waiter.terms.visibilityMs === visibilityMs && waiter.terms.isWorker === isWorker;
      if (isAlike && takers.push(waiter) === MAX_CLAIM_MESSAGES) break;
    }
    return takers;
  }

  /** Only a look that began after a pop may tell it that there is nothing. */
  private async look(): Promise<void> {
    const present = [...this.waiters];
    this.shouldLook = false;
    await this.backlog.refresh();
    if (this.backlog.isPromising) return;
    for (const waiter of present) {
      waiter.isResting = true;
      if (waiter.isLate) waiter.resolve(undefined);
    }
    while (this.waiters.size > 0 && !this.shouldLook && !this.backlog.isPromising) await this.rest();
  }

  /** Waits for an entry, a push, another pop or the next timer. */
  private async rest(): Promise<void> {
    const { ledger } = this;
    const { first } = ledger.state.timers;
    let isDue = false;
    const ring = (): void => {
      isDue = true;
      ledger.changes.notify();
    };
    const timer = setTimeout(ring, Math.min(Math.ceil(ledger.nextTimerInMs), MAX_REST_MS));
    this.watch();
    const isStirred = (): boolean => ledger.state.timers.first !== first || this.backlog.isPromising;
    try {
      await ledger.changes.until(() => isDue || this.shouldLook || isStirred(), ledger.signal);
    } finally {
      clearTimeout(timer);
    }
  }

  private watch(): void {
    if (this.watching !== undefined) return;
    const { controller, release } = linkedAbort(this.ledger.signal);
    this.watching = controller;
    // The look that follows meets any lasting failure, and reports it.
    void persist(controller.signal, () => this.backlog.grown(controller.signal))
      .catch(() => {})
      .then(() => {
        release();
        if (this.watching !== controller) return;
        this.watching = undefined;
        this.wake();
      });
  }
}
