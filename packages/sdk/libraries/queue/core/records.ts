/** What a queue's book holds. docs/formats.md describes it. */
import type { LogRecord } from "../../../index.ts";
import { checkFormat } from "../../bookkeeping/books.ts";
import type { SnapshotRef } from "../../bookkeeping/snapshot.ts";
import type { AlarmEntry } from "./alarms.ts";

export const QUEUE_FORMAT: number = 2;

export const ENTRY_TAG: string = "entry";
export const BASE_TAG: string = "base";
/** The tag of old messages' copies, which compaction makes so that it can trim the originals. */
export const KEPT_TAG: string = "kept";
/** The tag of the records that each hold one failed attempt's error. */
export const FAILURE_TAG: string = "failure";

/** The header of a push that a schedule made. It has the `Firing`, as JSON. */
export const SCHEDULE_HEADER: string = "schedule";

export const MAX_SUB_QUEUES: number = 256;
export const MAX_CLAIM_MESSAGES: number = 1024;
export const MAX_REASON_LENGTH: number = 300;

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

/**
 * A push without its data, as an entry records it. `dueMs` is in log time, or 0 if there is no delay. Format 1 lacks
 * `pushedMs`.
 */
export type Arrival = [id: number, bytes: number, key: string | null, dueMs: number, pushedMs?: number];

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
  /** The claim ends with the message that takes its data to this size. */
  maxBytes?: number | undefined;
  /** The sub-queues to take from first. The rest follow by number. */
  prefer: number[];
  visibilityMs: number;
  maxAttempts: number;
  /** Whether it is for `work` or for `pop`. Format 1 does not say. */
  isWorker?: boolean | undefined;
}

/**
 * `claim` is the seq of the entry that gave the message out. Each action with `errorBytes` has a record of that size
 * with its error. Those records are right before the entry, in the actions' order.
 */
export type QueueAction =
  | [verb: "ack" | "start", id: number, claim: number]
  | [verb: "release", id: number, claim: number, delayMs?: number]
  | [verb: "extend", id: number, claim: number, ms: number]
  | [verb: "nack", id: number, claim: number, delayMs: number, reason: string, errorBytes?: number]
  | [verb: "bury", id: number, claim: number, reason: string, errorBytes?: number]
  | [verb: "redrive" | "discard", id: number];

/** Names a snapshot. With `isFull` the book is then trimmed up to it, and otherwise up to the previous one. */
export interface BaseEntry {
  type: "base";
  after: number;
  snapshot: SnapshotRef;
  isFull?: boolean;
  /** No message is copied after it, so finished messages that lie behind old ones stay in the book. */
  keepsGarbage?: boolean;
}

export type QueueEntry =
  | ClaimEntry
  | AlarmEntry
  | { type: "act"; actions: QueueAction[] }
  /** Right before this entry are copies of the `errors` at these seqs, and then of these messages' data, in order. */
  | { type: "move"; ids: number[]; errors?: [id: number, seq: number][] }
  | BaseEntry;

/** `by` is the writing handle's id and `n` counts its entries, so that a handle recognises its own. */
export type StoredEntry = QueueEntry & { format: number; queue: string; by: string; n: number };

export const PUSH_HEADERS: Record<string, string> = { format: String(QUEUE_FORMAT) };

export function arrivalOf({ book, seq, raw, key, headers, time }: LogRecord): Arrival {
  checkFormat(book, Number(headers?.format), QUEUE_FORMAT);
  const delayMs = Number(headers?.delayMs ?? 0);
  const pushedMs = Date.parse(time);
  return [seq, raw.length, key ?? null, delayMs > 0 ? pushedMs + delayMs : 0, pushedMs];
}

export function errorBytesOf(action: QueueAction): number | undefined {
  return action[0] === "nack" ? action[5] : action[0] === "bury" ? action[4] : undefined;
}

/**
 * Whether a row of an entry or a snapshot has only numbers, flags and short texts. A gateway folds queues for its
 * tenants, who can append anything, and it must know how much memory a state takes.
 */
export function isPlainRow(row: unknown): boolean {
  const isPlain = (item: unknown): boolean =>
    typeof item === "string" ? item.length <= MAX_REASON_LENGTH : item === null || typeof item !== "object";
  return isListOf(row as unknown[], isPlain);
}

export function isWellFormed(entry: QueueEntry, partitions: number): boolean {
  if (entry.type === "act") return isListOf(entry.actions, isPlainRow);
  if (entry.type === "move") return isPlainRow(entry.ids) && isListOf(entry.errors ?? [], isPlainRow);
  if (entry.type === "alarm") return isPlainRow([entry.name, entry.atMs]);
  if (entry.type !== "claim") return true;
  const isLane = (lane: unknown): boolean => typeof lane === "number" && lane in ALL_LANES;
  return (
    typeof entry.visibilityMs === "number" &&
    entry.count <= MAX_CLAIM_MESSAGES &&
    isListOf(entry.prefer, (partition) => isLane(partition) && partition < partitions) &&
    isListOf(entry.admissions, (each) => isLane(each?.partition) && isListOf(each.arrivals, isPlainRow))
  );
}

function isListOf<Item>(list: readonly Item[], fits: (item: Item) => boolean): boolean {
  return Array.isArray(list) && list.every(fits);
}
