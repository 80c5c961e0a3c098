import type { Host } from "../../log/ports.ts";
import type { BookRow, Catalog, RefundRow } from "./catalog.ts";
import type { Postings } from "./postings/postings.ts";
import { idOfKey, keyOfId, keyOfSeq, streamKey } from "./store/keys.ts";
import { addDeadBytes, addUsage, isProgressBook } from "./usage.ts";

const SLICE_POSTINGS = 16_384;

/**
 * Takes what trims and deletions remove off their tenants' stored bytes. Only the postings know the sizes, so a large
 * trim leaves a row, which is worked off in slices. No verdict depends on when; but no purge may come first.
 */
export class TrimmedBytes {
  private readonly host: Pick<Host, "later">;
  private readonly catalog: Catalog;
  private readonly postings: Postings;
  private readonly waiting: (() => void)[] = [];
  private isWorking: boolean = false;

  constructor(host: Pick<Host, "later">, catalog: Catalog, postings: Postings) {
    this.host = host;
    this.catalog = catalog;
    this.postings = postings;
    if (this.catalog.trimmedBytes.first() !== undefined) this.start();
  }

  get isSettled(): boolean {
    return !this.isWorking;
  }

  isOwed(tenant: number): boolean {
    return this.isWorking && this.catalog.trimmedBytes.first(keyOfId(tenant)) !== undefined;
  }

  /** Calls back, perhaps at once, when the tenant's stored bytes are exact. */
  settle(tenant: number, done: () => void): void {
    if (this.isOwed(tenant)) this.waiting.push(() => this.settle(tenant, done));
    else done();
  }

  /** For the records past the book's present floor, up to `through`. The `books` of one command share one slice. */
  add(tenant: number, book: BookRow, through: number, books: number = 1): void {
    if (through === book.floor) return;
    const row = { after: book.floor, through, isProgress: isProgressBook(book.name) };
    const rest = this.refund(tenant, book.id, row, Math.ceil(SLICE_POSTINGS / books));
    if (rest === undefined) return;
    this.catalog.trimmedBytes.set(keyOfId(tenant) + keyOfId(book.id) + keyOfSeq(through), rest);
    this.start();
  }

  private start(): void {
    if (!this.isWorking) this.host.later(() => this.work());
    this.isWorking = true;
  }

  private work(): void {
    const found = this.catalog.trimmedBytes.first();
    this.isWorking = false;
    if (found !== undefined) {
      const [key, row] = found;
      this.catalog.trimmedBytes.set(key, this.refund(idOfKey(key, 0), idOfKey(key, 4), row));
      this.start();
    }
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Refunds one slice, and returns what is left. */
  private refund(
    tenant: number,
    book: number,
    row: RefundRow,
    postings: number = SLICE_POSTINGS,
  ): RefundRow | undefined {
    if (this.catalog.tenant(tenant) === undefined) return undefined;
    const stretch = { stream: streamKey(tenant, book), after: row.after, before: row.through + 1, backward: false };
    let [after, bytes, left] = [row.after, 0, postings];
    const isWhole = this.postings.scan(stretch, (seq, size) => {
      after = seq;
      bytes += size;
      return --left > 0;
    });
    addUsage(this.catalog, tenant, { storedBytes: -bytes, progressBytes: row.isProgress ? -bytes : 0 });
    addDeadBytes(this.catalog, bytes);
    return isWhole ? undefined : { ...row, after };
  }
}
