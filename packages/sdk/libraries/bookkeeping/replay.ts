/** State that is kept in a book as a snapshot and the changes since. */
import type { Book, LogRecord } from "../../index.ts";
import { readSnapshot, type SnapshotRef } from "./snapshot.ts";

/** Where the state is kept. */
export interface Changelog {
  book: Book;
  changesTag: string;
  snapshotTag: string;
}

/** Where a replay starts. The snapshot has every change up to `after`, and its parts lie past that. */
export interface ReplayBase {
  after: number;
  /** Without one the state starts empty. */
  snapshot?: SnapshotRef | undefined;
}

export interface Replayer {
  part(bytes: Uint8Array): void;
  change(record: LogRecord): void;
}

/** Plays the snapshot, then all the changes that anyone had been told were written. Gives the seq that it reached. */
export async function replay(
  { book, changesTag, snapshotTag }: Changelog,
  { after, snapshot }: ReplayBase,
  replayer: Replayer,
  signal: AbortSignal | undefined,
): Promise<number> {
  if (snapshot !== undefined) {
    for await (const part of readSnapshot(book, snapshotTag, snapshot, signal)) replayer.part(part);
  }
  let cursor = after;
  for await (const page of book.pages({ tag: changesTag, after, onTrimmed: "fail", linearizable: true, signal })) {
    for (const record of page.records) replayer.change(record);
    cursor = page.cursor;
  }
  return cursor;
}
