import type { Observable } from "rxjs";
import type { Abortable, Eventually, Handler, LogRecord } from "../../../index.ts";
import { checkFields, checkInteger, invalid, REWIND_TAG, signalOf } from "../../../internal.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { DEFAULT_LEASE_MS, STOP_TIMEOUT_MS } from "../../bookkeeping/leases.ts";
import { type Retry, retryOf, type RetryOptions, retryOutages } from "../../bookkeeping/retry.ts";
import { ControlBook } from "../../membership/control-book.ts";
import { Control, type ControlSettings, selectionOf } from "../../membership/control.ts";
import { Consumer, CONSUMER_FIELDS, type ConsumerOptions, type MemberPlan } from "../consumer/consumer.ts";
import type { AllTenantsSource, RecordOf, TenantSource } from "../consumer/input.ts";
import { type BatchHandler, type BatchOptions, BatchRunner } from "./batch-runner.ts";
import { delivering, type Delivery, type DeliveryOptions, DeliveryRunner } from "./delivery-runner.ts";
import { type ConsumeMode, GroupWork } from "./group-work.ts";
import { KeyOrderedRunner } from "./key-ordered-runner.ts";

export interface GroupOptions extends ConsumerOptions {
  /** How many records, each of another key, a member of `consume` handles at once, in all tenants. 16 by default. */
  concurrency?: number | undefined;
  /** The pause between commits, and so about how much work a crash repeats. 100 by default. */
  commitMs?: number | undefined;
  retry?: RetryOptions | undefined;
  /** How long a handler may take before the attempt fails. No limit by default. */
  timeoutMs?: number | undefined;
}

/** Give either `after` or `since`. */
export interface RewindOptions extends Abortable {
  /** A seq, or 0 for the oldest record kept. */
  after?: number | undefined;
  /** A date, RFC 3339 text, or milliseconds since 1970. Records of this time count. */
  since?: Date | string | number | undefined;
}

const GROUP_FIELDS = [...CONSUMER_FIELDS, "concurrency", "commitMs", "retry", "timeoutMs"];
const DEFAULT_CONCURRENCY = 16;

/** A handle on a consumer group. */
export class ConsumerGroup<Data = unknown, Across extends boolean = false> extends Consumer<Data, Across> {
  private readonly options: GroupOptions;
  private readonly retry: Retry;

  constructor(source: TenantSource<Data> | AllTenantsSource<Data>, name: string, options: GroupOptions) {
    checkFields("options", options, GROUP_FIELDS);
    super(source, "group", name, options);
    this.options = { ...options };
    this.retry = retryOf(options.retry);
    checkInteger("concurrency", options.concurrency, 1);
    checkDuration("commitMs", options.commitMs, 1);
    checkDuration("timeoutMs", options.timeoutMs, 1);
  }

  /** Each subscription is a member. A record is committed once its handler has ended, and the result is emitted. */
  consume<Result>(
    handler: (record: RecordOf<Data, Across>, signal: AbortSignal) => Eventually<Result>,
  ): Observable<Result> {
    return this.observe<Result>((emit) => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: consume(handler)");
      const { concurrency = DEFAULT_CONCURRENCY } = this.options;
      const runnerOf: ConsumeMode<Data>["runnerOf"] = (host, attempts) => {
        const plan = { concurrency, handler: attempts.observed(handler as Handler<Data, Result>), emit };
        return new KeyOrderedRunner(plan, host, attempts);
      };
      return { inFlight: concurrency, concurrency, runnerOf };
    });
  }

  /**
   * As `consume`, for one batch at a time, in the order of the log. Each is committed before its result is emitted.
   * Across tenants, a batch has one tenant's records, and `concurrency` tenants have one under way.
   */
  consumeBatch<Result>(
    handler: BatchHandler<Data, Result, RecordOf<Data, Across>>,
    options: BatchOptions = {},
  ): Observable<Result> {
    return this.observe<Result>((emit) => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: consumeBatch(handler, options)");
      checkFields("options", options, ["maxRecords", "maxWaitMs"]);
      const { maxRecords = 100, maxWaitMs = 100 } = options;
      checkInteger("maxRecords", maxRecords, 1);
      checkDuration("maxWaitMs", maxWaitMs, 0);
      const runnerOf: ConsumeMode<Data>["runnerOf"] = (host, attempts) => {
        // Each attempt gets a list of its own, since a handler may change it.
        const handlerOf = (batch: LogRecord<Data>[]): Handler<Data, Result> =>
          attempts.observed((_first, signal) => handler([...batch] as RecordOf<Data, Across>[], signal));
        return new BatchRunner({ maxRecords, maxWaitMs, handlerOf, emit }, host, attempts);
      };
      return { inFlight: maxRecords, concurrency: this.options.concurrency ?? DEFAULT_CONCURRENCY, runnerOf };
    });
  }

  /** Each subscription is a member. It emits records in the log's order, and commits those that are acknowledged. */
  deliveries(options: DeliveryOptions = {}): Observable<Delivery<Data, RecordOf<Data, Across>>> {
    return this.observe<Delivery<Data, RecordOf<Data, Across>>>((emit) => {
      checkFields("options", options, ["maxUnacked"]);
      const { maxUnacked = 1000 } = options;
      checkInteger("maxUnacked", maxUnacked, 1);
      const handler = delivering(emit as (delivery: Delivery<Data>) => void);
      const runnerOf: ConsumeMode<Data>["runnerOf"] = (host, attempts) =>
        new DeliveryRunner(maxUnacked, attempts.observed(handler), host, attempts);
      // A delivery may wait long in the pipe and still succeed, so it has no time limit.
      return { inFlight: 1, concurrency: maxUnacked, mayInterlock: true, timeoutMs: undefined, runnerOf };
    });
  }

  /** Makes the group unless it exists, as its first member would. Use it to `rewind` a group before it starts. */
  async create(options: Abortable = {}): Promise<void> {
    await this.target.open(signalOf(options));
  }

  /**
   * Sets every partition's cursor, back or forward. Members that are running drop their work and go on from there.
   * Across tenants it does so in each tenant that has records, and gives how many those were.
   */
  async rewind(options: RewindOptions): Promise<Across extends true ? { tenants: number } : { cursor: number }> {
    checkFields("options", options, ["after", "since", "signal"]);
    const { after, since, signal } = options;
    if ((after === undefined) === (since === undefined)) throw invalid("after", "or since is needed, but not both");
    checkInteger("after", after, 0);
    const { target } = this;
    if (target instanceof Control) return { cursor: await rewind(target, await target.get(signal), options) } as never;
    if (after) await target.requireOneLog("after", signal);
    const rewindIn = async (control: Control<Data>): Promise<number> =>
      rewind(control, await control.open(signal), options);
    return { tenants: await target.inEachTenant(rewindIn, signal) } as never;
  }

  /** `modeOf` is called for each subscription, and what it throws goes to the error channel. */
  private observe<Value>(modeOf: (emit: (value: Value) => void) => ConsumeMode<Data>): Observable<Value> {
    const { retry, name } = this;
    const { commitMs = 100, leaseMs = DEFAULT_LEASE_MS, timeoutMs, deadLetter } = this.options;
    const times = { commitMs, timeoutMs, idleCommitMs: leaseMs, graceMs: Math.min(leaseMs, STOP_TIMEOUT_MS) };
    return this.asMember((subscriber) => {
      const rules = { ...times, ...modeOf((value) => subscriber.next(value)), name, retry };
      const workOf: MemberPlan<Data>["workOf"] = (control, stop) => async (assignment) => {
        const deadLetters = deadLetter === undefined ? undefined : control.tenant.book(deadLetter);
        try {
          // A service makes the book at a tenant's first dead letter, since most tenants never have one.
          if (deadLetters && !assignment.visit)
            await retryOutages(assignment.leaving, () => ensureBook(deadLetters, assignment.leaving));
        } catch (error) {
          if (!assignment.leaving.aborted) throw error;
        }
        if (!assignment.leaving.aborted)
          await new GroupWork(assignment, { control, stop, deadLetters, ...rules }).run();
      };
      return { workOf, concurrency: rules.concurrency, mayInterlock: rules.mayInterlock };
    });
  }
}

async function rewind(control: Control, settings: ControlSettings, options: RewindOptions): Promise<number> {
  const cursor = await cursorFor(control, settings, options);
  const log = await ControlBook.read(control, settings, options.signal);
  await log.append({ type: "rewind", cursor }, [], options.signal, REWIND_TAG);
  return cursor;
}

async function cursorFor(
  { source }: Control,
  settings: ControlSettings,
  { after, since, signal }: RewindOptions,
): Promise<number> {
  // The read also refuses a seq that was trimmed, or that lies past the log's end.
  const options = { ...selectionOf(settings), after, since, limit: 1, linearizable: true, signal };
  for await (const page of source.pages(options)) {
    if (after !== undefined) break;
    if (page.records[0] !== undefined) return page.records[0].seq - 1;
    if (!page.more) return page.position;
  }
  return after ?? 0;
}

export function consumerGroup<Data = unknown>(
  source: AllTenantsSource<Data>,
  name: string,
  options?: GroupOptions,
): ConsumerGroup<Data, true>;
export function consumerGroup<Data = unknown>(
  source: TenantSource<Data>,
  name: string,
  options?: GroupOptions,
): ConsumerGroup<Data>;
export function consumerGroup<Data>(
  source: TenantSource<Data> | AllTenantsSource<Data>,
  name: string,
  options: GroupOptions = {},
): ConsumerGroup<Data, boolean> {
  return new ConsumerGroup(source, name, options);
}
