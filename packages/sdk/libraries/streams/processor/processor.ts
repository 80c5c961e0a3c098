import type { Observable } from "rxjs";
import type { Abortable, Book, Tenant } from "../../../index.ts";
import { checkFields, checkInteger, checkName, invalid, signalOf } from "../../../internal.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { retryOf, type RetryOptions } from "../../bookkeeping/retry.ts";
import { checkedSource, Control, type ControlOptions } from "../../membership/control.ts";
import type { MemberOptions } from "../../membership/member.ts";
import { Consumer, CONSUMER_FIELDS } from "../consumer/consumer.ts";
import { checkDeadLetter } from "../consumer/dead-letters.ts";
import { decoded, deferringDecodeErrors } from "../consumer/undecodable.ts";
import { lookUp } from "./lookup.ts";
import { checkOutputBook } from "./output.ts";
import { driveRecords, type StepHandler } from "./records.ts";
import type { StepDriver, StepRules } from "./run.ts";
import { USER_SPACE } from "./step.ts";
import { processorWork } from "./work.ts";

/** The options that all kinds of processor share. */
export interface EngineOptions extends ControlOptions, MemberOptions {
  retry?: RetryOptions | undefined;
  /** How long a handler may take before its signal is aborted and the attempt fails. No limit by default. */
  timeoutMs?: number | undefined;
  /** The book for a record whose attempts have run out. Without one, the worker stops with the handler's error. */
  deadLetter?: string | undefined;
  /** A partition takes a snapshot once its changes pass both this and the size of its state. 256 KiB by default. */
  snapshotBytes?: number | undefined;
}

export interface ProcessorOptions extends EngineOptions {
  /** How many steps, each of another key, one worker has under way. 1 by default. */
  concurrency?: number | undefined;
}

export const ENGINE_FIELDS: readonly string[] = [
  ...CONSUMER_FIELDS,
  "retry",
  "timeoutMs",
  "deadLetter",
  "snapshotBytes",
];
const DEFAULT_SNAPSHOT_BYTES = 256 * 1024;

/** The base of every kind of processor. A subclass supplies the steps, as a `StepDriver`. */
export abstract class Engine<Data> extends Consumer<Data> {
  private readonly rules: StepRules;

  protected constructor(control: Control<Data>, options: EngineOptions) {
    const { timeoutMs, deadLetter, snapshotBytes = DEFAULT_SNAPSHOT_BYTES } = options;
    checkInteger("snapshotBytes", snapshotBytes, 1);
    checkDuration("timeoutMs", timeoutMs, 1);
    checkDeadLetter(control.source, deadLetter);
    if (deadLetter !== undefined) checkOutputBook("deadLetter", deadLetter);
    super(control, options);
    this.rules = { retry: retryOf(options.retry), timeoutMs, deadLetter, snapshotBytes };
  }

  /** Each subscription is a worker. `driveOf` is called for each, and what it throws goes to the error channel. */
  protected drive<Result>(driveOf: () => StepDriver<Result>): Observable<Result> {
    return this.asMember((subscriber, stop) => {
      const onResult = (result: Result): void => subscriber.next(result);
      return processorWork({ ...this.rules, control: this.control, stop, onResult }, driveOf());
    });
  }
}

/** A handle on a processor. */
export class Processor<Data, State> extends Engine<Data> {
  private readonly concurrency: number;

  constructor(source: Book<Data, never> | Tenant, name: string, options: ProcessorOptions) {
    checkFields("options", options, [...ENGINE_FIELDS, "concurrency"]);
    checkInteger("concurrency", options.concurrency, 1);
    super(new Control(deferringDecodeErrors(checkedSource(source)), "processor", name, options), options);
    this.concurrency = options.concurrency ?? 1;
  }

  /** Each subscription is a worker. A step takes effect exactly once, and its result is emitted after the commit. */
  run<Result>(handler: StepHandler<Data, State, Result>): Observable<Result> {
    return this.drive<Result>(() => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: run(handler)");
      const handle: typeof handler = (record, step) => handler(decoded(record), step);
      return (run) => driveRecords(run, handle, this.concurrency);
    });
  }

  /** The committed state of a key. It reads all of the key's partition. */
  async get(key: string, options: Abortable = {}): Promise<State | undefined> {
    checkName("label", "key", key);
    const isWanted = (space: string, each: string): boolean => space === USER_SPACE && each === key;
    return (await lookUp(this.control, key, isWanted, signalOf(options))).get(key) as State | undefined;
  }
}

// oxlint-disable-next-line typescript/no-explicit-any -- like `JSON.parse`, state has no type until it is given one
export function processor<Data = unknown, State = any>(
  source: Book<Data, never> | Tenant,
  name: string,
  options: ProcessorOptions = {},
): Processor<Data, State> {
  return new Processor(source, name, options);
}
