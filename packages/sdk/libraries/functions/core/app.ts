/** What callers and workers of an app share: its book, and a queue for each function. */
import type { Book, Tenant } from "../../../index.ts";
import { checkName, HIDDEN_MARK, invalid, type TenantRecord } from "../../../internal.ts";
import { appBookName, functionQueueName } from "../../bookkeeping/book-names.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import { isOutage, isTransient } from "../../bookkeeping/retry.ts";
import type { Visit } from "../../pool/visit.ts";
import { Queue } from "../../queue/queue.ts";
import {
  type AppRecord,
  CANCEL_TAG,
  type Dispatch,
  END_TAG,
  FUNCTION_QUEUE,
  FUNCTIONS_FORMAT,
  type InvocationId,
  SIGNAL_TAG,
  type StartEntry,
  tagsOf,
} from "./records.ts";
import { AppSchedules } from "./schedules.ts";
import { SharedSubscription } from "./shared-subscription.ts";
import { asLogged, canonicalText, checkLabel, inputDigestOf } from "./values.ts";

export type StartRequest = Pick<
  StartEntry,
  "id" | "function" | "book" | "input" | "parent" | "schedule" | "traceparent"
>;

const MAX_KNOWN = 10_000;
const MAX_DISPATCHED_INPUT_LENGTH = 4096;

export class App {
  readonly tenant: Tenant;
  readonly name: string;
  readonly book: Book;
  readonly ends: SharedSubscription;
  /** What callers add to journals: signals and cancellations. */
  readonly notices: SharedSubscription;
  readonly schedules: AppSchedules;
  /** Set if the app serves one visit of a service. */
  readonly visit: Visit | undefined;
  private readonly queues: Map<string, Queue<Dispatch>> = new Map();
  private readonly books: Map<string, Promise<void>> = new Map();

  constructor(tenant: Tenant, name: string, visit?: Visit) {
    this.visit = visit;
    this.tenant = tenant;
    this.name = name;
    this.book = tenant.book(appBookName(name));
    this.ends = new SharedSubscription(this.book, [END_TAG]);
    this.notices = new SharedSubscription(this.book, [SIGNAL_TAG, CANCEL_TAG]);
    this.schedules = new AppSchedules(this);
  }

  /**
   * Whether to wait and try again after this error. A service also sets a tenant aside that is at its quota. The runs
   * that it has still wait, since a step whose result was dropped would run again.
   */
  mayWait(error: unknown): boolean {
    if (isTransient(error) && !isOutage(error)) this.visit?.fail(error);
    return isTransient(error);
  }

  /** A new handle, for a worker to pop from and close. */
  openQueue(name: string, visit?: Visit): Queue<Dispatch> {
    const queueName = functionQueueName(this.name, name);
    checkName("book", "name", queueName);
    return new Queue<Dispatch>(this.tenant, queueName, FUNCTION_QUEUE, { visit }, this.schedules);
  }

  ensure(book: string): Promise<void> {
    return remembered(this.books, book, () =>
      ensureBook(this.tenant.book(book), undefined).catch((error: unknown) => {
        this.books.delete(book);
        throw error;
      }),
    );
  }

  /** Creates the function's queue if it is missing. Preparing a message does that, and pushes nothing. */
  async ensureQueue(name: string): Promise<void> {
    await this.dispatch(name, { id: "", run: "", ticket: "" });
  }

  /** Call when a book turns out to have been deleted, so that the next use creates it again. */
  forgetBooks(): void {
    this.books.clear();
    this.queues.clear();
  }

  record(stored: AppRecord): TenantRecord {
    return { book: this.book.name, tags: tagsOf(stored), data: { format: FUNCTIONS_FORMAT, ...stored } };
  }

  dispatch(name: string, message: Omit<Dispatch, "format">, delayMs?: number): Promise<TenantRecord> {
    const handle = remembered(this.queues, name, () => this.openQueue(name));
    return handle.prepare({ format: FUNCTIONS_FORMAT, ...message }, { delayMs });
  }

  /** A message that has a worker look at the invocation, if it is suspended. */
  wake({ id, run, function: name }: InvocationId & { function: string }): Promise<TenantRecord> {
    return this.dispatch(name, { id, run, ticket: randomId(), wake: true });
  }

  /** The records that start an invocation, to be appended together and in this order. */
  async prepare(request: StartRequest): Promise<{ start: StartEntry; records: TenantRecord[] }> {
    const { id, function: name, book } = request;
    checkLabel("id", id);
    checkLabel("function", name);
    checkName("book", "book", book);
    if (book.includes(HIDDEN_MARK)) throw invalid("book", `must not hold "${HIDDEN_MARK}", which marks a library's`);
    const input = asLogged("input", request.input);
    // Waiting here splits the work on a large input in two, which matters when a gateway runs this for an HTTP caller.
    await this.ensure(this.book.name);
    if (book !== this.name) await this.ensure(book);
    const text = canonicalText(input);
    const run = randomId();
    const startedAt = new Date().toISOString();
    const start: StartEntry = { type: "start", ...request, input, run, digest: inputDigestOf(text), startedAt };
    const isSmall = text.length <= MAX_DISPATCHED_INPUT_LENGTH;
    const message = await this.dispatch(name, { id, run, ticket: run, start: isSmall ? start : undefined });
    return { start, records: [this.record(start), message] };
  }
}

function remembered<Value>(known: Map<string, Value>, name: string, make: () => Value): Value {
  if (!known.has(name)) {
    if (known.size >= MAX_KNOWN) known.clear();
    known.set(name, make());
  }
  return known.get(name)!;
}
