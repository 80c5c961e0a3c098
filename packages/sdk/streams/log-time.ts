/** Tells a worker how far log time has come, also while its source is silent and the log has no record to say so. */
import { within } from "../../wire/within.ts";
import { hasCode, isOutage } from "../bookkeeping/backoff.ts";
import type { FeedPage } from "./feed.ts";
import type { Run } from "./processor-run.ts";

export interface TimedPage<Data> extends FeedPage<Data> {
  /** No record that the feed has yet to give has an earlier `time`. */
  logTime?: string | undefined;
}

export interface Watch {
  /** The books of the feed, or none for a tenant's. */
  books: readonly string[];
  /** Whether the feed has every partition. */
  whole: boolean;
  everyMs: number;
  /** Whether anything waits for time to pass. */
  isWanted(): boolean;
}

/** The feed's pages, and an empty one every so often in a silence. */
export async function* withLogTime<Data, Result>(
  pages: AsyncGenerator<FeedPage<Data>, void>,
  run: Run<Result>,
  watch: Watch,
): AsyncGenerator<TimedPage<Data>, void> {
  let cursor = Math.min(...run.share.cursors.values());
  let next: Promise<IteratorResult<FeedPage<Data>, void>> | undefined;
  try {
    for (;;) {
      next ??= pages.next();
      const arrived = watch.isWanted() ? await within(watch.everyMs, next) : await next;
      if (arrived?.done) return;
      if (arrived !== undefined) next = undefined;
      const records = arrived?.value.records ?? [];
      cursor = arrived?.value.cursor ?? cursor;
      const isSilent = records.length === 0 && watch.isWanted();
      yield { records, cursor, logTime: isSilent ? await silentUntil(run, watch, cursor) : records.at(-1)?.time };
    }
  } finally {
    // Not awaited, since it queues behind a page that ends only when the share leaves.
    pages.return().catch(() => {});
  }
}

/** The time of the newest heartbeat or commit, if the feed has nothing between its cursor and that. */
async function silentUntil<Result>(run: Run<Result>, watch: Watch, after: number): Promise<string | undefined> {
  const { control, controlBook } = run.settings;
  const { selection, cursors, of, leaving: signal } = run.share;
  const sources = watch.books.length === 0 ? [control.source] : watch.books.map((name) => control.tenant.book(name));
  const partition = watch.whole ? undefined : { index: [...cursors.keys()], of };
  try {
    const witness = await controlBook.readPrev({ signal });
    if (witness === undefined || witness.seq <= after) return witness?.time;
    const range = { ...selection, partition, after, before: witness.seq, limit: 1, signal };
    const counts = await Promise.all(sources.map((source) => source.count(range)));
    return counts.every(({ count }) => count === 0) ? witness.time : undefined;
  } catch (error) {
    // The feed outlasts an outage, and reports a trim itself.
    if (signal.aborted || isOutage(error) || hasCode(error, "trimmed")) return undefined;
    throw error;
  }
}
