import type { Count } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_COUNTED_RECORDS } from "../../wire/limits.ts";
import type { Posting } from "../index/postings/posting.ts";
import { noSuchBook } from "../index/refusals.ts";
import { keyOfName } from "../index/store/keys.ts";
import { partitionOfPosting, type IndexQuery, type ReadContext, PostingScan } from "./posting-scan.ts";

/**
 * Counts the records that a read would give, from the index alone. `cursors` divides them into that many partitions,
 * and each is counted from its own cursor on.
 *
 * A count without tags includes a record whose tags were all trimmed, since only its body would show that.
 */
export function countRecords(context: ReadContext, query: IndexQuery, done: (count: Count | Problem) => void): void {
  const { tenant, shards, cursors = [0], limit = DEFAULT_COUNTED_RECORDS } = query;
  const { host, index } = context;
  const scan = new PostingScan(context, query);
  if (query.book !== undefined && scan.book === undefined) return done(noSuchBook(query.book));
  scan.after = Math.max(scan.after, scan.book?.floor ?? 0);

  const counts = ({ seq, book: id }: Posting, tag: string): boolean => {
    const book = scan.bookOf(id);
    if (book === undefined || seq <= book.floor) return false;
    if (tag !== "" && book.hasTagFloors && seq <= index.catalog.floorOf(tenant, book, keyOfName(tag))) return false;
    if (!shards?.length) return true;
    const place = scan.placeOf(scan.timeline.origin(seq)?.slot ?? seq);
    return place !== undefined && shards.includes(scan.shard ?? "");
  };

  const counted = cursors.map(() => 0);
  let steps = 0;
  const step = (): void => {
    // A partition that has reached the limit need not be looked at any more.
    scan.after = Math.max(scan.after, Math.min(...cursors.filter((_, partition) => counted[partition]! <= limit)));
    for (const { seq, keyHash } of scan.step((limit + 1) * cursors.length * 4 ** steps++, Infinity, counts)) {
      const partition = partitionOfPosting(seq, keyHash, cursors.length);
      if (seq > cursors[partition]!) counted[partition]!++;
    }
    const isOver = scan.isAtEnd || counted.every((count) => count > limit);
    if (!isOver) return host.later(step);
    const capped = counted.map((count) => Math.min(count, limit));
    done({
      count: capped.reduce((sum, count) => sum + count),
      more: counted.some((count) => count > limit),
      position: scan.position,
      ...(query.cursors && { counts: capped }),
    });
  };
  step();
}
