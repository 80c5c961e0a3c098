import type { Count } from "../wire/calls.ts";
import type { Problem } from "../wire/errors.ts";
import { DEFAULT_COUNTED_RECORDS } from "../wire/limits.ts";
import { keyOfName } from "./index/keys.ts";
import type { Posting } from "./index/posting.ts";
import { noSuchBook } from "./index/refusals.ts";
import { type Query, type ReadScene, Walk } from "./walk.ts";

/**
 * Counts what a read would give, with no body. Only a body tells that all of a record's tags were trimmed, so a count
 * without tags still has such a record.
 */
export function countRecords(scene: ReadScene, query: Query, done: (count: Count | Problem) => void): void {
  const { tenant, shards, limit = DEFAULT_COUNTED_RECORDS } = query;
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

  let count = 0;
  let steps = 0;
  const step = (): void => {
    count += walk.step((limit - count + 1) * 4 ** steps++, Infinity, counts).length;
    if (count <= limit && !walk.isAtEnd) return host.later(step);
    done({ count: Math.min(count, limit), more: count > limit, position: walk.position });
  };
  step();
}
