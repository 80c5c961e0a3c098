/** Works out how a pending invocation stands, from its newest records and those of its function's queue. */
import { functionQueueName } from "../../bookkeeping/book-names.ts";
import type { Failure } from "../../handlers/failure.ts";
import { mayBeClaimed, type QueueActivity } from "../../queue/activity.ts";
import type { App } from "../core/app.ts";
import { callLogOf } from "../core/call-log.ts";
import { type Head, itemOf, type JournalItem, readJournal } from "../core/lookup.ts";
import {
  cancelTag,
  type Handoff,
  type OpenCall,
  type ProgressEntry,
  type RetryEntry,
  runTag,
  type StartEntry,
  type StateEntry,
  tagsOf,
  ticketTag,
} from "../core/records.ts";

export interface Recent {
  last: JournalItem;
  /** The last record that says who has the invocation, which at first is its start. */
  holder: JournalItem<Handoff | ProgressEntry | RetryEntry | StartEntry>;
  isCancelling: boolean;
  /** From the whole journal, for a suspension of format 1, which lists no calls. */
  begun?: OpenCall[];
}

/** A live run writes a record within a second, so one that has written none for this long counts as lost. */
const SILENCE_MS = 5000;

export async function recentsOf<Item extends JournalItem<StateEntry>>(
  app: App,
  heads: Item[],
  signal: AbortSignal | undefined,
): Promise<Map<Item, Recent>> {
  const recents = new Map<Item, Recent>();
  if (heads.length === 0) return recents;
  const tags = heads.flatMap(({ entry: { run } }) => [runTag(run), ticketTag(run), cancelTag(run)]);
  const { records } = await app.book.latest({ tags, signal });
  for (const [at, head] of heads.entries()) {
    const items = records.slice(3 * at, 3 * at + 3).map((record) => record && itemOf(record));
    let [last, holder = head] = items;
    let begun: OpenCall[] | undefined;
    if (last?.isCopy || holder.isCopy || (last?.entry.type === "suspend" && last.entry.calls === undefined)) {
      const { entries } = await readJournal(app, head.entry.run, 0, signal);
      begun = [...callLogOf(entries).begun.values()];
      last = entries.at(-1);
      holder = entries.findLast(({ entry }) => tagsOf(entry).includes(ticketTag(entry.run))) ?? head;
    }
    const isCancelling = (items[2]?.seq ?? 0) > head.seq;
    if (last !== undefined) recents.set(head, { last, holder: holder as Recent["holder"], isCancelling, begun });
  }
  return recents;
}

/** A resumed run repeats the mismatch, and any record after that shows that its code got further. */
export function mismatchOf({ last, holder: { entry, seq } }: Recent): Failure | undefined {
  return entry.type === "suspend" || (entry.type === "resume" && last.seq === seq) ? entry.error : undefined;
}

/** Gives `undefined` if the invocation could go on, and no worker has it. */
export async function openCallsOf(
  { last, holder: { entry, seq, time }, begun }: Recent,
  activity: () => Promise<QueueActivity>,
): Promise<OpenCall[] | undefined> {
  const nowMs = Date.now();
  if (entry.type === "retry") return undefined;
  if (entry.type === "suspend") {
    const { wakeAtMs = Infinity, calls = begun ?? [] } = entry;
    const isDue = calls.reduce((atMs, call) => Math.min(atMs, call.untilMs ?? Infinity), wakeAtMs) <= nowMs;
    // Only a record that comes with a wake-up can follow a suspension.
    return last.seq > seq || isDue || calls.length === 0 ? undefined : calls;
  }
  if (entry.type === "progress") {
    // A live worker extends its leases in the queue, so a queue that has been silent for a lease has no worker.
    // If only other workers are writing there, one of them takes the invocation over when its lease ends.
    const isHeld = (atMs: number): boolean => atMs + entry.leaseMs > nowMs;
    if (!isHeld(Date.parse(time)) && !isHeld((await activity()).lastMs)) return undefined;
    return last.seq === seq ? entry.calls : [];
  }
  if (entry.type === "start" && ["start", "signal", "cancel"].includes(last.entry.type)) {
    const claimedMs = (await activity()).admittedMs.get(firstMessageOf(seq)) ?? 0;
    return claimedMs + SILENCE_MS > nowMs ? [] : undefined;
  }
  if (Date.parse(last.time) + SILENCE_MS <= nowMs) return undefined;
  return last.entry.type === "begin" ? [last.entry] : [];
}

/** Whether no worker has begun the invocation, or the workers' code does not fit it. It must never say so wrongly. */
export async function cannotCleanUp(app: App, head: Head, signal: AbortSignal | undefined): Promise<boolean> {
  const recent = (await recentsOf(app, [head], signal)).get(head);
  if (recent === undefined) return false;
  const { entry, seq } = recent.holder;
  if (entry.type !== "start") return mismatchOf(recent) !== undefined;
  if (await mayBeClaimed(app.tenant, functionQueueName(app.name, entry.function), firstMessageOf(seq), signal))
    return false;
  // The queue does not tell an unread message from an acknowledged one. A worker that suspended left a record here.
  return (await app.book.readPrev({ tag: ticketTag(entry.run), signal })) === undefined;
}

/** The first message follows the start in the same append, and a message's id is its seq. */
function firstMessageOf(startSeq: number): number {
  return startSeq + 1;
}
