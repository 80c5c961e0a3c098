/** State that is kept in a book as a snapshot and the changes since. */
import type { Book, LogRecord } from "../../index.ts";
import { readSnapshot, type SnapshotRef } from "./snapshot.ts";

/** Where a replay starts. The snapshot includes every change up to `after`, and its own parts have later seqs. */
export interface ReplayBase {
  after: number;
  /** Without one the state starts empty. */
  snapshot?: SnapshotRef | undefined;
}

export interface Replayer {
  part(bytes: Uint8Array): void;
  /** It may give a promise, to pause the replay. */
  change(record: LogRecord): Promise<void> | void;
}

/** Replays the snapshot, then every later change that has been acknowledged. Gives the seq that it reached. */
export async function replay(
  book: Book,
  changesTag: string,
  { after, snapshot }: ReplayBase,
  replayer: Replayer,
  signal: AbortSignal | undefined,
): Promise<number> {
  if (snapshot !== undefined) for await (const part of readSnapshot(book, snapshot, signal)) replayer.part(part);
  let cursor = after;
  for await (const page of book.pages({ tag: changesTag, after, onTrimmed: "fail", linearizable: true, signal })) {
    for (const record of page.records) {
      const pause = replayer.change(record);
      if (pause instanceof Promise) await pause;
    }
    cursor = page.cursor;
  }
  return cursor;
}
