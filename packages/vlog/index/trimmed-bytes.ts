import type { Host } from "../../log/ports.ts";
import type { BookRow, Catalog, TrimmedBytesRow } from "./catalog.ts";
import type { Postings } from "./postings/postings.ts";
import { idOfKey, keyOfId, keyOfSeq, streamKey } from "./store/keys.ts";
import { addDeadBytes, addUsage, isProgressBook } from "./usage.ts";

const SLICE_POSTINGS = 16_384;

/**
 * Subtracts trimmed and deleted records from their tenants' stored bytes. Only the postings know the records' sizes, so
 * a large trim leaves a row that is processed in slices. No verdict depends on when, but a purge must wait for it.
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

  /** Subtracts the records from the book's floor to `through`. The `books` that one command deletes share a slice. */
  add(tenant: number, book: BookRow, through: number, books: number = 1): void {
    if (through === book.floor) return;
    const row = { after: book.floor, through, isProgress: isProgressBook(book.name) };
    const rest = this.subtract(tenant, book.id, row, Math.ceil(SLICE_POSTINGS / books));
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
      this.catalog.trimmedBytes.set(key, this.subtract(idOfKey(key, 0), idOfKey(key, 4), row, SLICE_POSTINGS));
      this.start();
    }
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Subtracts the sizes of at most `postings` records, and returns the range that is left. */
  private subtract(tenant: number, book: number, row: TrimmedBytesRow, postings: number): TrimmedBytesRow | undefined {
    if (this.catalog.tenant(tenant) === undefined) return undefined;
    const range = { stream: streamKey(tenant, book), after: row.after, before: row.through + 1, backward: false };
    let [after, bytes, left] = [row.after, 0, postings];
    const isWhole = this.postings.scan(range, (seq, size) => {
      after = seq;
      bytes += size;
      return --left > 0;
    });
    addUsage(this.catalog, tenant, { storedBytes: -bytes, progressBytes: row.isProgress ? -bytes : 0 });
    addDeadBytes(this.catalog, bytes);
    return isWhole ? undefined : { ...row, after };
  }
}
