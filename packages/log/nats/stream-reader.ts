import { type JetStreamManager, type StoredMsg } from "@nats-io/jetstream";
import { nanos } from "@nats-io/transport-node";
import type { Trimmed } from "../ports.ts";
import type { StreamNames } from "./stream.ts";

/** Up to this many entries are read with parallel gets. For more, a consumer is made. */
const FEW = 32;
const PAGE_ENTRIES = 4096;
const PAGE_MS = 1000;
const CONSUMER_IDLE_MS = 5000;

/** An entry is gone from a stream that has later ones. */
export class MissingEntry extends Error {}

/** Reads runs of entries. It avoids direct gets, which are often stale, and checks every sequence itself. */
export class JetStreamReader {
  private readonly manager: JetStreamManager;
  private readonly names: StreamNames;
  /** Making a consumer fails in more kinds of outage than a get does, so after a failure gets are used for a while. */
  private avoidConsumersUntilMs: number = 0;

  constructor(manager: JetStreamManager, names: StreamNames) {
    this.manager = manager;
    this.names = names;
  }

  async read(from: number): Promise<Uint8Array[] | Trimmed> {
    try {
      return await this.readKept(from);
    } catch (error) {
      if (!(error instanceof MissingEntry)) throw error;
      const { state } = await this.manager.streams.info(this.names.name);
      if (state.messages > 0 && state.first_seq > from) return { first: state.first_seq };
      throw error;
    }
  }

  /** At the tail this costs one request. */
  private async readKept(from: number): Promise<Uint8Array[]> {
    const { name, subject } = this.names;
    const last = await this.manager.streams.getMessage(name, { last_by_subj: subject });
    if (last === null) return this.readEmpty(from);
    if (last.seq < from) return [];
    if (last.seq - from <= FEW) return this.unbroken(from, [...(await this.get(from, last.seq - from)), last]);
    if (performance.now() < this.avoidConsumersUntilMs) return this.unbroken(from, await this.get(from, FEW));
    this.avoidConsumersUntilMs = performance.now() + CONSUMER_IDLE_MS;
    const entries = this.unbroken(from, await this.page(from, Math.min(last.seq - from + 1, PAGE_ENTRIES)));
    this.avoidConsumersUntilMs = 0;
    return entries;
  }

  /** Throws for a stream whose entries were all purged, which must not be mistaken for a new one. */
  private async readEmpty(from: number): Promise<Uint8Array[]> {
    const { state } = await this.manager.streams.info(this.names.name);
    return state.last_seq < from ? [] : this.unbroken(from, await this.get(from, 1));
  }

  private get(from: number, count: number): Promise<(StoredMsg | null)[]> {
    const at = (seq: number): Promise<StoredMsg | null> => this.manager.streams.getMessage(this.names.name, { seq });
    return Promise.all(Array.from({ length: count }, (_, nth) => at(from + nth)));
  }

  private async page(from: number, count: number): Promise<{ seq: number; data: Uint8Array }[]> {
    const info = await this.manager.consumers.add(this.names.name, {
      deliver_policy: "by_start_sequence",
      opt_start_seq: from,
      ack_policy: "none",
      mem_storage: true,
      num_replicas: 1,
      inactive_threshold: nanos(CONSUMER_IDLE_MS),
    });
    const consumer = this.manager.jetstream().consumers.getConsumerFromInfo(info);
    try {
      const messages: { seq: number; data: Uint8Array }[] = [];
      const wanted = { max_messages: Math.max(1, Math.min(count, info.num_pending)), expires: PAGE_MS };
      for await (const { seq, data } of await consumer.fetch(wanted)) messages.push({ seq, data });
      if (messages.length === 0) throw new Error("the consumer gave nothing");
      return messages;
    } finally {
      // If this fails, the consumer expires.
      consumer.delete().catch(() => {});
    }
  }

  private unbroken(from: number, messages: ({ seq: number; data: Uint8Array } | null)[]): Uint8Array[] {
    const gap = messages.findIndex((message, nth) => message?.seq !== from + nth);
    if (gap === 0) throw new MissingEntry(`entry ${from} is missing from the stream ${this.names.name}`);
    return (gap < 0 ? messages : messages.slice(0, gap)).map((message) => message!.data);
  }
}
