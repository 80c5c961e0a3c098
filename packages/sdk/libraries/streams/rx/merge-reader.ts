import type { LogRecord, ReadOptions, RecordPage } from "../../../index.ts";

export type Pages<Data> = {
  pages(options: ReadOptions): AsyncGenerator<RecordPage<Data>, void>;
  page(options: Omit<ReadOptions, "follow" | "onCursor">): Promise<RecordPage<Data>>;
};

/** One input of a merge. It holds a page at most, and asks for the next only when that has been taken. */
export class MergeReader<Data> {
  /** Every matching record up to here has arrived. */
  cursor: number;
  position: number = 0;
  isOver: boolean = false;
  failure: { error: unknown } | undefined;
  private readonly source: Pages<Data>;
  private readonly selection: ReadOptions;
  private readonly pages: AsyncGenerator<RecordPage<Data>, void>;
  private readonly changed: () => void;
  private held: LogRecord<Data>[] = [];
  /** Whether a page is sure to come without a probe, as the first page is. */
  private expectsPage: boolean = true;
  private isPulling: boolean = false;
  private isProbing: boolean = false;

  constructor(source: Pages<Data>, selection: ReadOptions, follow: boolean, changed: () => void) {
    this.source = source;
    this.selection = selection;
    this.pages = source.pages({ ...selection, follow });
    this.cursor = selection.after ?? 0;
    this.changed = changed;
  }

  /** The seq of the last record that waits here, or 0. */
  get lastHeld(): number {
    return this.held.at(-1)?.seq ?? 0;
  }

  get hasMore(): boolean {
    return this.held.length > 0 || this.expectsPage;
  }

  take(through: number): LogRecord<Data>[] {
    const count = this.held.findIndex(({ seq }) => seq > through);
    return this.held.splice(0, count < 0 ? this.held.length : count);
  }

  /** Asks for the next page. It also probes if the cursor is short of `wanted`, where other inputs have records. */
  fill(wanted: number): void {
    if (this.held.length > 0 || this.isOver) return;
    if (!this.isPulling) void this.pull();
    if (this.cursor < wanted && !this.expectsPage && !this.isProbing) void this.probe(wanted);
  }

  close(): void {
    this.pages.return().catch(() => {});
  }

  private async pull(): Promise<void> {
    this.isPulling = true;
    try {
      const next = await this.pages.next();
      if (next.done) this.isOver = true;
      else this.accept(next.value);
    } catch (error) {
      this.failure = { error };
      this.isOver = true;
    }
    this.isPulling = false;
    this.changed();
  }

  /** An idle subscription reports its cursor only every few seconds, but a read at a position answers at once. */
  private async probe(position: number): Promise<void> {
    this.isProbing = true;
    try {
      this.accept(await this.source.page({ ...this.selection, after: this.cursor, limit: 1, position }));
    } catch {
      // Leave it to the subscription, which retries through an outage, and reports any lasting error itself.
      this.expectsPage = true;
    }
    this.isProbing = false;
    this.changed();
  }

  /** A probe and the subscription may both bring a record. */
  private accept({ records, cursor, position, more }: RecordPage<Data>): void {
    if (cursor < this.cursor) return;
    this.held = this.held.concat(records.filter(({ seq }) => seq > this.cursor));
    this.cursor = cursor;
    this.position = Math.max(this.position, position);
    this.expectsPage = more;
  }
}
