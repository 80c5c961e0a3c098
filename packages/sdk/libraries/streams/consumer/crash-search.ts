/**
 * Finds a step that kills its process. After a crash, the partitions' next owner runs the steps that may have been
 * under way one at a time, and commits each one's name, as a `Trial`, before it starts. If that owner dies too, its
 * eviction blames the named step.
 */
import { onAbort } from "../../../../primitives/abort.ts";
import { WeftlogError } from "../../../index.ts";
import { isolate, type Isolation, QUARANTINE } from "../../handlers/quarantine.ts";
import { Semaphore } from "../../handlers/semaphore.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { Control } from "../../membership/control.ts";
import { MAX_BLAMES, type Trial } from "../../membership/group-state.ts";

export interface CrashSearchRules {
  control: Control;
  hasDeadLetter: boolean;
  /** Crashes count as attempts, so a step is given up after this many. */
  attempts: number;
  /** About how many steps a worker has under way. */
  inFlight: number;
  /** Whether a step may need later ones in order to finish, as in a buffer. Then none can be run alone. */
  mayInterlock?: boolean | undefined;
  /** Gives a seq before which every record is finished. */
  oldest(): number;
  commit(): Promise<unknown>;
}

/**
 * A step is given up after three crashes at least. At the first, no step had been named. At the second, it was alone in
 * its group, but another tenant's may have killed the process. Only at the third was it the process's one suspect.
 */
const LEAST_CRASHES = 3;
/** How long a search lasts, by the count of crashes. If it was too short, the next crash makes it longer. */
const SEARCH_MS = [2000, 8000, 32_000, 128_000];
/** The trial in a commit between two steps. Unlike an ordinary commit, it keeps the partitions' count of crashes. */
const BETWEEN_STEPS: Trial = {};

type Step<Result> = () => Result | Promise<Result>;

export class CrashError extends Error {
  override readonly name: string = "CrashError";
  readonly attempts: number;
  /** Call once the step's dead letter is made. The next step waits until then, since it may kill the process too. */
  readonly release: () => void;

  constructor(attempts: number, release: () => void) {
    super(`${attempts} workers in a row died or stalled while handling it`);
    this.attempts = attempts;
    this.release = release;
  }
}

export class CrashSearch {
  private readonly assignment: Assignment;
  private readonly rules: CrashSearchRules;
  private readonly steps: Semaphore = new Semaphore(1);
  private readonly crashes: number;
  /** The seq of the last eviction. Later records cannot have caused the crash. */
  private readonly crashedAt: number;
  private endsAtMs: number | undefined;
  private tried: number = 0;
  private running: number = 0;
  private isOver: boolean = false;
  /** Whether the last commit may still name a step, which would be blamed for a crash in whatever runs next. */
  private isNamed: boolean = false;

  private constructor(assignment: Assignment, rules: CrashSearchRules, crashes: number) {
    this.assignment = assignment;
    this.rules = rules;
    this.crashes = crashes;
    this.crashedAt = Math.max(...[...assignment.crashed.values()].map((slot) => slot.crashes.at));
    assignment.trial = BETWEEN_STEPS;
  }

  /**
   * Without dead letters a step cannot be given up, so the search begins only at the second crash. It still names the
   * step in a warning, and keeps it from running beside another tenant's last try.
   */
  static afterCrash(assignment: Assignment, rules: CrashSearchRules): CrashSearch | undefined {
    const crashes = Math.max(0, ...[...assignment.crashed.values()].map((slot) => slot.crashes.count));
    return crashes >= (rules.hasDeadLetter ? 1 : 2) ? new CrashSearch(assignment, rules, crashes) : undefined;
  }

  /** Whether steps must go through `run`. They must while any is queued, even after the search, to keep their order. */
  get isNeeded(): boolean {
    return !this.isOver || this.steps.free < 1;
  }

  /** Runs a step alone. Throws a `CrashError` if it must be given up, or `leaving`'s reason if it did not start. */
  async run<Result>(partition: number, step: string, work: Step<Result>): Promise<Result> {
    const { assignment, rules } = this;
    const permit = this.steps.acquire();
    const forget = onAbort(assignment.leaving, permit.release);
    const letNextGo = (): void => (forget(), permit.release());
    await permit.granted;
    const blames = assignment.crashed.get(partition)?.blamed?.filter((each) => each === step).length ?? 0;
    const most = rules.attempts === Infinity ? Infinity : Math.min(Math.max(rules.attempts, LEAST_CRASHES), MAX_BLAMES);
    // The timer lets the step be counted as finished first, so that the next commit has it.
    if (rules.hasDeadLetter && blames + 1 >= most) throw new CrashError(blames + 1, () => setTimeout(letNextGo));
    if (!rules.hasDeadLetter && blames > 0) this.warn(`the last died at ${step}; set deadLetter to get past it`);
    if (blames === 0 && this.hasEnded()) {
      await this.endSearch().finally(letNextGo);
      return work();
    }
    const crashes = rules.mayInterlock && blames === 0 ? 1 : this.crashes;
    // A service's crash hits all its open tenants. They cannot all wait for each other, so only the blamed steps do.
    const isSuspect = blames > 0 || (this.crashes > 1 && assignment.visit === undefined);
    const isolation = await isolate(isSuspect ? [QUARANTINE] : [], crashes, assignment.leaving);
    void isolation.ended.then(letNextGo);
    return this.runNamed({ partition, step }, isolation, work);
  }

  private async runNamed<Result>(trial: Trial, isolation: Isolation, work: Step<Result>): Promise<Result> {
    const { assignment } = this;
    try {
      this.running++;
      assignment.leaving.throwIfAborted();
      assignment.trial = trial;
      this.isNamed = true;
      await this.rules.commit();
      await this.mayStart();
      return await work();
    } finally {
      this.running--;
      if (assignment.trial === trial || this.running === 0) this.clearName();
      isolation.end();
    }
  }

  private hasEnded(): boolean {
    const { rules } = this;
    const searches = rules.hasDeadLetter ? Math.min(this.crashes, SEARCH_MS.length) : 1;
    this.endsAtMs ??= performance.now() + SEARCH_MS[searches - 1]!;
    const isSpent = this.tried++ > rules.inFlight && performance.now() > this.endsAtMs;
    const isInterlocked = !this.isOver && rules.mayInterlock === true && this.running > 0;
    if (isInterlocked && this.crashes >= LEAST_CRASHES)
      this.warn("to find a record that kills, use consumeBatch in place of a buffer");
    return (this.isOver ||= isSpent || isInterlocked || rules.oldest() > this.crashedAt);
  }

  private async endSearch(): Promise<void> {
    if (this.isNamed && !this.assignment.leaving.aborted) {
      this.isNamed = false;
      this.assignment.trial = BETWEEN_STEPS;
      await this.rules.commit();
    }
    this.clearName();
    await this.mayStart();
  }

  /** A step that outlasted its isolation may still kill, so the count of crashes is kept, to lengthen the next. */
  private clearName(): void {
    this.assignment.trial = this.isOver && this.running === 0 ? undefined : BETWEEN_STEPS;
  }

  private async mayStart(): Promise<void> {
    await this.assignment.ready();
    this.assignment.leaving.throwIfAborted();
  }

  private warn(advice: string): void {
    const { tenant, title } = this.rules.control;
    tenant.warn(new WeftlogError("internal", `${title} has lost ${this.crashes} workers in a row: ${advice}`));
  }
}
