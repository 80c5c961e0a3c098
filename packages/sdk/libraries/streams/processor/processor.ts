import type { Observable } from "rxjs";
import type { Abortable } from "../../../index.ts";
import { checkFields, checkInteger, checkName, invalid, signalOf } from "../../../internal.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { retryOf, type RetryOptions } from "../../bookkeeping/retry.ts";
import { Control } from "../../membership/control.ts";
import { Consumer, CONSUMER_FIELDS, type ConsumerOptions, type MemberPlan } from "../consumer/consumer.ts";
import type { AllTenantsSource, Input, RecordOf, TenantSource } from "../consumer/input.ts";
import { decoded } from "../consumer/undecodable.ts";
import { lookUp } from "./lookup.ts";
import { checkOutputBook } from "./output.ts";
import { driveRecords, type StepHandler } from "./records.ts";
import type { StepDriver, StepRules } from "./run.ts";
import { type Untyped, USER_SPACE } from "./step.ts";
import { processorWork } from "./work.ts";

/** The options that all kinds of processor share. */
export interface EngineOptions extends ConsumerOptions {
  retry?: RetryOptions | undefined;
  /** How long a handler may take before its signal is aborted and the attempt fails. No limit by default. */
  timeoutMs?: number | undefined;
  /** A partition takes a snapshot once its changes pass both this and the size of its state. 256 KiB by default. */
  snapshotBytes?: number | undefined;
  /** Across tenants: how many steps one worker has under way, in all. 16 by default. */
  concurrency?: number | undefined;
}

export interface ProcessorOptions extends EngineOptions {
  /** How many steps, each of another key, one worker has under way. By default 1 for each tenant, and 16 in all. */
  concurrency?: number | undefined;
}

export const ENGINE_FIELDS: readonly string[] = [
  ...CONSUMER_FIELDS,
  "retry",
  "timeoutMs",
  "concurrency",
  "snapshotBytes",
];
const DEFAULT_SNAPSHOT_BYTES = 256 * 1024;
const DEFAULT_POOL_CONCURRENCY = 16;

/** The base of every kind of processor. A subclass supplies the steps, as a `StepDriver`. */
export abstract class Engine<Data, Across extends boolean> extends Consumer<Data, Across> {
  private readonly rules: StepRules;
  private readonly poolConcurrency: number;

  protected constructor(input: Input<Data>, name: string, options: EngineOptions, fixed?: Record<string, unknown>) {
    const { timeoutMs, deadLetter, concurrency, snapshotBytes = DEFAULT_SNAPSHOT_BYTES } = options;
    super(input, "processor", name, options, fixed);
    checkInteger("snapshotBytes", snapshotBytes, 1);
    checkInteger("concurrency", concurrency, 1);
    checkDuration("timeoutMs", timeoutMs, 1);
    if (deadLetter !== undefined) checkOutputBook("deadLetter", deadLetter);
    if (fixed !== undefined && concurrency !== undefined && this.target instanceof Control) {
      throw invalid("concurrency", "is only for work across tenants here, since one tenant's steps run in order");
    }
    this.rules = { retry: retryOf(options.retry), timeoutMs, deadLetter, snapshotBytes };
    this.poolConcurrency = concurrency ?? DEFAULT_POOL_CONCURRENCY;
  }

  /** Each subscription is a worker. `driveOf` is called for each, and what it throws goes to the error channel. */
  protected drive<Result>(driveOf: () => StepDriver<Result>): Observable<Result> {
    return this.asMember((subscriber) => {
      const onResult = (result: Result): void => subscriber.next(result);
      const drive = driveOf();
      const workOf: MemberPlan<Data>["workOf"] = (control, stop) =>
        processorWork({ control, stop, onResult, ...this.rules }, drive);
      return { workOf, concurrency: this.poolConcurrency };
    });
  }
}

/** A handle on a processor. */
export class Processor<Data, State, Across extends boolean = false> extends Engine<Data, Across> {
  private readonly concurrency: number;

  constructor(source: TenantSource<Data> | AllTenantsSource<Data>, name: string, options: ProcessorOptions) {
    checkFields("options", options, ENGINE_FIELDS);
    super(source, name, options);
    this.concurrency = options.tenantConcurrency ?? options.concurrency ?? 1;
  }

  /** Each subscription is a worker. A step takes effect exactly once, and its result is emitted after the commit. */
  run<Result>(handler: StepHandler<Data, State, Result, RecordOf<Data, Across>>): Observable<Result> {
    return this.drive<Result>(() => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: run(handler)");
      const handle: StepHandler<Data, State, Result> = (record, step) =>
        handler(decoded(record) as RecordOf<Data, Across>, step);
      return (run) => driveRecords(run, handle, this.concurrency);
    });
  }

  /** The committed state of a key. It reads all of the key's partition. */
  async get(key: string, options: Abortable = {}): Promise<State | undefined> {
    checkName("label", "key", key);
    const isWanted = (space: string, each: string): boolean => space === USER_SPACE && each === key;
    return (await lookUp(this.ofOneTenant("get"), key, isWanted, signalOf(options))).get(key) as State | undefined;
  }
}

export function processor<Data = unknown, State = Untyped>(
  source: AllTenantsSource<Data>,
  name: string,
  options?: ProcessorOptions,
): Processor<Data, State, true>;
export function processor<Data = unknown, State = Untyped>(
  source: TenantSource<Data>,
  name: string,
  options?: ProcessorOptions,
): Processor<Data, State>;
export function processor<Data, State>(
  source: TenantSource<Data> | AllTenantsSource<Data>,
  name: string,
  options: ProcessorOptions = {},
): Processor<Data, State, boolean> {
  return new Processor(source, name, options);
}
