import type { Disk } from "./ports.ts";

const NOTE = "first-entry";

/** The position of the oldest metalog entry that a disk keeps. Compaction removes the older ones. */
export function firstEntry(disk: Pick<Disk, "getNote">): number {
  return Number(Buffer.from(disk.getNote(NOTE) ?? []).toString()) || 1;
}

export function keepEntriesFrom(disk: Disk, position: number): void {
  if (position > firstEntry(disk)) disk.putNote(NOTE, Buffer.from(String(position)));
}
