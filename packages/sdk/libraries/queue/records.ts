/** What a queue's book holds. docs/formats.md describes it. */
import type { LogRecord } from "../../index.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import type { SnapshotRef } from "../bookkeeping/snapshot.ts";

export const QUEUE_FORMAT: number = 2;

export const ENTRY_TAG: string = "entry";
export const BASE_TAG: string = "base";
/** The tag of old messages' copies, which compaction makes so that it can trim the originals. */
export const KEPT_TAG: string = "kept";

export const MAX_SUB_QUEUES: number = 256;

/**
 * A lane is the pushes under one tag, which are admitted in order. Sub-queue N reads lane N. Delayed pushes with no key
 * go to this extra lane, so that no ready message waits behind them.
 */
export const DELAYED_LANE: number = MAX_SUB_QUEUES;
export const ALL_LANES: readonly number[] = Array.from({ length: DELAYED_LANE + 1 }, (_, lane) => lane);

const PUSH_PREFIX = "push:";

export function pushTag(lane: number): string {
  return PUSH_PREFIX + lane;
}

/** Gives `undefined` for a record that is not a push. */
export function laneOf({ tags }: LogRecord): number | undefined {
  const tag = tags.find((each) => each.startsWith(PUSH_PREFIX));
  return tag === undefined ? undefined : Number(tag.slice(PUSH_PREFIX.length));
}

/** A second tag, which lets the delayed part of a backlog be counted without reading the rest. */
export function delayedTag(lane: number): string {
  return `delayed:${lane}`;
}

/** The book's metadata. */
export interface QueueSettings {
  format: number;
  /** Tells the queue from an earlier one of the same name. */
  id: string;
  partitions: number;
  /** 0 for no limit. */
  maxAttempts: number;
  visibilityMs: number;
}

/** A push without its data, as an entry records it. `dueMs` is in log time, or 0 if there is no delay. */
export type Arrival = [id: number, bytes: number, key: string | null, dueMs: number];

/** Admits a lane's pushes to the state: all of them from a cursor that the lane once had, up to `through`. */
export interface Admission {
  /** The lane's number. */
  partition: number;
  through: number;
  arrivals: Arrival[];
}

export interface ClaimEntry {
  type: "claim";
  admissions: Admission[];
  count: number;
  /** The sub-queues to take from first. The rest follow by number. */
  prefer: number[];
  visibilityMs: number;
  maxAttempts: number;
  /** Whether it is for `work` or for `pop`. Format 1 does not say. */
  isWorker?: boolean | undefined;
}

/** `claim` is the seq of the entry that gave the message out. */
export type QueueAction =
  | [verb: "ack" | "start", id: number, claim: number]
  | [verb: "release", id: number, claim: number, delayMs?: number]
  | [verb: "extend", id: number, claim: number, ms: number]
  | [verb: "nack", id: number, claim: number, delayMs: number, reason: string]
  | [verb: "bury", id: number, claim: number, reason: string]
  | [verb: "redrive" | "discard", id: number];

export type QueueEntry =
  | ClaimEntry
  | { type: "act"; actions: QueueAction[] }
  /** The copies of these messages are the records right before this entry, in this order. */
  | { type: "move"; ids: number[] }
  /** Names a snapshot. With `isFull` the book is then trimmed up to it, and otherwise up to the previous one. */
  | { type: "base"; after: number; snapshot: SnapshotRef; isFull?: boolean };

/** `by` is the writing handle's id and `n` counts its entries, so that a handle recognises its own. */
export type StoredEntry = QueueEntry & { format: number; queue: string; by: string; n: number };

export const PUSH_HEADERS: Record<string, string> = { format: String(QUEUE_FORMAT) };

export function arrivalOf({ book, seq, raw, key, headers, time }: LogRecord): Arrival {
  checkFormat(book, Number(headers?.format), QUEUE_FORMAT);
  const delayMs = Number(headers?.delayMs ?? 0);
  return [seq, raw.length, key ?? null, delayMs > 0 ? Date.parse(time) + delayMs : 0];
}
