import { invariant } from "../../../primitives/invariant.ts";
import { type Slot, View } from "./view.ts";

/**
 * What one run of a transaction's body has read: a snapshot, fixed by the first read. It moves to a later position
 * only if all that was read is the same there, so the body cannot tell.
 */
export class Reads {
  /** Those whose values the body was given. */
  readonly given: Map<string, Slot> = new Map();
  /** All that are or were asked for. The next run fetches them at once, so that it cannot lose them in the same way. */
  readonly asked: Map<string, Slot> = new Map();
  /** The snapshot was trimmed, and the run counts for nothing. */
  isLost: boolean = false;
  /** The slot that kept the run from committing. */
  changed: Slot | undefined;
  private readonly expected: readonly Slot[];
  private view: View | undefined;
  private wanted: Map<string, Slot> | undefined;
  private loading: Promise<unknown> = Promise.resolve();

  constructor(expected: readonly Slot[]) {
    this.expected = expected;
  }

  /** 0 before the first read. */
  get position(): number {
    return this.view?.position ?? 0;
  }

  async values(slots: readonly Slot[]): Promise<unknown[]> {
    for (const slot of slots) this.asked.set(slot.id, slot);
    // Another load may move the snapshot before this one goes on, so it looks again.
    while (!this.isLost && slots.some(({ id }) => !this.view?.versions.has(id))) await this.load(slots);
    if (this.isLost) throw new Error("the transaction's snapshot was trimmed; it will run again on a new one");
    return slots.map((slot) => {
      this.given.set(slot.id, slot);
      return this.view!.versions.get(slot.id)?.take();
    });
  }

  /** Moves to the present for a commit, if none of these slots has been written since. */
  async confirm(guarded: readonly Slot[]): Promise<boolean> {
    for (const slot of guarded) this.asked.set(slot.id, slot);
    const next = await View.now(guarded, false);
    this.changed = guarded.find((slot) => !this.isSameIn(next, slot));
    if (this.changed !== undefined) return false;
    this.view = next;
    return true;
  }

  /** Loads run one at a time, and each takes all that has been asked for meanwhile. */
  private load(slots: readonly Slot[]): Promise<unknown> {
    if (this.wanted === undefined) {
      const wanted = (this.wanted = new Map());
      const fetch = (): Promise<void> => {
        this.wanted = undefined;
        return this.fetch([...wanted.values()]);
      };
      this.loading = this.loading.then(fetch, fetch);
    }
    for (const slot of slots) this.wanted.set(slot.id, slot);
    return this.loading;
  }

  private async fetch(slots: Slot[]): Promise<void> {
    const { view } = this;
    if (view === undefined) {
      this.view = await View.now([...slots, ...this.expected], true);
      return;
    }
    if (await view.extend(slots.filter(({ id }) => !view.versions.has(id)))) return;
    const next = await View.now([...this.asked.values()], false);
    if ([...this.given.values()].every((slot) => this.isSameIn(next, slot))) this.view = next;
    else this.isLost = true;
  }

  private isSameIn(next: View, { id, shelf }: Slot): boolean {
    invariant(this.view !== undefined, "only a transaction that has read checks its reads");
    const { versions, position } = this.view;
    const version = next.versions.get(id);
    if (version !== undefined) return version.writtenAt <= position;
    // No record is left, so the key is absent, but a trim may have taken the delete that made it so.
    if (versions.has(id)) return versions.get(id)?.isDelete ?? true;
    return (next.floors.get(shelf.book.name) ?? Infinity) <= position;
  }
}
