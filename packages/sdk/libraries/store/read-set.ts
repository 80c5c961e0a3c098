import { invariant } from "../../../primitives/invariant.ts";
import { type KeyRef, ReadView } from "./read-view.ts";

/**
 * What one run of a transaction's body has read: a snapshot, fixed by the first read. It moves to a later position
 * only if all that was read is the same there, so the body cannot tell.
 */
export class ReadSet {
  /** Those whose values the body was given. */
  readonly given: Map<string, KeyRef> = new Map();
  /** All that are or were asked for. The next run fetches them at once, so that it cannot lose them in the same way. */
  readonly asked: Map<string, KeyRef> = new Map();
  /** The snapshot was trimmed, and the run counts for nothing. */
  isLost: boolean = false;
  /** The slot that kept the run from committing. */
  changed: KeyRef | undefined;
  private readonly expected: readonly KeyRef[];
  private view: ReadView | undefined;
  private wanted: Map<string, KeyRef> | undefined;
  private loading: Promise<unknown> = Promise.resolve();

  constructor(expected: readonly KeyRef[]) {
    this.expected = expected;
  }

  /** 0 before the first read. */
  get position(): number {
    return this.view?.position ?? 0;
  }

  async values(refs: readonly KeyRef[]): Promise<unknown[]> {
    for (const ref of refs) this.asked.set(ref.id, ref);
    // Another load may move the snapshot before this one goes on, so it looks again.
    while (!this.isLost && refs.some(({ id }) => !this.view?.versions.has(id))) await this.load(refs);
    if (this.isLost) throw new Error("the transaction's snapshot was trimmed; it will run again on a new one");
    return refs.map((ref) => {
      this.given.set(ref.id, ref);
      return this.view!.versions.get(ref.id)?.take();
    });
  }

  /** Moves to the present for a commit, if none of these slots has been written since. */
  async confirm(guarded: readonly KeyRef[]): Promise<boolean> {
    for (const ref of guarded) this.asked.set(ref.id, ref);
    const next = await ReadView.now(guarded, false);
    this.changed = guarded.find((ref) => !this.isSameIn(next, ref));
    if (this.changed !== undefined) return false;
    this.view = next;
    return true;
  }

  /** Loads run one at a time, and each takes all that has been asked for meanwhile. */
  private load(refs: readonly KeyRef[]): Promise<unknown> {
    if (this.wanted === undefined) {
      const wanted = (this.wanted = new Map());
      const fetch = (): Promise<void> => {
        this.wanted = undefined;
        return this.fetch([...wanted.values()]);
      };
      this.loading = this.loading.then(fetch, fetch);
    }
    for (const ref of refs) this.wanted.set(ref.id, ref);
    return this.loading;
  }

  private async fetch(refs: KeyRef[]): Promise<void> {
    const { view } = this;
    if (view === undefined) {
      this.view = await ReadView.now([...refs, ...this.expected], true);
      return;
    }
    if (await view.extend(refs.filter(({ id }) => !view.versions.has(id)))) return;
    const next = await ReadView.now([...this.asked.values()], false);
    if ([...this.given.values()].every((ref) => this.isSameIn(next, ref))) this.view = next;
    else this.isLost = true;
  }

  private isSameIn(next: ReadView, { id, storeBook }: KeyRef): boolean {
    invariant(this.view !== undefined, "only a transaction that has read checks its reads");
    const { versions, position } = this.view;
    const version = next.versions.get(id);
    if (version !== undefined) return version.writtenAt <= position;
    // No record is left, so the key is absent, but a trim may have taken the delete that made it so.
    if (versions.has(id)) return versions.get(id)?.isDelete ?? true;
    return (next.floors.get(storeBook.book.name) ?? Infinity) <= position;
  }
}
