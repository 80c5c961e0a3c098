/*
 * Erased postings stay in their streams until a purge, and scans step over them. A condition on an erased tag would step
 * over all of them at each append, inside the fold. So a scan notes each long stretch that it has crossed, and later
 * scans jump it. What is noted never turns false: an erased record stays erased, and new postings come after it.
 */
import { LRUCache } from "lru-cache";
import { countWhile } from "../../../primitives/bisect.ts";
import type { PostingSource, PostingVisitor, StreamRange } from "./posting.ts";

/** A shorter stretch is cheaper to step over than to remember. */
const LONG_STRETCH = 32;
const MOST_BYTES = 16 * 1024 * 1024;
const STRETCH_BYTES = 64;
const STREAM_BYTES = 512;

/** All the stream's postings from one seq through the other are erased. */
type Stretch = [first: number, last: number];

export class ErasedStretches {
  private readonly scanAll: PostingSource["scan"];
  /** By stream, in order and with no overlap. */
  private readonly known: LRUCache<string, Stretch[]> = new LRUCache({
    maxSize: MOST_BYTES,
    sizeCalculation: (stretches) => STREAM_BYTES + STRETCH_BYTES * stretches.length,
  });

  constructor(scanAll: PostingSource["scan"]) {
    this.scanAll = scanAll;
  }

  /** Visits the postings that are not erased. Returns false if the visitor stopped the scan. */
  scan(range: StreamRange, erased: { has(seq: number): boolean }, visit: PostingVisitor): boolean {
    const { stream, backward } = range;
    const stretches = this.known.get(stream) ?? [];
    // The erased postings since the last living one, and a known stretch that the scan has just run into.
    let [first, last, count] = [Infinity, 0, 0];
    let met = undefined as Stretch | undefined;
    const endStretch = (): void => {
      if (count >= LONG_STRETCH) this.remember(stream, stretches, [first, last]);
      [first, last, count] = [Infinity, 0, 0];
    };
    const step: PostingVisitor = (seq, size, keyHash, book) => {
      if (!erased.has(seq)) {
        if (count > 0) endStretch();
        return visit(seq, size, keyHash, book);
      }
      const next = stretches[endingBefore(stretches, seq)];
      met = next !== undefined && next[0] <= seq ? next : undefined;
      first = Math.min(first, met?.[0] ?? seq);
      last = Math.max(last, met?.[1] ?? seq);
      count += met === undefined ? 1 : LONG_STRETCH;
      return met === undefined;
    };
    let isAtEnd = this.scanAll(range, step);
    while (met !== undefined) {
      met = undefined;
      isAtEnd = this.scanAll(backward ? { ...range, before: first } : { ...range, after: last }, step);
    }
    endStretch();
    return isAtEnd;
  }

  /** It takes the place of the known stretches that it covers. */
  private remember(stream: string, stretches: Stretch[], [first, last]: Stretch): void {
    const at = endingBefore(stretches, first);
    const covered = countWhile(stretches.length, (index) => stretches[index]![0] <= last) - at;
    if (covered === 1 && stretches[at]![0] === first && stretches[at]![1] === last) return;
    stretches.splice(at, covered, [first, last]);
    // The cache measures a value only when it is added.
    this.known.delete(stream);
    this.known.set(stream, stretches);
  }
}

function endingBefore(stretches: Stretch[], seq: number): number {
  return countWhile(stretches.length, (index) => stretches[index]![1] < seq);
}
