import type { LogRecord } from "../index.ts";

/** The most records that may wait behind an earlier one of their key. */
const MAX_WAITING = 1000;

export interface LaneWork<Data> {
  mayStart(): boolean;
  ready(): Promise<void>;
  /** Whether no more may ever start. */
  isOver(): boolean;
  handle(record: LogRecord<Data>): unknown;
  handled(result: unknown): void;
  /** Gives whether the record is done with after all. It never rejects. */
  recover(record: LogRecord<Data>, error: unknown): Promise<boolean>;
  /** A lane has ended, or the page is used up. */
  changed(): void;
}

/** Runs one record at a time, and then those of the same key that came up meanwhile. */
interface Lane<Data> {
  seq: number;
  waiting: LogRecord<Data>[];
}

/**
 * Runs records in order within a key, and different keys side by side. A lane is one loop, so a record costs no promise
 * but its handler's. What is unfinished is worked out when it is asked for, rather than tracked.
 */
export class Lanes<Data> {
  /** How many records are done with. */
  finished: number = 0;
  private readonly work: LaneWork<Data>;
  private readonly concurrency: number;
  /** Those that run, and those that stopped short of their record. */
  private readonly lanes: Set<Lane<Data>> = new Set();
  private readonly byKey: Map<string, Lane<Data>> = new Map();
  private running: number = 0;
  private waiting: number = 0;
  private records: LogRecord<Data>[] = [];
  private next: number = 0;
  private cursor: number = 0;
  private isHalted: boolean = false;

  constructor(concurrency: number, work: LaneWork<Data>) {
    this.concurrency = concurrency;
    this.work = work;
  }

  get wantsPage(): boolean {
    return this.next === this.records.length;
  }

  get isIdle(): boolean {
    return this.running === 0;
  }

  /** Every record up to here is finished, or among the `unfinished`. */
  get through(): number {
    return this.wantsPage ? this.cursor : this.records[this.next]!.seq - 1;
  }

  /** The seq of the oldest record that a lane has yet to finish. */
  get oldest(): number {
    let oldest = Infinity;
    for (const { seq } of this.lanes) oldest = Math.min(oldest, seq);
    return oldest;
  }

  /** The seqs of each lane, rising. They share a key, and so a partition. */
  unfinished(): { key: string | undefined; seqs: number[] }[] {
    const keys = new Map([...this.byKey].map(([key, lane]) => [lane, key]));
    return [...this.lanes].map((lane) => ({
      key: keys.get(lane),
      seqs: [lane.seq, ...lane.waiting.map(({ seq }) => seq)],
    }));
  }

  add(records: LogRecord<Data>[], cursor: number): void {
    this.records = records;
    this.next = 0;
    this.cursor = cursor;
    this.fill();
  }

  private fill(): void {
    while (this.running < this.concurrency && !this.isHalted) {
      const lane = { seq: 0, waiting: [] };
      const record = this.take(lane);
      if (record === undefined) return;
      void this.run(lane, record);
    }
  }

  /** The next record whose key is free. Those that it passes join their key's lane. */
  private take(lane: Lane<Data>): LogRecord<Data> | undefined {
    while (this.next < this.records.length && this.waiting < MAX_WAITING) {
      const record = this.records[this.next++]!;
      if (this.wantsPage) queueMicrotask(() => this.work.changed());
      if (record.key === undefined) return record;
      const busy = this.byKey.get(record.key);
      if (busy === undefined) {
        this.byKey.set(record.key, lane);
        return record;
      }
      busy.waiting.push(record);
      this.waiting++;
    }
    return undefined;
  }

  private async run(lane: Lane<Data>, first: LogRecord<Data>): Promise<void> {
    const { work } = this;
    this.running++;
    this.lanes.add(lane);
    let record: LogRecord<Data> | undefined = first;
    while (record !== undefined) {
      const { key } = record;
      lane.seq = record.seq;
      while (!work.mayStart() && !work.isOver()) await work.ready();
      if (work.isOver()) break;
      try {
        work.handled(await work.handle(record));
      } catch (error) {
        if (!(await work.recover(record, error))) break;
      }
      this.finished++;
      record = lane.waiting.length === 0 ? undefined : lane.waiting.shift();
      if (record === undefined) {
        if (key !== undefined) this.byKey.delete(key);
        record = this.take(lane);
      } else if (this.waiting-- === MAX_WAITING) {
        lane.seq = record.seq;
        this.fill();
      }
    }
    if (record === undefined) this.lanes.delete(lane);
    else this.isHalted = true;
    this.running--;
    work.changed();
  }
}
