import { type Codec, JsonText, type LogRecord } from "../../../index.ts";
import { textOf, TRACEPARENT, utf8 } from "../../../internal.ts";
import { foreignContent } from "../../bookkeeping/books.ts";
import type { Firing } from "../../schedules/timetable.ts";
import { storedMarksOf } from "../core/failures.ts";
import { FAILURE_TAG, SCHEDULE_HEADER } from "../core/records.ts";
import { dataTagOf, type MessageSlot } from "../core/state.ts";
import type { EntryLog } from "./entry-log.ts";

/** A message's data. It is kept in place of the record, which would keep its whole page in memory. */
export interface MessageBody {
  data: unknown;
  bytes: number;
  traceparent: string | undefined;
  schedule: Firing | undefined;
}

const CACHE_BYTES = 16 * 1024 * 1024;
const OVERHEAD_BYTES = 200;
const MAX_FIRING_LENGTH = 1024;
const MAX_READ_RECORDS = 256;
const MAX_READ_BYTES = 1024 * 1024;
/** Unless a handle reads ahead, records whose seqs are further apart than this get a request each. */
const MAX_GAP = 64;
const MAX_READS_AT_ONCE = 64;
/** Format 1 wrote a copy's JSON anew, which could make it longer than its push. */
const MAX_GROWTH = 8;

export function decodeBody<Data>(data: unknown, codec: Codec<Data> | undefined): Data {
  if (codec === undefined) return data as Data;
  return codec.decode(data instanceof Uint8Array ? data : utf8(JSON.stringify(data)));
}

/** As `decodeBody`, but gives the data as it is stored if the codec refuses it. */
export function decodeLeniently<Data>(data: unknown, codec: Codec<Data> | undefined): Data {
  try {
    return decodeBody(data, codec);
  } catch {
    return data as Data;
  }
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
    const body = this.bodyOf(record);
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
    for (const [id, record] of await this.records(missing, true)) found.set(id, this.bodyOf(record));
    return found;
  }

  /** As `load`, but gives whole records, and always reads them from the log. */
  async records(slots: readonly MessageSlot[], readsAhead: boolean): Promise<Map<number, LogRecord>> {
    const found = new Map<number, LogRecord>();
    for (let left = slots; left.length > 0;) {
      const places = new Map(left.map(({ id, at }) => [id, at]));
      const wanted = left.map((slot) => ({ tag: dataTagOf(slot), at: slot.at, key: slot.id, bytes: slot.bytes }));
      await this.readAll(wanted, found, readsAhead);
      if (left.every(({ id }) => found.has(id))) break;
      // The rest were trimmed. So newer entries must say that each was finished, or where its copy is.
      await this.log.catchUp();
      const now = left.flatMap(({ id }) => (found.has(id) ? [] : (this.log.state.slots.get(id) ?? [])));
      left = now.filter(({ id, at }) => at !== places.get(id));
    }
    return found;
  }

  /** The records of these messages' errors, by the seqs that the slots have when this resolves. */
  async errors(slots: readonly MessageSlot[]): Promise<Map<number, LogRecord>> {
    const found = new Map<number, LogRecord>();
    const asked = new Set<number>();
    for (;;) {
      const marks = slots.flatMap(({ id }) => storedMarksOf(this.log.state.slots.get(id)?.failures ?? []));
      const wanted = marks.flatMap(({ at, bytes }) => (asked.has(at) ? [] : { tag: FAILURE_TAG, at, key: at, bytes }));
      if (wanted.length === 0) return found;
      for (const { at } of wanted) asked.add(at);
      await this.readAll(wanted, found, false);
      if (wanted.some(({ at }) => !found.has(at))) await this.log.catchUp();
    }
  }

  bodyOf({ data, raw, binary, headers }: LogRecord): MessageBody {
    const kept = this.log.keepsText && !binary ? new JsonText(textOf(raw)) : data;
    return { data: kept, bytes: raw.length, traceparent: headers?.[TRACEPARENT], schedule: firingOf(headers) };
  }

  /** Removes the body from the cache, since a handler may change it. A second delivery reads it again. */
  private take(seq: number): MessageBody | undefined {
    const body = this.newer.get(seq) ?? this.older.get(seq);
    if (this.newer.delete(seq)) this.newerBytes -= body!.bytes + OVERHEAD_BYTES;
    this.older.delete(seq);
    return body;
  }

  /** Callers bound their memory by the sizes that the entries state, so this fails if the records are far larger. */
  private async readAll(wanted: Place[], found: Map<number, LogRecord>, ahead: boolean): Promise<void> {
    let leftBytes = MAX_READ_BYTES;
    for (const { bytes } of wanted) leftBytes += MAX_GROWTH * Math.min(bytes, MAX_READ_BYTES);
    const take = (key: number, record: LogRecord): void => {
      leftBytes -= record.raw.length;
      if (!(leftBytes >= 0)) throw foreignContent(record.book);
      found.set(key, record);
    };
    const runs = runsOf(wanted, ahead ? Infinity : MAX_GAP);
    const readOn = async (): Promise<void> => {
      for (let run = runs.pop(); run !== undefined; run = runs.pop()) await this.readRun(run, take, ahead);
    };
    await Promise.all(runs.slice(0, MAX_READS_AT_ONCE).map(readOn));
  }

  /** Reads records that are close together in one page, and skips the gaps between the others. */
  private async readRun(
    { tag, wanted, last, bytes }: ReadRun,
    take: (key: number, record: LogRecord) => void,
    ahead: boolean,
  ): Promise<void> {
    const { book, signal } = this.log;
    const fitting = Math.min(Math.ceil(MAX_READ_BYTES / (bytes + 1)), MAX_READ_RECORDS);
    const limit = ahead ? Math.max(fitting, wanted.size) : wanted.size;
    const before = ahead ? undefined : last + 1;
    let reached = 0;
    for (const at of wanted.keys()) {
      if (at <= reached) continue;
      const { records, cursor } = await book.page({ tag, after: at - 1, before, limit, onTrimmed: "skip", signal });
      for (const record of records) {
        const id = wanted.get(record.seq);
        if (id !== undefined) take(id, record);
        else if (ahead) this.keep(record);
      }
      reached = cursor;
    }
  }
}

/** Anyone who may push can write the header, and a bad one must not block the queue. */
function firingOf(headers: LogRecord["headers"]): Firing | undefined {
  const text = headers?.[SCHEDULE_HEADER];
  try {
    return text === undefined || text.length > MAX_FIRING_LENGTH ? undefined : (JSON.parse(text) as Firing);
  } catch {
    return undefined;
  }
}

/** Where a record is, and the key under which it is wanted. */
interface Place {
  tag: string;
  at: number;
  key: number;
  bytes: number;
}

interface ReadRun {
  tag: string;
  /** Maps each record's seq to its key, by rising seq. */
  wanted: Map<number, number>;
  last: number;
  /** The size of the largest of them. */
  bytes: number;
}

function runsOf(places: Place[], maxGap: number): ReadRun[] {
  const runs: ReadRun[] = [];
  const lastOfTag = new Map<string, ReadRun>();
  for (const { tag, at, key, bytes } of places.sort((a, b) => a.at - b.at)) {
    let run = lastOfTag.get(tag);
    if (run === undefined || at - run.last > maxGap) {
      run = { tag, wanted: new Map(), last: at, bytes };
      runs.push(run);
      lastOfTag.set(tag, run);
    }
    run.wanted.set(at, key);
    run.last = at;
    run.bytes = Math.max(run.bytes, bytes);
  }
  return runs;
}
