import { MAX_COUNTED_RECORDS } from "../../wire/limits.ts";
import type { Bodies } from "./bodies.ts";
import type { Ledger } from "./ledger.ts";
import { type Admission, arrivalOf, type Claim, ENTRY_TAG, pushTag } from "./records.ts";

export type Plan = Pick<Claim, "admissions" | "prefer">;

/** So many arrivals, each with the longest key, fit in a record. */
const MAX_ARRIVALS = 1536;
const LEAST_READ = 96;
/** While a sub-queue has a message out, it is read no further than this past messages that must wait their turn. */
const MAX_WAITING = 10_000;
/** For so long after another handle's claim, this one goes its own way through the sub-queues. */
const RIVALRY_MS = 200;
const WATCH_MS = 30_000;

/** The pushes that no claim has admitted yet, of which a handle knows only where they end. */
export class Backlog {
  /** The last push of each sub-queue as of `position`. */
  lasts: number[] = [];
  position: number = 0;
  private readonly ledger: Ledger;
  private readonly bodies: Bodies;
  private readonly tags: string[];
  /** How many pushes the last read of a sub-queue gave, as a guess for the next. */
  private lastYield: number = LEAST_READ;

  constructor(ledger: Ledger, bodies: Bodies) {
    this.ledger = ledger;
    this.bodies = bodies;
    this.tags = [ENTRY_TAG, ...ledger.state.subQueues.map((_, partition) => pushTag(partition))];
  }

  /** Whether a claim is likely to be given something. */
  get isPromising(): boolean {
    const { state, nextTimerInMs } = this.ledger;
    return nextTimerInMs <= 0 || state.subQueues.some(({ ready }, each) => ready.size > 0 || this.mayRead(each));
  }

  /** Learns of all pushes and entries that anyone had been told were written. */
  async refresh(): Promise<void> {
    const { book, signal } = this.ledger;
    const { position, tags } = await book.tail({ tag: this.tags, linearizable: true, signal });
    const [lastEntry, ...lasts] = tags.map(({ last }) => last);
    if (position >= this.position) [this.position, this.lasts] = [position, lasts];
    await this.ledger.reach(lastEntry!);
  }

  /** Resolves when the book has grown since the last refresh, or after a while. */
  async grown(): Promise<void> {
    const { book, signal } = this.ledger;
    await book.page({ after: this.position, limit: 1, waitMs: WATCH_MS, onTrimmed: "skip", signal });
  }

  /** Picks the sub-queues for a claim of `count` messages, and reads on in those that have too few ready. */
  async plan(count: number): Promise<Plan> {
    const { subQueues } = this.ledger.state;
    const prefer: number[] = [];
    const toRead: number[] = [];
    let short = count;
    for (const partition of this.ranked()) {
      if (short <= 0 || toRead.length * LEAST_READ >= MAX_ARRIVALS) break;
      prefer.push(partition);
      short -= subQueues[partition]!.ready.size;
      if (short <= 0 || !this.mayRead(partition)) continue;
      toRead.push(partition);
      short -= this.lastYield;
    }
    const limit = Math.min(Math.max(count, LEAST_READ), Math.floor(MAX_ARRIVALS / toRead.length));
    const admissions = await Promise.all(toRead.map((partition) => this.read(partition, limit)));
    if (admissions.length > 0) this.lastYield = Math.max(1, Math.min(...admissions.map(usableOf)));
    return { admissions, prefer };
  }

  async count(partition: number, after: number): Promise<number> {
    const { book, signal } = this.ledger;
    if ((this.lasts[partition] ?? 0) <= after) return 0;
    return (await book.count({ tag: pushTag(partition), after, limit: MAX_COUNTED_RECORDS, signal })).count;
  }

  private mayRead(partition: number): boolean {
    const { cursor, counts } = this.ledger.state.subQueues[partition]!;
    return (this.lasts[partition] ?? 0) > cursor && (counts.waiting < MAX_WAITING || counts.inFlight === 0);
  }

  /** A lone handle takes the oldest first. Rivals shuffle, so that they seldom read the same pushes. */
  private ranked(): number[] {
    const { state, rivalAtMs } = this.ledger;
    const hasRival = performance.now() - rivalAtMs < RIVALRY_MS;
    const ranks = state.subQueues.map(({ ready, cursor }) => (hasRival ? Math.random() : (ready.first?.id ?? cursor)));
    return [...ranks.keys()]
      .filter((partition) => state.subQueues[partition]!.ready.size > 0 || this.mayRead(partition))
      .sort((a, b) => ranks[a]! - ranks[b]! || this.lasts[a]! - this.lasts[b]!);
  }

  /** What a trim took had been admitted before, so it is safe to skip. */
  private async read(partition: number, limit: number): Promise<Admission> {
    const { book, state, signal } = this.ledger;
    const after = state.subQueues[partition]!.cursor;
    const { records, cursor } = await book.page({ tag: pushTag(partition), after, limit, onTrimmed: "skip", signal });
    const arrivals = records.map((record) => {
      const arrival = arrivalOf(record);
      this.bodies.keep(record);
      return arrival;
    });
    return { partition, through: cursor, arrivals };
  }
}

/** How many of them could be out at once. */
function usableOf({ arrivals }: Admission): number {
  return new Set(arrivals.map(([id, , key]) => key ?? id)).size;
}
