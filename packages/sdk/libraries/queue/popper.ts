import { abortable, linkedAbort } from "../../../primitives/abort.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import { inNextTask } from "../handlers/next-task.ts";
import type { Reservation } from "../pool/seat.ts";
import type { Visit } from "../pool/visit.ts";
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
}

interface Waiter {
  terms: ClaimTerms;
  /** Whether it has a finite `waitMs`. */
  mayGiveUp: boolean;
  /** Whether the pop's `waitMs` has passed. */
  isLate: boolean;
  /** Whether the queue was seen empty after the pop began, and no claim is under way for it. */
  isIdle: boolean;
  resolve(delivery: ClaimedMessage | undefined): void;
  reject(error: unknown): void;
}

const MAX_CLAIM_MESSAGES = 1024;
const MAX_IDLE_WAIT_MS = 60_000;
const MAX_RESERVED_MS = 100;

/** Serves a handle's pops in the order of their calls, with one claim at a time for all that wait. */
export class Popper {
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

  pop(waitMs: number, terms: ClaimTerms, signal: AbortSignal | undefined): Promise<ClaimedMessage | undefined> {
    return abortable(signal, (resolve, reject) => {
      const leave = (): void => {
        clearTimeout(timer);
        this.waiters.delete(waiter);
        if (this.waiters.size === 0) this.wake();
      };
      const waiter: Waiter = {
        terms,
        mayGiveUp: waitMs < Infinity,
        isLate: waitMs === 0,
        isIdle: false,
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

  /** Resolves every pop with no message. The messages of a claim that is under way are released. */
  async endPops(): Promise<void> {
    for (const waiter of this.waiters) waiter.resolve(undefined);
    await this.serving;
  }

  private timeOut(waiter: Waiter): void {
    waiter.isLate = true;
    if (waiter.isIdle) waiter.resolve(undefined);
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
    const { terms } = this.waiters.values().next().value!;
    const plan = await backlog.plan(this.takers(terms).length);
    const reservation =
      log.visit && (await this.reserve(log.visit, Math.min(this.takers(terms).length, backlog.expected(plan))));
    const takers = this.takers(terms).slice(0, reservation?.count);
    let unused = reservation?.count;
    // The slots are freed if the claim is slow, as for a tenant that is throttled. Its messages then queue for others.
    const timer = reservation && setTimeout(() => reservation.end(), MAX_RESERVED_MS);
    try {
      if (takers.length > 0) unused = (unused ?? 0) - (await this.claimFor(takers, terms, plan));
    } finally {
      clearTimeout(timer);
      // The takers start their handlers in this task.
      if (reservation) inNextTask(() => reservation.end(unused));
    }
    await this.refreshed;
  }

  /** Waits for the tenant's turn, so that a worker claims no more than it can start. It gives up when the pops do. */
  private async reserve(visit: Visit, count: number): Promise<Reservation | undefined> {
    visit.onOpened();
    if (count === 0) return undefined;
    return visit.seat.reserve(count, visit.ending).catch(() => {
      for (const waiter of this.waiters) waiter.resolve(undefined);
      return undefined;
    });
  }

  /** Gives how many messages it handed out. */
  private async claimFor(takers: Waiter[], terms: ClaimTerms, plan: ClaimPlan): Promise<number> {
    const { log, backlog } = this;
    const { visibilityMs } = terms;
    for (const taker of takers) taker.isIdle = false;
    const { maxAttempts } = log.settings;
    this.refreshed = backlog.refreshForClaim().catch(() => {});
    const written = await log.write({ type: "claim", ...plan, ...terms, count: takers.length, maxAttempts });
    const { seq } = written;
    const claimed = written.outcome?.claimed ?? [...log.state.slots.values()].filter(({ claim }) => claim === seq);
    let data: Map<number, MessageBody> | undefined;
    try {
      data = await this.bodies.load(claimed);
    } finally {
      const present = this.takers(terms).values();
      for (const { id, key, attempts: attempt, claim, crashes: timeouts, holder, phase, isLast } of claimed) {
        const crashes = holder === "quarantine" ? timeouts : 0;
        if (claim !== seq || phase === "dead") continue;
        const body = data?.get(id);
        const taker = body && present.next().value;
        if (body && taker) taker.resolve({ id, key, attempt, claim, crashes, isLast, visibilityMs, body });
        else if (body || data === undefined) this.actions.release(id, claim);
        else this.actions.send(["bury", id, claim, "its data was trimmed from outside"]).catch(() => {});
      }
    }
    return claimed.length;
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
      if (waiter.isLate) waiter.resolve(undefined);
    }
    while (this.waiters.size > 0 && !this.shouldLook && !this.backlog.mayHaveReady) await this.waitForChange();
  }

  /** Waits for an entry, a push, another pop or the next timer. */
  private async waitForChange(): Promise<void> {
    const { log } = this;
    const { first } = log.state.timers;
    let isDue = false;
    const onTimer = (): void => {
      isDue = true;
      log.changes.notify();
    };
    const timer = setTimeout(onTimer, Math.min(Math.ceil(log.nextTimerInMs), MAX_IDLE_WAIT_MS));
    this.watch();
    const hasChanged = (): boolean => log.state.timers.first !== first || this.backlog.mayHaveReady;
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
