import type { Codec, LogRecord } from "../../index.ts";
import { TRACEPARENT, utf8 } from "../../internal.ts";
import type { EntryLog } from "./entry-log.ts";
import { dataTagOf, type MessageSlot } from "./state.ts";

/** A message's data, apart from the page that it came in. */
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

/** Finds messages' data, and keeps a little of what it read ahead. */
export class BodyCache {
  private readonly log: EntryLog;
  /** By seq, in two generations, of which the older is dropped whole. */
  private newer: Map<number, MessageBody> = new Map();
  private older: Map<number, MessageBody> = new Map();
  private newerBytes: number = 0;

  constructor(log: EntryLog) {
    this.log = log;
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

  /** The body of each, by id, but for those that have been finished and trimmed meanwhile. */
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

  /** As `of`, but whole records, and from the log. */
  async records(slots: readonly MessageSlot[], readsAhead: boolean): Promise<Map<number, LogRecord>> {
    const found = new Map<number, LogRecord>();
    for (let left = slots; left.length > 0;) {
      const places = new Map(left.map(({ id, at }) => [id, at]));
      await Promise.all(runsOf(left).map((run) => this.readRun(run, found, readsAhead)));
      if (left.every(({ id }) => found.has(id))) break;
      // The rest were trimmed, so the entries say that they are finished or have moved.
      await this.log.tick();
      const now = left.flatMap(({ id }) => (found.has(id) ? [] : (this.log.state.slots.get(id) ?? [])));
      left = now.filter(({ id, at }) => at !== places.get(id));
    }
    return found;
  }

  /** Its taker may change the data, so a second delivery reads it anew. */
  private take(seq: number): MessageBody | undefined {
    const body = this.newer.get(seq) ?? this.older.get(seq);
    if (this.newer.delete(seq)) this.newerBytes -= body!.bytes + OVERHEAD_BYTES;
    this.older.delete(seq);
    return body;
  }

  /** Reads neighbours in pages, and leaps over the gaps between the others. */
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
  /** Ids by rising seq. */
  wanted: Map<number, number>;
  /** Of the largest. */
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
