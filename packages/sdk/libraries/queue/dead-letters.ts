import type { Codec, LogRecord } from "../../index.ts";
import type { Failure } from "../handlers/failure.ts";
import { marksOf, TIMED_OUT, TIMED_OUT_REASON, withFailure } from "./core/failures.ts";
import type { MessageSlot, QueueState } from "./core/state.ts";
import { batchesOf } from "./engine/compactor.ts";
import type { QueueEngine } from "./engine/engine.ts";
import { decodeLeniently } from "./engine/message-bodies.ts";
import { standingAt } from "./inspect.ts";

export interface FailedAttempt {
  attempt: number;
  /** When it was nacked, or its visibility ran out. RFC 3339. */
  time: string;
  error: Failure;
}

export interface DeadLetter<Data> {
  id: number;
  key?: string;
  /** If the codec refuses the data, this is the data as it was stored. */
  data: Data;
  attempts: number;
  reason: string;
  /** The last 10 failed attempts since its push or its redrive, oldest first. */
  failures: FailedAttempt[];
}

/** How many dead letters are picked from the state at a time. Each pick is one pass over all its messages. */
const PICKED = 4096;

/** Brings the state up to date, so that a last attempt whose visibility has run out is dead. Gives the log's time. */
export async function settledTime({ log, backlog }: QueueEngine): Promise<number> {
  await backlog.refresh();
  if (log.state.timers.size > 0) await log.tick();
  return log.state.timeMs;
}

/** The first `count` messages past the id `after` that are dead at the log time `timeMs`. */
export function deadAfter(state: QueueState, after: number, count: number, timeMs: number): MessageSlot[] {
  const firstOf = (slots: MessageSlot[]): MessageSlot[] => slots.sort((a, b) => a.id - b.id).slice(0, count);
  let found: MessageSlot[] = [];
  let before = Infinity;
  for (const slot of state.slots.values()) {
    if (slot.id <= after || slot.id >= before || standingAt(slot, timeMs) !== "dead") continue;
    if (found.push(slot) < 2 * count) continue;
    found = firstOf(found);
    before = found.at(-1)!.id;
  }
  return firstOf(found);
}

/** All the dead letters past `after`, up to `limit`, in batches by rising id. */
export function* deadBatches(
  { log }: QueueEngine,
  after: number,
  limit: number,
  timeMs: number,
): Generator<MessageSlot[], void> {
  while (limit > 0) {
    const slots = deadAfter(log.state, after, Math.min(limit, PICKED), timeMs);
    yield slots;
    if (slots.length < PICKED) return;
    limit -= PICKED;
    after = slots.at(-1)!.id;
  }
}

export async function* deadLettersOf<Data>(
  engine: QueueEngine,
  { after = 0, limit = Infinity }: { after?: number | undefined; limit?: number | undefined },
  codec: Codec<Data> | undefined,
): AsyncGenerator<DeadLetter<Data>, void> {
  const timeMs = await settledTime(engine);
  for (const slots of deadBatches(engine, after, limit, timeMs)) {
    for (const batch of batchesOf(slots)) yield* await lettersOf(engine, batch, timeMs, codec);
  }
}

/** Reads the data and the errors. A message that is redriven or discarded meanwhile is left out. */
export async function lettersOf<Data>(
  { log, bodies }: QueueEngine,
  slots: readonly MessageSlot[],
  timeMs: number,
  codec: Codec<Data> | undefined,
): Promise<DeadLetter<Data>[]> {
  const records = await bodies.records(slots, false);
  const errors = await bodies.errors(slots);
  return slots.flatMap(({ id }) => {
    const [slot, record] = [log.state.slots.get(id), records.get(id)];
    if (slot === undefined || record === undefined || standingAt(slot, timeMs) !== "dead") return [];
    const { key, attempts } = slot;
    const data = decodeLeniently(bodies.bodyOf(record).data, codec);
    const reason = slot.phase === "dead" ? slot.reason : TIMED_OUT_REASON;
    return { id, ...(key !== null && { key }), data, attempts, reason, failures: failuresOf(slot, errors) };
  });
}

function failuresOf(slot: MessageSlot, errors: Map<number, LogRecord>): FailedAttempt[] {
  // No entry has yet ended the attempt of a message that is dead by its time alone.
  const timeout = { attempt: slot.attempts, timeMs: slot.untilMs, at: TIMED_OUT, bytes: 0 };
  const failures = slot.phase === "dead" ? slot.failures : withFailure(slot.failures, timeout);
  return marksOf(failures).map(({ attempt, timeMs, at }) => {
    const unkept = { name: "Error", message: attempt === slot.attempts ? slot.reason : "its error was not kept" };
    const stored = errors.get(at)?.data as Failure | undefined;
    const error = at === TIMED_OUT ? { name: "TimeoutError", message: TIMED_OUT_REASON } : (stored ?? unkept);
    return { attempt, time: new Date(timeMs).toISOString(), error };
  });
}
