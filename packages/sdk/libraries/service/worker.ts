/**
 * One worker of a service: a group, a processor, a queue or a function across tenants. It is a member of the service's
 * control book, follows each log's feed for the tenants of its partitions, and visits those that have work.
 */
import { handled, onAbort, within } from "../../../primitives/abort.ts";
import { type AllTenants, WeftlogError } from "../../index.ts";
import {
  findTenants,
  hasCode,
  type ListedTenant,
  MAX_TIMER_MS,
  restTenant,
  servicesTenant,
  type TenantChange,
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
import { type RosterHost, RosterKeeper } from "./roster-keeper.ts";
import { type Listed, Roster } from "./roster.ts";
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
/** How long a stopping worker keeps its tenants from the others, for visits to end. The rest are visited again. */
const DRAIN_MS = 1000;
/** How long a queue's visit may take to end before the tenant's next one begins. */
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

class ServiceWorker implements VisitHost<Tracked>, RosterHost {
  private readonly plan: ServicePlan;
  private readonly book: ServiceBook;
  private readonly stop: AbortController;
  private readonly roster: Roster = new Roster();
  private readonly visits: OpenTenants<Tracked> = new OpenTenants(this);
  private readonly tracker: TenantTracker = new TenantTracker(this.roster, this.visits);
  private readonly helping: Helping = new Helping(this.visits, this.tracker);
  private readonly logs: Map<string, object> = new Map();
  /** The work of every visit, and of those that were left to end by themselves. */
  private readonly working: Set<Promise<void>> = new Set();
  /** These are set by the first assignment, and hold for all later ones. */
  private joined!: { log: ControlBook; membership: Membership; lease: ServiceLease; work: VisitWork };
  private timer: { handle: ReturnType<typeof setTimeout>; atMs: number } | undefined;
  private keeper: RosterKeeper | undefined;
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

  woken(log: string, changes: TenantChange[]): void {
    for (const change of changes) this.tracker.wake(log, change);
    this.visits.admit();
    if (changes.length > 0) this.tickIn(TICK_MS);
  }

  restored(log: string): void {
    this.tracker.forgetPositions(log);
  }

  helped(): Listed[] {
    return [...this.helping.asked];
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
    const isDone = isIdle && dueAtMs > logTimeMs;
    if (isDone || nowMs - openedAtMs > PROBATION_MS) this.tracker.isWell(entry, isDone);
    if (isIdle && !isDone) visit.poke();
    return !isIdle || dueAtMs < logTimeMs + LINGER_MS || this.helping.asked.has(entry) ? Infinity : LINGER_MS;
  }

  start(entry: Tracked, name: string): { visit: Visit; ended: Promise<void> } {
    const { all, pool } = this.plan;
    const log = this.logs.get(entry.log) ?? {};
    this.logs.set(entry.log, log);
    const seat = pool.join(entry.id, entry.weight);
    seat.tenant = name;
    const visit = new Visit({ tenant: all.tenant(name), log, seat, lease: this.joined.lease, stop: this.stop.signal });
    visit.wake(entry.wokenAt);
    if (!this.tracker.owns(entry)) visit.share();
    this.tickIn(TICK_MS);
    const work = this.joined.work(visit).finally(() => {
      pool.leave(entry.id);
      restTenant(visit.tenant);
      this.working.delete(work);
    });
    this.working.add(work);
    const released = this.book.hasPartitions ? work : unlessSlowToEnd(visit, work);
    return { visit, ended: this.visit(entry, visit, released).finally(() => this.tickIn(TICK_MS)) };
  }

  private async visit(entry: Tracked, visit: Visit, work: Promise<void>): Promise<void> {
    const { tracker } = this;
    const { lease, wokenAt } = visit;
    let reported: Promise<void> | undefined;
    visit.onFailed = (error) => (reported = this.setAside(entry, visit, error));
    try {
      await work;
    } catch (error) {
      // A tenant may be deleted before it is opened, and so may the book that woke it.
      if (hasCode(error, "not_found") && visit.state === UNOPENED)
        visit.outcome = { through: wokenAt, dueAtMs: Infinity };
      else reported ??= this.setAside(entry, visit, error);
    }
    visit.onFailed = () => {};
    if (reported !== undefined) return reported;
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
    this.keeper?.commitSoon();
  }

  private async work(assignment: Assignment, drained: Promise<void>): Promise<void> {
    const { leaving } = assignment;
    this.joined ??= this.join(assignment);
    const keeper = (this.keeper = new RosterKeeper(this.roster, assignment, this.book.reach, this));
    try {
      for (const listed of await this.roster.adopt(assignment)) this.tracker.add(listed);
      this.tick();
      await keeper.run();
    } catch (error) {
      if (!leaving.aborted) throw error;
    }
    if (this.stop.signal.aborted) await within(DRAIN_MS, drained);
    await keeper.finish();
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
    if (helping.ask(mayAsk, nowMs)) this.keeper?.commitSoon();
    helping.answer(log.state, membership.id, nowMs);
    visits.admit();
    this.tickIn(
      Math.min(visits.open.size > 0 ? TICK_MS : Infinity, Math.max(tracker.nextDueAtMs - lease.logTimeMs, 1)),
    );
  }
}

/**
 * A long job must not keep its tenant's other jobs waiting. It ends in the background, beside the next visit. A visit
 * that has failed is waited for, or each try would add work that cannot end.
 */
function unlessSlowToEnd(visit: Visit, work: Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    const letGo = (): void => (visit.hasFailed ? undefined : resolve());
    const forget = onAbort(visit.ending, () => void within(SLOW_END_MS, work).then(letGo, reject));
    void work.then(resolve, reject).finally(forget);
  });
}
