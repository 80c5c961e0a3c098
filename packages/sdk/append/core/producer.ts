import { invariant } from "../../../primitives/invariant.ts";
import type { Problem } from "../../../wire/errors.ts";
import { NO_OP_FRAME } from "../../../wire/frame.ts";
import { PRODUCER_IDLE_MS, PRODUCER_WINDOW } from "../../../wire/limits.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type Verdict } from "../../../wire/requests.ts";
import { backoffMs, isPassing } from "../../internal/retry.ts";
import type { Ports } from "./outgoing.ts";
import type { PendingFrame } from "./pending-frame.ts";

/** An id with no verdict for this long is dropped, well before the index may forget it and judge number 0 twice. */
export const RENEW_AFTER_MS: number = PRODUCER_IDLE_MS / 4;

export interface ProducerOptions {
  tenant: string;
  target: string | undefined;
  /** False for frames that have an idempotency key. They go with no id, and leave no number to give up. */
  numbered: boolean;
  retryMs: number;
}

/** A number that has no verdict yet. */
interface Slot {
  number: number;
  frame: PendingFrame;
  /** A try awaits its answer. There is never more than one. */
  trying: boolean;
  /** A try that carried the frame's data got no clear answer. */
  maybeWritten: boolean;
  /** Why the number is being given up. From then on its tries are no-ops. */
  givenUpFor: Problem | undefined;
}

/** Numbers frames, and retries them so that each is written at most once, and in order. */
export class FrameProducer {
  /** As the last verdict advised. */
  frameBytes: number | undefined;
  private readonly options: ProducerOptions;
  private readonly ports: Ports;
  private id: Uint8Array;
  private nextNumber: number = 0;
  /** The id is of no more use. Nothing is sent until every try is back, and then a new one is taken. */
  private retiring: boolean = false;
  private lastVerdictAtMs: number;
  /** By rising number. */
  private slots: Slot[] = [];
  private backlog: PendingFrame[] = [];
  private failures: number = 0;
  private failingSinceMs: number = Infinity;
  private retryAtMs: number = -Infinity;

  constructor(options: ProducerOptions, ports: Ports) {
    this.options = options;
    this.ports = ports;
    this.id = ports.randomBytes(PRODUCER_ID_BYTES);
    this.lastVerdictAtMs = ports.now();
  }

  /** Whether frames are waiting for a number. */
  get isBehind(): boolean {
    return this.backlog.length > 0;
  }

  add(frame: PendingFrame): void {
    this.backlog.push(frame);
  }

  /** Sends what may be sent. Returns when to call again, if no answer comes first. */
  pump(): number {
    const now = this.ports.now();
    if (now - this.lastVerdictAtMs > RENEW_AFTER_MS) this.retiring = true;
    if (this.retiring && !this.renew(now)) return Infinity;
    // Numbers that are only left to be given up wait for the next frame: nothing else depends on them.
    if (!this.isBehind && this.slots.every(({ frame }) => frame.isSettled)) {
      this.recover();
      return Infinity;
    }
    if (now < this.retryAtMs) return this.retryAtMs;
    this.assignNumbers();
    for (const slot of this.slots) if (!slot.trying && !this.send(slot)) break;
    return Infinity;
  }

  /** No gateway has been within reach since then. A problem that `isFinal` fails every frame at once. */
  unreachable(problem: Problem, since: number, isFinal: boolean): void {
    this.failingSinceMs = Math.min(this.failingSinceMs, since);
    this.backOff();
    this.giveUp(problem, isFinal ? Infinity : this.ports.now() - this.options.retryMs);
    for (const slot of this.slots) if (slot.givenUpFor !== undefined && !slot.trying) this.abandon(slot, problem);
  }

  private assignNumbers(): void {
    const end = (this.slots[0]?.number ?? this.nextNumber) + PRODUCER_WINDOW;
    for (const frame of this.backlog.splice(0, end - this.nextNumber)) {
      this.slots.push({ number: this.nextNumber++, frame, trying: false, maybeWritten: false, givenUpFor: undefined });
    }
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
    const producer = numbered ? { id: this.id, number } : undefined;
    if (givenUpFor !== undefined) return { tenant, target, producer, frame: NO_OP_FRAME };
    const { bytes, shard, idempotencyKey, traces } = frame;
    return { tenant, target, producer, frame: bytes, shard, idempotencyKey, traces };
  }

  private answered(slot: Slot, verdict: Verdict, wasOldest: boolean): void {
    if (verdict.outcome === "early" || verdict.outcome === "forgotten") {
      // With every earlier number judged before this try left, the index has lost the producer: the tenant was made
      // again, or the log restored. Otherwise the try merely overtook an earlier number.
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
      // Where even a no-op is refused, the number can never be used up.
      if (!isPassing(problem) && slot === this.slots[0]) {
        this.retiring = true;
        return;
      }
    } else if (isPassing(problem)) {
      slot.maybeWritten ||= problem.code === "outcome_unknown";
    } else {
      return this.giveUpSlot(slot, problem);
    }
    this.backOff();
    this.giveUp(problem, this.ports.now() - this.options.retryMs);
  }

  /** Gives up the frames that have been failing since `cutoff` or longer, apart from those that are being tried. */
  private giveUp(problem: Problem, cutoff: number): void {
    const isDue = (frame: PendingFrame): boolean => Math.max(frame.sealedAtMs, this.failingSinceMs) <= cutoff;
    for (const slot of this.slots) {
      if (!slot.trying && slot.givenUpFor === undefined && isDue(slot.frame)) this.giveUpSlot(slot, problem);
    }
    const firstKept = this.backlog.findIndex((frame) => !isDue(frame));
    for (const frame of this.backlog.splice(0, firstKept < 0 ? Infinity : firstKept)) frame.fail(notWritten(problem));
  }

  /** The callers of a frame that may have been written wait for one try of the no-op, whose verdict will say. */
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

  /** Under a new id the index would not know a repeat, so only frames that cannot have been written move. */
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
    this.slots = this.slots.filter((other) => other !== slot);
  }

  /** Tries that fail together count as one failure. */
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

function notWritten(problem: Problem): Problem {
  return isPassing(problem)
    ? { code: "unavailable", message: `the append was not written: ${problem.message}` }
    : problem;
}
