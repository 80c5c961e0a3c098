import { pause } from "../../../../primitives/abort.ts";
import { retryDelayMs } from "../../../../primitives/backoff.ts";
import { type Book, type Eventually, type Handler, type LogRecord, partitionOf } from "../../../index.ts";
import { hasCode, observed, resultOf } from "../../../internal.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { type Retry, retryOutages } from "../../bookkeeping/retry.ts";
import { timeLimited } from "../../handlers/time-limit.ts";
import type { Assignment } from "../../membership/assignment.ts";
import { CrashError, type CrashSearch } from "../consumer/crash-search.ts";
import { copyOf, deadLetterOf } from "../consumer/dead-letters.ts";
import { decoded } from "../consumer/undecodable.ts";
import type { RunnerHost } from "./runner.ts";

export interface AttemptRules {
  /** The group's name, which goes into its dead letters. */
  name: string;
  retry: Retry;
  timeoutMs: number | undefined;
  deadLetters: Book | undefined;
}

interface AttemptContext {
  assignment: Assignment;
  host: RunnerHost;
  /** The signal that handlers are given. */
  signal: AbortSignal;
  crashSearch: CrashSearch | undefined;
  /** Stops the member with this error. */
  fail(error: unknown): void;
}

export interface Failed {
  error: unknown;
  attempts: number;
}

/** `undefined` if the assignment ended first, so that the record is left for the partition's next owner. */
export type AttemptResult<Result> = { result: Result } | Failed | undefined;

/** How a group calls a handler, tries it again, and gives a record up. */
export class GroupAttempts<Data> {
  readonly signal: AbortSignal;
  readonly rules: AttemptRules;
  private readonly context: AttemptContext;

  constructor(rules: AttemptRules, context: AttemptContext) {
    this.rules = rules;
    this.context = context;
    this.signal = context.signal;
  }

  /** Whether records are being run one at a time, after a crash. */
  get isSearching(): boolean {
    return this.context.crashSearch?.isNeeded === true;
  }

  /** Wraps a handler in the group's telemetry. */
  observed<Result>(handler: Handler<Data, Result>): Handler<Data, Result> {
    return observed(handler, this.context.assignment.log.book.tenant.name, this.rules.name);
  }

  call<Result>(record: LogRecord<Data>, handler: Handler<Data, Result>): Eventually<Result> {
    const { crashSearch, assignment } = this.context;
    if (!crashSearch?.isNeeded && assignment.visit === undefined) return this.limited(record, handler);
    const work = (): Result | Promise<Result> => assignment.inSlot(() => resultOf(this.limited(record, handler), this));
    if (!crashSearch?.isNeeded) return work();
    return crashSearch.run(partitionOf(record, assignment.of), `seq ${record.seq}`, work);
  }

  /** Retries after the first attempt has failed, up to `most` attempts in all. */
  async retry<Result>(
    record: LogRecord<Data>,
    handler: Handler<Data, Result>,
    firstError: unknown,
    most: number = this.rules.retry.attempts,
  ): Promise<AttemptResult<Result>> {
    const { host, assignment } = this.context;
    let error = firstError;
    for (let attempts = 1; !this.signal.aborted; attempts++) {
      if (assignment.leaving.aborted && error === assignment.leaving.reason) break;
      if (error instanceof CrashError) return { error, attempts: error.attempts };
      if (attempts >= most) return { error, attempts };
      await pause(retryDelayMs(this.rules.retry, attempts), host.over).catch(() => {});
      while (!host.mayStart() && !host.isOver()) await host.ready();
      if (host.isOver()) break;
      try {
        return { result: await resultOf(this.call(record, handler), this) };
      } catch (next) {
        error = next;
      }
    }
    return undefined;
  }

  /** Calls `retry`, then `giveUp` if need be. Gives whether the record is finished, and never rejects. */
  async recover<Result>(
    record: LogRecord<Data>,
    handler: Handler<Data, Result>,
    error: unknown,
    emit: (result: Result) => void,
  ): Promise<boolean> {
    const outcome = await this.retry(record, handler, error);
    if (outcome === undefined) return false;
    if ("error" in outcome) return this.giveUp(record, outcome);
    emit(outcome.result);
    return true;
  }

  /**
   * Writes the record's dead letter, or stops the member and gives false. The letter is durable before the record
   * counts as finished, so a crash can repeat it but not lose it.
   */
  async giveUp(record: LogRecord<Data>, { error, attempts }: Failed): Promise<boolean> {
    const { deadLetters, name } = this.rules;
    const signal = this.context.assignment.lost;
    try {
      if (deadLetters === undefined) throw error;
      if (this.context.assignment.visit) await retryOutages(signal, () => ensureBook(deadLetters, signal));
      await retryOutages(signal, () =>
        deadLetters.append(deadLetterOf(record, name, error, attempts), { signal }).catch((refusal: unknown) => {
          // The record's own headers leave no space for those that give the cause, so it goes without them.
          if (!hasCode(refusal, "too_large")) throw refusal;
          return deadLetters.append(copyOf(record), { signal });
        }),
      );
      return true;
    } catch (cause) {
      this.context.fail(cause);
      return false;
    } finally {
      if (error instanceof CrashError) error.release();
    }
  }

  private limited<Result>(record: LogRecord<Data>, handler: Handler<Data, Result>): Eventually<Result> {
    const { timeoutMs } = this.rules;
    if (timeoutMs === undefined) return handler(decoded(record), this.signal);
    return timeLimited(timeoutMs, this.signal, (signal) => handler(decoded(record), signal));
  }
}
