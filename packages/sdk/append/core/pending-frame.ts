import { shortList } from "../../../primitives/short-list.ts";
import { timeText } from "../../../primitives/time-text.ts";
import { NO_BYTES } from "../../../wire/bytes.ts";
import { type Problem, WeftlogError } from "../../../wire/errors.ts";
import { returnMemory } from "../../../wire/message-memory.ts";
import { unpackRefusals } from "../../../wire/refusals.ts";
import type { Verdict } from "../../../wire/requests.ts";
import { formatTraceparent, isSampled, MAX_FRAME_TRACES } from "../../../wire/telemetry.ts";
import { type Caller, type Observer, type Ports, refuse } from "./outgoing.ts";

/** A frame and the callers of its appends, in order. */
export class PendingFrame {
  /** Empty until the frame is sealed, and again once it is settled. */
  bytes: Uint8Array = NO_BYTES;
  sealedAtMs: number = 0;
  /** Every caller has been given its result or its error. */
  isSettled: boolean = false;
  /** The shard that the user named. */
  readonly shard: string | undefined;
  readonly idempotencyKey: string | undefined;
  /** See `AppendRequest.traces`. */
  traces: string[] | undefined;
  private readonly callers: Caller[] = shortList();
  private lastObserver: Observer | undefined;
  private costBytes: number = 0;
  private readonly ports: Ports;

  constructor(ports: Ports, shard?: string, idempotencyKey?: string) {
    this.ports = ports;
    this.shard = shard;
    this.idempotencyKey = idempotencyKey;
  }

  add(caller: Caller, costBytes: number): void {
    if (caller.observer !== this.lastObserver) this.addTraceOf(caller.observer);
    this.callers.push(caller);
    this.costBytes += costBytes;
    this.ports.addWaitingBytes(costBytes);
  }

  /** Resolves or rejects each caller, according to a verdict whose outcome is `judged`. */
  settle({ first, time: timeMs, refusals: packed, position }: Verdict): void {
    const refusals = unpackRefusals(packed);
    const time = timeText(timeMs);
    const callers = this.takeCallers();
    let refused = 0;
    /** Consecutive accepted appends with the same observer, which are reported to it in one call. */
    let run = { observer: undefined as Observer | undefined, first, appends: 0 };
    for (let index = 0; index < callers.length; index++) {
      const caller = callers[index]!;
      if (refused < refusals.length && refusals[refused]!.append === index) {
        refuse(caller, WeftlogError.from({ position, ...refusals[refused++]!.problem }));
      } else {
        if (caller.observer !== run.observer) {
          run.observer?.succeeded(run.first, run.appends);
          run = { observer: caller.observer, first, appends: 0 };
        }
        run.appends++;
        caller.resolve({ first, last: first + caller.records - 1, time });
      }
      first += caller.records;
    }
    run.observer?.succeeded(run.first, run.appends);
  }

  /** Rejects every caller, unless the frame is already settled. */
  fail(problem: Problem): void {
    if (this.isSettled) return;
    const error = WeftlogError.from(problem);
    for (const caller of this.takeCallers()) refuse(caller, error);
  }

  private addTraceOf(observer: Observer | undefined): void {
    this.lastObserver = observer;
    if (observer?.trace === undefined) return;
    const traces = (this.traces ??= []);
    if (!isSampled(observer.trace) || traces.length >= MAX_FRAME_TRACES) return;
    const traceparent = formatTraceparent(observer.trace);
    if (!traces.includes(traceparent)) traces.push(traceparent);
  }

  private takeCallers(): Caller[] {
    // Empty the array in place. A discarded array in V8's old generation would keep its callers alive.
    const callers = this.callers.splice(0);
    this.isSettled = true;
    returnMemory(this.bytes);
    this.bytes = NO_BYTES;
    this.ports.addWaitingBytes(-this.costBytes);
    this.costBytes = 0;
    return callers;
  }
}
