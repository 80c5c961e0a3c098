/*
 * The seqs of erased records, from the erasure until a purge has removed their postings. Searches of the postings leave
 * them out meanwhile, so every read and every verdict is the same before and after that purge.
 */
import { countWhile } from "../../primitives/bisect.ts";
import { keyOfId, keyOfSeq } from "./store/keys.ts";
import type { Table } from "./store/table.ts";

const PAGE_SEQS = 1024;

export interface ErasedPage {
  /** From the page's first seq, rising. */
  offsets: number[];
  /** The seq of the last command that added to it. */
  at: number;
}

/** Tests the seqs of one scan. It remembers the last page, since neighbours in a scan often share one. */
export class ErasedSeqs {
  private readonly table: Table<ErasedPage>;
  private readonly tenant: number;
  private readonly through: number;
  private page: number = -1;
  private offsets: number[] = [];

  constructor(table: Table<ErasedPage>, tenant: number, through: number) {
    this.table = table;
    this.tenant = tenant;
    this.through = through;
  }

  has(seq: number): boolean {
    if (seq > this.through) return false;
    const [page, offset] = [Math.floor(seq / PAGE_SEQS), seq % PAGE_SEQS];
    if (page !== this.page)
      [this.page, this.offsets] = [page, this.table.get(pageKey(this.tenant, seq))?.offsets ?? []];
    return this.offsets[placeOf(this.offsets, offset)] === offset;
  }
}

export function addErasedSeq(table: Table<ErasedPage>, tenant: number, seq: number, at: number): void {
  const key = pageKey(tenant, seq);
  const { offsets = [] } = table.get(key) ?? {};
  table.set(key, { offsets: offsets.toSpliced(placeOf(offsets, seq % PAGE_SEQS), 0, seq % PAGE_SEQS), at });
}

function pageKey(tenant: number, seq: number): string {
  return keyOfId(tenant) + keyOfSeq(Math.floor(seq / PAGE_SEQS));
}

function placeOf(offsets: number[], offset: number): number {
  return countWhile(offsets.length, (index) => offsets[index]! < offset);
}
