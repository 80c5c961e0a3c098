import { abortable, unlessAborted } from "../../../primitives/abort.ts";
import { type Appended, type Codec, JsonText, type NewRecord, partitionOf } from "../../index.ts";
import {
  activeTrace,
  checkFields,
  checkInteger,
  checkName,
  copyData,
  isObserved,
  Operation,
  withTrace,
} from "../../internal.ts";
import type { CompactingWriter } from "../bookkeeping/compaction.ts";
import { checkSignal, type PushOptions } from "./options.ts";
import type { QueueBook } from "./queue-book.ts";
import { DELAYED_LANE, delayedTag, PUSH_HEADERS, pushTag, type QueueSettings } from "./records.ts";

/** A push as a record for a tenant's `append`. */
export interface PreparedPush extends NewRecord {
  book: string;
}

const PUSH_FIELDS = ["key", "delayMs", "signal"];
/** This many successive messages with no key go to one sub-queue, so that they are read and claimed together. */
const RUN_MESSAGES = 256;

export class Pusher<Data> {
  private readonly queueBook: QueueBook;
  private readonly codec: Codec<Data> | undefined;
  private readonly writer: CompactingWriter;
  private keyless: number = RUN_MESSAGES * Math.floor(Math.random() * 2 ** 16);
  /** The pushes that wait for the queue's book to be opened. Later pushes must not overtake them. */
  private readonly early: Set<Promise<unknown>> = new Set();

  constructor(queueBook: QueueBook, codec: Codec<Data> | undefined, writer: CompactingWriter) {
    this.queueBook = queueBook;
    this.writer = writer;
    this.codec = codec;
  }

  async push(data: Data | JsonText, options: PushOptions): Promise<{ id: number }> {
    checkPush(options);
    const { settings } = this.queueBook;
    const copy = this.copyOf(data);
    if (settings === undefined || this.early.size > 0) return this.pushEarly(copy, options);
    return this.append(this.record(settings, copy, options), options);
  }

  async prepare(data: Data | JsonText, options: PushOptions): Promise<PreparedPush> {
    checkPush(options);
    const copy = this.copyOf(data);
    const settings = await unlessAborted(options.signal, () => this.queueBook.open());
    return { book: this.queueBook.book.name, ...withTrace(this.record(settings, copy, options), activeTrace()) };
  }

  /** Resolves once every push so far has been passed to the client's `append`. */
  async handedOver(): Promise<void> {
    await Promise.allSettled(this.early);
  }

  private pushEarly(data: unknown, options: PushOptions): Promise<{ id: number }> {
    return abortable(options.signal, (resolve, reject) => {
      const release = this.queueBook.book.tenant.beforeClose(() => this.handedOver());
      const handed: Promise<void> = this.queueBook
        .open()
        .then((settings) => void this.append(this.record(settings, data, options), options).then(resolve, reject))
        .catch(reject)
        .finally(() => {
          this.early.delete(handed);
          release();
        });
      this.early.add(handed);
    });
  }

  private append(record: NewRecord, { signal }: PushOptions): Promise<{ id: number }> {
    const { book, subject } = this.queueBook;
    const operation = isObserved() ? new Operation("push", subject) : undefined;
    const send = (): Promise<Appended> => book.append(withTrace(record, operation?.context), signal && { signal });
    return (signal ? unlessAborted(signal, () => this.writer.write(send)) : this.writer.write(send)).then(
      ({ last }) => {
        operation?.succeeded(last);
        return { id: last };
      },
      (error: unknown) => {
        operation?.failed(error);
        throw this.queueBook.explained(error);
      },
    );
  }

  private record({ partitions }: QueueSettings, data: unknown, { key, delayMs = 0 }: PushOptions): NewRecord {
    const keyless = delayMs > 0 ? DELAYED_LANE : Math.floor(this.keyless++ / RUN_MESSAGES) % partitions;
    const lane = key === undefined ? keyless : partitionOf({ key, seq: 0 }, partitions);
    if (delayMs === 0) return { tags: [pushTag(lane)], key, headers: PUSH_HEADERS, data };
    const headers = { ...PUSH_HEADERS, delayMs: String(delayMs) };
    return { tags: [pushTag(lane), delayedTag(lane)], key, headers, data };
  }

  /** Copies the data, since the caller may change it while the push waits for the book or for a compaction. */
  private copyOf(data: Data | JsonText): JsonText | Uint8Array {
    return data instanceof JsonText ? data : copyData(data, this.codec);
  }
}

function checkPush(options: PushOptions): void {
  checkFields("options", options, PUSH_FIELDS);
  if (options.key !== undefined) checkName("label", "key", options.key);
  checkInteger("delayMs", options.delayMs, 0);
  checkSignal(options.signal);
}
