import type { BookRow, TrimmedBytesRow } from "./catalog.ts";
import { idOfKey, keyOfId, keyOfSeq, streamKey } from "./store/keys.ts";
import type { CountingContext } from "./tag-counts.ts";
import { addDeadBytes, addUsage, isProgressBook } from "./usage.ts";

const SLICE_POSTINGS = 16_384;

/**
 * Subtracts trimmed and deleted records from their tenants' stored bytes. Only the postings know the records' sizes, so
 * a large trim leaves a row that is processed in slices. No verdict depends on when, but a purge must wait for it.
 */
export class TrimmedBytes {
  private readonly context: CountingContext;
  private readonly waiting: (() => void)[] = [];
  private isWorking: boolean = false;

  constructor(context: CountingContext) {
    this.context = context;
    if (this.context.catalog.trimmedBytes.first() !== undefined) this.start();
  }

  get isSettled(): boolean {
    return !this.isWorking;
  }

  isOwed(tenant: number): boolean {
    return this.isWorking && this.context.catalog.trimmedBytes.first(keyOfId(tenant)) !== undefined;
  }

  /** Calls back, perhaps at once, when the tenant's stored bytes are exact. */
  settle(tenant: number, done: () => void): void {
    if (this.isOwed(tenant)) this.waiting.push(() => this.settle(tenant, done));
    else done();
  }

  /** Subtracts the records from the book's floor to `through`. The `books` that one command deletes share a slice. */
  add(tenant: number, book: BookRow, through: number, books: number = 1): void {
    if (through === book.floor) return;
    const row = { after: book.floor, through, isProgress: isProgressBook(book.name) };
    const rest = this.subtract(tenant, book.id, row, Math.ceil(SLICE_POSTINGS / books));
    if (rest === undefined) return;
    this.context.catalog.trimmedBytes.set(keyOfId(tenant) + keyOfId(book.id) + keyOfSeq(through), rest);
    this.start();
  }

  private start(): void {
    if (!this.isWorking) this.context.host.later(() => this.work());
    this.isWorking = true;
  }

  private work(): void {
    const { trimmedBytes } = this.context.catalog;
    const found = trimmedBytes.first();
    this.isWorking = false;
    if (found !== undefined) {
      const [key, row] = found;
      trimmedBytes.set(key, this.subtract(idOfKey(key, 0), idOfKey(key, 4), row, SLICE_POSTINGS));
      this.start();
    }
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Subtracts the sizes of at most `postings` records, and returns the range that is left. */
  private subtract(tenant: number, book: number, row: TrimmedBytesRow, postings: number): TrimmedBytesRow | undefined {
    if (this.context.catalog.tenant(tenant) === undefined) return undefined;
    const range = { stream: streamKey(tenant, book), after: row.after, before: row.through + 1, backward: false };
    let [after, bytes, left] = [row.after, 0, postings];
    const isWhole = this.context.postings.scan(range, (seq, size) => {
      after = seq;
      bytes += size;
      return --left > 0;
    });
    addUsage(this.context.catalog, tenant, { storedBytes: -bytes, progressBytes: row.isProgress ? -bytes : 0 });
    addDeadBytes(this.context.catalog, bytes);
    return isWhole ? undefined : { ...row, after };
  }
}
