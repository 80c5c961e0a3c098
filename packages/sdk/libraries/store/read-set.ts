import { invariant } from "../../../primitives/invariant.ts";
import { type KeyRef, ReadView } from "./read-view.ts";

/**
 * What one run of a transaction's body has read. The first read fixes the snapshot. The snapshot moves to a later
 * position only if every value that was read is the same there, so the body cannot tell.
 */
export class ReadSet {
  /** The keys whose values the body was given. */
  readonly given: Map<string, KeyRef> = new Map();
  /** Every key that was asked for. A rerun fetches them in its first read, so a trim cannot fail it the same way. */
  readonly asked: Map<string, KeyRef> = new Map();
  /** Whether the snapshot was trimmed, so that the body must run again. */
  isLost: boolean = false;
  /** The key whose change kept the run from committing. */
  changed: KeyRef | undefined;
  private readonly expected: readonly KeyRef[];
  private view: ReadView | undefined;
  private wanted: Map<string, KeyRef> | undefined;
  private loading: Promise<unknown> = Promise.resolve();

  constructor(expected: readonly KeyRef[]) {
    this.expected = expected;
  }

  /** The snapshot's position, or 0 before the first read. */
  get position(): number {
    return this.view?.position ?? 0;
  }

  async values(refs: readonly KeyRef[]): Promise<unknown[]> {
    for (const ref of refs) this.asked.set(ref.id, ref);
    // This is a loop because a concurrent load may replace the snapshot before this call resumes.
    while (!this.isLost && refs.some(({ id }) => !this.view?.versions.has(id))) await this.load(refs);
    if (this.isLost) throw new Error("the transaction's snapshot was trimmed; it will run again on a new one");
    return refs.map((ref) => {
      this.given.set(ref.id, ref);
      return this.view!.versions.get(ref.id)?.take();
    });
  }

  /** Moves the snapshot to the present and gives true, unless one of these keys has been written since. */
  async confirm(guarded: readonly KeyRef[]): Promise<boolean> {
    for (const ref of guarded) this.asked.set(ref.id, ref);
    const next = await ReadView.now(guarded, false);
    this.changed = guarded.find((ref) => !this.isSameIn(next, ref));
    if (this.changed !== undefined) return false;
    this.view = next;
    return true;
  }

  /** Loads run one at a time, and each fetches all the keys that were asked for while it waited. */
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
    // The key has no record, so it is absent. But it may have changed, if a trim took the record of its delete.
    if (versions.has(id)) return versions.get(id)?.isDelete ?? true;
    return (next.floors.get(storeBook.book.name) ?? Infinity) <= position;
  }
}
