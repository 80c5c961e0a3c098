/**
 * Trims an app's book by age. Old records that are still needed, which are the journals of unfinished invocations and
 * the locks that are held, are first appended again. Each such append ends in a `sweep` record, and is conditional on
 * the previous one, so two workers never copy the same records. An invocation that has ended is kept whole for its history
 * and for a retry, so a sweep stops at its first record until it has expired.
 */
import { pause } from "../../../../primitives/abort.ts";
import type { Condition, LogRecord } from "../../../index.ts";
import { hasCode, type TenantRecord } from "../../../internal.ts";
import { warnCompactionFailed } from "../../bookkeeping/compaction.ts";
import type { App } from "../core/app.ts";
import { itemOf } from "../core/lookup.ts";
import {
  type AppRecord,
  END_TAG,
  FUNCTIONS_FORMAT,
  idTag,
  lockTag,
  RETRY_TAG,
  type StateEntry,
  storedIn,
  SWEEP_TAG,
  type SweepRecord,
} from "../core/records.ts";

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
  let { through = 0, expiredMs = 0 } = (mark && storedIn<SweepRecord>(mark)) ?? {};
  const oldest = await book.readNext({ after: through, onTrimmed: "skip", signal });
  if (oldest === undefined || Date.parse(oldest.time) > Date.now() - keepMs) return;

  const fence = (after: number): Condition => ({ book: book.name, tag: SWEEP_TAG, after });
  const opening = app.record({ type: "sweep", through, expiredMs });
  const opened = await tenant.append(opening, { unless: [fence(position)], overdraft: "upkeep", signal });
  const cutoffMs = Date.parse(opened.time) - keepMs;
  for (let last = opened.last; ;) {
    const page = await book.page({ after: through, limit: PAGE_RECORDS, onTrimmed: "skip", signal });
    const old = page.records.filter(({ time }) => Date.parse(time) <= cutoffMs);
    if (old.length === 0) return;
    const { records, unless, passed } = await stillNeeded(app, old, cutoffMs, signal);
    if (passed === undefined) return;
    expiredMs = Math.max(expiredMs, cutoffMs);
    records.push(app.record({ type: "sweep", through: passed, expiredMs }));
    try {
      ({ last } = await tenant.append(records, { unless: [fence(last), ...unless], overdraft: "upkeep", signal }));
    } catch (error) {
      if (hasCode(error, "condition_failed") && error.details.tag !== SWEEP_TAG) continue;
      throw error;
    }
    through = passed;
    await book.trim({ through, signal });
  }
}

/**
 * Copies of the records to keep, and the seq up to which the book may then be trimmed. The conditions refuse them if an
 * invocation ends or is retried meanwhile, or a lock changes.
 */
async function stillNeeded(
  app: App,
  old: LogRecord[],
  cutoffMs: number,
  signal: AbortSignal,
): Promise<{ records: TenantRecord[]; unless: Condition[]; passed: number | undefined }> {
  const { book } = app;
  const tags = [...new Set(old.map((record) => decidingTagOf(storedIn(record))))];
  const latest = await book.latest({ tags, signal });
  const lasts = new Map(tags.map((tag, at) => [tag, latest.records[at]]));
  const records: TenantRecord[] = [];
  const fenced = new Set([RETRY_TAG]);
  let passed: number | undefined;
  for (const record of old) {
    const stored = storedIn(record);
    const verdict = verdictOn(record, lasts.get(decidingTagOf(stored)), cutoffMs);
    if (verdict === "stop") break;
    passed = record.seq;
    if (verdict === "drop") continue;
    const { seq, time } = itemOf(record);
    // A record of format 1 gains the tags by which invocations are listed.
    records.push({
      ...app.record(stored),
      data: { ...stored, format: FUNCTIONS_FORMAT },
      headers: { seq: `${seq}`, time },
    });
    fenced.add(decidingTagOf(stored));
  }
  return { records, unless: [...fenced].map((tag) => ({ book: book.name, tag, after: latest.position })), passed };
}

/** The tag whose last record says whether this one is needed. */
function decidingTagOf(stored: AppRecord): string {
  if (stored.type === "sweep") return SWEEP_TAG;
  return stored.type === "lock" ? lockTag(stored.name) : idTag(stored.id);
}

function verdictOn(record: LogRecord, last: LogRecord | undefined, cutoffMs: number): "drop" | "copy" | "stop" {
  const stored = storedIn(record);
  if (stored.type === "sweep" || stored.type === "progress" || last === undefined) return "drop";
  if (stored.type === "lock") return last.seq === record.seq && stored.untilMs > Date.now() ? "copy" : "drop";
  const state = storedIn<StateEntry>(last);
  if (state.run !== stored.run) return "drop";
  if (state.type === "end") return Date.parse(last.time) > cutoffMs ? "stop" : "drop";
  // This end was followed by a retry. A copy of it would become the last record of the id.
  return stored.type === "end" ? "drop" : "copy";
}
