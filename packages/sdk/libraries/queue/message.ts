import { checkFields, checkInteger, checkText } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import type { Firing } from "../schedules/timetable.ts";
import type { QueueAction } from "./core/records.ts";
import { type ErrorData, errorDataOf, reasonText } from "./engine/action-writer.ts";
import type { ClaimedMessage } from "./engine/popper.ts";

export interface NackOptions {
  /** How long until it is delivered again. 0 by default. */
  delayMs?: number | undefined;
  /** What was thrown. A dead letter has each attempt's error, with its name, message and stack. */
  error?: unknown;
  /** The dead letter's `reason`, if this was the last attempt. By default the error's message. */
  reason?: string | undefined;
}

/**
 * One delivery of a message. Each method resolves with `true` once its effect is durable. It resolves with `false`, and
 * has no effect, if the delivery is over: the message was settled, delivered again or made a dead letter.
 */
export interface Message<Data> {
  /** The seq of its push. */
  readonly id: number;
  readonly key?: string;
  readonly data: Data;
  /** Counts the message's deliveries, from 1. */
  readonly attempt: number;
  /** The trace of its push, if that was sampled. */
  readonly traceparent?: string;
  /** Set if a schedule pushed it. */
  readonly schedule?: Firing;
  /** Finishes the message, so that it is never delivered again. */
  ack(): Promise<boolean>;
  /** Fails this attempt. */
  nack(options?: NackOptions): Promise<boolean>;
  /** Keeps the message hidden for `visibilityMs` from now, by default for as long as the pop did. */
  extend(visibilityMs?: number): Promise<boolean>;
  /** Gives the message back, and this attempt does not count. */
  release(): Promise<boolean>;
}

export function messageOf<Data>(
  { id, key, attempt, claim, visibilityMs, body: { traceparent, schedule } }: ClaimedMessage,
  data: Data,
  send: (action: QueueAction, error?: ErrorData) => Promise<boolean>,
): Message<Data> {
  const message: Message<Data> = {
    id,
    data,
    attempt,
    ack: () => send(["ack", id, claim]),
    release: () => send(["release", id, claim]),
    async nack(options = {}) {
      const { delayMs, reason, error } = nackOf(options);
      return send(["nack", id, claim, delayMs, reason], error);
    },
    async extend(ms = visibilityMs) {
      checkDuration("visibilityMs", ms, 1);
      return send(["extend", id, claim, ms]);
    },
  };
  if (traceparent !== undefined) Object.assign(message, { traceparent });
  if (schedule !== undefined) Object.assign(message, { schedule });
  return key === null ? message : Object.assign(message, { key });
}

export function nackOf(options: NackOptions): { delayMs: number; reason: string; error: ErrorData } {
  checkFields("options", options, ["delayMs", "error", "reason"]);
  const { delayMs = 0, error, reason = error === undefined ? "it was refused with nack" : reasonText(error) } = options;
  checkInteger("delayMs", delayMs, 0);
  checkText("reason", reason);
  return { delayMs, reason: reasonText(reason), error: errorDataOf(error ?? reason) };
}
