import type { Observable } from "rxjs";
import type { Abortable, Book, Handler, LogRecord, Tenant } from "../../../index.ts";
import { checkFields, checkInteger, invalid, observed, signalOf } from "../../../internal.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { DEFAULT_LEASE_MS, STOP_TIMEOUT_MS } from "../../bookkeeping/leases.ts";
import { type Retry, retryOf, type RetryOptions, retryOutages } from "../../bookkeeping/retry.ts";
import { ControlBook } from "../../membership/control-book.ts";
import {
  checkedSource,
  Control,
  type ControlOptions,
  type ControlSettings,
  selectionOf,
} from "../../membership/control.ts";
import type { MemberOptions } from "../../membership/member.ts";
import { Consumer, CONSUMER_FIELDS } from "../consumer/consumer.ts";
import { checkDeadLetter } from "../consumer/dead-letters.ts";
import { deferringDecodeErrors } from "../consumer/undecodable.ts";
import { type BatchHandler, type BatchOptions, BatchRunner } from "./batch-runner.ts";
import { delivering, type Delivery, type DeliveryOptions, DeliveryRunner } from "./delivery-runner.ts";
import { type ConsumeMode, GroupWork } from "./group-work.ts";
import { KeyOrderedRunner } from "./key-ordered-runner.ts";

export interface GroupOptions extends ControlOptions, MemberOptions {
  /** How many records, each of another key, a member of `consume` handles at once. 16 by default. */
  concurrency?: number | undefined;
  /** The pause between commits, and so about how much work a crash repeats. 100 by default. */
  commitMs?: number | undefined;
  retry?: RetryOptions | undefined;
  /** How long a handler may take before the attempt fails. No limit by default. */
  timeoutMs?: number | undefined;
  /** The book for a record whose attempts have run out. Without one, the member stops with the handler's error. */
  deadLetter?: string | undefined;
}

/** Give either `after` or `since`. */
export interface RewindOptions extends Abortable {
  /** A seq, or 0 for the oldest record kept. */
  after?: number | undefined;
  /** A date, RFC 3339 text, or milliseconds since 1970. Records of this time count. */
  since?: Date | string | number | undefined;
}

const GROUP_FIELDS = [...CONSUMER_FIELDS, "concurrency", "commitMs", "retry", "timeoutMs", "deadLetter"];

/** A handle on a consumer group. */
export class ConsumerGroup<Data = unknown> extends Consumer<Data> {
  private readonly options: GroupOptions;
  private readonly retry: Retry;

  constructor(source: Book<Data, never> | Tenant, name: string, options: GroupOptions) {
    checkFields("options", options, GROUP_FIELDS);
    super(new Control(deferringDecodeErrors(checkedSource(source)), "group", name, options), options);
    this.options = { ...options };
    this.retry = retryOf(options.retry);
    checkInteger("concurrency", options.concurrency, 1);
    checkDuration("commitMs", options.commitMs, 1);
    checkDuration("timeoutMs", options.timeoutMs, 1);
    checkDeadLetter(source, options.deadLetter);
  }

  /** Each subscription is a member. A record is committed once its handler has ended, and the result is emitted. */
  consume<Result>(handler: Handler<Data, Result>): Observable<Result> {
    return this.observe<Result>((emit) => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: consume(handler)");
      const { concurrency = 16 } = this.options;
      const plan = { concurrency, handler: this.observed(handler), emit };
      return { inFlight: concurrency, runnerOf: (host, attempts) => new KeyOrderedRunner(plan, host, attempts) };
    });
  }

  /** As `consume`, for one batch at a time, in the order of the log. Each is committed before its result is emitted. */
  consumeBatch<Result>(handler: BatchHandler<Data, Result>, options: BatchOptions = {}): Observable<Result> {
    return this.observe<Result>((emit) => {
      if (typeof handler !== "function") throw invalid("handler", "must be a function: consumeBatch(handler, options)");
      checkFields("options", options, ["maxRecords", "maxWaitMs"]);
      const { maxRecords = 100, maxWaitMs = 100 } = options;
      checkInteger("maxRecords", maxRecords, 1);
      checkDuration("maxWaitMs", maxWaitMs, 0);
      // Each attempt gets a list of its own, since a handler may change it.
      const handlerOf = (batch: LogRecord<Data>[]): Handler<Data, Result> =>
        this.observed((_first, signal) => handler([...batch], signal));
      const plan = { maxRecords, maxWaitMs, handlerOf, emit };
      return { inFlight: maxRecords, runnerOf: (host, attempts) => new BatchRunner(plan, host, attempts) };
    });
  }

  /** Each subscription is a member. It emits records in the log's order, and commits those that are acknowledged. */
  deliveries(options: DeliveryOptions = {}): Observable<Delivery<Data>> {
    return this.observe<Delivery<Data>>((emit) => {
      checkFields("options", options, ["maxUnacked"]);
      const { maxUnacked = 1000 } = options;
      checkInteger("maxUnacked", maxUnacked, 1);
      const handler = this.observed(delivering(emit));
      const runnerOf: ConsumeMode<Data>["runnerOf"] = (host, attempts) =>
        new DeliveryRunner(maxUnacked, handler, host, attempts);
      // A delivery may wait long in the pipe and still succeed, so it has no time limit.
      return { inFlight: 1, mayInterlock: true, timeoutMs: undefined, runnerOf };
    });
  }

  /** Makes the group unless it exists, as its first member would. Use it to `rewind` a group before it starts. */
  async create(options: Abortable = {}): Promise<void> {
    await this.control.open(signalOf(options));
  }

  /** Sets every partition's cursor, back or forward. Members that are running drop their work and go on from there. */
  async rewind(options: RewindOptions): Promise<{ cursor: number }> {
    checkFields("options", options, ["after", "since", "signal"]);
    const { after, since, signal } = options;
    if ((after === undefined) === (since === undefined)) throw invalid("after", "or since is needed, but not both");
    checkInteger("after", after, 0);
    const { control } = this;
    const settings = await control.get(signal);
    const cursor = await this.cursorFor(settings, options);
    const log = await ControlBook.read(control, settings, signal);
    await log.append({ type: "rewind", cursor }, [], signal);
    return { cursor };
  }

  /** `modeOf` is called for each subscription, and what it throws goes to the error channel. */
  private observe<Value>(modeOf: (emit: (value: Value) => void) => ConsumeMode<Data>): Observable<Value> {
    const { control, retry, name } = this;
    const { commitMs = 100, leaseMs = DEFAULT_LEASE_MS, timeoutMs, deadLetter } = this.options;
    const times = { commitMs, timeoutMs, idleCommitMs: leaseMs, graceMs: Math.min(leaseMs, STOP_TIMEOUT_MS) };
    const deadLetters = deadLetter === undefined ? undefined : control.tenant.book(deadLetter);
    return this.asMember((subscriber, stop) => {
      const mode = modeOf((value) => subscriber.next(value));
      const plan = { ...times, ...mode, control, name, stop, retry, deadLetters };
      return async (assignment) => {
        try {
          if (deadLetters) await retryOutages(assignment.leaving, () => ensureBook(deadLetters, assignment.leaving));
        } catch (error) {
          if (!assignment.leaving.aborted) throw error;
        }
        if (!assignment.leaving.aborted) await new GroupWork(assignment, plan).run();
      };
    });
  }

  private observed<Result>(handler: Handler<Data, Result>): Handler<Data, Result> {
    return observed(handler, this.control.tenant.name, this.name);
  }

  private async cursorFor(settings: ControlSettings, { after, since, signal }: RewindOptions): Promise<number> {
    const { source } = this.control;
    // The read also refuses a seq that was trimmed, or that lies past the log's end.
    const options = { ...selectionOf(settings), after, since, limit: 1, linearizable: true, signal };
    for await (const page of source.pages(options)) {
      if (after !== undefined) break;
      if (page.records[0] !== undefined) return page.records[0].seq - 1;
      if (!page.more) return page.position;
    }
    return after ?? 0;
  }
}

export function consumerGroup<Data = unknown>(
  source: Book<Data, never> | Tenant,
  name: string,
  options: GroupOptions = {},
): ConsumerGroup<Data> {
  return new ConsumerGroup(source, name, options);
}
