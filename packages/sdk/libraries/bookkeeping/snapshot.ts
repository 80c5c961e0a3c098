/**
 * A snapshot of any size, split into parts. Each part is a record tagged `snapshot`, with the snapshot's id as its key.
 * Anyone may write parts at any time. They take effect only when the library stores their `SnapshotRef` in a
 * conditional append.
 */
import { type Book, WeftlogError } from "../../index.ts";
import { randomId } from "./ids.ts";

export const SNAPSHOT_TAG: string = "snapshot";

export interface SnapshotRef {
  id: string;
  parts: number;
  /** The seqs of the first and last part; 0 where there is none. */
  first: number;
  last: number;
}

/** Appends one part at a time, so that other appends are not held up. After a failure, start a new snapshot. */
export async function writeSnapshot(
  book: Book,
  parts: Iterable<Uint8Array>,
  signal: AbortSignal | undefined,
): Promise<SnapshotRef> {
  const snapshot = { id: randomId(), parts: 0, first: 0, last: 0 };
  for (const data of parts) {
    const part = { tags: [SNAPSHOT_TAG], key: snapshot.id, data };
    const { last } = await book.append(part, { overdraft: "upkeep", signal });
    snapshot.parts++;
    snapshot.first ||= last;
    snapshot.last = last;
  }
  return snapshot;
}

/** Fails with `trimmed` if a part is gone, which means that a newer snapshot has replaced this one. */
export async function* readSnapshot(
  book: Book,
  { id, parts, first, last }: SnapshotRef,
  signal: AbortSignal | undefined,
): AsyncGenerator<Uint8Array, void> {
  if (parts === 0) return;
  const tag = SNAPSHOT_TAG;
  let found = 0;
  for await (const record of book.read({ tag, after: first - 1, before: last + 1, position: last, signal })) {
    if (record.key !== id) continue;
    found++;
    yield record.raw;
  }
  if (found === parts) return;
  const message = `book ${JSON.stringify(book.name)} has ${found} of the ${parts} parts of its snapshot`;
  throw new WeftlogError("trimmed", `${message}; only its library may trim it`, { book: book.name, tag });
}
