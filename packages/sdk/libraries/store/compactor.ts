/**
 * Decides when to compact a store. Writers add the size of their writes to a counter in a second book. The writer that
 * takes it past the size of the live data sweeps, and begins a new cycle. So the work is in proportion to the writes,
 * and needs no timer or leader. The counter only sets the pace: no read depends on it.
 */
import type { Book } from "../../index.ts";
import { MAX_COUNTED_RECORDS, outsideTrace } from "../../internal.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import { warnCompactionFailed } from "../bookkeeping/compaction.ts";
import { isConflict } from "../bookkeeping/retry.ts";
import { sweepStore } from "./sweep.ts";
import { STORE_FORMAT } from "./versions.ts";

/** What a record costs beyond its value, so that small ones count too. */
const RECORD_BYTES = 256;
const REPORT_BYTES = 256 * 1024;
const MIN_CYCLE_BYTES = 1024 * 1024;
/** If the writes reach this multiple of a cycle's, its sweep is taken to have died, and other writers sweep too. */
const OVERDUE = 1.5;

/** At a full quota, a store larger than this is swept again only once a 16th as much has been written. */
const SMALL_STORE_BYTES = 8 * 1024 * 1024;
const MOST_COPIES_WHEN_FULL = 16;

/** The time from one sweep to the next. The last record of `cycleBook` has the present one. */
interface Cycle {
  format: number;
  /** The position at which the cycle began. The next sweep ends there, so readers keep a cycle of history. */
  began: number;
  writtenBytes: number;
  /** What the last sweep kept. */
  liveBytes: number;
  liveObjects: number;
  /** Whether the last sweep reached the book's end with no concurrent write, so that no garbage precedes `began`. */
  isFull?: boolean;
}

export class StoreCompactor {
  readonly cycleBook: Book<Cycle>;
  private readonly book: Book;
  private readonly title: string;
  private unreported: { bytes: number; deletes: number } = { bytes: 0, deletes: 0 };
  /** Starts at random, so that on average even handles which write once and exit report what they wrote. */
  private untilReportBytes: number = Math.random() * REPORT_BYTES;
  private isBusy: boolean = false;

  constructor(book: Book, cycleBook: Book, title: string) {
    this.book = book;
    this.title = title;
    this.cycleBook = cycleBook as Book<Cycle>;
  }

  /** Counts a write, which has no text if it is a delete. */
  wrote(key: string, text: string | undefined): void {
    this.untilReportBytes -= RECORD_BYTES + key.length + (text?.length ?? 0);
    for (; this.untilReportBytes <= 0; this.untilReportBytes += REPORT_BYTES) {
      this.unreported.bytes += REPORT_BYTES;
      if (text === undefined) this.unreported.deletes += REPORT_BYTES / (RECORD_BYTES + key.length);
    }
    if (this.unreported.bytes > 0 && !this.isBusy) void this.work();
  }

  /** Sweeps the whole book. */
  async compact(signal: AbortSignal | undefined): Promise<void> {
    await this.finish((await this.book.tail({ linearizable: true, signal })).position, true, signal);
  }

  /** Compacts because a quota has refused a write, unless that would free too little. Gives whether it did. */
  async reclaim(): Promise<boolean> {
    const wasSwept = await this.inBackground(async () => {
      const [{ last }, cycle] = await Promise.all([this.book.tail({ linearizable: true }), this.cycleBook.readPrev()]);
      if (last === 0 || (cycle !== undefined && isCompacted(cycle.data, last))) return false;
      await this.compact(undefined);
      return true;
    });
    return wasSwept ?? false;
  }

  private async work(): Promise<void> {
    this.isBusy = true;
    await this.inBackground(async () => {
      // Wait a tick, so that the other writes of the same commit are counted too.
      await Promise.resolve();
      while (this.unreported.bytes > 0) await this.report();
    });
    this.isBusy = false;
  }

  /** If the work fails, it stays due and a later write retries it. A closing client waits for it, but starts none. */
  private async inBackground<Value>(work: () => Promise<Value>): Promise<Value | undefined> {
    const { tenant } = this.book;
    if (tenant.closing.aborted) return undefined;
    const working = outsideTrace(work).catch((error: unknown) => {
      warnCompactionFailed(tenant, this.title, error);
      return undefined;
    });
    return working.finally(tenant.beforeClose(() => working));
  }

  private async report(): Promise<void> {
    const { bytes, deletes } = this.unreported;
    this.unreported = { bytes: 0, deletes: 0 };
    const [before, { began, writtenBytes, liveBytes }] = await this.change((cycle) => {
      // A delete's size is unknown, so it counts as an average object, twice: as more garbage, and as less live data.
      const freedBytes = Math.round((2 * deletes * cycle.liveBytes) / Math.max(cycle.liveObjects, 1));
      return { ...cycle, writtenBytes: cycle.writtenBytes + bytes + freedBytes };
    });
    const dueBytes = Math.max(liveBytes, MIN_CYCLE_BYTES);
    const isMine = before.writtenBytes < dueBytes && writtenBytes >= dueBytes;
    // The sweep has no signal, so `close` waits for it. Otherwise short-lived programs would never finish one.
    if (isMine || writtenBytes >= OVERDUE * dueBytes) await this.finish(began, false, undefined);
  }

  /** Sweeps, and begins the next cycle unless another sweep has. */
  private async finish(through: number, isToEnd: boolean, signal: AbortSignal | undefined): Promise<void> {
    const { objects, bytes } = await sweepStore(this.book, through, signal);
    const live = { liveBytes: bytes + objects * RECORD_BYTES, liveObjects: objects };
    const limit = Math.min(objects + 1, MAX_COUNTED_RECORDS);
    const since = isToEnd ? await this.book.count({ after: through, limit, linearizable: true, signal }) : undefined;
    const isFull = since?.count === objects;
    await this.change((cycle, position) =>
      cycle.began > through && !isToEnd
        ? cycle
        : { ...cycle, ...live, began: since?.position ?? position, writtenBytes: 0, isFull },
    );
  }

  private async change(next: (cycle: Cycle, position: number) => Cycle): Promise<[before: Cycle, after: Cycle]> {
    for (;;) {
      const { records, position } = await this.cycleBook.page({ direction: "backward", limit: 1 });
      const first = { format: STORE_FORMAT, began: position, writtenBytes: 0, liveBytes: 0, liveObjects: 0 };
      const before = records[0]?.data ?? first;
      checkFormat(this.cycleBook.name, before.format, STORE_FORMAT);
      const data = next(before, position);
      try {
        const { last } = await this.cycleBook.append({ data }, { unless: [{ after: position }], overdraft: "upkeep" });
        if (data.began !== before.began) await this.cycleBook.trim({ through: last - 1 });
        return [before, data];
      } catch (error) {
        if (!isConflict(error)) throw error;
      }
    }
  }
}

function isCompacted({ isFull, began, liveBytes, writtenBytes }: Cycle, last: number): boolean {
  if (!isFull) return false;
  return last <= began || (liveBytes > SMALL_STORE_BYTES && writtenBytes * MOST_COPIES_WHEN_FULL < liveBytes);
}
