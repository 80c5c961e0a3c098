/** The state of the messages that are admitted and not finished. It holds none of their data, and reads no clock. */
import { Heap, type Placed } from "../../../../primitives/heap.ts";
import { Alarms } from "./alarms.ts";
import { type Failures, NO_FAILURES, storedBytesOf } from "./failures.ts";
import { ALL_LANES, KEPT_TAG, pushTag } from "./records.ts";

/** A `waiting` message stands behind an earlier one of its key. */
export type MessagePhase = "waiting" | "delayed" | "ready" | "inFlight" | "dead";

/** Who was last given the message. `quarantine` means a consumer that has yet to send its `start` action. */
export type Holder = "pop" | "worker" | "quarantine";

export interface MessageSlot extends Placed {
  readonly id: number;
  readonly lane: number;
  readonly key: string | null;
  readonly bytes: number;
  /** The seq of the record with its data: the push, or a copy. */
  at: number;
  /** The seq of the entry that admitted it or last moved it. */
  since: number;
  phase: MessagePhase;
  /** The log time at which its delay or its visibility ends. */
  untilMs: number;
  /** The log time from which its age counts: that of its push, the end of the push's delay, or its last redrive. */
  readyAtMs: number;
  attempts: number;
  /** The seq of the claim that may still settle it, or 0. */
  claim: number;
  /** Whether that claim was its last attempt. */
  isLast: boolean;
  holder: Holder;
  /** How many attempts in a row ran out of visibility, as when the worker dies. With any, it is a suspect. */
  crashes: number;
  /** Why it is dead. */
  reason: string;
  failures: Failures;
  /** The next message with the same key. */
  next: MessageSlot | undefined;
}

export interface SubQueue {
  readonly ready: Heap<MessageSlot>;
  readonly counts: Record<MessagePhase, number>;
}

const BYTES_PER_WEIGHT = 256;
/** About what a slot takes in memory, apart from its texts and failures. */
const SLOT_BYTES = 320;
const ALARM_BYTES = 1024;

/** What a message costs to keep or to copy, where an entry costs 1. */
export function weightOf(slot: MessageSlot): number {
  return 1 + Math.floor((slot.bytes + storedBytesOf(slot.failures)) / BYTES_PER_WEIGHT);
}

function memoryOf({ key, reason, failures }: MessageSlot): number {
  return SLOT_BYTES + 2 * ((key?.length ?? 0) + reason.length) + 8 * failures.length;
}

/** The tag of the record that holds the message's data. */
export function dataTagOf({ id, at, lane }: MessageSlot): string {
  return at === id ? pushTag(lane) : KEPT_TAG;
}

export class QueueState {
  readonly subQueues: SubQueue[];
  /** For each lane, the seq up to which pushes are admitted. Later ones are the backlog, which is not in memory. */
  readonly cursors: number[] = ALL_LANES.map(() => 0);
  /** By message id. Messages of one key are in their order of delivery. */
  readonly slots: Map<number, MessageSlot> = new Map();
  /** The messages that are delayed or in flight, by when that ends. */
  readonly timers: Heap<MessageSlot> = new Heap<MessageSlot>((a, b) => a.untilMs - b.untilMs || a.id - b.id);
  readonly alarms: Alarms = new Alarms();
  /** Every entry up to here has been folded. */
  position: number = 0;
  /** The log time of the last entry. */
  timeMs: number = 0;
  /** The position of the latest snapshot. */
  baseAt: number = 0;
  /** How many entries follow that snapshot's `base` entry, and the weight of the messages that they finished. */
  entries: number = 0;
  finishedWeight: number = 0;
  /** The weight of the messages that were finished before that snapshot, and are not yet trimmed. */
  heldWeight: number = 0;
  liveWeight: number = 0;
  private slotBytes: number = 0;
  private readonly lastOfKey: Map<string, MessageSlot> = new Map();

  constructor(partitions: number) {
    this.subQueues = Array.from({ length: partitions }, () => ({
      ready: new Heap((a: MessageSlot, b: MessageSlot) => a.id - b.id),
      counts: { waiting: 0, delayed: 0, ready: 0, inFlight: 0, dead: 0 },
    }));
  }

  /** About what it takes in memory. */
  get memoryBytes(): number {
    return this.slotBytes + ALARM_BYTES * this.alarms.byName.size;
  }

  get inFlight(): number {
    let count = 0;
    for (const { counts } of this.subQueues) count += counts.inFlight;
    return count;
  }

  /** The log time of the next timer or alarm, or `Infinity`. */
  get dueAtMs(): number {
    return Math.min(this.timers.first?.untilMs ?? Infinity, this.alarms.nextAtMs);
  }

  subQueueOf(lane: number): SubQueue {
    return this.subQueues[lane % this.subQueues.length]!;
  }

  /** Adds a slot in the phase that it already has. Unless it is dead, it becomes the last of its key. */
  add(slot: MessageSlot): void {
    this.slots.set(slot.id, slot);
    this.count(slot, 1);
    this.enter(slot);
    if (slot.key === null || slot.phase === "dead") return;
    const last = this.lastOfKey.get(slot.key);
    if (last !== undefined) last.next = slot;
    this.lastOfKey.set(slot.key, slot);
  }

  /** Adds a slot for delivery. It waits if its key has an earlier message. */
  enqueue(slot: MessageSlot): void {
    slot.phase = slot.key !== null && this.lastOfKey.has(slot.key) ? "waiting" : this.phaseAt(slot.untilMs);
    this.add(slot);
  }

  /** The slot must not be in the phase `waiting`. */
  remove(slot: MessageSlot): void {
    if (slot.phase !== "dead") this.unblockNext(slot);
    this.leave(slot);
    this.slots.delete(slot.id);
    this.count(slot, -1);
  }

  shift(slot: MessageSlot, phase: MessagePhase, untilMs: number): void {
    this.leave(slot);
    slot.phase = phase;
    slot.untilMs = untilMs;
    this.enter(slot);
  }

  /** Makes the message ready now, or delays it if the log time `atMs` is still ahead. */
  offer(slot: MessageSlot, atMs: number): void {
    this.shift(slot, this.phaseAt(atMs), atMs);
  }

  bury(slot: MessageSlot, reason: string): void {
    this.unblockNext(slot);
    this.shift(slot, "dead", 0);
    slot.claim = 0;
    this.count(slot, -1);
    slot.reason = reason;
    this.count(slot, 1);
  }

  /** The records of the errors that this drops count as finished. */
  setFailures(slot: MessageSlot, failures: Failures, addedBytes: number): void {
    const droppedBytes = storedBytesOf(slot.failures) + addedBytes - storedBytesOf(failures);
    this.finishedWeight += Math.ceil(droppedBytes / BYTES_PER_WEIGHT);
    this.count(slot, -1);
    slot.failures = failures;
    this.count(slot, 1);
  }

  private count(slot: MessageSlot, sign: 1 | -1): void {
    this.liveWeight += sign * weightOf(slot);
    this.slotBytes += sign * memoryOf(slot);
  }

  private phaseAt(dueMs: number): MessagePhase {
    return dueMs > this.timeMs ? "delayed" : "ready";
  }

  private unblockNext(slot: MessageSlot): void {
    if (slot.next !== undefined) this.offer(slot.next, slot.next.untilMs);
    else if (slot.key !== null) this.lastOfKey.delete(slot.key);
    slot.next = undefined;
  }

  private enter(slot: MessageSlot): void {
    this.subQueueOf(slot.lane).counts[slot.phase]++;
    this.heapOf(slot)?.add(slot);
  }

  private leave(slot: MessageSlot): void {
    this.subQueueOf(slot.lane).counts[slot.phase]--;
    this.heapOf(slot)?.remove(slot);
  }

  private heapOf({ phase, lane }: MessageSlot): Heap<MessageSlot> | undefined {
    if (phase === "ready") return this.subQueueOf(lane).ready;
    return phase === "delayed" || phase === "inFlight" ? this.timers : undefined;
  }
}

export function newSlot(lane: number, id: number, bytes: number, key: string | null, since: number): MessageSlot {
  return {
    id,
    lane,
    key,
    bytes,
    at: id,
    since,
    phase: "ready",
    untilMs: 0,
    readyAtMs: 0,
    attempts: 0,
    claim: 0,
    isLast: false,
    holder: "pop",
    crashes: 0,
    reason: "",
    failures: NO_FAILURES,
    next: undefined,
    place: 0,
  };
}
