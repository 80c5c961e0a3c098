import { abortable, linkedAbort } from "../../../../primitives/abort.ts";
import { retryOutages } from "../../bookkeeping/retry.ts";
import { inNextTask } from "../../handlers/next-task.ts";
import type { Visit } from "../../pool/visit.ts";
import { MAX_CLAIM_MESSAGES } from "../core/records.ts";
import type { ActionWriter } from "./action-writer.ts";
import type { Backlog, ClaimPlan } from "./backlog.ts";
import type { EntryLog } from "./entry-log.ts";
import type { MessageBodies, MessageBody } from "./message-bodies.ts";

/** A message that a claim was given. */
export interface ClaimedMessage {
  id: number;
  key: string | null;
  attempt: number;
  claim: number;
  /** Above 0 for a suspect, which must run alone, and whose attempt counts only from its `start`. */
  crashes: number;
  isLast: boolean;
  visibilityMs: number;
  body: MessageBody;
}

/** Pops with equal terms share a claim. */
export interface ClaimTerms {
  visibilityMs: number;
  isWorker: boolean;
  /** The same for all pops of a handle. */
  maxBytes?: number;
}

/** How many messages a pop takes. It is asked at the claim, since handlers may end while the pop waits. */
export interface Demand {
  count(): number;
  /** In a visit: how many of them one of the pool's slots is likely to run in a row. */
  jobsASlot(): number;
}

export const ONE_MESSAGE: Demand = { count: () => 1, jobsASlot: () => 1 };

interface Waiter {
  terms: ClaimTerms;
  demand: Demand;
  /** Whether it has a finite `waitMs`. */
  mayGiveUp: boolean;
  /** Whether the pop's `waitMs` has passed. */
  isLate: boolean;
  /** Whether the queue was seen empty after the pop began, and no claim is under way for it. */
  isIdle: boolean;
  resolve(deliveries: ClaimedMessage[]): void;
  reject(error: unknown): void;
}

const MAX_IDLE_WAIT_MS = 60_000;
const MAX_RESERVED_MS = 100;

/** Serves a handle's pops in the order of their calls, with one claim at a time for all that wait. */
export class Popper {
  /** Acts on the alarms that log time has reached, each of which it moves or clears. */
  onAlarms: () => Promise<void> = async () => {};
  private readonly log: EntryLog;
  private readonly backlog: Backlog;
  private readonly bodies: MessageBodies;
  private readonly actions: ActionWriter;
  private readonly waiters: Set<Waiter> = new Set();
  private serving: Promise<void> | undefined;
  private watching: AbortController | undefined;
  private shouldLook: boolean = false;
  private refreshed: Promise<void> | undefined;

  constructor(log: EntryLog, backlog: Backlog, bodies: MessageBodies, actions: ActionWriter) {
    this.log = log;
    this.backlog = backlog;
    this.bodies = bodies;
    this.actions = actions;
  }

  get isServing(): boolean {
    return this.serving !== undefined;
  }

  pop(waitMs: number, terms: ClaimTerms, demand: Demand, signal: AbortSignal | undefined): Promise<ClaimedMessage[]> {
    return abortable(signal, (resolve, reject) => {
      const leave = (): void => {
        clearTimeout(timer);
        this.waiters.delete(waiter);
        if (this.waiters.size === 0) this.wake();
      };
      const waiter: Waiter = {
        terms,
        demand,
        mayGiveUp: waitMs < Infinity,
        isLate: waitMs === 0,
        isIdle: false,
        resolve: (deliveries) => (leave(), resolve(deliveries)),
        reject: (error) => (leave(), reject(error)),
      };
      const timer = waitMs > 0 && waitMs < Infinity ? setTimeout(() => this.timeOut(waiter), waitMs) : undefined;
      this.waiters.add(waiter);
      this.wake();
      this.serving ??= this.serve();
      return leave;
    });
  }

  /** Resolves every pop with no message. The messages of a claim that is under way are released. */
  async endPops(): Promise<void> {
    for (const waiter of this.waiters) waiter.resolve([]);
    await this.serving;
  }

  private timeOut(waiter: Waiter): void {
    waiter.isLate = true;
    if (waiter.isIdle) waiter.resolve([]);
  }

  private wake(): void {
    if (this.shouldLook) return;
    this.shouldLook = true;
    this.log.changes.notify();
  }

  private async serve(): Promise<void> {
    // Pops that are called together share the first claim.
    await Promise.resolve();
    this.log.follow();
    while (this.waiters.size > 0) {
      try {
        // An alarm that is due makes a claim, whose log time shows whether it really is.
        if (this.log.state.alarms.nextAtMs <= this.log.passedMs) await this.onAlarms();
        if (this.waiters.size === 0) break;
        await (this.backlog.mayHaveReady ? this.claim() : this.look());
      } catch (error) {
        for (const waiter of this.waiters) waiter.reject(error);
      }
    }
    this.watching?.abort();
    this.watching = undefined;
    this.log.stopFollowing();
    this.serving = undefined;
  }

  private async claim(): Promise<void> {
    const { log, backlog } = this;
    const { terms, demand } = this.waiters.values().next().value!;
    const plan = await backlog.plan(this.wanted(terms));
    if (log.visit === undefined) await this.claimUpTo(Infinity, terms, plan);
    else await this.claimInTurn(log.visit, demand, terms, plan);
    await this.refreshed;
  }

  /** Waits for the tenant's turn, so that a worker claims no more than it can soon start. */
  private async claimInTurn(visit: Visit, demand: Demand, terms: ClaimTerms, plan: ClaimPlan): Promise<void> {
    const slots = Math.ceil(Math.min(this.wanted(terms), this.backlog.expected(plan)) / demand.jobsASlot());
    if (slots === 0) return;
    const reservation = await visit.seat.reserve(slots, visit.ending);
    let unused = reservation.count;
    visit.onOpened();
    // The slots are freed if the claim is slow, as for a tenant that is throttled. Its messages then queue for others.
    const timer = setTimeout(() => reservation.end(), MAX_RESERVED_MS);
    try {
      unused -= await this.claimUpTo(reservation.count * demand.jobsASlot(), terms, plan);
    } finally {
      clearTimeout(timer);
      // The takers start their handlers in this task.
      inNextTask(() => reservation.end(unused));
    }
  }

  /** Gives how many messages it claimed. */
  private async claimUpTo(most: number, terms: ClaimTerms, plan: ClaimPlan): Promise<number> {
    const { log, backlog } = this;
    const { visibilityMs } = terms;
    const count = Math.min(this.wanted(terms), most);
    if (count === 0) return 0;
    for (const taker of this.takers(terms)) taker.isIdle = false;
    const { maxAttempts } = log.settings;
    this.refreshed = backlog.refreshForClaim().catch(() => {});
    const written = await log.write({ type: "claim", ...plan, ...terms, count, maxAttempts });
    const { seq } = written;
    const claimed = written.outcome?.claimed ?? [...log.state.slots.values()].filter(({ claim }) => claim === seq);
    let data: Map<number, MessageBody> | undefined;
    try {
      data = await this.bodies.load(claimed);
    } finally {
      const deliveries: ClaimedMessage[] = [];
      for (const { id, key, attempts: attempt, claim, crashes: timeouts, holder, phase, isLast } of claimed) {
        const crashes = holder === "quarantine" ? timeouts : 0;
        if (claim !== seq || phase === "dead") continue;
        const body = data?.get(id);
        if (body) deliveries.push({ id, key, attempt, claim, crashes, isLast, visibilityMs, body });
        else if (data === undefined) this.actions.release(id, claim);
        // Its data was erased, so there is nothing to deliver, nor to keep as a dead letter.
        else this.actions.send(["ack", id, claim]).catch(() => {});
      }
      this.handOut(deliveries, terms);
    }
    return claimed.length;
  }

  private handOut(deliveries: ClaimedMessage[], terms: ClaimTerms): void {
    let given = 0;
    for (const taker of this.takers(terms)) {
      const own = deliveries.slice(given, (given += taker.demand.count()));
      if (own.length > 0) taker.resolve(own);
    }
    for (const { id, claim } of deliveries.slice(given)) this.actions.release(id, claim);
  }

  private wanted(terms: ClaimTerms): number {
    return Math.min(
      this.takers(terms).reduce((sum, { demand }) => sum + demand.count(), 0),
      MAX_CLAIM_MESSAGES,
    );
  }

  private takers({ visibilityMs, isWorker }: ClaimTerms): Waiter[] {
    const takers: Waiter[] = [];
    for (const waiter of this.waiters) {
      const isAlike = waiter.terms.visibilityMs === visibilityMs && waiter.terms.isWorker === isWorker;
      if (isAlike && takers.push(waiter) === MAX_CLAIM_MESSAGES) break;
    }
    return takers;
  }

  /** Waits while the queue is empty. A pop may give up only if a refresh that began after it found nothing. */
  private async look(): Promise<void> {
    const present = [...this.waiters];
    this.shouldLook = false;
    const mustConfirm = present.some(({ mayGiveUp, isIdle }) => mayGiveUp && !isIdle);
    if (mustConfirm || this.backlog.needsRefresh) await this.backlog.refresh();
    if (this.backlog.mayHaveReady) return;
    for (const waiter of present) {
      waiter.isIdle = true;
      if (waiter.isLate) waiter.resolve([]);
    }
    while (this.waiters.size > 0 && !this.shouldLook && !this.backlog.mayHaveReady) await this.waitForChange();
  }

  /** Waits for an entry, a push, another pop or the next timer. */
  private async waitForChange(): Promise<void> {
    const { log } = this;
    const { dueAtMs } = log.state;
    let isDue = false;
    const onTimer = (): void => {
      isDue = true;
      log.changes.notify();
    };
    const timer = setTimeout(onTimer, Math.min(Math.ceil(log.nextTimerInMs), MAX_IDLE_WAIT_MS));
    this.watch();
    const hasChanged = (): boolean => log.state.dueAtMs !== dueAtMs || this.backlog.mayHaveReady;
    try {
      await log.changes.until(() => isDue || this.shouldLook || hasChanged(), log.signal);
    } finally {
      clearTimeout(timer);
    }
  }

  private watch(): void {
    if (this.watching !== undefined) return;
    const { controller, release } = linkedAbort(this.log.signal);
    this.watching = controller;
    // An error is ignored here. If it lasts, the refresh that follows meets it and reports it.
    void retryOutages(controller.signal, () => this.backlog.watch(controller.signal))
      .catch(() => {})
      .then(() => {
        release();
        if (this.watching !== controller) return;
        this.watching = undefined;
        this.wake();
      });
  }
}
