/** The rules of a queue. The state is a pure function of the entries and their times, so all handles agree on it. */
import { NO_FAILURES, NOT_KEPT, TIMED_OUT, TIMED_OUT_REASON, withFailure, withRecordMoved } from "./failures.ts";
import { type Admission, type ClaimEntry, errorBytesOf, type QueueAction, type QueueEntry } from "./records.ts";
import { type Holder, type MessageSlot, newSlot, type QueueState, weightOf } from "./state.ts";

export interface FoldOutcome {
  /** The messages that a claim was given. */
  claimed: MessageSlot[];
  /** Whether each action took effect. */
  accepted: boolean[];
}

export function foldEntry(state: QueueState, entry: QueueEntry, seq: number, timeMs: number): FoldOutcome {
  state.position = seq;
  state.timeMs = timeMs;
  state.entries++;
  // Actions apply before timers, so a late ack of a last attempt counts if no other entry has timed it out.
  const accepted = entry.type === "act" ? actAll(state, entry.actions, seq) : [];
  fireTimers(state);
  if (entry.type === "move") move(state, entry, seq);
  if (entry.type === "alarm") state.alarms.apply(entry, seq);
  if (entry.type === "base") {
    state.baseAt = entry.after;
    state.entries = 0;
  }
  if (entry.type === "base" && !entry.keepsGarbage) {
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
  fail(state, slot, slot.untilMs, TIMED_OUT);
  if (!slot.isLast) return state.shift(slot, "ready", 0);
  const { claim } = slot;
  state.bury(slot, TIMED_OUT_REASON);
  // The worker may only have been cut off. If its handler succeeds, the message is no dead letter after all.
  if (slot.holder === "worker") slot.claim = claim;
}

function fail(state: QueueState, slot: MessageSlot, timeMs: number, at: number, bytes: number = 0): void {
  state.setFailures(slot, withFailure(slot.failures, { attempt: slot.attempts, timeMs, at, bytes }), bytes);
}

function release(state: QueueState, slot: MessageSlot, delayMs: number = 0): void {
  slot.attempts--;
  slot.claim = 0;
  state.offer(slot, delayMs > 0 ? state.timeMs + delayMs : 0);
}

function claim(state: QueueState, entry: ClaimEntry, seq: number): MessageSlot[] {
  for (const admission of entry.admissions) admit(state, admission, seq);
  const claimed: MessageSlot[] = [];
  let bytesLeft = entry.maxBytes ?? Infinity;
  for (const partition of [...entry.prefer, ...state.subQueues.keys()]) {
    const { ready } = state.subQueues[partition]!;
    for (let slot = ready.first; slot !== undefined && claimed.length < entry.count; slot = ready.first) {
      if (bytesLeft <= 0) return claimed;
      bytesLeft -= slot.bytes;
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
  for (const [id, bytes, key, dueMs, pushedMs = state.timeMs] of arrivals) {
    if (id <= cursor) continue;
    const slot = newSlot(lane, id, bytes, key, seq);
    slot.untilMs = dueMs;
    slot.readyAtMs = dueMs || pushedMs;
    state.enqueue(slot);
  }
  state.cursors[lane] = Math.max(cursor, through);
}

function actAll(state: QueueState, actions: readonly QueueAction[], seq: number): boolean[] {
  let errorAt = seq;
  for (const action of actions) if (errorBytesOf(action) !== undefined) errorAt--;
  return actions.map((action) => act(state, action, errorBytesOf(action) === undefined ? NOT_KEPT : errorAt++));
}

function act(state: QueueState, action: QueueAction, errorAt: number): boolean {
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
      fail(state, slot, state.timeMs, errorAt, action[5]);
      if (slot.isLast) state.bury(slot, action[4]);
      else state.offer(slot, state.timeMs + action[3]);
      break;
    case "bury":
      fail(state, slot, state.timeMs, errorAt, action[4]);
      state.bury(slot, action[3]);
      break;
    case "redrive":
      state.setFailures(slot, NO_FAILURES, 0);
      state.remove(slot);
      slot.readyAtMs = state.timeMs;
      slot.attempts = 0;
      slot.claim = 0;
      slot.crashes = Math.min(slot.crashes, 1);
      slot.reason = "";
      state.enqueue(slot);
  }
  return true;
}

function move(state: QueueState, { ids, errors = [] }: Extract<QueueEntry, { type: "move" }>, seq: number): void {
  for (const [index, [id, from]] of errors.entries()) {
    const slot = state.slots.get(id);
    if (slot) slot.failures = withRecordMoved(slot.failures, from, seq - ids.length - errors.length + index);
  }
  for (const [index, id] of ids.entries()) {
    const slot = state.slots.get(id);
    if (slot === undefined) continue;
    slot.at = seq - ids.length + index;
    slot.since = seq;
  }
}
