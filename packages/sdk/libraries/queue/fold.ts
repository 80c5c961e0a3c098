/** The rules of a queue. The state is a pure function of the entries and their times, so all handles agree on it. */
import type { Admission, ClaimEntry, QueueAction, QueueEntry } from "./records.ts";
import { type Holder, type MessageSlot, newSlot, type QueueState, weightOf } from "./state.ts";

export interface FoldOutcome {
  /** The messages that a claim was given. */
  claimed: MessageSlot[];
  /** Whether each action took effect. */
  accepted: boolean[];
}

const TIMED_OUT = "its visibility ran out";

export function foldEntry(state: QueueState, entry: QueueEntry, seq: number, timeMs: number): FoldOutcome {
  state.position = seq;
  state.timeMs = timeMs;
  state.entries++;
  // Actions apply before timers, so a late ack of a last attempt counts if no other entry has timed it out.
  const accepted = entry.type === "act" ? entry.actions.map((action) => act(state, action)) : [];
  fireTimers(state);
  if (entry.type === "move") move(state, entry.ids, seq);
  if (entry.type === "base") {
    state.baseAt = entry.after;
    state.entries = 0;
    state.heldWeight = entry.isFull ? 0 : state.finishedWeight;
    state.finishedWeight = 0;
  }
  return { claimed: entry.type === "claim" ? claim(state, entry, seq) : [], accepted };
}

function fireTimers(state: QueueState): void {
  for (let slot = state.timers.first; slot !== undefined && slot.untilMs <= state.timeMs; slot = state.timers.first) {
    if (slot.phase === "inFlight") timeOut(state, slot);
    else state.shift(slot, "ready", 0);
  }
}

function timeOut(state: QueueState, slot: MessageSlot): void {
  // The message had not been started, so it did not kill its worker, and the attempt does not count.
  if (slot.holder === "quarantine") return release(state, slot);
  slot.crashes++;
  if (!slot.isLast) return state.shift(slot, "ready", 0);
  const { claim } = slot;
  state.bury(slot, TIMED_OUT);
  // The worker may only have been cut off. If its handler succeeds, the message is no dead letter after all.
  if (slot.holder === "worker") slot.claim = claim;
}

function release(state: QueueState, slot: MessageSlot, delayMs: number = 0): void {
  slot.attempts--;
  slot.claim = 0;
  state.offer(slot, delayMs > 0 ? state.timeMs + delayMs : 0);
}

function claim(state: QueueState, entry: ClaimEntry, seq: number): MessageSlot[] {
  for (const admission of entry.admissions) admit(state, admission, seq);
  const claimed: MessageSlot[] = [];
  for (const partition of [...entry.prefer, ...state.subQueues.keys()]) {
    const { ready } = state.subQueues[partition]!;
    for (let slot = ready.first; slot !== undefined && claimed.length < entry.count; slot = ready.first) {
      state.shift(slot, "inFlight", state.timeMs + entry.visibilityMs);
      slot.attempts++;
      slot.claim = seq;
      slot.isLast = entry.maxAttempts > 0 && slot.attempts >= entry.maxAttempts;
      slot.holder = holderOf(slot, entry);
      claimed.push(slot);
    }
  }
  return claimed;
}

/**
 * A worker gets any suspect in quarantine. A program that pops may expect several messages at once, so it gets one in
 * quarantine only as a last resort. A claim of format 1 has no `isWorker` and no `start` action, so it never does.
 */
function holderOf({ crashes, isLast }: MessageSlot, { isWorker }: ClaimEntry): Holder {
  if (isWorker) return crashes > 0 ? "quarantine" : "worker";
  return isWorker === false && isLast && crashes > 1 ? "quarantine" : "pop";
}

/** Adds pushes to the state. Several handles may admit the same push, and only the first admission counts. */
function admit(state: QueueState, { partition: lane, through, arrivals }: Admission, seq: number): void {
  const cursor = state.cursors[lane]!;
  for (const [id, bytes, key, dueMs] of arrivals) {
    if (id <= cursor) continue;
    const slot = newSlot(lane, id, bytes, key, seq);
    slot.untilMs = dueMs;
    state.enqueue(slot);
  }
  state.cursors[lane] = Math.max(cursor, through);
}

function act(state: QueueState, action: QueueAction): boolean {
  const slot = state.slots.get(action[1]);
  if (slot === undefined) return false;
  if (action.length === 2 ? slot.phase !== "dead" : slot.claim !== action[2]) return false;
  if (slot.phase === "dead" && action.length > 2 && action[0] !== "ack") return false;
  switch (action[0]) {
    case "start":
      slot.holder = "worker";
      break;
    case "ack":
    case "discard":
      state.remove(slot);
      state.finishedWeight += weightOf(slot);
      break;
    case "extend":
      state.shift(slot, "inFlight", state.timeMs + action[3]);
      break;
    case "release":
      release(state, slot, action[3]);
      break;
    case "nack":
      slot.claim = 0;
      slot.crashes = 0;
      if (slot.isLast) state.bury(slot, action[4]);
      else state.offer(slot, state.timeMs + action[3]);
      break;
    case "bury":
      state.bury(slot, action[3]);
      break;
    case "redrive":
      state.remove(slot);
      slot.attempts = 0;
      slot.claim = 0;
      slot.crashes = Math.min(slot.crashes, 1);
      slot.reason = "";
      state.enqueue(slot);
  }
  return true;
}

function move(state: QueueState, ids: readonly number[], seq: number): void {
  for (const [index, id] of ids.entries()) {
    const slot = state.slots.get(id);
    if (slot === undefined) continue;
    slot.at = seq - ids.length + index;
    slot.since = seq;
  }
}
