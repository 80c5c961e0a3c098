import { checkFields, checkInteger, checkText } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { reasonText } from "./action-writer.ts";
import type { ClaimedMessage } from "./popper.ts";
import type { QueueAction } from "./records.ts";

export interface NackOptions {
  /** How long until it is delivered again. 0 by default. */
  delayMs?: number | undefined;
  /** Kept with the dead letter, if this was the last attempt. */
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
  { id, key, attempt, claim, visibilityMs, body: { traceparent } }: ClaimedMessage,
  data: Data,
  send: (action: QueueAction) => Promise<boolean>,
): Message<Data> {
  const message: Message<Data> = {
    id,
    data,
    attempt,
    ack: () => send(["ack", id, claim]),
    release: () => send(["release", id, claim]),
    async nack(options = {}) {
      checkFields("options", options, ["delayMs", "reason"]);
      const { delayMs = 0, reason = "it was refused with nack" } = options;
      checkInteger("delayMs", delayMs, 0);
      checkText("reason", reason);
      return send(["nack", id, claim, delayMs, reasonText(reason)]);
    },
    async extend(ms = visibilityMs) {
      checkDuration("visibilityMs", ms, 1);
      return send(["extend", id, claim, ms]);
    },
  };
  if (traceparent !== undefined) Object.assign(message, { traceparent });
  return key === null ? message : Object.assign(message, { key });
}
