/** Packs a queue's state into parts, for a durable snapshot or for a view in auxiliary data. */
import { foreignContent } from "../../bookkeeping/books.ts";
import { type KeyedEntry, packEntries, unpackEntries } from "../../bookkeeping/entries.ts";
import { MAX_FAILURE_NUMBERS, NO_FAILURES } from "./failures.ts";
import { isPlainRow } from "./records.ts";
import { type Holder, type MessagePhase, type MessageSlot, newSlot, type QueueState } from "./state.ts";

const COUNTERS = ["position", "timeMs", "baseAt", "entries", "finishedWeight", "heldWeight"] as const;

type Head = Pick<QueueState, (typeof COUNTERS)[number] | "cursors">;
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
  /** Format 1 lacks the rest. */
  holder?: Holder,
  crashes?: number,
  readyAtMs?: number,
  ...failures: number[],
];

/** Copies the state at once, since it keeps changing while the parts are written. Each is packed when it is asked for. */
export function packState(state: QueueState): Iterable<Uint8Array> {
  const { position, timeMs, baseAt, entries, finishedWeight, heldWeight, cursors } = state;
  const head: Head = { position, timeMs, baseAt, entries, finishedWeight, heldWeight, cursors };
  const slots = Array.from(state.slots.values(), (slot) => ({ ...slot }));
  const first: KeyedEntry[] = [["head", "", JSON.stringify(head)]];
  for (const { name, atMs, seq } of state.alarms.byName.values())
    first.push(["alarm", name, JSON.stringify([atMs, seq])]);
  return packEntries(entriesOf(first, slots));
}

function* entriesOf(first: KeyedEntry[], slots: readonly MessageSlot[]): Generator<KeyedEntry, void> {
  yield* first;
  for (const slot of slots) {
    const { lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason } = slot;
    const added = [slot.holder, slot.crashes, slot.readyAtMs, ...slot.failures] as const;
    const row: Row = [lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason, ...added];
    yield ["slot", String(slot.id), JSON.stringify(row)];
  }
}

/** To restore a state, call this with a new one and each part in order. */
export function unpackPart(book: string, state: QueueState, part: Uint8Array): void {
  unpackEntries(book, part, (space, id, text = "") => {
    if (space === "head") return restoreHead(state, JSON.parse(text) as Head);
    const row = JSON.parse(text) as Row;
    if (!isPlainRow(row) || !isPlainRow([id])) throw foreignContent(book);
    if (space === "alarm") return restoreAlarm(state, id, row as unknown as [number, number]);
    const [lane, bytes, key, at, since, phase, untilMs, attempts, claim, isLast, reason, ...added] = row;
    const [holder = "pop", crashes = 0, readyAtMs = state.timeMs, ...numbers] = added;
    if (numbers.length > MAX_FAILURE_NUMBERS) throw foreignContent(book);
    const slot = Object.assign(newSlot(lane, Number(id), bytes, key, since), { at, phase, untilMs, attempts, claim });
    const failures = numbers.length > 0 ? numbers.map(Number) : NO_FAILURES;
    state.add(Object.assign(slot, { isLast, reason, holder, crashes, readyAtMs, failures }));
  });
}

function restoreHead(state: QueueState, head: Head): void {
  for (const counter of COUNTERS) state[counter] = head[counter];
  for (const lane of state.cursors.keys()) state.cursors[lane] = head.cursors[lane] ?? 0;
}

function restoreAlarm({ alarms }: QueueState, name: string, [atMs, seq]: [number, number]): void {
  alarms.apply({ name, atMs }, seq);
}
