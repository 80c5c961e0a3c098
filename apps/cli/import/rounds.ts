import { listAt } from "../../../packages/primitives/list-at.ts";
import { MAX_APPEND_BYTES, MAX_APPEND_RECORDS, MAX_APPEND_TAGS } from "../../../packages/wire/limits.ts";
import { orAborted } from "../terminal/interrupt.ts";
import type { MappedRow } from "./map-rows.ts";

const MAX_ROUND_BYTES = MAX_APPEND_BYTES / 2;
/** A resume mark has one bit for each tenant of a round. */
const MAX_ROUND_TENANTS = 128;
/** How long rows that trickle in from a pipe may wait for more. */
const MAX_WAIT_MS = 500;

/**
 * Consecutive rows, sent as one append for each of their tenants. A round is sent only when the previous one is fully
 * written. So if an import stops, at most one round is partly written, and nothing after it.
 */
export class ImportRound {
  readonly rows: MappedRow[] = [];
  /** In the order in which the tenants first occur. */
  readonly byTenant: Map<string, MappedRow[]> = new Map();
  private bytes: number = 0;
  /** The tag limit applies to each append. A limit on the whole round would invalidate the resume marks of 0.1.0. */
  private readonly tagsByTenant: Map<string, number> = new Map();

  /** Returns false, and adds nothing, if the row would take the round over a limit. */
  add(row: MappedRow): boolean {
    if (this.rows.length === MAX_APPEND_RECORDS || this.bytes + row.bytes > MAX_ROUND_BYTES) return false;
    const tags = (this.tagsByTenant.get(row.tenant) ?? 0) + (row.record.tags?.length ?? 0);
    if (tags > MAX_APPEND_TAGS) return false;
    if (!this.byTenant.has(row.tenant) && this.byTenant.size === MAX_ROUND_TENANTS) return false;
    listAt(this.byTenant, row.tenant).push(row);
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

  /**
   * The next round, or `undefined` at the end. With `rowCount` it waits for exactly that many rows, to rebuild the
   * round of a resume mark. An input error is thrown only after the rows before it have been returned.
   */
  async next(rowCount?: number): Promise<ImportRound | undefined> {
    const round = new ImportRound();
    let overdue: AbortSignal | undefined;
    while (round.rows.length !== rowCount) {
      if (this.at < this.run.length) {
        if (!round.add(this.run[this.at]!)) break;
        this.at++;
        if (rowCount === undefined) overdue ??= AbortSignal.timeout(MAX_WAIT_MS);
      } else if (!(await this.refill(overdue))) break;
    }
    return round.rows.length > 0 ? round : undefined;
  }

  /** Fetches more rows. With a deadline the round already has rows, so an error is left pending for the next round. */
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
