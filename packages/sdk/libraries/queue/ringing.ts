/** Connects a queue's alarms to the schedules that they stand for. */
import { outsideTrace, type TenantRecord } from "../../internal.ts";
import { isStorageFull } from "../bookkeeping/compaction.ts";
import { type DueAlarm, fireSchedule } from "../schedules/fire.ts";
import type { ScheduleOwner } from "../schedules/schedules.ts";
import type { Alarm } from "./core/alarms.ts";
import type { QueueBook } from "./core/queue-book.ts";
import { ENTRY_TAG, QUEUE_FORMAT, type QueueSettings, type StoredEntry } from "./core/records.ts";
import type { QueueEngine } from "./engine/engine.ts";

/** More wait for the next round, so that claims go on between. */
const MAX_RUNG_AT_ONCE = 64;

/** Fires the schedules that log time has reached, and catches up with what that pushed. */
export async function ringAlarms(
  engine: QueueEngine,
  queueBook: QueueBook,
  owner: ScheduleOwner<unknown>,
): Promise<void> {
  const { log, backlog, compactor } = engine;
  const [{ alarms }, timeMs] = [log.state, log.passedMs];
  let reclaiming: Promise<unknown> | undefined;
  const offered = ({ name, seq }: Alarm): DueAlarm => ({
    name,
    queue: queueBook.subject.destination!,
    nowMs: timeMs,
    signal: log.signal,
    record: (atMs) => alarmRecord(queueBook, log.settings, name, atMs),
    async move(atMs) {
      if (log.state.alarms.byName.get(name)?.seq === seq) await log.write({ type: "alarm", name, atMs, replaces: seq });
    },
    async reclaim(error) {
      if (isStorageFull(error)) await (reclaiming ??= compactor.reclaim());
    },
  });
  const due = alarms.dueAt(timeMs, MAX_RUNG_AT_ONCE);
  await outsideTrace(() => Promise.all(due.map((alarm) => fireSchedule(owner, offered(alarm)))));
  await backlog.refreshAfterAppend();
}

/** Asks for the queue's settings again, since an entry for an earlier queue of its name would be ignored. */
export async function prepareAlarm(queueBook: QueueBook, name: string, atMs: number | null): Promise<TenantRecord> {
  return alarmRecord(queueBook, await queueBook.reopen(), name, atMs);
}

function alarmRecord({ book }: QueueBook, { id }: QueueSettings, name: string, atMs: number | null): TenantRecord {
  const data: StoredEntry = { format: QUEUE_FORMAT, queue: id, by: "", n: 0, type: "alarm", name, atMs };
  return { book: book.name, tags: [ENTRY_TAG], data };
}
