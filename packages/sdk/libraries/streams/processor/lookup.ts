import { partitionOf } from "../../../index.ts";
import { hasCode } from "../../../internal.ts";
import { unpackEntries } from "../../bookkeeping/entries.ts";
import { ControlBook } from "../../membership/control-book.ts";
import type { Control } from "../../membership/control.ts";
import { type StateBase, StateBooks, type StateNote } from "../../membership/state-books.ts";

/** Replays the partition that holds `key`, as a worker would, and gives its committed entries that are wanted. */
export async function lookUp(
  control: Control,
  key: string,
  isWanted: (space: string, entryKey: string) => boolean,
  signal: AbortSignal | undefined,
): Promise<Map<string, unknown>> {
  let failed: { note: StateNote; error: unknown } | undefined;
  for (;;) {
    const settings = await control.get(signal);
    const { book, state } = await ControlBook.read(control, settings, signal);
    const index = partitionOf({ key, seq: 0 }, settings.partitions);
    const note = state.slots[index]!.note as StateNote | undefined;
    if (note?.after === undefined) return new Map();
    if (failed?.note.after === note.after && failed.note.isSmall === note.isSmall) throw failed.error;
    const found = new Map<string, string>();
    const visit = (space: string, each: string, text: string | undefined): void => {
      if (!isWanted(space, each)) return;
      if (text === undefined) found.delete(each);
      else found.set(each, text);
    };
    try {
      const restore = (part: Uint8Array): void => unpackEntries(book.name, part, visit);
      await new StateBooks(book).replay(index, note as StateBase, restore, signal);
      return new Map(Array.from(found, ([each, text]) => [each, JSON.parse(text)]));
    } catch (error) {
      // A worker may have named a newer snapshot meanwhile, and trimmed this one.
      if (!hasCode(error, "trimmed")) throw error;
      failed = { note, error };
    }
  }
}
