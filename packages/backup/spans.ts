/** Keeps a log's list of spans short, and drops its oldest history on time. */
import type { LogBackup, Span } from "./manifest.ts";

/** Each span has a whole state in the manifest. */
const MOST_SPANS = 64;

/** Adds a span at the end. If that makes too many, the shortest in the middle is joined to the one before, or lost. */
export function withSpan(earlier: Span[], span: Span): Span[] {
  const spans = [...earlier, span];
  if (spans.length <= MOST_SPANS) return spans;
  const lengths = spans.slice(1, -1).map(({ start, end }) => end.time - start.time);
  const at = 1 + lengths.indexOf(Math.min(...lengths));
  const [before, { start, end, dropsEarlierAt, deletedSince }, after] = spans.slice(at - 1) as [Span, Span, Span];
  return spans.toSpliced(at - 1, 3, before.end.position === start.position ? { ...before, end } : before, {
    ...after,
    dropsEarlierAt: earliest(dropsEarlierAt, after.dropsEarlierAt),
    deletedSince: earliest(deletedSince, after.deletedSince),
  });
}

/** How many of the first spans are due to be dropped. */
export function expiredSpans({ spans }: LogBackup, nowMs: number): number {
  return Math.max(
    spans.findLastIndex(({ dropsEarlierAt = Infinity }) => dropsEarlierAt <= nowMs),
    0,
  );
}

/**
 * Without those spans, and without the packs that only they needed. The first span keeps the time of the first deletion
 * that those packs have, until they are known to be gone from the bucket.
 */
export function withoutExpired(log: LogBackup, nowMs: number): LogBackup {
  const expired = expiredSpans(log, nowMs);
  const [first, ...later] = log.spans.slice(expired) as [Span, ...Span[]];
  const { position } = first.start;
  const deletedSince = log.spans
    .slice(0, expired + 1)
    .map((span) => span.deletedSince)
    .reduce(earliest);
  const packs = log.packs.filter(({ until = Infinity }) => until > position);
  return {
    ...log,
    spans: [{ ...first, dropsEarlierAt: undefined, deletedSince }, ...later],
    // Packs that hold at all the positions that are left can be merged with one another.
    packs: packs.map((pack) =>
      pack.from !== undefined && pack.from <= position ? { ...pack, from: undefined } : pack,
    ),
  };
}

function earliest(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : Math.min(a, b);
}
