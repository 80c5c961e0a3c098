import type { Abortable, JsonText, Tenant } from "../../index.ts";
import { checkInteger, checkName, hasCode, HIDDEN_MARK, invalid, parseTraceparent } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { reworded } from "../bookkeeping/reworded.ts";
import type { Firing } from "../schedules/timetable.ts";
import { storedBytesOf } from "./core/failures.ts";
import { checkQueueOptions, type PopOptions, type PushOptions, type QueueOptions } from "./core/options.ts";
import { QueueBook } from "./core/queue-book.ts";
import type { QueueAction } from "./core/records.ts";
import { deadAfter, type DeadLetter, lettersOf } from "./dead-letters.ts";
import type { ErrorData } from "./engine/action-writer.ts";
import type { QueueEngine } from "./engine/engine.ts";
import type { ClaimedMessage } from "./engine/popper.ts";
import { nackOf, type NackOptions } from "./message.ts";
import { checkPush } from "./pusher.ts";
import { Queue } from "./queue.ts";
import { type Delivery, deliveryOf, receiptOf } from "./receipts.ts";

/** A message's data as it is stored. */
export type StoredData = JsonText | Uint8Array;

export interface ServedMessage {
  id: number;
  key?: string;
  data: StoredData;
  attempt: number;
  receipt: string;
  traceparent?: string;
  schedule?: Firing;
}

export interface DeadLetterPage {
  deadLetters: DeadLetter<StoredData>[];
  /** The `after` of the next page, if there is one. */
  next?: number;
}

/** A pop, or a page of dead letters, ends with the message that takes it to this size. */
const PAGE_BYTES = 1024 * 1024;

/**
 * A handle for those who use a queue on another's behalf: the gateway's routes and the command line. It gives data as
 * it is stored, and settles messages by receipts. Only `create` and `push` make the queue, so that a misspelt name
 * elsewhere is an error. It is no part of the public API.
 */
export class ServedQueue extends Queue<StoredData> {
  constructor(tenant: Tenant, name: string) {
    checkName("name", "name", name);
    if (name.includes(HIDDEN_MARK)) throw invalid("name", `must not hold "${HIDDEN_MARK}", which marks a library's`);
    super(tenant, name, {}, { mayCreate: false, keepsText: true });
  }

  /** About what it holds in memory. */
  bytes(): number {
    return this.newest?.isRunning ? this.newest.bytes() : 0;
  }

  /** Makes the queue unless it exists, and gives whether it did. An existing queue keeps its settings. */
  async create(settings: QueueOptions<StoredData>): Promise<boolean> {
    checkQueueOptions(settings);
    const queueBook = new QueueBook(this.tenant, this.name, settings);
    const { created } = await queueBook.create();
    // This refuses another number of partitions.
    await queueBook.open();
    return created;
  }

  /** It reads the settings each time, since the handle may outlive its queue by any length of time. */
  override async push(data: StoredData, options: PushOptions = {}, traceparent?: string): Promise<{ id: number }> {
    checkPush(options);
    await this.queueBook.openCurrent().catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
      return this.create({}).catch((cause: unknown) => {
        if (!hasCode(cause, "forbidden")) throw cause;
        throw reworded(cause, `${this.queueBook.title} does not exist, and ${cause.message} to make it`);
      });
    });
    return this.pusher.push(data, options, parseTraceparent(traceparent));
  }

  override async delete(options: Abortable = {}): Promise<void> {
    await this.queueBook.openCurrent().catch((error: unknown) => {
      // A queue that cannot be read can still be deleted.
      if (!hasCode(error, "invalid")) throw error;
    });
    await super.delete(options);
  }

  /** It does not wait for a state that is still loading. */
  override close(): Promise<void> {
    if (this.newest?.log.isLoading) this.newest.halt(this.closedError());
    return super.close();
  }

  /** Up to `count` messages, as soon as there is one. An abort gives back what was claimed, with its attempts. */
  async popSome(options: PopOptions & { count?: number | undefined }): Promise<ServedMessage[]> {
    const { count = 1, waitMs = 0, signal } = options;
    checkInteger("count", count, 1);
    checkDuration("waitMs", waitMs, 0);
    checkDuration("visibilityMs", options.visibilityMs, 1);
    return this.withEngine(signal, async (engine) => {
      const { id: queueId, visibilityMs } = engine.log.settings;
      const terms = { visibilityMs: options.visibilityMs ?? visibilityMs, isWorker: false, maxBytes: PAGE_BYTES };
      const claimed = await engine.popper.pop(waitMs, terms, { count: () => count, jobsASlot: () => 1 }, signal);
      return (await suspectAlone(engine, claimed)).map((message) => servedMessageOf(queueId, message));
    });
  }

  /** This and the next three give whether each receipt counted. One that is stale, foreign or garbled does not. */
  ack(receipts: readonly string[]): Promise<boolean[]> {
    return this.settle(receipts, ({ id, claim }) => ["ack", id, claim]);
  }

  async nack(receipts: readonly string[], options: NackOptions = {}): Promise<boolean[]> {
    const { delayMs, reason, error } = nackOf(options);
    return this.settle(receipts, ({ id, claim }) => ["nack", id, claim, delayMs, reason], error);
  }

  async extend(receipts: readonly string[], ms?: number): Promise<boolean[]> {
    checkDuration("visibilityMs", ms, 1);
    return this.settle(receipts, ({ id, claim, visibilityMs }) => ["extend", id, claim, ms ?? visibilityMs]);
  }

  release(receipts: readonly string[]): Promise<boolean[]> {
    return this.settle(receipts, ({ id, claim }) => ["release", id, claim]);
  }

  /** It writes nothing, so the scope `read` suffices. */
  deadLetterPage(after: number, limit: number, signal?: AbortSignal): Promise<DeadLetterPage> {
    return this.using(signal, async (engine) => {
      await engine.backlog.refresh();
      const { nowMs, state } = engine.log;
      const found = deadAfter(state, after, limit + 1, nowMs);
      let [count, bytes] = [0, 0];
      for (const slot of found.slice(0, limit)) {
        if (bytes >= PAGE_BYTES) break;
        bytes += slot.bytes + storedBytesOf(slot.failures);
        count++;
      }
      const deadLetters = await lettersOf<StoredData>(engine, found.slice(0, count), nowMs, undefined);
      return count < found.length ? { deadLetters, next: found[count - 1]!.id } : { deadLetters };
    });
  }

  private settle(
    receipts: readonly string[],
    actionOf: (delivery: Delivery) => QueueAction,
    error?: ErrorData,
  ): Promise<boolean[]> {
    return this.withEngine(undefined, ({ log, actions }) =>
      Promise.all(
        receipts.map(async (receipt) => {
          const delivery = deliveryOf(log.settings.id, receipt);
          return delivery !== undefined && actions.send(actionOf(delivery), error);
        }),
      ),
    );
  }
}

/**
 * A message that has outlasted its visibility twice in a row may be what kills its consumers. On its last attempt it is
 * given out alone, so that it takes no other message with it.
 */
async function suspectAlone({ actions }: QueueEngine, claimed: ClaimedMessage[]): Promise<ClaimedMessage[]> {
  const suspect = claimed.find(({ crashes }) => crashes > 0);
  if (suspect === undefined) return claimed;
  for (const other of claimed) if (other !== suspect) actions.release(other.id, other.claim);
  return (await actions.send(["start", suspect.id, suspect.claim])) ? [suspect] : [];
}

function servedMessageOf(queueId: string, claimed: ClaimedMessage): ServedMessage {
  const { id, key, attempt, body } = claimed;
  const message: ServedMessage = { id, data: body.data as StoredData, attempt, receipt: receiptOf(queueId, claimed) };
  if (key !== null) message.key = key;
  if (body.traceparent !== undefined) message.traceparent = body.traceparent;
  if (body.schedule !== undefined) message.schedule = body.schedule;
  return message;
}
