/**
 * Finds a step that kills its process. After a crash, the next owner of the partitions runs what may have been under way
 * one step at a time, and commits each step's name before it starts. If it dies too, its eviction blames that step.
 */
import { QUARANTINE, takeTurn } from "../handlers/quarantine.ts";
import { Slots } from "../handlers/slots.ts";
import { WeftlogError } from "../index.ts";
import type { Control } from "./control.ts";
import type { Share } from "./share.ts";

export interface TrialRules {
  control: Control;
  hasDeadLetter: boolean;
  /** Crashes count as attempts, so a step is given up after this many. */
  attempts: number;
  /** About how many steps a worker has under way. */
  inFlight: number;
  /** A step may need later ones in order to finish, as in a buffer. Then none can be tried alone. */
  mayInterlock?: boolean | undefined;
  /** No record before this seq is unfinished. */
  oldest(): number;
  commit(): Promise<unknown>;
}

/** The first crash names no step. The second may be a neighbour's in the same process. The third is in quarantine. */
const LEAST_CRASHES = 3;
/** A search that ended too soon leads to another crash, and the next search is longer. */
const SEARCH_MS = [2000, 8000, 32_000, 128_000];

export class CrashError extends Error {
  override readonly name: string = "CrashError";
  readonly attempts: number;

  constructor(attempts: number) {
    super(`${attempts} workers in a row died or stalled while handling it`);
    this.attempts = attempts;
  }
}

export class Trials {
  private readonly share: Share;
  private readonly rules: TrialRules;
  private readonly line: Slots = new Slots(1);
  private readonly crashes: number;
  /** Later records cannot have caused the crash. */
  private readonly crashedAt: number;
  private endsAtMs: number | undefined;
  private tried: number = 0;
  private running: number = 0;
  private isOver: boolean = false;

  private constructor(share: Share, rules: TrialRules, crashes: number) {
    this.share = share;
    this.rules = rules;
    this.crashes = crashes;
    this.crashedAt = Math.max(...[...share.crashed.values()].map((slot) => slot.crashes!.at));
    share.trial = {};
  }

  static afterCrash(share: Share, rules: TrialRules): Trials | undefined {
    const count = Math.max(0, ...[...share.crashed.values()].map(({ crashes }) => crashes!.count));
    if (rules.hasDeadLetter) return count === 0 ? undefined : new Trials(share, rules, count);
    // With nowhere to put a record that kills, finding it would not help.
    const { tenant, title } = rules.control;
    const message = `${title} has lost ${count} workers in a row. If a record kills them, set deadLetter to get past it`;
    if (count >= LEAST_CRASHES) tenant.warn(new WeftlogError("internal", message));
    return undefined;
  }

  /** Whether steps must go through `run`. Those in line come first, also once the search is over. */
  get isNeeded(): boolean {
    return !this.isOver || this.line.free < 1;
  }

  /** Throws a `CrashError` for a step that is to be given up, and the reason of `leaving` for one that did not start. */
  async run<Result>(partition: number, step: string, work: () => Result | Promise<Result>): Promise<Result> {
    const { share, rules } = this;
    const { blamed } = share.crashed.get(partition) ?? {};
    const blames = blamed?.step === step ? blamed.count : 0;
    if (blames + 1 >= Math.max(rules.attempts, LEAST_CRASHES)) throw new CrashError(blames + 1);
    const quarantine = blames > 0 ? await takeTurn(QUARANTINE, blames, share.leaving) : undefined;
    const turn = await takeTurn(this.line, this.crashes, share.leaving);
    if (blames === 0 && this.hasEnded()) {
      this.name(undefined);
      turn.end();
      share.leaving.throwIfAborted();
      return work();
    }
    const trial = { partition, step };
    try {
      this.running++;
      share.leaving.throwIfAborted();
      this.name(trial);
      await rules.commit();
      while (!share.mayStart() && !share.leaving.aborted) await share.ready();
      share.leaving.throwIfAborted();
      return await work();
    } finally {
      this.running--;
      if (share.trial === trial || this.running === 0) this.name(undefined);
      turn.end();
      quarantine?.end();
    }
  }

  private hasEnded(): boolean {
    const { rules } = this;
    this.endsAtMs ??= performance.now() + SEARCH_MS[Math.min(this.crashes, SEARCH_MS.length) - 1]!;
    const isSpent = ++this.tried > 2 * rules.inFlight && performance.now() > this.endsAtMs;
    const isInterlocked = rules.mayInterlock === true && this.running > 0;
    return (this.isOver ||= isSpent || isInterlocked || rules.oldest() > this.crashedAt);
  }

  /** An ordinary commit clears the count of crashes, so there is none while a step that outlasted its turn may yet kill. */
  private name(trial: Share["trial"]): void {
    this.share.trial = trial ?? (this.isOver && this.running === 0 ? undefined : {});
  }
}
