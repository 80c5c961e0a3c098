/** One member of a group or a processor. It keeps its lease alive, and works on one assignment after another. */
import { abortable, linkedAbort, onAbort, pause } from "../../../primitives/abort.ts";
import type { Condition } from "../../index.ts";
import { checkName, hasCode, invalid } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { untilClosed } from "../bookkeeping/closing.ts";
import { randomId } from "../bookkeeping/ids.ts";
import { DEFAULT_LEASE_MS, MIN_LEASE_MS, STOP_TIMEOUT_MS } from "../bookkeeping/leases.ts";
import { isConflict, isOutage, retryOutages } from "../bookkeeping/retry.ts";
import type { Visit } from "../pool/visit.ts";
import { Assignment } from "./assignment.ts";
import { ControlBook } from "./control-book.ts";
import type { ControlAddress } from "./control.ts";
import { type ControlEntry, RESET_TAG } from "./group-state.ts";
import { Membership } from "./membership.ts";
import { type Beat, VisitPresence } from "./visit-presence.ts";

export interface MemberOptions {
  /** How long a member may be silent before its partitions go to others. 10,000 by default. */
  leaseMs?: number | undefined;
  /** What `describe` calls the member. By default its random id. */
  member?: string | undefined;
  /** Stops the member cleanly. */
  signal?: AbortSignal | undefined;
}

/** Must return once `leaving` is aborted. An error that it throws stops the member, unless the assignment is lost. */
export type AssignmentWork = (assignment: Assignment) => Promise<void>;

/** Leases are checked as the next one expires, and at most this often. */
const LEAST_CHECK_MS = 10;
/** The default reason of an abort captures a stack, which is costly where members come and go for each tenant. */
const GONE = new Error("the member has left");

export function checkMemberOptions({ leaseMs, member, signal }: MemberOptions): void {
  checkDuration("leaseMs", leaseMs, MIN_LEASE_MS);
  if (member !== undefined) checkName("label", "member", member);
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid("signal", "must be an AbortSignal");
}

/** Runs a member, and resolves when the signal or the client's `close` has stopped it. `close` waits for that. */
export function runMember(control: ControlAddress, options: MemberOptions, work: AssignmentWork): Promise<void> {
  return untilClosed(control.tenant, options.signal, async ({ signal: stop }) => {
    const log = await openControl(control, stop);
    if (log !== undefined) await new Member(control, log, options).run(work, stop);
  });
}

/** Runs a member for one visit of a service. While it is the only member, it has no heartbeat and no subscription. */
export async function visitAsMember(control: ControlAddress, visit: Visit, work: AssignmentWork): Promise<void> {
  const log = await openControl(control, visit.ending);
  const { name: member, leaseMs } = visit.lease;
  if (log !== undefined) await new Member(control, log, { member, leaseMs }, visit).run(work, visit.stop);
}

/** Gives `undefined` if the signal aborts first. */
async function openControl(control: ControlAddress, signal: AbortSignal): Promise<ControlBook | undefined> {
  try {
    const log = await retryOutages(signal, async () => ControlBook.read(control, await control.open(signal), signal));
    return signal.aborted ? undefined : log;
  } catch (error) {
    if (signal.aborted) return undefined;
    throw error;
  }
}

class Member {
  private readonly control: ControlAddress;
  private readonly log: ControlBook;
  private readonly membership: Membership;
  private readonly beat: Beat;
  private readonly presence: VisitPresence | undefined;
  /** Aborted when the member has gone, which ends all its tasks. */
  private readonly gone: AbortController = new AbortController();
  private assignment: Assignment | undefined;

  constructor(control: ControlAddress, log: ControlBook, options: MemberOptions, visit?: Visit) {
    const { leaseMs = DEFAULT_LEASE_MS, member } = options;
    const id = randomId();
    this.control = control;
    this.log = log;
    this.membership = new Membership(id, leaseMs);
    this.beat = { type: "beat", member: id, name: member ?? id, leaseMs };
    this.presence = visit && new VisitPresence(visit, log, this.beat, () => this.assignment);
  }

  async run(work: AssignmentWork, stop: AbortSignal): Promise<void> {
    const { presence } = this;
    // A visit's `ending` aborts with `stop`, and also when the tenant should only be handed on.
    const ending = presence?.visit.ending ?? stop;
    onAbort(ending, () => this.assignment?.leave());
    let hasFinished = false;
    try {
      const serve = async (): Promise<void> => {
        await presence?.join(this.gone.signal);
        await Promise.race([this.attend(), this.serve(work, ending), this.review()]);
        hasFinished = true;
      };
      await Promise.race([serve(), this.stopTimeout(stop)]);
    } catch (error) {
      const isOwnBook = hasCode(error, "not_found") && error.details.book === this.log.book.name;
      throw isOwnBook ? this.control.deletedError(error) : error;
    } finally {
      await this.leave(hasFinished);
    }
  }

  /** Follows the other members, beats and evicts, until the member has gone. */
  private async attend(): Promise<void> {
    await this.presence?.whileAlone(this.gone.signal);
    await Promise.race([this.follow(), this.keepBeating(), this.evictAndSnapshot()]);
  }

  /** Commits and leaves in one append. If that fails, the lease runs out instead. */
  private async leave(hasFinished: boolean): Promise<void> {
    const { assignment, presence } = this;
    const entries: ControlEntry[] = [
      ...(assignment?.finalCommit() ?? []),
      { type: "leave", member: this.membership.id },
    ];
    const finished = hasFinished && assignment?.lost.aborted === false ? assignment : undefined;
    this.gone.abort(GONE);
    assignment?.lose();
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(), STOP_TIMEOUT_MS);
    const { signal } = timeout;
    try {
      if (await presence?.leave(entries, finished, signal)) return;
      const records = entries.map((entry) => this.log.record(entry));
      await this.control.tenant.append(records, { overdraft: "upkeep", signal }).catch(() => {});
    } finally {
      clearTimeout(timer);
    }
  }

  private async stopTimeout(stop: AbortSignal): Promise<void> {
    await abortable<void>(this.gone.signal, (resolve) => onAbort(stop, resolve));
    await pause(STOP_TIMEOUT_MS, this.gone.signal);
  }

  private async serve(work: AssignmentWork, stop: AbortSignal): Promise<void> {
    const { log, membership } = this;
    const hasJob = (): boolean => membership.move(log.state) !== undefined || membership.terms(log.state).size > 0;
    while (!stop.aborted) {
      const move = membership.move(log.state);
      try {
        if (move !== undefined) await this.write(move);
        else if (!hasJob()) await log.changes.until(hasJob, stop);
      } catch (error) {
        if (stop.aborted) return;
        if (!isOutage(error)) throw error;
        await pause(membership.beatEveryMs(log.state), this.gone.signal);
        await log.sync(this.gone.signal);
      }
      if (!stop.aborted && membership.move(log.state) === undefined && hasJob())
        await this.workOnAssignment(work, stop);
    }
  }

  private async workOnAssignment(work: AssignmentWork, stop: AbortSignal): Promise<void> {
    const assignment = (this.assignment = new Assignment(this.log, this.membership, this.presence?.visit));
    this.presence?.began();
    try {
      await work(assignment);
    } catch (error) {
      // A member that was cut off may meet its successor's trims before it learns that it was evicted.
      if (hasCode(error, "trimmed")) await this.log.sync(this.gone.signal);
      if (!assignment.lost.aborted) throw error;
    }
    await assignment.settled(this.gone.signal);
    if (stop.aborted) return;
    this.assignment = undefined;
    assignment.lose();
  }

  private follow(): Promise<void> {
    const { log, membership } = this;
    const observer = {
      loaded: () => membership.loaded(log.state, performance.now()),
      saw: (entry: ControlEntry) => membership.saw(entry, performance.now()),
    };
    return log.follow(observer, this.gone.signal);
  }

  /** Reviews the assignment synchronously on each change, so no handler starts once the state shows it to be lost. */
  private review(): Promise<void> {
    return this.log.changes.until(() => {
      this.assignment?.review();
      return false;
    }, this.gone.signal);
  }

  private async keepBeating(): Promise<void> {
    const { log, membership } = this;
    for (;;) {
      const sentAtMs = await retryOutages(this.gone.signal, async () => {
        const atMs = performance.now();
        // The first to join fences any member of a deleted book of the same name.
        await this.write(this.presence?.beat() ?? this.beat, [], log.state.members.length === 0 ? [RESET_TAG] : []);
        return atMs;
      });
      membership.beatCameBack(log.state, sentAtMs, performance.now());
      log.changes.notify();
      await this.waitOneBeat(sentAtMs);
    }
  }

  private async evictAndSnapshot(): Promise<void> {
    const { log, membership } = this;
    for (;;) {
      await this.waitOneBeat(performance.now(), Math.max(membership.untilExpiryMs(performance.now()), LEAST_CHECK_MS));
      try {
        const evictions = membership.evictions(log.state, performance.now());
        await Promise.all(evictions.map(({ entry, unless }) => this.write(entry, unless)));
        if (log.isSnapshotDue) await log.snapshot(this.gone.signal);
      } catch (error) {
        if (!isOutage(error) && !isConflict(error)) throw error;
      }
    }
  }

  /** Waits for one heartbeat interval from `fromMs`, for `mostMs` at most, or until a member with a shorter lease joins. */
  private async waitOneBeat(fromMs: number, mostMs: number = Infinity): Promise<void> {
    const everyMs = (): number => this.membership.beatEveryMs(this.log.state);
    const intervalMs = everyMs();
    const { controller, release } = linkedAbort(this.gone.signal);
    const { signal } = controller;
    try {
      const leftMs = Math.max(fromMs + Math.min(intervalMs, mostMs) - performance.now(), 0);
      await Promise.race([pause(leftMs, signal), this.log.changes.until(() => everyMs() < intervalMs, signal)]);
    } finally {
      release();
      controller.abort();
    }
  }

  /** Appends an entry, and waits until the state includes it. */
  private async write(entry: ControlEntry, conditions: Condition[] = [], tags: string[] = []): Promise<void> {
    const { signal } = this.gone;
    await this.log.reach(await this.log.append(entry, conditions, signal, ...tags), signal);
  }
}
