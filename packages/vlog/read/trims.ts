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
import type { Query, Walk } from "./posting-scan.ts";

const UNTRIMMED: TagFloorRow = { floor: 0 };

/**
 * What trims mean to one read: which records it leaves out, and when it fails instead.
 *
 * A floor is the seq of a record that its trim removed. So a floor past the cursor, set by a trim that counts, proves a
 * loss, and no earlier floor need be remembered. But a book's floor does not prove that a tag lost anything. A read by
 * tags walks on below it, and fails on meeting a trimmed record, or if a purge may have taken one.
 */
export class Trims {
  private readonly catalog: Catalog;
  private readonly query: Query;
  private readonly walk: Walk;
  /** Meeting a record that a trim after this position took fails the read. */
  private readonly countAfter: number;
  /** The floors of the one book's tags as the read began. A trim that lands during a fetch must not leave a gap. */
  private readonly floors: Map<string, TagFloorRow> = new Map();

  constructor(catalog: Catalog, query: Query, walk: Walk) {
    this.catalog = catalog;
    this.query = query;
    this.walk = walk;
    const hasCursor = walk.backward ? query.before !== undefined : Boolean(query.after);
    const failsOnAll = query.book === undefined && query.onTrimmed === "fail" && hasCursor;
    this.countAfter = query.trimsAfter ?? (failsOnAll ? 0 : Infinity);
  }

  /** Refuses a read that starts in what was trimmed, or moves its walk past what it may skip. */
  start(): Problem | undefined {
    const { walk, query } = this;
    const { book, tags } = walk;
    if (book === undefined) return this.countAfter === Infinity ? undefined : this.purgedLoss();
    for (const tag of tags ?? []) this.floors.set(tag, this.tagFloor(book, tag));
    const isOvertaken = this.overtakes(book);
    if (isOvertaken) {
      const isBlind = tags === undefined || this.overtakes(book.unlisted);
      const loss = isBlind ? trimmed(book.name, undefined, book.floor) : this.purgedLoss();
      if (loss !== undefined) return loss;
    }
    // Of several tags, the lowest floor counts. Past it the pages of the others go on, and must be able to resume.
    const floors = [...this.floors.values()].map((row) => (this.counts(row) ? 0 : row.floor));
    const floor = Math.max(isOvertaken ? 0 : book.floor, tags === undefined ? 0 : Math.min(...floors));
    const isStrict = query.onTrimmed !== "skip" && query.trimsAfter === undefined;
    if (isStrict && (walk.backward || query.after) && this.liesAhead(floor)) {
      return trimmed(book.name, floor > book.floor ? tags![floors.indexOf(floor)] : undefined, floor);
    }
    walk.after = Math.max(walk.after, floor);
    return undefined;
  }

  /** Whether the trim that set this floor fails a read that meets its records. */
  counts(row: TagFloorRow): boolean {
    return row.floor > 0 && trimSeqOf(row) > this.countAfter;
  }

  /** A record has left a read once all the tags by which it would be found are trimmed past it. */
  hasLeft(seq: number, book: BookRow, tags: string[]): boolean {
    const ways = this.waysOf(tags);
    return ways.length > 0 && ways.every((tag) => seq <= this.tagFloor(book, tag).floor);
  }

  /** For a record that has left: why a read by tags must fail, if it must. A hole's own tags are not known. */
  tagLoss(seq: number, book: BookRow, tags: string[] | undefined): Problem | undefined {
    if (this.walk.tags === undefined) return undefined;
    for (const tag of this.waysOf(tags ?? this.walk.tags)) {
      const row = this.tagFloor(book, tag);
      if (seq <= row.floor && this.counts(row)) return trimmed(book.name, tag, row.floor);
    }
    return undefined;
  }

  private waysOf(tags: string[]): string[] {
    return tags.filter((tag) => this.walk.tags?.includes(tag) ?? true);
  }

  private tagFloor(book: BookRow, tag: string): TagFloorRow {
    if (!book.hasTagFloors) return UNTRIMMED;
    const known = this.floors.get(tag);
    return known ?? this.catalog.tagFloors.get(streamKey(this.query.tenant, book.id, keyOfName(tag))) ?? UNTRIMMED;
  }

  private liesAhead(floor: number): boolean {
    const { before } = this.query;
    if (this.walk.backward) return before !== undefined && floor > 0 && before <= floor;
    return this.walk.after < floor;
  }

  private overtakes(row: TagFloorRow | undefined): boolean {
    return row !== undefined && this.liesAhead(row.floor) && this.counts(row);
  }

  /**
   * A read fails on meeting a trimmed record, but a purged one cannot be met. Gives the failure if it may have missed
   * one.
   */
  private purgedLoss(): Problem | undefined {
    const { walk } = this;
    const tenant = keyOfId(this.query.tenant);
    const from = Math.max(this.countAfter, walk.backward ? walk.before - 1 : walk.after) + 1;
    let suspects: Set<number> | undefined;
    let loss: Problem | undefined;
    this.catalog.losses.scan(tenant, tenant + keyOfSeq(from), (_key, { book: id, floor }) => {
      const book = this.liesAhead(floor) ? walk.bookOf(id) : undefined;
      if (book?.id !== id) return true;
      suspects ??= this.suspects();
      if (!suspects.has(WHOLE_TENANT) && !suspects.has(id) && !this.overtakes(book.unlisted)) return true;
      loss = trimmed(book.name, undefined, book.floor);
      return false;
    });
    return loss;
  }

  /** The ids of the books from which a purge may have taken a record of the read's tags. `WHOLE_TENANT` means any. */
  private suspects(): Set<number> {
    const { tagLosses } = this.catalog;
    const { tenant, trimsAfter } = this.query;
    const { tags, book } = this.walk;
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
