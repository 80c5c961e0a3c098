/**
 * Tells a worker up to what log time its source has been silent. A gap in the log is no proof of silence, since the
 * server may have been down while producers held their records. So a silence counts only once the server is known to
 * have been up for a while: from records that follow one another closely, or from its answers to this worker.
 */
import { within } from "../../../../primitives/abort.ts";
import { hasCode } from "../../../internal.ts";
import { isOutage } from "../../bookkeeping/retry.ts";
import type { FeedPage } from "../consumer/feed.ts";
import { countIfThere } from "../consumer/input.ts";
import type { ProcessorRun } from "../processor/run.ts";

export interface TimedPage<Data> extends FeedPage<Data> {
  /** No record that the feed has yet to give was sent before this. */
  logTime?: number | undefined;
}

export interface SilenceWatch {
  /** The books that the feed reads. It is empty if the feed reads a whole tenant. */
  books: readonly string[];
  /** Whether the feed has every partition. */
  whole: boolean;
  idleMs: number;
  /** Whether any timer is waiting for time to pass. */
  isWanted(): boolean;
}

/** The bounds of the interval at which a worker probes log time during a silence. */
const PROBE_MS = { least: 100, most: 1000 };
/** A shorter gap between signs of the server does not count as downtime, since a busy machine has such gaps. */
const LEAST_ABSENCE_MS = 500;
/** Twice the SDK's longest pause between tries, so that every producer has reconnected and sent what it held. */
const RECONNECT_MS = 2000;
/** A link's latency is trusted only after this many answers, since any one may have been delayed by downtime. */
const LEAST_ANSWERS = 3;

/** Tracks how long the server has been up without a break. All times must be from one clock. */
class Uptime {
  private readonly absenceMs: number;
  private sinceMs: number = 0;
  private lastMs: number = -Infinity;
  private answers: number = 0;
  private fastestMs: number = Infinity;

  constructor(absenceMs: number) {
    this.absenceMs = absenceMs;
  }

  /** Notes an answer's latency. On a slow link every answer takes long, and that must not count as downtime. */
  took(ms: number): void {
    this.answers++;
    this.fastestMs = Math.min(this.fastestMs, ms);
  }

  /** Notes a sign that the server is up, and gives whether it has been up for `RECONNECT_MS`. */
  saw(atMs: number): boolean {
    const linkMs = this.answers < LEAST_ANSWERS ? 0 : 2 * this.fastestMs;
    if (atMs - this.lastMs > this.absenceMs + linkMs) this.sinceMs = atMs;
    this.lastMs = atMs;
    return atMs - this.sinceMs >= RECONNECT_MS;
  }
}

/** A service's tenants on one log share what its answers prove, or each would have to watch it for `RECONNECT_MS`. */
const ANSWERS = new WeakMap<object, Uptime>();

/** The feed's pages, and an empty one every so often in a silence. */
export async function* withLogTime<Data, Result>(
  pages: AsyncGenerator<FeedPage<Data>, void>,
  run: ProcessorRun<Result>,
  watch: SilenceWatch,
): AsyncGenerator<TimedPage<Data>, void> {
  const everyMs = Math.min(Math.max(watch.idleMs / 4, PROBE_MS.least), PROBE_MS.most);
  const absenceMs = Math.max(2 * everyMs, LEAST_ABSENCE_MS);
  const { log = run } = run.assignment.visit ?? {};
  const [written, answered] = [new Uptime(absenceMs), ANSWERS.get(log) ?? new Uptime(absenceMs)];
  ANSWERS.set(log, answered);
  let cursor = Math.min(...run.assignment.cursors.values());
  let next: Promise<IteratorResult<FeedPage<Data>, void>> | undefined;
  try {
    for (;;) {
      next ??= pages.next();
      const arrived = watch.isWanted() ? await within(everyMs, next) : await next;
      if (arrived?.done) return;
      if (arrived !== undefined) next = undefined;
      const records = arrived?.value.records ?? [];
      cursor = arrived?.value.cursor ?? cursor;
      let logTime: number | undefined;
      for (const time of new Set(records.map((record) => record.time))) {
        const timeMs = Date.parse(time);
        logTime = written.saw(timeMs) ? timeMs : undefined;
      }
      if (records.length > 0) answered.saw(performance.now());
      else if (watch.isWanted()) {
        const askedAtMs = performance.now();
        const answer = await probeLogTime(run, watch, cursor);
        if (answer !== undefined) answered.took(performance.now() - askedAtMs);
        if (answer !== undefined && answered.saw(performance.now())) logTime = answer.silentUntil;
      }
      yield { records, cursor, logTime };
    }
  } finally {
    // Not awaited, since it queues behind a pending page, which ends only when the assignment does.
    pages.return().catch(() => {});
  }
}

/** If the feed has nothing unread, gives the time of the newest heartbeat or commit. `undefined` in an outage. */
async function probeLogTime<Result>(
  run: ProcessorRun<Result>,
  watch: SilenceWatch,
  after: number,
): Promise<{ silentUntil?: number | undefined } | undefined> {
  const { control } = run.settings;
  const { selection, cursors, of, log, visit, leaving: signal } = run.assignment;
  const sources = watch.books.length === 0 ? [control.source] : watch.books.map((name) => control.tenant.book(name));
  const partition = watch.whole ? undefined : { index: [...cursors.keys()], of };
  try {
    // The read is linearizable, since a gateway that is cut off from its cluster would answer any other kind.
    const latest = visit ? undefined : await log.book.readPrev({ linearizable: true, signal });
    // A visit writes no heartbeats of its own.
    const silentUntil = latest ? Date.parse(latest.time) : visit?.lease.logTimeMs;
    const range = { ...selection, partition, after, limit: 1, linearizable: visit !== undefined, signal };
    const counts = await Promise.all(sources.map((source) => countIfThere(source, range)));
    return counts.every(({ count }) => count === 0) ? { silentUntil } : {};
  } catch (error) {
    // The feed outlasts an outage, and reports a trim itself.
    if (signal.aborted || isOutage(error) || hasCode(error, "trimmed")) return undefined;
    throw error;
  }
}
