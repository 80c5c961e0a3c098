/** What a queue's consumers have been doing, for one who only watches. */
import { unlessAborted } from "../../../primitives/abort.ts";
import type { Tenant } from "../../index.ts";
import { queueBookName } from "../bookkeeping/book-names.ts";
import { QueueBook } from "./core/queue-book.ts";
import { ENTRY_TAG, type StoredEntry } from "./core/records.ts";
import { QueueEngine } from "./engine/engine.ts";

export interface QueueActivity {
  /** The log time of the last entry, or 0. */
  lastMs: number;
  /** By id, the log times at which the last few claims admitted messages. A claim mostly admits what it takes. */
  admittedMs: Map<number, number>;
  /** No entry after this seq is left out. */
  after: number;
}

const RECENT_ENTRIES = 16;

/** One read, however many messages the queue holds. */
export async function activityIn(
  tenant: Tenant,
  name: string,
  signal: AbortSignal | undefined,
): Promise<QueueActivity> {
  const options = {
    tag: ENTRY_TAG,
    direction: "backward" as const,
    limit: RECENT_ENTRIES,
    onTrimmed: "skip" as const,
    signal,
  };
  const { records } = await tenant.book<StoredEntry>(queueBookName(name)).page(options);
  const admittedMs = new Map<number, number>();
  for (const { data, time } of records) {
    if (data.type !== "claim") continue;
    for (const { arrivals } of data.admissions) for (const [id] of arrivals) admittedMs.set(id, Date.parse(time));
  }
  return { lastMs: Date.parse(records[0]?.time ?? "") || 0, admittedMs, after: records.at(-1)?.seq ?? 0 };
}

/** Gives false only if the message has never been given out, or is finished. */
export async function mayBeClaimed(
  tenant: Tenant,
  name: string,
  id: number,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const { admittedMs, after } = await activityIn(tenant, name, signal);
  if (after < id && !admittedMs.has(id)) return false;
  const engine = await unlessAborted(signal, () =>
    QueueEngine.start(new QueueBook(tenant, name, {}, { mayCreate: false })),
  );
  engine.halt(undefined);
  return (engine.log.state.slots.get(id)?.attempts ?? 0) > 0;
}
