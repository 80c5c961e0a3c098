import { abortable, unlessAborted } from "../../../primitives/abort.ts";
import { type Appended, type Codec, JsonText, type NewRecord, partitionOf } from "../../index.ts";
import {
  activeTrace,
  checkFields,
  checkInteger,
  checkName,
  copyData,
  hasCode,
  HIDDEN_MARK,
  invalid,
  isObserved,
  Operation,
  withTrace,
} from "../../internal.ts";
import type { CompactingWriter } from "../bookkeeping/compaction.ts";
import { reworded } from "../bookkeeping/reworded.ts";
import { checkSignal, type PushOptions } from "./core/options.ts";
import type { QueueBook } from "./core/queue-book.ts";
import { DELAYED_LANE, delayedTag, PUSH_HEADERS, pushTag, type QueueSettings } from "./core/records.ts";

/** A push as a record for a tenant's `append`. */
export interface PreparedPush extends NewRecord {
  book: string;
}

type Trace = ReturnType<typeof activeTrace>;

const PUSH_FIELDS = ["key", "delayMs", "idempotencyKey", "signal"];
/** This many successive messages with no key go to one sub-queue, so that they are read and claimed together. */
const RUN_MESSAGES = 256;

export class Pusher<Data> {
  private readonly queueBook: QueueBook;
  private readonly codec: Codec<Data> | undefined;
  private readonly writer: CompactingWriter;
  private keyless: number = RUN_MESSAGES * Math.floor(Math.random() * 2 ** 16);
  /** The pushes that wait for the queue's book to be opened. Later pushes must not overtake them. */
  private readonly early: Set<Promise<unknown>> = new Set();
  /** What the last of those waits for, and whether that is a look at the queue that has yet to begin. */
  private opened: Promise<QueueSettings> | undefined;
  private isLookDue: boolean = false;

  constructor(queueBook: QueueBook, codec: Codec<Data> | undefined, writer: CompactingWriter) {
    this.queueBook = queueBook;
    this.writer = writer;
    this.codec = codec;
  }

  /** `trace` is for a push that is made on behalf of another process. */
  async push(data: Data | JsonText, options: PushOptions, trace?: Trace): Promise<{ id: number }> {
    checkPush(options);
    const { settings } = this.queueBook;
    const copy = this.copyOf(data);
    const mustWait = settings === undefined || this.early.size > 0 || options.idempotencyKey !== undefined;
    if (mustWait) return this.pushEarly(copy, options, trace);
    return this.append(settings, copy, options, trace);
  }

  async prepare(data: Data | JsonText, options: PushOptions): Promise<PreparedPush> {
    checkPush(options);
    if (options.idempotencyKey !== undefined) {
      throw invalid("idempotencyKey", "belongs to the append that takes the prepared push; also give the push a key");
    }
    const copy = this.copyOf(data);
    const settings = await unlessAborted(options.signal, () => this.queueBook.open());
    return { book: this.queueBook.book.name, ...withTrace(this.record(settings, copy, options), activeTrace()) };
  }

  /** Resolves once every push so far has been passed to the client's `append`. */
  async handedOver(): Promise<void> {
    await Promise.allSettled(this.early);
  }

  private pushEarly(data: unknown, options: PushOptions, trace: Trace): Promise<{ id: number }> {
    return abortable(options.signal, (resolve, reject) => {
      const release = this.queueBook.book.tenant.beforeClose(() => this.handedOver());
      const handed: Promise<void> = this.settingsFor(options)
        .then((settings) => void this.append(settings, data, options, trace).then(resolve, reject))
        .catch(reject)
        .finally(() => {
          this.early.delete(handed);
          release();
        });
      this.early.add(handed);
    });
  }

  /**
   * An idempotency key is scoped by the queue's id, so its push asks whether the queue was made anew. Otherwise it could
   * pass for a repeat of a push to the deleted queue, and be lost. Pushes that wait together share one request.
   */
  private settingsFor({ idempotencyKey }: PushOptions): Promise<QueueSettings> {
    const { queueBook } = this;
    if (this.early.size === 0) this.opened = undefined;
    if (idempotencyKey === undefined || this.isLookDue) return (this.opened ??= queueBook.open());
    const look = (): Promise<QueueSettings> => {
      this.isLookDue = false;
      return queueBook.openCurrent();
    };
    this.isLookDue = true;
    return (this.opened = Promise.resolve(this.opened).then(look, look));
  }

  private append(settings: QueueSettings, data: unknown, options: PushOptions, trace: Trace): Promise<{ id: number }> {
    const { book, subject, title } = this.queueBook;
    const { signal } = options;
    const record = this.record(settings, data, options);
    // The log's keys belong to the whole tenant. The queue's id keeps these apart, also from an earlier queue's.
    const idempotencyKey = options.idempotencyKey && `${settings.id}${HIDDEN_MARK}queue/${options.idempotencyKey}`;
    const terms = signal || idempotencyKey ? { signal, idempotencyKey } : undefined;
    const operation = isObserved() ? new Operation("push", subject) : undefined;
    const send = (): Promise<Appended> => book.append(withTrace(record, trace ?? operation?.context), terms);
    return (signal ? unlessAborted(signal, () => this.writer.write(send)) : this.writer.write(send)).then(
      ({ last }) => {
        operation?.succeeded(last);
        return { id: last };
      },
      (error: unknown) => {
        operation?.failed(error);
        if (!hasCode(error, "idempotency_mismatch")) throw this.queueBook.explained(error);
        throw reworded(error, `this idempotency key was first used for a different push to ${title}; use a new key`);
      },
    );
  }

  private record({ partitions }: QueueSettings, data: unknown, options: PushOptions): NewRecord {
    const { key, delayMs = 0, idempotencyKey } = options;
    const keyless = delayMs > 0 ? DELAYED_LANE : Math.floor(this.keyless++ / RUN_MESSAGES) % partitions;
    // A repeat must be the same record, whichever handle makes it.
    const laneKey = key ?? (delayMs > 0 ? undefined : idempotencyKey);
    const lane = laneKey === undefined ? keyless : partitionOf({ key: laneKey, seq: 0 }, partitions);
    if (delayMs === 0) return { tags: [pushTag(lane)], key, headers: PUSH_HEADERS, data };
    const headers = { ...PUSH_HEADERS, delayMs: String(delayMs) };
    return { tags: [pushTag(lane), delayedTag(lane)], key, headers, data };
  }

  /** Copies the data, since the caller may change it while the push waits for the book or for a compaction. */
  private copyOf(data: Data | JsonText): JsonText | Uint8Array {
    return data instanceof JsonText ? data : copyData(data, this.codec);
  }
}

export function checkPush(options: PushOptions): void {
  checkFields("options", options, PUSH_FIELDS);
  if (options.key !== undefined) checkName("label", "key", options.key);
  if (options.idempotencyKey !== undefined) checkName("label", "idempotencyKey", options.idempotencyKey);
  checkInteger("delayMs", options.delayMs, 0);
  checkSignal(options.signal);
}
