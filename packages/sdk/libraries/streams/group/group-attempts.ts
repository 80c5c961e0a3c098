import { pause } from "../../../../primitives/abort.ts";
import { retryDelayMs } from "../../../../primitives/backoff.ts";
import { type Book, type Eventually, type Handler, type LogRecord, partitionOf } from "../../../index.ts";
import { resultOf } from "../../../internal.ts";
import { hasCode, persist, type Retry } from "../../bookkeeping/backoff.ts";
import { timeLimited } from "../../handlers/time-limit.ts";
import { copyOf, deadLetterOf } from "../membership/dead-letters.ts";
import type { Share } from "../membership/share.ts";
import { CrashError, type Trials } from "../membership/trials.ts";
import { decoded } from "../membership/undecodable.ts";
import type { Pace } from "./runner.ts";

export interface AttemptRules {
  /** The group's name, which goes into its dead letters. */
  name: string;
  retry: Retry;
  timeoutMs: number | undefined;
  deadLetters: Book | undefined;
}

interface AttemptContext {
  share: Share;
  pace: Pace;
  /** The signal that handlers are given. */
  signal: AbortSignal;
  trials: Trials | undefined;
  /** Ends the member. */
  fail(error: unknown): void;
}

export interface Failed {
  error: unknown;
  attempts: number;
}

/** `undefined` where the record is left to the next share. */
export type Ending<Result> = { result: Result } | Failed | undefined;

/** How a group calls a handler, tries it again, and gives a record up. */
export class Attempts<Data> {
  readonly signal: AbortSignal;
  readonly rules: AttemptRules;
  private readonly context: AttemptContext;

  constructor(rules: AttemptRules, context: AttemptContext) {
    this.rules = rules;
    this.context = context;
    this.signal = context.signal;
  }

  /** Whether records are being run one at a time, after a crash. */
  get isTrying(): boolean {
    return this.context.trials?.isNeeded === true;
  }

  call<Result>(record: LogRecord<Data>, handler: Handler<Data, Result>): Eventually<Result> {
    if (!this.isTrying) return this.limited(record, handler);
    const { trials, share } = this.context;
    const work = (): Result | Promise<Result> => resultOf(this.limited(record, handler), this);
    return trials!.run(partitionOf(record, share.of), `seq ${record.seq}`, work);
  }

  /** Goes on after a first attempt has failed, up to `most` in all. */
  async retry<Result>(
    record: LogRecord<Data>,
    handler: Handler<Data, Result>,
    firstError: unknown,
    most: number = this.rules.retry.attempts,
  ): Promise<Ending<Result>> {
    const { pace, share } = this.context;
    let error = firstError;
    for (let attempts = 1; !this.signal.aborted; attempts++) {
      if (share.leaving.aborted && error === share.leaving.reason) break;
      if (error instanceof CrashError) return { error, attempts: error.attempts };
      if (attempts >= most) return { error, attempts };
      await pause(retryDelayMs(this.rules.retry, attempts), pace.over).catch(() => {});
      while (!pace.mayStart() && !pace.isOver()) await pace.ready();
      if (pace.isOver()) break;
      try {
        return { result: await resultOf(this.call(record, handler), this) };
      } catch (next) {
        error = next;
      }
    }
    return undefined;
  }

  /** As `retry` and then `giveUp`. Gives whether the record is done with, and never rejects. */
  async recover<Result>(
    record: LogRecord<Data>,
    handler: Handler<Data, Result>,
    error: unknown,
    emit: (result: Result) => void,
  ): Promise<boolean> {
    const ending = await this.retry(record, handler, error);
    if (ending === undefined) return false;
    if ("error" in ending) return this.giveUp(record, ending);
    emit(ending.result);
    return true;
  }

  /**
   * Gives false if the member must end instead. The letter is durable before the record counts as finished, so a crash
   * can repeat it but not lose it.
   */
  async giveUp(record: LogRecord<Data>, { error, attempts }: Failed): Promise<boolean> {
    const { deadLetters, name } = this.rules;
    const signal = this.context.share.lost;
    try {
      if (deadLetters === undefined) throw error;
      await persist(signal, () =>
        deadLetters.append(deadLetterOf(record, name, error, attempts), { signal }).catch((refusal: unknown) => {
          // The record's own headers leave no room for the cause.
          if (!hasCode(refusal, "too_large")) throw refusal;
          return deadLetters.append(copyOf(record), { signal });
        }),
      );
      return true;
    } catch (cause) {
      this.context.fail(cause);
      return false;
    } finally {
      if (error instanceof CrashError) error.letGo();
    }
  }

  private limited<Result>(record: LogRecord<Data>, handler: Handler<Data, Result>): Eventually<Result> {
    const { timeoutMs } = this.rules;
    if (timeoutMs === undefined) return handler(decoded(record), this.signal);
    return timeLimited(timeoutMs, this.signal, (signal) => handler(decoded(record), signal));
  }
}
