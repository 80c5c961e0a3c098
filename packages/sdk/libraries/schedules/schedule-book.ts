/** The book of a queue's or an app's schedules. Each is the last record of its tag. docs/formats.md describes them. */
import type { Book, Condition, LogRecord } from "../../index.ts";
import { hasCode, type TenantRecord } from "../../internal.ts";
import { checkFormat, isMissingBook } from "../bookkeeping/books.ts";
import { warnCompactionFailed } from "../bookkeeping/compaction.ts";
import type { Missed } from "./timetable.ts";

export interface StoredSchedule<Job> {
  name: string;
  cron: string;
  timeZone: string;
  missed: Missed;
  /** What it starts or pushes. */
  job: Job;
  /** Every time up to here is dealt with. A new pattern has none, and starts from its record's log time. */
  afterMs?: number | undefined;
  lastMs?: number | undefined;
  skippedMs?: number | undefined;
  /** How many times in a row were fired with more still due. */
  caughtUp?: number | undefined;
  /** Why its next time could not be fired. */
  error?: { message: string; code?: string | undefined } | undefined;
}

export type KnownSchedule<Job> = StoredSchedule<Job> & { afterMs: number };

const FORMAT = 2;
const TAG_PREFIX = "s:";
/** One write in eight sweeps the oldest 32 records. That holds the book near 4/3 of a record for each schedule. */
const SWEEP = { chance: 1 / 8, records: 32 };

export class ScheduleBook<Job> {
  readonly book: Book;
  /** The owner, for messages, such as `queue "mail"`. */
  readonly title: string;

  constructor(book: Book, title: string) {
    this.book = book;
    this.title = title;
  }

  /** Gives a schedule, and the condition that it has not changed since. With no book, it gives neither. */
  async read(name: string, signal?: AbortSignal): Promise<{ schedule?: KnownSchedule<Job>; unchanged?: Condition }> {
    const tag = TAG_PREFIX + name;
    try {
      const { records, position } = await this.book.latest({ tags: [tag], linearizable: true, signal });
      const schedule = records[0] && this.scheduleIn(records[0]);
      return { ...(schedule && { schedule }), unchanged: { book: this.book.name, tag, after: position } };
    } catch (error) {
      if (isMissingBook(error)) return {};
      throw error;
    }
  }

  /** All the schedules, by name. */
  async list(signal: AbortSignal | undefined): Promise<KnownSchedule<Job>[]> {
    for (;;) {
      const last = new Map<string | undefined, KnownSchedule<Job> | undefined>();
      try {
        for await (const record of this.book.read({ linearizable: true, signal })) {
          last.set(record.tags[0], this.scheduleIn(record));
        }
        return [...last.values()].filter((each) => each !== undefined).sort((a, b) => (a.name < b.name ? -1 : 1));
      } catch (error) {
        if (isMissingBook(error)) return [];
        if (!hasCode(error, "trimmed")) throw error;
      }
    }
  }

  record(schedule: StoredSchedule<Job> | { name: string; isRemoved: true }): TenantRecord {
    return { book: this.book.name, tags: [TAG_PREFIX + schedule.name], data: { format: FORMAT, ...schedule } };
  }

  /** Call after each write. It never rejects. */
  async maybeSweep(signal: AbortSignal | undefined): Promise<void> {
    if (Math.random() >= SWEEP.chance) return;
    await this.sweep(signal).catch((error: unknown) => {
      if (!signal?.aborted) warnCompactionFailed(this.book.tenant, `the schedules of ${this.title}`, error);
    });
  }

  /** Trims the oldest records, after appending again those of them that are still in force. */
  private async sweep(signal: AbortSignal | undefined): Promise<void> {
    const { book } = this;
    const { records, more } = await book.page({ limit: SWEEP.records, onTrimmed: "skip", signal });
    const tags = [...new Set(records.flatMap((record) => record.tags))];
    if (tags.length === 0) return;
    const latest = await book.latest({ tags, signal });
    const inForce = new Set(latest.records.map((record) => record && this.scheduleIn(record) && record.seq));
    // Copying the records at the book's end would free nothing.
    const old = more ? records : records.slice(0, records.findLastIndex(({ seq }) => !inForce.has(seq)) + 1);
    if (old.length === 0) return;
    const kept = old.filter(({ seq }) => inForce.has(seq));
    if (kept.length > 0) {
      const unless = kept.map((record) => ({ book: book.name, tag: record.tags[0], after: latest.position }));
      const copies = kept.map((record) => this.record(this.scheduleIn(record)!));
      await book.tenant.append(copies, { unless, overdraft: "upkeep", signal });
    }
    await book.trim({ through: old.at(-1)!.seq, signal });
  }

  private scheduleIn({ data, time }: LogRecord): KnownSchedule<Job> | undefined {
    const { format, isRemoved, ...schedule } = Object(data) as StoredSchedule<Job> & Record<string, unknown>;
    checkFormat(this.book.name, format, FORMAT);
    return isRemoved ? undefined : { ...schedule, afterMs: schedule.afterMs ?? Date.parse(time) };
  }
}
