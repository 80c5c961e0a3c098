import { setTimeout as sleep } from "node:timers/promises";
import { type JetStreamClient, type JetStreamManager, type PubAck, RepublishHeaders } from "@nats-io/jetstream";
import { type Msg, type NatsConnection, RequestError, TimeoutError } from "@nats-io/transport-node";
import { within } from "../../primitives/abort.ts";
import type { AppendOutcome, Metalog, Trimmed } from "../ports.ts";
import { until } from "../until.ts";
import type { NatsOptions } from "./options.ts";
import { keepTrying, natsReason } from "./retry.ts";
import { HEADER_BYTES, payloadProblem, type SyncCheck } from "./safety.ts";
import { MissingEntry, JetStreamReader } from "./stream-reader.ts";
import { apiCode, ensureStream, STREAM_NOT_FOUND, type StreamNames, streamNames } from "./stream.ts";

/** The timeout of one request to JetStream. `CALL_MS` is that of a whole call, which may take several. */
export const REQUEST_MS: number = 1000;
const CALL_MS = 2000;
const ROUTE_POLL_MS = 10;
/** JetStream's codes for "wrong last sequence" and "another write at that sequence is under way". */
const CONFLICTS = [10071, 10164];
/** JetStream's codes for storage that is full: the account's, and in two forms the server's. */
const FULL = [10002, 10023, 10047];
const IS_FULL = "JetStream's storage is full";

type Kind = "append" | "read" | "trim";

/** A metalog on a JetStream stream. Compare-and-set is the stream's expected last sequence. */
export class NatsMetalog implements Metalog {
  private readonly connection: NatsConnection;
  private readonly manager: JetStreamManager;
  private readonly client: JetStreamClient;
  private readonly sync: SyncCheck;
  private readonly names: StreamNames;
  private readonly options: NatsOptions;
  private readonly reader: JetStreamReader;
  private opening: Promise<void> | undefined;
  private isOpen: boolean = false;
  private hasWritten: boolean = false;
  private lastDamage: string | undefined;
  /** Why the last call of each kind failed. */
  private readonly faults: Partial<Record<Kind, string | undefined>> = {};

  /** `options.signal` must abort when the connection is closed. */
  constructor(manager: JetStreamManager, sync: SyncCheck, log: number, options: NatsOptions) {
    this.connection = sync.connection;
    this.manager = manager;
    this.client = manager.jetstream();
    this.sync = sync;
    this.names = streamNames(log, options.prefix);
    this.options = options;
    this.reader = new JetStreamReader(manager, this.names);
  }

  /** Waits until the stream exists and is fit for use. */
  open(): Promise<void> {
    return (this.opening ??= keepTrying("waiting for JetStream", this.options, async () => {
      await ensureStream(this.connection, this.manager, this.names, this.options);
      this.isOpen = true;
    }));
  }

  append(after: number, entry: Uint8Array, done: (outcome: AppendOutcome) => void): void {
    void this.call("append", () => this.publish(after, entry), "unknown").then(done);
  }

  read(from: number, done: (entries: Uint8Array[] | Trimmed | undefined) => void): void {
    void this.call("read", () => this.reader.read(from), undefined).then(done);
  }

  follow(listener: (position: number, entry: Uint8Array) => void): () => void {
    if (this.connection.isClosed()) return () => {};
    const callback = (error: Error | null, message: Msg): void => {
      const position = error ? 0 : Number(message.headers?.get(RepublishHeaders.Sequence));
      if (Number.isSafeInteger(position) && position > 0) listener(position, message.data);
    };
    const subscription = this.connection.subscribe(this.names.feed, { callback });
    return () => subscription.unsubscribe();
  }

  /** If this fails, the next checkpoint trims further anyway. */
  trim(before: number): void {
    const purge = (): Promise<unknown> => this.manager.streams.purge(this.names.name, { seq: before });
    void this.call("trim", purge, undefined);
  }

  maxEntryBytes(): number | undefined {
    const { info } = this.connection;
    return info && info.max_payload - HEADER_BYTES;
  }

  trouble(): string | undefined {
    return this.faults.append ?? this.faults.read;
  }

  private async publish(after: number, entry: Uint8Array): Promise<AppendOutcome> {
    const isTooLarge = entry.length > (this.maxEntryBytes() ?? Infinity);
    const obstacle = isTooLarge
      ? (payloadProblem(this.connection.info) ?? "the entry is too large")
      : this.sync.hazard();
    if (obstacle !== undefined) throw new Error(obstacle);
    try {
      const ack = await this.reachStream(after, entry);
      this.hasWritten = true;
      return ack.stream === this.names.name && ack.seq === after + 1 && !ack.duplicate ? "appended" : "unknown";
    } catch (error) {
      if (CONFLICTS.includes(apiCode(error) ?? 0)) return "conflict";
      throw error;
    }
  }

  /**
   * Publishes, and until the first success retries on "no responders": a clustered NATS server learns the route to a
   * new stream a moment after it is made. Later that error means an outage, which the caller should hear of at once.
   */
  private async reachStream(after: number, entry: Uint8Array): Promise<PubAck> {
    const deadlineMs = performance.now() + REQUEST_MS;
    for (;;) {
      try {
        // There is no message id, so a repeat conflicts. With one, JetStream would acknowledge it as a duplicate.
        return await this.client.publish(this.names.subject, entry, { expect: { lastSequence: after }, retries: 1 });
      } catch (error) {
        if (this.hasWritten || !reachedNobody(error) || performance.now() > deadlineMs) throw error;
      }
      await sleep(ROUTE_POLL_MS);
    }
  }

  /** Runs `work` once the stream is open. Gives `otherwise` if it fails or times out, and never rejects. */
  private call<Result>(kind: Kind, work: () => Promise<Result>, otherwise: Result): Promise<Result> {
    const attempt = async (): Promise<Result> => {
      if (this.opening === undefined) this.open().catch((error: Error) => this.refuse(error));
      // Polled, since calls that all awaited one promise would pile up for as long as JetStream is away.
      if (!this.isOpen) await until(() => this.isOpen, REQUEST_MS);
      if (!this.isOpen) throw new Error(`the stream ${this.names.name} cannot be opened`);
      const result = await work();
      this.faults[kind] = undefined;
      return result;
    };
    const noticing = attempt().catch((error: unknown) => {
      this.faults[kind] = explain(error, this.faults[kind]);
      this.notice(error);
      return otherwise;
    });
    return within(CALL_MS, noticing, otherwise).catch(() => otherwise);
  }

  private refuse(error: Error): void {
    if (!this.options.signal?.aborted) this.options.fail(error);
  }

  private notice(error: unknown): void {
    if (apiCode(error) === STREAM_NOT_FOUND && this.isOpen) {
      // If it really is gone, it is made again empty, and each role sees for itself that its metalog has shrunk.
      this.isOpen = this.hasWritten = false;
      this.opening = undefined;
    } else if (error instanceof MissingEntry && error.message !== this.lastDamage) {
      this.lastDamage = error.message;
      this.options.logger.error({ reason: error.message }, "the metalog has lost entries");
    }
  }
}

function explain(error: unknown, before: string | undefined): string {
  if (FULL.includes(apiCode(error) ?? 0)) {
    return `${IS_FULL} (${natsReason(error)}). Raise its max_file_store, or the account's limit.`;
  }
  if (error instanceof TimeoutError || reachedNobody(error)) {
    // In a NATS cluster a full server says so once, and then steps down as the stream's leader.
    if (before?.startsWith(IS_FULL)) return before;
    return "JetStream does not answer: it may be electing a leader, lack a quorum, or be out of storage";
  }
  return natsReason(error);
}

function reachedNobody(error: unknown): boolean {
  return error instanceof Error && error.cause instanceof RequestError && error.cause.isNoResponders();
}
