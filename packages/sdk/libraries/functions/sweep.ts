/**
 * Trims an app's book by age. Old records that are still needed, which are the journals of unfinished invocations and
 * the locks that are held, are first appended again. Each such append ends in a `sweep` record, and is conditional on
 * the previous one, so two workers never copy the same records.
 */
import { pause } from "../../../primitives/abort.ts";
import type { Condition, LogRecord } from "../../index.ts";
import { hasCode } from "../../internal.ts";
import { warnCompactionFailed } from "../bookkeeping/compaction.ts";
import type { App } from "./app.ts";
import {
  type AppRecord,
  END_TAG,
  firstSeqOf,
  idTag,
  lockTag,
  storedIn,
  SWEEP_TAG,
  type TenantRecord,
} from "./records.ts";

type Mark = Extract<AppRecord, { type: "sweep" }>;

/** Small enough for one append to have a condition for each record. */
const PAGE_RECORDS = 1000;
const MAX_INTERVAL_MS = 60_000;

/** A visit does not sweep as it begins, since most end before the first interval has passed. */
export async function keepSweeping(app: App, keepMs: number, signal: AbortSignal, waitsFirst: boolean): Promise<void> {
  const intervalMs = intervalOf(keepMs);
  for (let isDue = !waitsFirst; ; isDue = true) {
    if (isDue) await trySweep(app, keepMs, signal);
    await pause(intervalMs * (0.5 + Math.random()), signal);
  }
}

/** Sweeps if an invocation's time is over, and gives the log time at which to call it again, or `Infinity`. */
export async function sweepIfDue(app: App, keepMs: number, nowMs: number, signal: AbortSignal): Promise<number> {
  const oldestEndMs = async (): Promise<number> => {
    const end = await app.book.readNext({ tag: END_TAG, onTrimmed: "skip" });
    return end === undefined ? Infinity : Date.parse(end.time);
  };
  let endMs = await oldestEndMs();
  if (endMs + keepMs <= nowMs) {
    await trySweep(app, keepMs, signal);
    endMs = await oldestEndMs();
  }
  // The slack lets one visit sweep many invocations.
  return Math.max(endMs + keepMs, nowMs) + keepMs / 4;
}

function intervalOf(keepMs: number): number {
  return Math.min(keepMs / 4, MAX_INTERVAL_MS);
}

async function trySweep(app: App, keepMs: number, signal: AbortSignal): Promise<void> {
  try {
    await sweep(app, keepMs, intervalOf(keepMs), signal);
  } catch (error) {
    if (!signal.aborted) warnCompactionFailed(app.tenant, `app ${JSON.stringify(app.name)}`, error);
  }
}

async function sweep(app: App, keepMs: number, intervalMs: number, signal: AbortSignal): Promise<void> {
  const { book, tenant } = app;
  const { records: marks, position } = await book.latest({ tags: [SWEEP_TAG], signal });
  const [mark] = marks;
  // The worker's clock decides only when to sweep. Which records are old enough is judged in log time.
  if (mark !== undefined && Math.abs(Date.now() - Date.parse(mark.time)) < intervalMs / 2) return;
  let through = mark === undefined ? 0 : storedIn<Mark>(mark).through;
  const oldest = await book.readNext({ after: through, onTrimmed: "skip", signal });
  if (oldest === undefined || Date.parse(oldest.time) > Date.now() - keepMs) return;

  const fence = (after: number): Condition => ({ book: book.name, tag: SWEEP_TAG, after });
  const opening = app.record({ type: "sweep", through });
  const opened = await tenant.append(opening, { unless: [fence(position)], overdraft: "upkeep", signal });
  const cutoffMs = Date.parse(opened.time) - keepMs;
  for (let last = opened.last; ;) {
    const page = await book.page({ after: through, limit: PAGE_RECORDS, onTrimmed: "skip", signal });
    const old = page.records.filter(({ time }) => Date.parse(time) <= cutoffMs);
    if (old.length === 0) return;
    const { records, unless } = await stillNeeded(app, old, signal);
    records.push(app.record({ type: "sweep", through: old.at(-1)!.seq }));
    try {
      ({ last } = await tenant.append(records, { unless: [fence(last), ...unless], overdraft: "upkeep", signal }));
    } catch (error) {
      if (hasCode(error, "condition_failed") && error.details.tag !== SWEEP_TAG) continue;
      throw error;
    }
    through = old.at(-1)!.seq;
    await book.trim({ through, signal });
  }
}

/** Copies of the records to keep. The conditions refuse them if an invocation ends or a lock changes meanwhile. */
async function stillNeeded(
  { book }: App,
  old: LogRecord[],
  signal: AbortSignal,
): Promise<{ records: TenantRecord[]; unless: Condition[] }> {
  const tags = [...new Set(old.map((record) => stateTagOf(storedIn(record))))];
  const latest = await book.latest({ tags, signal });
  const states = new Map(tags.map((tag, at) => [tag, latest.records[at]]));
  const needed = old.filter((record) => isNeeded(record, states.get(stateTagOf(storedIn(record)))));
  const fenced = new Set(needed.map((record) => stateTagOf(storedIn(record))));
  return {
    records: needed.map((record) => {
      return { book: book.name, tags: record.tags, headers: { seq: `${firstSeqOf(record)}` }, data: record.data };
    }),
    unless: [...fenced].map((tag) => ({ book: book.name, tag, after: latest.position })),
  };
}

/** The tag whose last record says whether this one is needed. */
function stateTagOf(stored: AppRecord): string {
  if (stored.type === "sweep") return SWEEP_TAG;
  return stored.type === "lock" ? lockTag(stored.name) : idTag(stored.id);
}

function isNeeded(record: LogRecord, last: LogRecord | undefined): boolean {
  const stored = storedIn(record);
  if (stored.type === "sweep" || last === undefined) return false;
  if (stored.type === "lock") return last.seq === record.seq && stored.untilMs > Date.now();
  const state = storedIn(last);
  return state.type === "start" && state.run === stored.run;
}
