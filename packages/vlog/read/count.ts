import type { Count } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_COUNTED_RECORDS } from "../../wire/limits.ts";
import type { Posting } from "../index/postings/posting.ts";
import { noSuchBook } from "../index/refusals.ts";
import { keyOfName } from "../index/store/keys.ts";
import { partitionOfPosting, type Query, type ReadContext, Walk } from "./posting-scan.ts";

/**
 * Counts what a read would give, with no body. Only a body tells that all of a record's tags were trimmed, so a count
 * without tags still has such a record. With `cursors` it counts each of so many partitions past its own cursor.
 */
export function countRecords(scene: ReadContext, query: Query, done: (count: Count | Problem) => void): void {
  const { tenant, shards, cursors = [0], limit = DEFAULT_COUNTED_RECORDS } = query;
  const { host, index } = scene;
  const walk = new Walk(scene, query);
  if (query.book !== undefined && walk.book === undefined) return done(noSuchBook(query.book));
  walk.after = Math.max(walk.after, walk.book?.floor ?? 0);

  const counts = ({ seq, book: id }: Posting, tag: string): boolean => {
    const book = walk.bookOf(id);
    if (book === undefined || seq <= book.floor) return false;
    if (tag !== "" && book.hasTagFloors && seq <= index.catalog.floorOf(tenant, book, keyOfName(tag))) return false;
    if (!shards?.length) return true;
    const place = walk.placeOf(walk.timeline.origin(seq)?.slot ?? seq);
    return place !== undefined && shards.includes(walk.shard ?? "");
  };

  const tallies = cursors.map(() => 0);
  let steps = 0;
  const step = (): void => {
    // A partition that has reached the limit need not be looked at any more.
    walk.after = Math.max(walk.after, Math.min(...cursors.filter((_, partition) => tallies[partition]! <= limit)));
    for (const { seq, keyHash } of walk.step((limit + 1) * cursors.length * 4 ** steps++, Infinity, counts)) {
      const partition = partitionOfPosting(seq, keyHash, cursors.length);
      if (seq > cursors[partition]!) tallies[partition]!++;
    }
    const isOver = walk.isAtEnd || tallies.every((tally) => tally > limit);
    if (!isOver) return host.later(step);
    const capped = tallies.map((tally) => Math.min(tally, limit));
    done({
      count: capped.reduce((sum, count) => sum + count),
      more: tallies.some((tally) => tally > limit),
      position: walk.position,
      ...(query.cursors && { counts: capped }),
    });
  };
  step();
}
