import type { Abortable, Codec } from "../../../index.ts";
import { checkFields, checkInteger, invalid } from "../../../internal.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { MAX_SUB_QUEUES } from "./records.ts";

export interface QueueOptions<Data> {
  /** The number of sub-queues, fixed when the queue is made. 16 by default. */
  partitions?: number | undefined;
  /** Deliveries before a message is a dead letter; may be `Infinity`. By default as the queue was made, or 5. */
  maxAttempts?: number | undefined;
  /** How long a popped message is hidden from others. By default as the queue was made, or 30,000. */
  visibilityMs?: number | undefined;
  codec?: Codec<Data> | undefined;
}

export interface PushOptions extends Abortable {
  /** Messages of one key are delivered one at a time, in the order of their pushes. */
  key?: string | undefined;
  delayMs?: number | undefined;
  /** For a day, a repeat of the push under this key, by any handle, pushes nothing and gives the first one's id. */
  idempotencyKey?: string | undefined;
}

export interface DeadLetterOptions extends Abortable {
  /** For paging: the id of the last dead letter of the previous page. */
  after?: number | undefined;
  limit?: number | undefined;
}

export interface PopOptions extends Abortable {
  /** How long to wait for a message. 0 by default; may be `Infinity`. */
  waitMs?: number | undefined;
  visibilityMs?: number | undefined;
}

export function checkQueueOptions(options: QueueOptions<unknown>): void {
  checkFields("options", options, ["partitions", "maxAttempts", "visibilityMs", "codec"]);
  const { partitions, maxAttempts, visibilityMs, codec } = options;
  checkInteger("partitions", partitions, 1);
  if ((partitions ?? 0) > MAX_SUB_QUEUES) throw invalid("partitions", `must be at most ${MAX_SUB_QUEUES}`);
  if (maxAttempts !== Infinity) checkInteger("maxAttempts", maxAttempts, 1);
  checkDuration("visibilityMs", visibilityMs, 1);
  if (codec !== undefined && (typeof codec?.encode !== "function" || typeof codec.decode !== "function")) {
    throw invalid("codec", "must have the functions encode and decode");
  }
}

export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid("signal", "must be an AbortSignal");
  signal?.throwIfAborted();
}
