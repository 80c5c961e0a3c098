import type { Progress } from "../../../packages/log/entry.ts";
import type { LogState } from "../../../packages/log/state.ts";

/** The most segments in one cut. At up to 18 bytes each, they take under a third of an entry. */
export const MAX_CUT_SEGMENTS: number = 16_384;

/** Works out from servers' reports how much of each open segment is durable on a quorum. None of it is stored. */
export class QuorumCounts {
  private readonly state: LogState;
  private readonly reports: Map<number, Map<string, Progress>> = new Map();
  /** Only the segments with durable batches that are not yet ordered, so that idle segments cost a cut nothing. */
  private readonly durable: Map<number, Progress> = new Map();

  constructor(state: LogState) {
    this.state = state;
  }

  /** Returns the segment's durable count if this report raised it. */
  report(server: string, progress: Progress): Progress | undefined {
    const [id, batches] = progress;
    const segment = this.state.open.get(id);
    if (segment === undefined || batches <= segment.batches || !segment.holders.includes(server)) return undefined;
    const reports = this.reports.get(id) ?? new Map<string, Progress>();
    if (batches <= (reports.get(server)?.[1] ?? 0)) return undefined;
    this.reports.set(id, reports.set(server, progress));
    const onQuorum = [...reports.values()].sort((a, b) => b[1] - a[1])[segment.quorum - 1];
    return onQuorum && this.raise(onQuorum);
  }

  /** Takes a count that is known to be durable on a quorum. Returns it if it is higher than any known before. */
  raise(progress: Progress): Progress | undefined {
    const [id, batches] = progress;
    const ordered = this.state.open.get(id)?.batches ?? Infinity;
    if (batches <= Math.max(ordered, this.durable.get(id)?.[1] ?? 0)) return undefined;
    this.durable.set(id, progress);
    return progress;
  }

  /** What a cut on the present state would order. */
  cut(): Progress[] {
    for (const [id, batches] of this.durable.values()) {
      if (batches <= (this.state.open.get(id)?.batches ?? Infinity)) this.durable.delete(id);
    }
    const cut = [...this.durable.values()];
    // If some segments do not fit, move the others to the back, so that the next cut starts with those left out.
    if (cut.splice(MAX_CUT_SEGMENTS).length > 0) {
      for (const progress of cut) {
        this.durable.delete(progress[0]);
        this.durable.set(progress[0], progress);
      }
    }
    return cut.sort((a, b) => a[0] - b[0]);
  }

  /** Whether a cut would order anything. */
  hasUnordered(): boolean {
    for (const [id, batches] of this.durable.values()) {
      if (batches > (this.state.open.get(id)?.batches ?? Infinity)) return true;
      this.durable.delete(id);
    }
    return false;
  }

  forget(segment: number): void {
    this.reports.delete(segment);
    this.durable.delete(segment);
  }
}
