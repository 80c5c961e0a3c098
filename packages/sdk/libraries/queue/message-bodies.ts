import type { Codec, LogRecord } from "../../index.ts";
import { TRACEPARENT, utf8 } from "../../internal.ts";
import type { EntryLog } from "./entry-log.ts";
import { dataTagOf, type MessageSlot } from "./state.ts";

/** A message's data. It is kept in place of the record, which would keep its whole page in memory. */
export interface MessageBody {
  data: unknown;
  bytes: number;
  traceparent: string | undefined;
}

const CACHE_BYTES = 16 * 1024 * 1024;
const OVERHEAD_BYTES = 200;
const MAX_READ_RECORDS = 256;
const MAX_READ_BYTES = 1024 * 1024;

export function decodeBody<Data>(data: unknown, codec: Codec<Data> | undefined): Data {
  if (codec === undefined) return data as Data;
  return codec.decode(data instanceof Uint8Array ? data : utf8(JSON.stringify(data)));
}

/** Reads messages' data from the book, and caches what it has read ahead. */
export class MessageBodies {
  private readonly log: EntryLog;
  /** Keyed by seq, in two generations. When the newer is full, the older is dropped whole. */
  private newer: Map<number, MessageBody> = new Map();
  private older: Map<number, MessageBody> = new Map();
  private newerBytes: number = 0;

  constructor(log: EntryLog) {
    this.log = log;
  }

  /** At most what the cache holds. */
  get bytes(): number {
    return this.newerBytes + (this.older.size > 0 ? CACHE_BYTES / 2 : 0);
  }

  keep(record: LogRecord): void {
    if (this.newerBytes > CACHE_BYTES / 2) {
      this.older = this.newer;
      this.newer = new Map();
      this.newerBytes = 0;
    }
    const body = bodyOf(record);
    this.newer.set(record.seq, body);
    this.newerBytes += body.bytes + OVERHEAD_BYTES;
  }

  /** The bodies by message id. A message that was finished and trimmed meanwhile is left out. */
  async load(slots: readonly MessageSlot[]): Promise<Map<number, MessageBody>> {
    const found = new Map<number, MessageBody>();
    const missing = slots.filter((slot) => {
      const body = this.take(slot.at);
      if (body !== undefined) found.set(slot.id, body);
      return body === undefined;
    });
    if (missing.length === 0) return found;
    for (const [id, record] of await this.records(missing, true)) found.set(id, bodyOf(record));
    return found;
  }

  /** As `load`, but gives whole records, and always reads them from the log. */
  async records(slots: readonly MessageSlot[], readsAhead: boolean): Promise<Map<number, LogRecord>> {
    const found = new Map<number, LogRecord>();
    for (let left = slots; left.length > 0;) {
      const places = new Map(left.map(({ id, at }) => [id, at]));
      await Promise.all(runsOf(left).map((run) => this.readRun(run, found, readsAhead)));
      if (left.every(({ id }) => found.has(id))) break;
      // The rest were trimmed. So newer entries must say that each was finished, or where its copy is.
      await this.log.tick();
      const now = left.flatMap(({ id }) => (found.has(id) ? [] : (this.log.state.slots.get(id) ?? [])));
      left = now.filter(({ id, at }) => at !== places.get(id));
    }
    return found;
  }

  /** Removes the body from the cache, since a handler may change it. A second delivery reads it again. */
  private take(seq: number): MessageBody | undefined {
    const body = this.newer.get(seq) ?? this.older.get(seq);
    if (this.newer.delete(seq)) this.newerBytes -= body!.bytes + OVERHEAD_BYTES;
    this.older.delete(seq);
    return body;
  }

  /** Reads records that are close together in one page, and skips the gaps between the others. */
  private async readRun({ tag, wanted, bytes }: ReadRun, found: Map<number, LogRecord>, ahead: boolean): Promise<void> {
    const { book, signal } = this.log;
    const fitting = Math.min(Math.ceil(MAX_READ_BYTES / (bytes + 1)), MAX_READ_RECORDS);
    const limit = ahead ? Math.max(fitting, wanted.size) : wanted.size;
    let reached = 0;
    for (const at of wanted.keys()) {
      if (at <= reached) continue;
      const { records, cursor } = await book.page({ tag, after: at - 1, limit, onTrimmed: "skip", signal });
      for (const record of records) {
        const id = wanted.get(record.seq);
        if (id !== undefined) found.set(id, record);
        else if (ahead) this.keep(record);
      }
      reached = cursor;
    }
  }
}

function bodyOf({ data, raw, headers }: LogRecord): MessageBody {
  return { data, bytes: raw.length, traceparent: headers?.[TRACEPARENT] };
}

interface ReadRun {
  tag: string;
  /** Maps each record's seq to its message's id, by rising seq. */
  wanted: Map<number, number>;
  /** The size of the largest of them. */
  bytes: number;
}

function runsOf(slots: readonly MessageSlot[]): ReadRun[] {
  const runs = new Map<string, ReadRun>();
  for (const slot of slots.toSorted((a, b) => a.at - b.at)) {
    const tag = dataTagOf(slot);
    const run = runs.get(tag) ?? { tag, wanted: new Map<number, number>(), bytes: 0 };
    run.wanted.set(slot.at, slot.id);
    run.bytes = Math.max(run.bytes, slot.bytes);
    runs.set(tag, run);
  }
  return [...runs.values()];
}
