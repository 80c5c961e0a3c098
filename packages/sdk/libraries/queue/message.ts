import { checkFields, checkInteger, checkText } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { reasonOf } from "./action-writer.ts";
import type { ClaimedMessage } from "./popper.ts";
import type { QueueAction } from "./records.ts";

export interface NackOptions {
  /** How long until it is delivered again. 0 by default. */
  delayMs?: number | undefined;
  /** Kept with the dead letter, if this was the last attempt. */
  reason?: string | undefined;
}

/**
 * One delivery of a message. Each method resolves once its effect is durable: with `true`, or with `false` and no
 * effect if the delivery is over, because it was settled or the message has been given out again or dead-lettered.
 */
export interface Message<Data> {
  /** The seq of its push. */
  readonly id: number;
  readonly key?: string;
  readonly data: Data;
  /** From 1. */
  readonly attempt: number;
  /** The trace of its push, if that was sampled. */
  readonly traceparent?: string;
  /** Finishes it. */
  ack(): Promise<boolean>;
  /** Fails this attempt. */
  nack(options?: NackOptions): Promise<boolean>;
  /** Hides it for so long from now, by default for as long as the pop did. */
  extend(visibilityMs?: number): Promise<boolean>;
  /** Gives it back untried, so that this attempt does not count. */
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
      return send(["nack", id, claim, delayMs, reasonOf(reason)]);
    },
    async extend(ms = visibilityMs) {
      checkDuration("visibilityMs", ms, 1);
      return send(["extend", id, claim, ms]);
    },
  };
  if (traceparent !== undefined) Object.assign(message, { traceparent });
  return key === null ? message : Object.assign(message, { key });
}
