import { hasCode } from "../bookkeeping/backoff.ts";
import { partitionOf } from "../index.ts";
import { ControlBook } from "./control-book.ts";
import type { Control } from "./control.ts";
import { journalOf, type Note, replayEntries } from "./processor-state.ts";
import { USER_SPACE } from "./processor-step.ts";

/** Reads a key's committed state, as a worker would recover it. */
export async function lookUp(control: Control, key: string, signal: AbortSignal | undefined): Promise<unknown> {
  let failed: { after: number; error: unknown } | undefined;
  for (;;) {
    const settings = await control.get(signal);
    const { book, roster } = await ControlBook.read(control, settings, signal);
    const index = partitionOf({ key, seq: 0 }, settings.partitions);
    const note = roster.slots[index]!.note as Note | undefined;
    if (note === undefined) return undefined;
    if (failed?.after === note.after) throw failed.error;
    let found: string | undefined;
    const visit = (space: string, each: string, text: string | undefined): void => {
      if (each === key && space === USER_SPACE) found = text;
    };
    try {
      await replayEntries(journalOf(book, index), note, visit, signal);
      return found === undefined ? undefined : JSON.parse(found);
    } catch (error) {
      // A worker may have named a newer snapshot meanwhile, and trimmed this one.
      if (!hasCode(error, "trimmed")) throw error;
      failed = { after: note.after, error };
    }
  }
}
