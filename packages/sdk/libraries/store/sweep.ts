import type { Book } from "../../index.ts";
import { MAX_CONDITIONS } from "../../internal.ts";
import { isConflict } from "../bookkeeping/retry.ts";
import { KeyVersion } from "./versions.ts";

export interface Moved {
  objects: number;
  bytes: number;
}

/**
 * Trims a store's book through a seq, a page at a time, after copying the page's live values forward. A trim only takes
 * deletes, and records whose key has a later one. So any number of sweeps may run at once, or stop anywhere.
 */
export async function sweepStore(book: Book, through: number, signal: AbortSignal | undefined): Promise<Moved> {
  const moved = { objects: 0, bytes: 0 };
  for (;;) {
    signal?.throwIfAborted();
    const { records } = await book.page({ before: through + 1, position: through, limit: MAX_CONDITIONS });
    if (records.length === 0) return moved;
    const values = records.map((record) => new KeyVersion(record)).filter(({ isDelete }) => !isDelete);
    for (const { record } of await copyLive(book, values)) {
      moved.objects++;
      moved.bytes += record.raw.length;
    }
    await book.trim({ through: records.at(-1)!.seq });
  }
}

/** Copies the values that are still live. The loop ends, as each conflict means a replaced value or another sweep. */
async function copyLive(book: Book, values: KeyVersion[]): Promise<KeyVersion[]> {
  let live = values;
  while (live.length > 0) {
    const { tags, position } = await book.tail({ tag: [...new Set(live.map(({ key }) => key))] });
    const lasts = new Set(tags.map(({ last }) => last));
    live = live.filter(({ record }) => lasts.has(record.seq));
    const copies = live.map((version) => version.copy());
    try {
      const unless = live.map(({ key }) => ({ tag: key, after: position }));
      if (live.length > 0) await book.append(copies, { unless, overdraft: "upkeep" });
      break;
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
  }
  return live;
}
