/** Reads an invocation's records, for workers and for callers. */
import { type AppendOptions, type Condition, type LogRecord, WeftlogError } from "../../../index.ts";
import { hasCode, type TenantRecord } from "../../../internal.ts";
import { isMissingBook } from "../../bookkeeping/books.ts";
import { isConflict } from "../../bookkeeping/retry.ts";
import type { App } from "./app.ts";
import { idTag, type JournalEntry, runTag, type StateEntry, stateOf, storedIn } from "./records.ts";
import { checkLabel } from "./values.ts";

/** A journal's record. A sweep's copy has the original's `seq` and `time`, and may stand after newer records. */
export interface JournalItem<Entry extends JournalEntry = JournalEntry> {
  entry: Entry;
  seq: number;
  time: string;
  isCopy: boolean;
}

/** The record that gives an invocation's state. */
export interface Head extends JournalItem<StateEntry> {
  /** Refuses an append if the state has changed since. */
  unchanged: Condition;
}

export function itemOf<Entry extends JournalEntry>(record: LogRecord): JournalItem<Entry> {
  const { seq, time, headers } = record;
  const first = headers?.seq;
  return {
    entry: storedIn<Entry>(record),
    seq: Number(first ?? seq),
    time: headers?.time ?? time,
    isCopy: first !== undefined,
  };
}

/** Gives `undefined` for an id that was never started, or has been trimmed. */
export async function findHead({ book }: App, id: string, signal: AbortSignal | undefined): Promise<Head | undefined> {
  checkLabel("id", id);
  try {
    const tag = idTag(id);
    const { records, position } = await book.latest({ tags: [tag], linearizable: true, signal });
    return records[0] && { ...itemOf<StateEntry>(records[0]), unchanged: { book: book.name, tag, after: position } };
  } catch (error) {
    if (isMissingBook(error)) return undefined;
    throw error;
  }
}

export async function requireHead(app: App, id: string, signal: AbortSignal | undefined): Promise<Head> {
  const head = await findHead(app, id, signal);
  if (head === undefined) throw unknownInvocation(app, id);
  return head;
}

export function unknownInvocation({ name }: App, id: string): WeftlogError {
  const message = `app ${JSON.stringify(name)} has no invocation ${JSON.stringify(id)}`;
  return new WeftlogError("not_found", `${message}: it was never started, or has been trimmed`);
}

/** The journal's records after the seq `seen`, in their first order. `isTrimmed` says that its start is gone. */
export async function readJournal(
  { book }: App,
  run: string,
  seen: number,
  signal: AbortSignal | undefined,
): Promise<{ entries: JournalItem[]; position: number; isTrimmed: boolean }> {
  for (let after = seen; ; after = 0) {
    const unseen = new Map<number, JournalItem>();
    let [position, isTrimmed] = [seen, after === 0];
    try {
      for await (const page of book.pages({ tag: runTag(run), after, signal })) {
        position = page.cursor;
        for (const item of page.records.map(itemOf)) {
          isTrimmed &&= item.entry.type !== "start";
          if (item.seq > seen) unseen.set(item.seq, item);
        }
      }
      return { entries: [...unseen.values()].sort((a, b) => a.seq - b.seq), position, isTrimmed };
    } catch (error) {
      if (!hasCode(error, "trimmed")) throw error;
    }
  }
}

/** Gives false if a condition refused the append. */
export async function appendUnless(
  { tenant }: App,
  records: TenantRecord[],
  unless: Condition[],
  options: AppendOptions,
): Promise<boolean> {
  try {
    await tenant.append(records, { ...options, unless });
    return true;
  } catch (error) {
    if (isConflict(error)) return false;
    throw error;
  }
}

export function wrongState(entry: StateEntry, advice: string): WeftlogError {
  const state = { pending: "is pending", succeeded: "has succeeded", failed: "has failed", cancelled: "was cancelled" };
  const message = `invocation ${JSON.stringify(entry.id)} ${state[stateOf(entry)]}, and ${advice}`;
  return new WeftlogError("condition_failed", message);
}
