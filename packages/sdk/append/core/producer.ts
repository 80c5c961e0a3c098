import { invariant } from "../../../primitives/invariant.ts";
import { shortList } from "../../../primitives/short-list.ts";
import type { Problem } from "../../../wire/errors.ts";
import { NO_OP_FRAME } from "../../../wire/frame.ts";
import { PRODUCER_IDLE_MS, PRODUCER_WINDOW } from "../../../wire/limits.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type Verdict } from "../../../wire/requests.ts";
import { backoffMs, isRetryable } from "../../internal/retry.ts";
import type { Ports } from "./outgoing.ts";
import type { PendingFrame } from "./pending-frame.ts";

/** An id is replaced after this long with no verdict, well before the index may forget it and accept frame 0 twice. */
export const RENEW_AFTER_MS: number = PRODUCER_IDLE_MS / 4;

export interface ProducerOptions {
  tenant: string;
  target: string | undefined;
  /** False for frames with an idempotency key. Those carry no producer id or number, so a failure leaves no gap. */
  numbered: boolean;
  retryMs: number;
}

/** All that a producer with nothing under way needs in order to go on under its id. */
export interface ProducerMark {
  id: Uint8Array;
  nextNumber: number;
  lastVerdictAtMs: number;
}

/** A frame number that has no verdict yet. */
class Slot {
  readonly number: number;
  readonly frame: PendingFrame;
  /** A request for this number is in flight. There is never more than one. */
  trying: boolean = false;
  /** A request that carried the frame's data ended in `outcome_unknown`. */
  maybeWritten: boolean = false;
  /** Why the frame was given up. From then on a no-op frame is sent in its place, to use up its number. */
  givenUpFor: Problem | undefined;

  constructor(number: number, frame: PendingFrame) {
    this.number = number;
    this.frame = frame;
  }
}

/**
 * An idempotent producer. It numbers its frames under a random id, and the index accepts each number once and in order.
 * So a frame can be retried until it has a verdict, and is still written at most once.
 */
export class FrameProducer {
  /** The frame size that the gateway advised in its last verdict, if any. */
  frameBytes: number | undefined;
  private readonly options: ProducerOptions;
  private readonly ports: Ports;
  private id: Uint8Array;
  private nextNumber: number = 0;
  /** The id must be replaced. Nothing is sent until every request in flight is answered and a new id is taken. */
  private retiring: boolean = false;
  private lastVerdictAtMs: number;
  /** By rising number. */
  private slots: Slot[] = shortList();
  private backlog: PendingFrame[] = shortList();
  private failures: number = 0;
  private failingSinceMs: number = Infinity;
  private retryAtMs: number = -Infinity;

  constructor(options: ProducerOptions, ports: Ports) {
    this.options = options;
    this.ports = ports;
    this.id = ports.randomBytes(PRODUCER_ID_BYTES);
    this.lastVerdictAtMs = ports.now();
  }

  /**
   * Whether the next frame had better keep growing: frames are waiting for a number, or the connection is congested and
   * a frame is in flight. The next frame must follow that one anyway, and fewer frames ease the congestion.
   */
  get isBehind(): boolean {
    if (this.backlog.length > 0) return true;
    return this.options.numbered && this.slots.length > 0 && this.slots[0]!.trying && this.ports.isCongested();
  }

  /** `undefined` if a number has no verdict yet, or the id is to be replaced. */
  get mark(): ProducerMark | undefined {
    const { id, nextNumber, lastVerdictAtMs } = this;
    return this.slots.length > 0 || this.retiring ? undefined : { id, nextNumber, lastVerdictAtMs };
  }

  /** Call before the first frame. */
  resume(mark: ProducerMark): void {
    ({ id: this.id, nextNumber: this.nextNumber, lastVerdictAtMs: this.lastVerdictAtMs } = mark);
  }

  add(frame: PendingFrame): void {
    this.backlog.push(frame);
  }

  /** Sends what may be sent. Returns when to call again, if no answer comes first. */
  pump(): number {
    const now = this.ports.now();
    if (now - this.lastVerdictAtMs > RENEW_AFTER_MS) this.retiring = true;
    if (this.retiring && !this.renew(now)) return Infinity;
    // If only given-up numbers remain, their no-ops can wait for the next real frame: nothing else depends on them.
    if (this.backlog.length === 0 && this.slots.every(isSettled)) {
      this.recover();
      return Infinity;
    }
    if (now < this.retryAtMs) return this.retryAtMs;
    this.assignNumbers();
    for (const slot of this.slots) if (!slot.trying && !this.send(slot)) break;
    return Infinity;
  }

  /** Reports that no gateway has been reachable `since` that time. If `isFinal`, every frame fails at once. */
  unreachable(problem: Problem, since: number, isFinal: boolean): void {
    this.failingSinceMs = Math.min(this.failingSinceMs, since);
    this.backOff();
    this.giveUp(problem, isFinal ? Infinity : this.ports.now() - this.options.retryMs);
    for (const slot of this.slots) if (slot.givenUpFor !== undefined && !slot.trying) this.abandon(slot, problem);
  }

  private assignNumbers(): void {
    const end = (this.slots[0]?.number ?? this.nextNumber) + PRODUCER_WINDOW;
    while (this.backlog.length > 0 && this.nextNumber < end)
      this.slots.push(new Slot(this.nextNumber++, this.backlog.shift()!));
  }

  private send(slot: Slot): boolean {
    invariant(
      slot.number - this.slots[0]!.number < PRODUCER_WINDOW,
      "a frame is sent only within its producer's window",
    );
    const wasOldest = slot === this.slots[0];
    slot.trying = this.ports.send(this.requestFor(slot), (answer) => {
      slot.trying = false;
      if ("code" in answer) this.rejected(slot, answer);
      else this.answered(slot, answer, wasOldest);
    });
    return slot.trying;
  }

  private requestFor({ number, frame, givenUpFor }: Slot): AppendRequest {
    const { tenant, target, numbered } = this.options;
    const producer = numbered ? { id: this.id, number, unanswered: number - this.slots[0]!.number } : undefined;
    if (givenUpFor !== undefined) return { tenant, target, producer, frame: NO_OP_FRAME };
    const { bytes, shard, idempotencyKey, traces } = frame;
    return { tenant, target, producer, frame: bytes, shard, idempotencyKey, traces };
  }

  private answered(slot: Slot, verdict: Verdict, wasOldest: boolean): void {
    if (verdict.outcome === "early" || verdict.outcome === "forgotten") {
      // If every earlier number had its verdict before this request was sent, the index has lost the producer: the
      // tenant was recreated, or the log restored. Otherwise the request only overtook an earlier number.
      if (wasOldest && slot.number > 0) this.retiring = true;
      else this.rejected(slot, { code: "unavailable", message: "the log did not take the appends in their order" });
      return;
    }
    this.remove(slot);
    this.lastVerdictAtMs = this.ports.now();
    this.frameBytes = verdict.frameBytes;
    this.recover();
    if (verdict.outcome === "judged") slot.frame.settle(verdict);
    else slot.frame.fail(notWritten(slot.givenUpFor ?? { code: "unavailable", message: "its number was given up" }));
  }

  private rejected(slot: Slot, problem: Problem): void {
    if (slot.givenUpFor !== undefined) {
      this.abandon(slot, problem);
      // If even the no-op is refused for good, the number can never be used up, so the id must be replaced.
      if (!isRetryable(problem) && slot === this.slots[0]) {
        this.retiring = true;
        return;
      }
    } else if (isRetryable(problem)) {
      slot.maybeWritten ||= problem.code === "outcome_unknown";
    } else {
      return this.giveUpSlot(slot, problem);
    }
    this.backOff();
    this.giveUp(problem, this.ports.now() - this.options.retryMs);
  }

  /** Gives up the frames that have been failing since `cutoff` or earlier, except those with a request in flight. */
  private giveUp(problem: Problem, cutoff: number): void {
    const isDue = (frame: PendingFrame): boolean => Math.max(frame.sealedAtMs, this.failingSinceMs) <= cutoff;
    // A copy, since giving up a slot may remove it.
    for (const slot of this.slots.slice()) {
      if (!slot.trying && slot.givenUpFor === undefined && isDue(slot.frame)) this.giveUpSlot(slot, problem);
    }
    const firstKept = this.backlog.findIndex((frame) => !isDue(frame));
    for (const frame of this.backlog.splice(0, firstKept < 0 ? Infinity : firstKept)) frame.fail(notWritten(problem));
  }

  /** If the frame may have been written, its callers wait for one try of the no-op, whose verdict shows if it was. */
  private giveUpSlot(slot: Slot, problem: Problem): void {
    slot.givenUpFor = problem;
    if (!slot.maybeWritten) slot.frame.fail(notWritten(problem));
    if (this.options.numbered) return;
    this.abandon(slot, problem);
    this.remove(slot);
  }

  private abandon({ frame }: Slot, cause: Pick<Problem, "message">): void {
    frame.fail({ code: "outcome_unknown", message: `the append may or may not have been written: ${cause.message}` });
  }

  /**
   * Takes a new id, unless a request is in flight. The index cannot detect a duplicate across ids, so only frames that
   * cannot have been written are sent again. The others fail with `outcome_unknown`.
   */
  private renew(now: number): boolean {
    if (this.slots.some((slot) => slot.trying)) return false;
    for (const slot of this.slots) {
      if (slot.maybeWritten) this.abandon(slot, { message: "the log no longer knows its producer" });
    }
    this.backlog = [...this.slots.map(({ frame }) => frame).filter((frame) => !frame.isSettled), ...this.backlog];
    this.slots = [];
    this.id = this.ports.randomBytes(PRODUCER_ID_BYTES);
    this.nextNumber = 0;
    this.lastVerdictAtMs = now;
    this.retiring = false;
    return true;
  }

  private remove(slot: Slot): void {
    if (this.slots[0] === slot) this.slots.shift();
    else this.slots = this.slots.filter((other) => other !== slot);
  }

  /** Requests that fail during one back-off pause count as one failure. */
  private backOff(): void {
    const now = this.ports.now();
    this.failingSinceMs = Math.min(this.failingSinceMs, now);
    if (now >= this.retryAtMs) this.retryAtMs = now + backoffMs(++this.failures);
  }

  private recover(): void {
    this.failures = 0;
    this.failingSinceMs = Infinity;
    this.retryAtMs = -Infinity;
  }
}

function isSettled({ frame }: Slot): boolean {
  return frame.isSettled;
}

function notWritten(problem: Problem): Problem {
  return isRetryable(problem)
    ? { code: "unavailable", message: `the append was not written: ${problem.message}` }
    : problem;
}
