import { MAX_APPEND_BYTES, MAX_APPEND_RECORDS, MAX_APPEND_TAGS } from "../../../packages/wire/limits.ts";
import { orAborted } from "../terminal/interrupt.ts";
import type { MappedRow } from "./map-rows.ts";

const MAX_ROUND_BYTES = MAX_APPEND_BYTES / 2;
/** A resume mark has a bit for each. */
const MAX_ROUND_TENANTS = 128;
/** How long rows that trickle in from a pipe may wait for more. */
const MAX_WAIT_MS = 500;

/**
 * Consecutive rows, sent as one append for each of their tenants. A round leaves only when the one before it is wholly
 * in, so wherever an import stops, all before one round is in and nothing after it.
 */
export class ImportRound {
  readonly rows: MappedRow[] = [];
  /** In the order in which the tenants first occur. */
  readonly byTenant: Map<string, MappedRow[]> = new Map();
  private bytes: number = 0;
  /** The limit is on one append. Counting the whole round would refuse the resume marks of 0.1.0 for no cause. */
  private readonly tagsByTenant: Map<string, number> = new Map();

  /** Returns false if there is no room. */
  add(row: MappedRow): boolean {
    const own = this.byTenant.get(row.tenant);
    if (this.rows.length === MAX_APPEND_RECORDS || this.bytes + row.bytes > MAX_ROUND_BYTES) return false;
    const tags = (this.tagsByTenant.get(row.tenant) ?? 0) + (row.record.tags?.length ?? 0);
    if (tags > MAX_APPEND_TAGS) return false;
    if (!own && this.byTenant.size === MAX_ROUND_TENANTS) return false;
    if (own) own.push(row);
    else this.byTenant.set(row.tenant, [row]);
    this.rows.push(row);
    this.bytes += row.bytes;
    this.tagsByTenant.set(row.tenant, tags);
    return true;
  }
}

export class RoundReader {
  private readonly source: AsyncIterator<MappedRow[]>;
  private run: MappedRow[] = [];
  private at: number = 0;
  private pending: Promise<IteratorResult<MappedRow[]>> | undefined;

  constructor(source: AsyncIterable<MappedRow[]>) {
    this.source = source[Symbol.asyncIterator]();
  }

  /** With `rows`, waits for just that many. Gives `undefined` at the end, and throws a fault after the rows before it. */
  async next(rows?: number): Promise<ImportRound | undefined> {
    const round = new ImportRound();
    let overdue: AbortSignal | undefined;
    while (round.rows.length !== rows) {
      if (this.at < this.run.length) {
        if (!round.add(this.run[this.at]!)) break;
        this.at++;
        if (rows === undefined) overdue ??= AbortSignal.timeout(MAX_WAIT_MS);
      } else if (!(await this.refill(overdue))) break;
    }
    return round.rows.length > 0 ? round : undefined;
  }

  /** With a deadline there are rows in hand, so a fault is left pending for the next call. */
  private async refill(overdue: AbortSignal | undefined): Promise<boolean> {
    this.pending ??= this.source.next();
    const next = await (overdue ? orAborted(this.pending, overdue).catch(() => undefined) : this.pending);
    if (!next || next.done) return false;
    this.pending = undefined;
    this.run = next.value;
    this.at = 0;
    return true;
  }
}
