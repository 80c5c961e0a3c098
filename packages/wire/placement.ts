import { hashText, partitionOfHash } from "./partition.ts";
import type { RecordLabels } from "./record.ts";

/** Where a book's records go. With neither field, anywhere. */
export interface Placement {
  shards?: string[];
  by?: "key" | "tag";
}

/** A placement whose shards are listed. The list is never empty. */
export interface ResolvedPlacement extends Placement {
  shards: string[];
}

/** The key or tag that a placement routes this record by, if any. */
export function placedBy(placement: Placement, record: RecordLabels): string | undefined {
  if (placement.by === undefined) return undefined;
  return placement.by === "key" ? record.key : record.tags?.[0];
}

/** The shard for an append whose first record is `record`. `spread` chooses if no key or tag does. */
export function chooseShard(placement: ResolvedPlacement, record: RecordLabels, spread: number): string {
  const { shards } = placement;
  const label = placedBy(placement, record);
  return shards[label === undefined ? spread % shards.length : partitionOfHash(hashText(label), shards.length)]!;
}
