import type { Count } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_COUNTED_RECORDS } from "../../wire/limits.ts";
import type { Posting } from "../index/postings/posting.ts";
import { noSuchBook } from "../index/refusals.ts";
import { keyOfName } from "../index/store/keys.ts";
import { partitionOfPosting, type IndexQuery, type ReadContext, PostingScan } from "./posting-scan.ts";
import { TrimRules } from "./trims.ts";

/**
 * Counts the records that a read would give, from the index alone. `cursors` divides them into that many partitions,
 * and each is counted from its own cursor on. With `trimsAfter` it also says whether a read from the lowest cursor would
 * fail as `trimmed`.
 *
 * A count without tags includes a record whose tags were all trimmed, since only its body would show that.
 */
export function countRecords(context: ReadContext, query: IndexQuery, done: (count: Count | Problem) => void): void {
  const { tenant, shards, cursors = [0], limit = DEFAULT_COUNTED_RECORDS } = query;
  const { host, index } = context;
  const scan = new PostingScan(context, query);
  if (query.book !== undefined && scan.book === undefined) return done(noSuchBook(query.book));
  scan.after = Math.max(scan.after, Math.min(...cursors));
  const trims = query.trimsAfter === undefined ? undefined : new TrimRules(index.catalog, query, scan);
  let missed = trims?.start() !== undefined;

  const counts = ({ seq, book: id }: Posting, tag: string): boolean => {
    const book = scan.bookOf(id);
    if (book === undefined) return false;
    if (seq <= book.floor) {
      missed ||= trims?.failsRead(book) === true;
      return false;
    }
    if (tag !== "" && book.hasTagFloors && seq <= index.catalog.floorOf(tenant, book, keyOfName(tag))) {
      missed ||= trims?.isTrimmedByTags(seq, book, scan.tags!) === true && !!trims.tagLoss(seq, book, [tag]);
      return false;
    }
    if (!shards?.length) return true;
    const place = scan.placeOf(scan.timeline.origin(seq)?.slot ?? seq);
    return place !== undefined && shards.includes(scan.shard ?? "");
  };

  const counted = cursors.map(() => 0);
  const times = cursors.map(() => 0);
  let steps = 0;
  const step = (): void => {
    // Below the book's floor there is nothing to count, and only a missed record to find.
    if (trims === undefined || missed) scan.after = Math.max(scan.after, scan.book?.floor ?? 0);
    // A partition that has reached the limit need not be looked at any more.
    scan.after = Math.max(scan.after, Math.min(...cursors.filter((_, partition) => counted[partition]! <= limit)));
    for (const { seq, keyHash } of scan.step((limit + 1) * cursors.length * 4 ** steps++, Infinity, counts)) {
      const partition = partitionOfPosting(seq, keyHash, cursors.length);
      if (seq > cursors[partition]! && counted[partition]!++ === 0 && query.cursors)
        times[partition] = scan.placeOf(scan.timeline.origin(seq)?.slot ?? seq)?.time ?? 0;
    }
    const isOver = scan.isAtEnd || counted.every((count) => count > limit);
    if (!isOver) return host.later(step);
    const capped = counted.map((count) => Math.min(count, limit));
    done({
      count: capped.reduce((sum, count) => sum + count),
      more: counted.some((count) => count > limit),
      position: scan.position,
      ...(query.cursors && { counts: capped, times }),
      ...(trims && { missed }),
    });
  };
  step();
}
