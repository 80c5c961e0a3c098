/** Makes a failed invocation pending again, with the results that led to its failure taken back. */
import { WeftlogError } from "../../../index.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import type { App } from "../core/app.ts";
import { CallLog } from "../core/call-log.ts";
import { appendUnless, type Head, type JournalItem, readJournal, requireHead, wrongState } from "../core/lookup.ts";
import {
  type EndEntry,
  formatOf,
  headerOf,
  type ResultEntry,
  type RetryEntry,
  stateOf,
  storedIn,
  SWEEP_TAG,
  type SweepRecord,
} from "../core/records.ts";

type RetryPlan = Pick<RetryEntry, "again" | "next">;

export async function retryInvocation(
  app: App,
  id: string,
  force: boolean,
  signal: AbortSignal | undefined,
): Promise<void> {
  for (;;) {
    const head = await requireHead(app, id, signal);
    if (stateOf(head.entry) !== "failed") throw wrongState(head.entry, "only a failed one can be retried");
    if (await appendRetry(app, head, force, signal)) return;
  }
}

/** `head` is a failed end. Gives false if the invocation has changed since, or a sweep came between. */
export async function appendRetry(
  app: App,
  head: Head,
  force: boolean,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const { book } = app;
  const end = head.entry as EndEntry;
  const { id, run } = end;
  const { records, position } = await book.latest({ tags: [SWEEP_TAG], signal });
  const { entries, isTrimmed } = await readJournal(app, run, 0, signal);
  const expiredMs = (records[0] && storedIn<SweepRecord>(records[0]).expiredMs) ?? 0;
  // Format 1 trimmed an ended invocation's old records at once, so one that was ever copied may have gaps.
  const mayHaveGaps = formatOf(end) === 1 && entries.some((item) => item.isCopy);
  if (isTrimmed || mayHaveGaps || Date.parse(head.time) <= expiredMs) {
    const message = `invocation ${JSON.stringify(id)} is past its keepSeconds, and has lost records; start a new one`;
    throw new WeftlogError("trimmed", message);
  }
  const ticket = randomId();
  const retry = app.record({
    type: "retry",
    ...headerOf(end),
    ticket,
    ...planRetry(entries, end),
    force: force || undefined,
  });
  const unless = [head.unchanged, { book: book.name, tag: SWEEP_TAG, after: position }];
  return appendUnless(app, [retry, await app.dispatch(end.function, { id, run, ticket })], unless, { signal });
}

/**
 * Chooses the operations to do again: the one that failed the invocation, every failure after it, and the locks that
 * were held at that point or taken later. Without such a failure, mended code may go on under the last lock.
 */
function planRetry(entries: JournalItem[], end: EndEntry): RetryPlan {
  const log = new CallLog();
  const results: ResultEntry[] = [];
  const standing = new Map<number, ResultEntry>();
  let next = 0;
  for (const { entry } of entries) {
    for (const result of log.add(entry)) {
      results.push(result);
      standing.set(result.n, result);
    }
    if (entry.type === "retry") for (const n of entry.again) standing.delete(n);
    next = Math.max(next, "n" in entry ? entry.n + 1 : "next" in entry ? (entry.next ?? 0) : 0);
  }
  const root = end.failedAt === undefined ? quotedIn(end, [...standing.values()]) : standing.get(end.failedAt);
  const lastLock = results.findLast(({ kind }) => kind === "lock" || kind === "unlock");
  const cut = root ?? results.findLast(({ kind, name }) => kind === "lock" && name === lastLock!.name);
  const at = cut === undefined ? results.length : results.indexOf(cut);
  const held = new Map<string, ResultEntry>();
  for (const result of results.slice(0, at)) {
    if (result.kind === "lock" && result.error === undefined) held.set(result.name, result);
    if (result.kind === "unlock") held.delete(result.name);
  }
  const later = results.slice(at).filter(({ kind, error }) => kind === "lock" || kind === "unlock" || (root && error));
  const again = [...held.values(), ...later].filter((result) => standing.get(result.n) === result);
  return { again: again.map(({ n }) => n), next };
}

/** The first failure whose message the invocation's error repeats. Format 1 logged no more than that. */
function quotedIn({ error }: EndEntry, results: ResultEntry[]): ResultEntry | undefined {
  if (error!.code === "ambiguous_retry" || error!.code === "too_many_crashes") return undefined;
  return results.find((result) => result.error?.message && error!.message.includes(result.error.message));
}
