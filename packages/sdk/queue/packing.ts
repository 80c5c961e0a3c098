/** A queue's state as parts, for a durable snapshot or for a view in auxiliary data. */
import { type Entry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { newSlot, type Phase, type QueueState } from "./state.ts";

type Head = Pick<QueueState, "position" | "timeMs" | "baseAt" | "entries" | "finishedWeight"> & { cursors: number[] };
type Row = [
  partition: number,
  bytes: number,
  key: string | null,
  at: number,
  since: number,
  phase: Phase,
  untilMs: number,
  attempts: number,
  claim: number,
  isLast: boolean,
  reason: string,
];

/** All at once, since the state moves on while the parts are written. */
export function packState(state: QueueState): Uint8Array[] {
  return [...packEntries(entriesOf(state))];
}

function* entriesOf(state: QueueState): Generator<Entry, void> {
  const { position, timeMs, baseAt, entries, finishedWeight } = state;
  const cursors = state.subQueues.map(({ cursor }) => cursor);
  yield ["head", "", JSON.stringify({ position, timeMs, baseAt, entries, finishedWeight, cursors } satisfies Head)];
  for (const slot of state.slots.values()) {
    const { partition, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason } = slot;
    const row: Row = [partition, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason];
    yield ["slot", String(slot.id), JSON.stringify(row)];
  }
}

/** Give a new state each part in order. */
export function unpackPart(book: string, state: QueueState, part: Uint8Array): void {
  unpackEntries(book, part, (space, id, text = "") => {
    if (space === "head") return restoreHead(state, JSON.parse(text) as Head);
    const [partition, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason] = JSON.parse(text) as Row;
    const slot = newSlot(partition, Number(id), bytes, key, since);
    state.add(Object.assign(slot, { at, phase, untilMs, attempts, claim, isLast, reason }));
  });
}

function restoreHead(state: QueueState, { cursors, ...counters }: Head): void {
  Object.assign(state, counters);
  for (const [partition, subQueue] of state.subQueues.entries()) subQueue.cursor = cursors[partition]!;
}
