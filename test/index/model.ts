/** The rules of virtual logs, written the slow and obvious way: one list of records, filtered for each question. */
import type { Command } from "../../packages/vlog/index/commands.ts";
import type { IndexQuery } from "../../packages/vlog/read/page-read.ts";
import { ByteReader, ByteWriter } from "../../packages/wire/bytes.ts";
import type { FrameCondition } from "../../packages/wire/frame.ts";
import { PRODUCER_IDLE_MS, PRODUCER_WINDOW } from "../../packages/wire/limits.ts";
import { hashText } from "../../packages/wire/partition.ts";
import { writeRecord } from "../../packages/wire/record.ts";

export interface Draft {
  book: string;
  tags: string[];
  key?: string | undefined;
  data: string;
}

export interface Append {
  records: Draft[];
  unless?: FrameCondition[];
}

export interface Frame {
  tenant: number;
  appends: Append[];
  producer?: { id: number; number: number; digest: number } | undefined;
}

interface Book {
  tenant: number;
  name: string;
  floor: number;
  tagFloors: Map<string, number>;
  deleted: boolean;
}

interface Stored extends Draft {
  seq: number;
  time: number;
  shard: string;
  owner: Book;
}

export interface Verdict {
  code?: string;
  outcome?: string;
  first?: number;
  time?: number;
  refusals?: object[];
}

/** Data that the gateway refuses, since it is no JSON. */
export const BAD_DATA = "{";

export class Model {
  position = 0;
  readonly records: Stored[] = [];
  private time: number;
  private steadyTime = 0;
  private readonly tenants = new Map<number, "open" | "closed">();
  private readonly books: Book[] = [];
  private readonly producers = new Map<string, { usedAt: number; digest: number; verdicts: Verdict[] }>();
  /** A forgotten producer counts to the end of its hour, also beside a new one of its id. */
  private readonly replaced: [key: string, { usedAt: number }][] = [];

  constructor(time: number) {
    this.time = time;
  }

  wait(ms: number) {
    this.time += ms;
    this.steadyTime += Math.min(ms, 3_600_000);
  }

  book(tenant: number, name: string) {
    return this.books.find((book) => book.tenant === tenant && book.name === name && !book.deleted);
  }

  producer(tenant: number, id: number) {
    const producer = this.producers.get(`${tenant}.${id}`);
    return producer && this.steadyTime - producer.usedAt <= PRODUCER_IDLE_MS ? producer : undefined;
  }

  tail(book: Book, tag?: string, through = Infinity) {
    const isIn = (record: Stored) => record.owner === book && (tag === undefined || record.tags.includes(tag));
    return this.records.findLast((each) => isIn(each) && each.seq > book.floor && each.seq <= through)?.seq ?? 0;
  }

  command(tenant: number, command: Command): { code?: string; floor?: number } {
    this.position++;
    if (command.type === "openTenant" && !this.tenants.has(tenant)) this.tenants.set(tenant, "open");
    const isOpen = this.tenants.get(tenant) === "open";
    if (command.type === "closeTenant") this.tenants.set(tenant, "closed");
    if (!isOpen) return { code: "not_found" };
    if (!("book" in command)) return {};
    const name = command.book;
    const own = this.books.filter((each) => each.tenant === tenant);
    const book = this.book(tenant, name);
    if (command.type === "createBook") {
      const floor = own.findLast((each) => each.name === name)?.floor ?? 0;
      if (book === undefined) this.books.push({ tenant, name, floor, tagFloors: new Map(), deleted: false });
      return {};
    }
    if (book === undefined) return { code: "not_found" };
    if (command.type === "trim") return { floor: this.trim(book, command.tag, command.through) };
    for (const each of own.filter((other) => other === book || other.name.startsWith(`${name}/$`))) {
      this.trim(each, undefined, Infinity);
      each.deleted = true;
    }
    return {};
  }

  append({ tenant, appends, producer: sender }: Frame, shard: string): Verdict {
    const { time } = this;
    const first = this.position + 1;
    this.position += appends.flatMap((append) => append.records).length || 1;
    if (this.tenants.get(tenant) !== "open") return { code: "not_found" };
    const known = sender && this.producer(tenant, sender.id);
    const verdicts = known?.verdicts ?? [];
    if (sender && sender.number > verdicts.length) {
      return { outcome: known ? "early" : "forgotten", first: 0, time, refusals: [] };
    }
    if (sender && sender.number < verdicts.length) {
      if (sender.digest !== known!.digest) return { code: "idempotency_mismatch" };
      return verdicts.length - sender.number > PRODUCER_WINDOW ? { code: "outcome_unknown" } : verdicts[sender.number]!;
    }
    let seq = first;
    const refusals = appends.flatMap((append, index) => {
      const problem = this.problemOf(tenant, append);
      for (const draft of append.records) {
        if (!problem) this.records.push({ ...draft, seq, time, shard, owner: this.book(tenant, draft.book)! });
        seq++;
      }
      return problem ? [{ append: index, ...problem }] : [];
    });
    const verdict = { outcome: sender && appends.length === 0 ? "given_up" : "judged", first, time, refusals };
    if (sender) {
      const row = { usedAt: this.steadyTime, digest: sender.digest, verdicts: [...verdicts, verdict] };
      const key = `${tenant}.${sender.id}`;
      if (!known && this.producers.has(key)) this.replaced.push([key, this.producers.get(key)!]);
      this.producers.set(key, row);
    }
    return verdict;
  }

  read(query: IndexQuery): { code: string } | { records: object[]; more: boolean } {
    const { after = 0, before, tags, since = 0 } = query;
    const backward = query.direction === "backward";
    const book = query.book === undefined ? undefined : this.book(query.tenant, query.book);
    if (query.book !== undefined && book === undefined) return { code: "not_found" };
    if (book !== undefined && query.onTrimmed !== "skip") {
      const floor = Math.min(...(tags ?? [undefined]).map((tag) => floorOf(book, tag)));
      // A floor is always the seq of a record, so that record's time tells whether `since` starts past it.
      const isPast = this.records.some((record) => record.seq === floor && record.time < since);
      if (backward ? floor > 0 && floor >= (before ?? Infinity) : after > 0 && after < floor && !isPast)
        return { code: "trimmed" };
    }
    const fails = book === undefined && query.onTrimmed === "fail" && (backward ? before !== undefined : after > 0);
    const candidates = this.records.filter((record) => matches(record, query));
    const records: object[] = [];
    let bytes = 0;
    for (const record of backward ? candidates.reverse() : candidates) {
      const ways = record.tags.filter((tag) => tags?.includes(tag) ?? true);
      const isTrimmed = record.seq <= record.owner.floor;
      const isUntagged = ways.length > 0 && ways.every((tag) => record.seq <= floorOf(record.owner, tag));
      if (fails && (isTrimmed || (isUntagged && tags !== undefined))) return { code: "trimmed" };
      if (isTrimmed || isUntagged) continue;
      if (records.length >= (query.limit ?? 1000) || (records.length > 0 && bytes >= (query.maxBytes ?? Infinity))) {
        return { records, more: true };
      }
      records.push({ seq: record.seq, time: record.time, book: record.book, data: record.data });
      bytes += sizeOf(record);
    }
    return { records, more: false };
  }

  /** Imports aside, every accepted record was appended; and it is stored until its book's floor passes it. */
  usage(tenant: number) {
    const appended = this.records.filter(({ owner }) => owner.tenant === tenant);
    const stored = appended.filter(({ seq, owner }) => seq > owner.floor);
    const bytesOf = (records: Stored[]) => records.reduce((sum, record) => sum + sizeOf(record), 0);
    const tagsOf = ({ seq, owner, tags }: Stored) => tags.filter((tag) => seq > floorOf(owner, tag));
    const oldestHour = Math.floor((this.steadyTime - PRODUCER_IDLE_MS) / 3_600_000);
    const producers = [...this.producers, ...this.replaced].filter(([key]) => key.startsWith(`${tenant}.`));
    return {
      appendedRecords: appended.length,
      appendedBytes: bytesOf(appended),
      storedBytes: bytesOf(stored),
      progressBytes: bytesOf(stored.filter(({ book }) => book.includes("/$group/"))),
      books: this.books.filter((book) => book.tenant === tenant && !book.deleted).length,
      tags: new Set(stored.flatMap((record) => tagsOf(record).map((tag) => `${record.book} ${tag}`))).size,
      producers: producers.filter(([, { usedAt }]) => usedAt >= oldestHour * 3_600_000).length,
    };
  }

  private trim(book: Book, tag: string | undefined, through: number) {
    const floor = Math.max(floorOf(book, tag), this.tail(book, tag, through));
    if (tag === undefined) book.floor = floor;
    else book.tagFloors.set(tag, floor);
    return floor;
  }

  private problemOf(tenant: number, { records, unless = [] }: Append) {
    if (records.some(({ data }) => data === BAD_DATA)) return { code: "invalid" };
    if ([...records, ...unless].some(({ book }) => !this.book(tenant, book))) return { code: "not_found" };
    for (const { book: name, tag, after } of unless) {
      const book = this.book(tenant, name)!;
      if (after > 0 && after < book.floor) return { code: "trimmed", floor: book.floor };
      if (this.tail(book, tag) > after) return { code: "condition_failed", last: this.tail(book, tag) };
    }
    return undefined;
  }
}

function floorOf(book: Book, tag: string | undefined) {
  return Math.max(book.floor, book.tagFloors.get(tag ?? "") ?? 0);
}

function matches({ owner, seq, time, tags, key, shard }: Stored, query: IndexQuery) {
  if (owner.tenant !== query.tenant || owner.deleted) return false;
  if (seq <= (query.after ?? 0) || seq >= (query.before ?? Infinity) || time < (query.since ?? 0)) return false;
  const isShown = owner.name.startsWith(query.bookPrefix ?? "") && !owner.name.includes("/$");
  if (query.book === undefined ? !isShown : owner.name !== query.book) return false;
  if (query.tags && !tags.some((tag) => query.tags!.includes(tag))) return false;
  if (query.shards && !query.shards.includes(shard)) return false;
  const hash = key === undefined ? (BigInt(seq) * 2654435761n) % 2n ** 32n : BigInt(hashText(key));
  return !query.partition || Number((hash * BigInt(query.partition.of)) >> 32n) === query.partition.index;
}

function sizeOf(record: Draft) {
  const out = new ByteWriter();
  writeRecord(out, record, record.data, false);
  return new ByteReader(out.view()).varint();
}
