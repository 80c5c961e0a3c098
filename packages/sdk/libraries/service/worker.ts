/**
 * One worker of a service: a group, a processor, a queue or a function across tenants. It is a member of the service's
 * control book, follows each log's feed for the tenants of its partitions, and visits those that have work.
 */
import { handled, linkedAbort, onAbort, pause, within } from "../../../primitives/abort.ts";
import { type AllTenants, WeftlogError } from "../../index.ts";
import {
  ChangeNotifier,
  findTenants,
  hasCode,
  type ListedTenant,
  MAX_TIMER_MS,
  readChanges,
  servicesTenant,
} from "../../internal.ts";
import { untilClosed } from "../bookkeeping/closing.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import type { Assignment } from "../membership/assignment.ts";
import type { ControlBook } from "../membership/control-book.ts";
import { type AssignmentWork, type MemberOptions, runMember } from "../membership/member.ts";
import type { Membership } from "../membership/membership.ts";
import type { FairPool } from "../pool/fair-pool.ts";
import { type ServiceLease, UNOPENED, Visit, type VisitWork } from "../pool/visit.ts";
import { faultOf, writeFault } from "./faults.ts";
import { Helping } from "./helping.ts";
import { SharedLease } from "./lease.ts";
import { type OpenTenant, OpenTenants, type VisitHost } from "./open-tenants.ts";
import { MAX_COMMIT_LISTINGS, Roster } from "./roster.ts";
import { reachOf, ServiceBook, type ServiceDefinition, type ServiceSettings } from "./service-book.ts";
import { TenantTracker, type Tracked } from "./tenant-tracker.ts";

export interface ServicePlan extends MemberOptions {
  all: AllTenants;
  /** It is given the prefix of the books that the token reaches. */
  definitionOf(bookPrefix: string): ServiceDefinition;
  workOf(settings: ServiceSettings): VisitWork;
  pool: FairPool;
}

/** How often open tenants are reviewed. */
const TICK_MS = 100;
/** How long an idle tenant stays open. */
const LINGER_MS = 2000;
/** A tenant that was set aside counts as well again once a visit is idle, or has lasted this long. */
const PROBATION_MS = 10_000;
/** The pause between commits of the roster: while listings change, and while only cursors move. */
const COMMIT_MS = { busy: 1000, idle: 10_000 };
const FEED_WAIT_MS = 10_000;
/** The pause after a page of the feed, so that a busy log's changes come in fewer requests. */
const FEED_PAUSE_MS = 5;
/** How often it asks whether the cluster has a new log. */
const LOGS_MS = 2000;
/** How long a stopping worker keeps its tenants from the others, for visits to end. The rest are visited again. */
const DRAIN_MS = 1000;
const SLOW_END_MS = 1000;

/** Runs a worker, and resolves once the signal or the client's `close` has stopped it and its handlers have ended. */
export function runService(plan: ServicePlan): Promise<void> {
  return untilClosed(servicesTenant(plan.all), plan.signal, async (stop) => {
    const { signal } = stop;
    const reach = await retryOutages(signal, () => reachOf(plan.all, signal)).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    if (reach === undefined || signal.aborted) return;
    await new ServiceWorker(plan, new ServiceBook(reach, plan.definitionOf(reach.bookPrefix)), stop).run();
  });
}

class ServiceWorker implements VisitHost<Tracked> {
  private readonly plan: ServicePlan;
  private readonly book: ServiceBook;
  private readonly stop: AbortController;
  private readonly roster: Roster = new Roster();
  private readonly visits: OpenTenants<Tracked> = new OpenTenants(this);
  private readonly tracker: TenantTracker = new TenantTracker(this.roster, this.visits);
  private readonly helping: Helping = new Helping(this.visits, this.tracker);
  /** Notified when the roster should be committed at once, and after each commit. */
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  private readonly logs: Map<string, object> = new Map();
  /** The work of every visit, and of those that were left to end by themselves. */
  private readonly working: Set<Promise<void>> = new Set();
  /** These are set by the first assignment, and hold for all later ones. */
  private joined!: { log: ControlBook; membership: Membership; lease: ServiceLease; work: VisitWork };
  private timer: { handle: ReturnType<typeof setTimeout>; atMs: number } | undefined;
  private isCommitUrgent: boolean = false;
  private failure: { error: unknown } | undefined;

  constructor(plan: ServicePlan, book: ServiceBook, stop: AbortController) {
    this.plan = plan;
    this.book = book;
    this.stop = stop;
  }

  async run(): Promise<void> {
    const { leaseMs, member } = this.plan;
    const { signal } = this.stop;
    const drained = new Promise<void>((resolve) => onAbort(signal, () => resolve(this.visits.stop())));
    const work: AssignmentWork = (assignment) => this.work(assignment, drained);
    await runMember(this.book, { leaseMs, member, signal }, work).catch((error: unknown) => this.failed(error));
    clearTimeout(this.timer?.handle);
    await drained;
    await Promise.allSettled(this.working);
    if (this.failure !== undefined) throw this.failure.error;
  }

  failed(error: unknown): void {
    if (!this.stop.signal.aborted) this.failure = { error };
    this.stop.abort();
  }

  find(log: string, ids: number[]): Promise<ListedTenant[]> {
    const { signal } = this.stop;
    return retryOutages(signal, () => findTenants(this.plan.all, log, ids, signal));
  }

  gone(entry: Tracked): void {
    if (this.tracker.owns(entry)) this.tracker.forget(entry);
  }

  tend({ entry, visit, openedAtMs, isIdle, dueAtMs }: OpenTenant<Tracked>, nowMs: number): number {
    if (!this.tracker.owns(entry)) {
      // The feed shows a tenant's records only to its own worker, so a helper has to look.
      visit.poke();
      return Infinity;
    }
    const { logTimeMs } = visit.lease;
    if (isIdle || nowMs - openedAtMs > PROBATION_MS) this.tracker.isWell(entry, isIdle);
    if (isIdle && dueAtMs <= logTimeMs) visit.poke();
    return !isIdle || dueAtMs < logTimeMs + LINGER_MS || this.helping.asked.has(entry) ? Infinity : LINGER_MS;
  }

  start(entry: Tracked, name: string): { visit: Visit; ended: Promise<void> } {
    const { all, pool } = this.plan;
    const log = this.logs.get(entry.log) ?? {};
    this.logs.set(entry.log, log);
    const seat = pool.join(entry.id, entry.weight);
    const visit = new Visit({ tenant: all.tenant(name), log, seat, lease: this.joined.lease, stop: this.stop.signal });
    visit.wake(entry.wokenAt);
    if (!this.tracker.owns(entry)) visit.share();
    this.tickIn(TICK_MS);
    const work = this.joined.work(visit).finally(() => {
      pool.leave(entry.id);
      this.working.delete(work);
    });
    this.working.add(work);
    const released = this.book.hasPartitions ? work : unlessSlowToEnd(visit, work);
    return { visit, ended: this.visit(entry, visit, released).finally(() => this.tickIn(TICK_MS)) };
  }

  private async visit(entry: Tracked, visit: Visit, work: Promise<void>): Promise<void> {
    const { tracker } = this;
    const { lease, wokenAt } = visit;
    try {
      await work;
    } catch (error) {
      if (!hasCode(error, "not_found") || visit.state !== UNOPENED) return this.setAside(entry, visit, error);
      // The tenant, or the book that woke it, has been deleted.
      visit.outcome = { through: wokenAt, dueAtMs: Infinity };
    }
    if (tracker.owns(entry)) tracker.visited(entry, visit, lease.logTimeMs);
  }

  private async setAside(entry: Tracked, { tenant, lease }: Visit, error: unknown): Promise<void> {
    if (this.stop.signal.aborted || !this.tracker.owns(entry)) return;
    // The fault is written first, so that whoever sees the tenant set aside can see why.
    const fault = faultOf(error);
    const isFault = entry.wasMissing || fault.code !== "not_found";
    if (isFault) await writeFault(tenant.book(this.book.tenantBook), fault).catch(() => {});
    if (!this.tracker.owns(entry) || !this.tracker.failed(entry, error, lease.logTimeMs) || entry.failures !== 1)
      return;
    const message = `${this.book.title} has set this tenant aside, and will try again: ${fault.message}`;
    tenant.warn(
      new WeftlogError(error instanceof WeftlogError ? error.code : "internal", message, {}, { cause: error }),
    );
    this.commitNow();
  }

  private async work(assignment: Assignment, drained: Promise<void>): Promise<void> {
    const { leaving } = assignment;
    this.joined ??= this.join(assignment);
    let commits = Promise.resolve();
    const commit = (): Promise<void> =>
      (commits = commits.then(() => this.roster.commit(assignment, [...this.helping.asked])));
    try {
      for (const listed of await this.roster.adopt(assignment)) this.tracker.add(listed);
      this.tick();
      await Promise.race([this.followLogs(assignment), this.keepCommitting(commit, leaving)]);
    } catch (error) {
      if (!leaving.aborted) throw error;
    }
    if (this.stop.signal.aborted) await within(DRAIN_MS, drained);
    await this.roster.snapshotting;
    if (this.roster.isStale) void handled(commit());
    await commits;
  }

  private join(assignment: Assignment): ServiceWorker["joined"] {
    const { log, membership } = assignment;
    // This is synchronous, so that no handler starts once the state shows that its tenant has gone to another worker.
    const review = (): boolean => {
      if (this.roster.keepOnly(membership.terms(log.state))) this.tracker.dropLost();
      this.tickIn(0);
      return false;
    };
    void handled(log.changes.until(review, this.stop.signal));
    return {
      log,
      membership,
      lease: new SharedLease(assignment),
      work: this.plan.workOf(log.settings as ServiceSettings),
    };
  }

  private followLogs(assignment: Assignment): Promise<void> {
    const { leaving: signal } = assignment;
    const followed = new Set<string>();
    return new Promise((_resolve, reject) => {
      const look = async (): Promise<void> => {
        for (
          let { logs } = this.book.reach;
          ;
          { logs } = await retryOutages(signal, () => reachOf(this.plan.all, signal))
        ) {
          for (const log of logs) if (!followed.has(log)) this.follow(assignment, log).catch(reject);
          for (const log of logs) followed.add(log);
          await pause(LOGS_MS, signal);
        }
      };
      look().catch(reject);
    });
  }

  private async follow({ terms, of, leaving: signal }: Assignment, log: string): Promise<void> {
    const { roster, tracker } = this;
    const { streams } = (this.joined.log.settings as ServiceSettings).service;
    const query = { log, streams, partition: { index: [...terms.keys()], of }, waitMs: FEED_WAIT_MS, signal };
    for (;;) {
      try {
        const page = await retryOutages(signal, () =>
          readChanges(this.plan.all, { after: roster.cursorOf(log), ...query }),
        );
        signal.throwIfAborted();
        for (const change of page.tenants) tracker.wake(log, change);
        roster.advance(log, page.cursor);
      } catch (error) {
        if (!hasCode(error, "stale_cursor")) throw error;
        // The log was restored from a backup that is older than the roster's.
        roster.reset(log);
        tracker.forgetPositions(log);
      }
      this.visits.admit();
      this.tickIn(TICK_MS);
      await pause(FEED_PAUSE_MS, signal);
      if (roster.uncommitted < MAX_COMMIT_LISTINGS) continue;
      this.commitNow();
      await this.changes.until(() => roster.uncommitted < MAX_COMMIT_LISTINGS, signal);
    }
  }

  private async keepCommitting(commit: () => Promise<void>, signal: AbortSignal): Promise<void> {
    const { roster } = this;
    // The first commit replaces the calls for help that the partitions' last owner left.
    for (let lastMs = -Infinity; ;) {
      const { controller, release } = linkedAbort(signal);
      const isUrgent = this.changes.until(() => this.isCommitUrgent, controller.signal);
      await Promise.race([pause(COMMIT_MS.busy, controller.signal), isUrgent]);
      release();
      controller.abort();
      const isIdleDue = roster.isStale && performance.now() - lastMs > COMMIT_MS.idle;
      if (!this.isCommitUrgent && roster.uncommitted === 0 && !isIdleDue) continue;
      this.isCommitUrgent = false;
      lastMs = performance.now();
      await commit();
      this.isCommitUrgent ||= roster.uncommitted >= MAX_COMMIT_LISTINGS;
      this.changes.notify();
      roster.compact(commit, signal)?.catch((error: unknown) => this.failed(error));
    }
  }

  private commitNow(): void {
    this.isCommitUrgent = true;
    this.changes.notify();
  }

  private tickIn(delayMs: number): void {
    const atMs = performance.now() + delayMs;
    if (this.stop.signal.aborted || atMs >= (this.timer?.atMs ?? Infinity)) return;
    clearTimeout(this.timer?.handle);
    this.timer = { handle: setTimeout(() => this.tick(), Math.min(delayMs, MAX_TIMER_MS)), atMs };
  }

  private tick(): void {
    const { visits, tracker, helping } = this;
    const { log, membership, lease } = this.joined;
    const { concurrency, tenantConcurrency, tenantRate } = this.plan.pool.limits;
    const [nowMs, workers] = [performance.now(), log.state.members.length];
    clearTimeout(this.timer?.handle);
    this.timer = undefined;
    tracker.wakeDue(lease.logTimeMs);
    visits.review(nowMs);
    // Only a tenant's own worker can hold it to a limit.
    const mayAsk = workers > 1 && tenantRate === Infinity && tenantConcurrency >= workers * concurrency;
    if (helping.ask(mayAsk, nowMs)) this.commitNow();
    helping.answer(log.state, membership.id, nowMs);
    visits.admit();
    this.tickIn(
      Math.min(visits.open.size > 0 ? TICK_MS : Infinity, Math.max(tracker.nextDueAtMs - lease.logTimeMs, 1)),
    );
  }
}

/** A long job must not keep its tenant's other jobs waiting. It ends in the background, beside the next visit. */
function unlessSlowToEnd({ ending }: Visit, work: Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    const forget = onAbort(ending, () => void within(SLOW_END_MS, work).then(resolve, reject));
    void work.then(resolve, reject).finally(forget);
  });
}
