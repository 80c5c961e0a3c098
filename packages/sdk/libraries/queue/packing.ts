/** Packs a queue's state into parts, for a durable snapshot or for a view in auxiliary data. */
import { type KeyedEntry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { type Holder, type MessagePhase, newSlot, type QueueState } from "./state.ts";

type Head = Pick<
  QueueState,
  "position" | "timeMs" | "baseAt" | "entries" | "finishedWeight" | "heldWeight" | "cursors"
>;
type Row = [
  lane: number,
  bytes: number,
  key: string | null,
  at: number,
  since: number,
  phase: MessagePhase,
  untilMs: number,
  attempts: number,
  claim: number,
  isLast: boolean,
  reason: string,
  /** Format 1 lacks these two. */
  holder?: Holder,
  crashes?: number,
];

/** Packs all parts at once, since the state keeps changing while they are written. */
export function packState(state: QueueState): Uint8Array[] {
  return [...packEntries(entriesOf(state))];
}

function* entriesOf(state: QueueState): Generator<KeyedEntry, void> {
  const { position, timeMs, baseAt, entries, finishedWeight, heldWeight, cursors } = state;
  const head: Head = { position, timeMs, baseAt, entries, finishedWeight, heldWeight, cursors };
  yield ["head", "", JSON.stringify(head)];
  for (const slot of state.slots.values()) {
    const { lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason, holder, crashes } = slot;
    const row: Row = [lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason, holder, crashes];
    yield ["slot", String(slot.id), JSON.stringify(row)];
  }
}

/** To restore a state, call this with a new one and each part in order. */
export function unpackPart(book: string, state: QueueState, part: Uint8Array): void {
  unpackEntries(book, part, (space, id, text = "") => {
    if (space === "head") return restoreHead(state, JSON.parse(text) as Head);
    const row = JSON.parse(text) as Row;
    const [lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason, holder = "pop", crashes = 0] =
      row;
    const slot = newSlot(lane, Number(id), bytes, key, since);
    state.add(Object.assign(slot, { at, phase, untilMs, attempts, claim, isLast, reason, holder, crashes }));
  });
}

function restoreHead(state: QueueState, { cursors, ...counters }: Head): void {
  Object.assign(state, counters);
  Object.assign(state.cursors, cursors);
}
