const PAGE_BITS = 10;
const PAGE_MASK = (1 << PAGE_BITS) - 1;

/** Stands for no row, since rows are numbered from 1. */
export const NO_ROW: number = 0;

/**
 * A table of u32s that only grows. It gives the garbage collector nothing to trace, and it lies in pages, since copying
 * it into a larger array would block requests.
 */
export class PagedRows {
  count: number = 0;
  private readonly pages: Uint32Array[] = [];
  private readonly columns: number;
  private readonly spare: Uint32Array[];

  /** `spare` is a pool of pages to reuse, which successive tables with these columns share. */
  constructor(columns: number, spare: Uint32Array[]) {
    this.columns = columns;
    this.spare = spare;
  }

  /** Returns the new row's number. Its cells hold whatever the page had. */
  add(): number {
    if (++this.count >>> PAGE_BITS === this.pages.length)
      this.pages.push(this.spare.pop() ?? new Uint32Array(this.columns << PAGE_BITS));
    return this.count;
  }

  pageOf(row: number): Uint32Array {
    return this.pages[row >>> PAGE_BITS]!;
  }

  /** Where a row begins in its page. */
  offsetOf(row: number): number {
    return (row & PAGE_MASK) * this.columns;
  }

  get(row: number, column: number): number {
    return this.pageOf(row)[this.offsetOf(row) + column]!;
  }

  /** Puts its pages in the pool, in place of those there. As garbage they would soon force a full collection. */
  retire(): void {
    this.spare.length = 0;
    for (const page of this.pages.splice(0)) this.spare.push(page);
  }
}
