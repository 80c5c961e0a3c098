import { isObservable, Observable, Subject, type Subscriber, takeUntil } from "rxjs";
import { onAbort } from "../../../../primitives/abort.ts";
import { type Abortable, type Appended, type Book, type NewRecord, type Tenant, WeftlogError } from "../../../index.ts";
import { checkFields, checkInteger, invalid } from "../../../internal.ts";

const DEFAULT_MAX_PENDING = 100_000;

export interface SinkOptions<Item = unknown> extends Abortable {
  /** The most appends that may be unanswered. 100,000 by default. */
  maxPending?: number | undefined;
  /** Given each item that an Observable emits past the bound, which is then left out. Without it the sink fails. */
  onOverflow?: ((item: Item) => void) | undefined;
}

/** Each item is one atomic append, of a record or an array of records. */
export type Sink<Item> = (source: Observable<Item> | Iterable<Item> | AsyncIterable<Item>) => Observable<Appended>;

type OneOrMore<Item> = Item | readonly Item[];
type BookItem<Data> = OneOrMore<NewRecord<Data>>;
type TenantItem = OneOrMore<NewRecord & { book: string }>;

interface Target<Item> extends Pick<Book, "room"> {
  append(item: Item): Promise<Appended>;
}

/** An operator that appends what its source gives, and emits each result, in order, once it is durable. */
export function sink<Data, Input = Data>(
  book: Book<Data, Input>,
  options?: SinkOptions<BookItem<Input>>,
): Sink<BookItem<Input>>;
export function sink(tenant: Tenant, options?: SinkOptions<TenantItem>): Sink<TenantItem>;
export function sink<Item>(target: Target<Item>, options: SinkOptions<Item> = {}): Sink<Item> {
  return (source) =>
    new Observable((subscriber) => {
      if (typeof target?.append !== "function") throw invalid("target", "must be a book or a tenant");
      checkFields("options", options, ["maxPending", "onOverflow", "signal"]);
      checkInteger("maxPending", options.maxPending, 1);
      if (options.onOverflow !== undefined && typeof options.onOverflow !== "function") {
        throw invalid("onOverflow", "must be a function");
      }
      const subscription = new SinkSubscription(target, options, subscriber);
      subscriber.add(() => subscription.stop());
      subscriber.add(onAbort(options.signal, () => subscription.stop()));
      if (!subscriber.closed) subscription.start(source);
    });
}

/** One subscription to a sink. However its source ends, the appends already made are reported first. */
class SinkSubscription<Item> {
  private readonly target: Target<Item>;
  private readonly maxPending: number;
  private readonly onOverflow: ((item: Item) => void) | undefined;
  private readonly subscriber: Subscriber<Appended>;
  private readonly stopping: AbortController = new AbortController();
  private pending: number = 0;
  /** Settles when the last append so far has been reported. */
  private reported: Promise<void> = Promise.resolve();
  private wake: (() => void) | undefined;

  constructor(target: Target<Item>, options: SinkOptions<Item>, subscriber: Subscriber<Appended>) {
    this.target = target;
    this.maxPending = options.maxPending ?? DEFAULT_MAX_PENDING;
    this.onOverflow = options.onOverflow;
    this.subscriber = subscriber;
  }

  start(source: Parameters<Sink<Item>>[0]): void {
    if (this.stopping.signal.aborted) return;
    const complete = (): void => this.stop();
    const error = (cause: unknown): void => this.stop(() => this.subscriber.error(cause));
    if (!isObservable(source)) return void this.pull(source).then(complete, error);
    // Unlike a subscription, this can also stop a source that emits while it is being subscribed to.
    const stopped = new Subject<void>();
    onAbort(this.stopping.signal, () => stopped.next());
    const next = (item: Item): void => {
      try {
        this.push(item);
      } catch (cause) {
        error(cause);
      }
    };
    (source as Observable<Item>).pipe(takeUntil(stopped)).subscribe({ next, error, complete });
  }

  stop(end: () => void = () => this.subscriber.complete()): void {
    if (this.stopping.signal.aborted) return;
    this.stopping.abort();
    this.wake?.();
    void this.reported.then(end);
  }

  private push(item: Item): void {
    if (this.pending < this.maxPending) return this.append(item);
    if (this.onOverflow !== undefined) return this.onOverflow(item);
    const message =
      `the source is more than ${this.maxPending} appends ahead of the log: ` +
      "raise maxPending, give onOverflow, or pass an iterable, which can be made to wait";
    throw new WeftlogError("quota_exceeded", message, { field: "maxPending", limit: this.maxPending });
  }

  private async pull(source: Iterable<Item> | AsyncIterable<Item>): Promise<void> {
    const { signal } = this.stopping;
    for await (const item of source) {
      if (signal.aborted) return;
      this.append(item);
      await this.target.room({ signal });
      while (this.pending >= this.maxPending && !signal.aborted) await new Promise<void>((wake) => (this.wake = wake));
      if (signal.aborted) return;
    }
  }

  private append(item: Item): void {
    this.pending++;
    const appended = this.target.append(item);
    // The source stops at once, though the error is emitted only after the earlier appends' results.
    appended.catch(() => this.stop());
    this.reported = this.reported
      .then(() => appended)
      .then(
        (result) => {
          this.pending--;
          this.wake?.();
          this.subscriber.next(result);
        },
        (error: unknown) => this.subscriber.error(error),
      );
  }
}
