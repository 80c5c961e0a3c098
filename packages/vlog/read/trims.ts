import type { Problem } from "../../wire/errors.ts";
import { type BookRow, type Catalog, type TagFloorRow, trimSeqOf } from "../index/catalog.ts";
import { trimmed } from "../index/refusals.ts";
import {
  bookOfTagLoss,
  keyOfId,
  keyOfName,
  keyOfSeq,
  streamKey,
  tagLossKey,
  WHOLE_TENANT,
} from "../index/store/keys.ts";
import type { IndexQuery, PostingScan } from "./posting-scan.ts";

const UNTRIMMED: TagFloorRow = { floor: 0 };

/**
 * What trims mean to one read: which records it leaves out, and when it fails instead.
 *
 * A floor is the seq of the last record that a trim removed. So a floor past the reader's cursor proves that the reader
 * has missed a record, and no earlier floor need be remembered.
 *
 * A read by tags is harder, since the book's floor does not show whether one of those tags lost a record. Such a read
 * scans on below the floor, and fails if it meets a trimmed record. It also fails if a purge, which removes trimmed
 * postings from the index, may have removed one that it would have met.
 */
export class TrimRules {
  private readonly catalog: Catalog;
  private readonly query: IndexQuery;
  private readonly scan: PostingScan;
  /** Records that were trimmed up to this position are skipped. One that was trimmed later fails the read. */
  private readonly failsAfter: number;
  /** The floors of the one book's tags as the read began. A trim that lands during a fetch must not leave a gap. */
  private readonly floors: Map<string, TagFloorRow> = new Map();

  constructor(catalog: Catalog, query: IndexQuery, scan: PostingScan) {
    this.catalog = catalog;
    this.query = query;
    this.scan = scan;
    const hasCursor = scan.backward ? query.before !== undefined : Boolean(query.after);
    const failsOnAll = query.book === undefined && query.onTrimmed === "fail" && hasCursor;
    this.failsAfter = query.trimsAfter ?? (failsOnAll ? 0 : Infinity);
  }

  /** Refuses a read that starts in what was trimmed, or moves its scan past what it may skip. */
  start(): Problem | undefined {
    const { scan, query } = this;
    const { book, tags } = scan;
    if (book === undefined) return this.failsAfter === Infinity ? undefined : this.purgedLoss();
    for (const tag of tags ?? []) this.floors.set(tag, this.tagFloor(book, tag));
    const isOvertaken = this.overtakes(book);
    if (isOvertaken) {
      const lacksTags = tags === undefined || this.overtakes(book.unlisted);
      const loss = lacksTags ? trimmed(book.name, undefined, book.floor) : this.purgedLoss();
      if (loss !== undefined) return loss;
    }
    for (const [tag, row] of this.floors) {
      // A tenant that has moved lacks the trimmed records, which the scan would otherwise meet.
      const isImported = row.floor <= (this.catalog.tenant(query.tenant)?.importedThrough ?? 0);
      if (isImported && row.floor > book.floor && this.overtakes(row)) return trimmed(book.name, tag, row.floor);
    }
    // With several tags the lowest floor counts, since a cursor above it may come from a page of that tag's records.
    const floors = [...this.floors.values()].map((row) => (this.failsRead(row) ? 0 : row.floor));
    const floor = Math.max(isOvertaken ? 0 : book.floor, tags === undefined ? 0 : Math.min(...floors));
    const isStrict = query.onTrimmed !== "skip" && query.trimsAfter === undefined;
    if (isStrict && (scan.backward || query.after) && this.liesAhead(floor)) {
      return trimmed(book.name, floor > book.floor ? tags![floors.indexOf(floor)] : undefined, floor);
    }
    scan.after = Math.max(scan.after, floor);
    return undefined;
  }

  /** Whether the trim that set this floor fails a read that meets its records. */
  failsRead(row: TagFloorRow): boolean {
    return row.floor > 0 && trimSeqOf(row) > this.failsAfter;
  }

  /** Whether every tag by which this read could find the record has been trimmed past it. */
  isTrimmedByTags(seq: number, book: BookRow, tags: string[]): boolean {
    const ways = this.matchingTags(tags);
    return ways.length > 0 && ways.every((tag) => seq <= this.tagFloor(book, tag).floor);
  }

  /** Why a read by tags must fail on a trimmed record, if it must. `tags` is absent if the record is already freed. */
  tagLoss(seq: number, book: BookRow, tags: string[] | undefined): Problem | undefined {
    if (this.scan.tags === undefined) return undefined;
    for (const tag of this.matchingTags(tags ?? this.scan.tags)) {
      const row = this.tagFloor(book, tag);
      if (seq <= row.floor && this.failsRead(row)) return trimmed(book.name, tag, row.floor);
    }
    return undefined;
  }

  private matchingTags(tags: string[]): string[] {
    return tags.filter((tag) => this.scan.tags?.includes(tag) ?? true);
  }

  private tagFloor(book: BookRow, tag: string): TagFloorRow {
    if (!book.hasTagFloors) return UNTRIMMED;
    const known = this.floors.get(tag);
    return known ?? this.catalog.tagFloors.get(streamKey(this.query.tenant, book.id, keyOfName(tag))) ?? UNTRIMMED;
  }

  private liesAhead(floor: number): boolean {
    const { before } = this.query;
    if (this.scan.backward) return before !== undefined && floor > 0 && before <= floor;
    return this.scan.after < floor;
  }

  private overtakes(row: TagFloorRow | undefined): boolean {
    return row !== undefined && this.liesAhead(row.floor) && this.failsRead(row);
  }

  /** Gives the read's failure if a purge may have removed a trimmed posting that the read would have failed on. */
  private purgedLoss(): Problem | undefined {
    const { scan } = this;
    const tenant = keyOfId(this.query.tenant);
    const from = Math.max(this.failsAfter, scan.backward ? scan.before - 1 : scan.after) + 1;
    let suspects: Set<number> | undefined;
    let loss: Problem | undefined;
    this.catalog.losses.scan(tenant, tenant + keyOfSeq(from), (_key, { book: id, floor }) => {
      const book = this.liesAhead(floor) ? scan.bookOf(id) : undefined;
      if (book?.id !== id) return true;
      suspects ??= this.booksWithPurgedTags();
      if (!suspects.has(WHOLE_TENANT) && !suspects.has(id) && !this.overtakes(book.unlisted)) return true;
      loss = trimmed(book.name, undefined, book.floor);
      return false;
    });
    return loss;
  }

  /** The ids of the books from which a purge may have taken a record of the read's tags. `WHOLE_TENANT` means any. */
  private booksWithPurgedTags(): Set<number> {
    const { tagLosses } = this.catalog;
    const { tenant, trimsAfter } = this.query;
    const { tags, book } = this.scan;
    const suspects = new Set<number>();
    if (tags === undefined || trimsAfter === undefined) return suspects.add(WHOLE_TENANT);
    for (const tag of tags.map(keyOfName)) {
      const watch = tagLosses.get(tagLossKey(tenant, tag, WHOLE_TENANT));
      if (watch === undefined || this.overtakes(watch)) return suspects.add(WHOLE_TENANT);
      tagLosses.scan(tagLossKey(tenant, tag, book?.id), "", (key, row) => {
        if (this.overtakes(row)) suspects.add(bookOfTagLoss(key));
        return true;
      });
    }
    return suspects;
  }
}
