import { packEntries } from "../bookkeeping/entries.ts";
import { isOutage } from "../bookkeeping/retry.ts";
import { writeSnapshot } from "../bookkeeping/snapshot.ts";
import type { PartitionState } from "./partition-state.ts";

/** A snapshot waits until the changes are as large as the state, so it never costs more than they did. */
export function isSnapshotDue(state: PartitionState, leastBytes: number): boolean {
  return state.changedBytes >= Math.max(state.heldBytes, leastBytes) && state.isLoaded && state.mayTakeSnapshot;
}

/**
 * Writes a snapshot while steps go on, names it in a commit, and trims what it replaces.
 *
 * Memory has every change that was committed by `after`, and a replay applies the later ones over the snapshot. The
 * snapshot may hold a value that is not committed yet. That is safe, since the commit that names it is sent only after
 * that value's commit has succeeded.
 */
export async function takeSnapshot(
  partition: PartitionState,
  commitAll: () => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { book, changedBytes } = partition;
  try {
    const { position: after } = await book.tail({ signal });
    const parts = packEntries(partition.everything());
    const snapshot = await writeSnapshot(book, parts, signal);
    signal.throwIfAborted();
    partition.base = { after, snapshot };
    partition.changedBytes -= changedBytes;
    await commitAll();
    // This drops abandoned snapshots too. It needs no fence: bases only move on, so a late trim harms no newer one.
    await book.trim({ through: after, signal });
  } catch (error) {
    // The next snapshot does what this one left undone.
    if (!signal.aborted && !isOutage(error)) throw error;
  }
}
