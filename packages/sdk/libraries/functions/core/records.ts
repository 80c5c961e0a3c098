/** The records of an app's book, and the messages of its queues. docs/formats.md describes both. */
import type { LogRecord } from "../../../index.ts";
import { checkFormat } from "../../bookkeeping/books.ts";
import type { Failure } from "../../handlers/failure.ts";
import type { Firing } from "../../schedules/timetable.ts";
import { type InvocationState, STUCK_ATTEMPT } from "./states.ts";

export const FUNCTIONS_FORMAT: number = 2;
export const END_TAG: string = "end";
export const SWEEP_TAG: string = "sweep";
export const SIGNAL_TAG: string = "signal";
export const CANCEL_TAG: string = "cancel";
export const RETRY_TAG: string = "retry";
export const STUCK_TAG: string = "stuck";
/** The settings of each function's queue. */
export const FUNCTION_QUEUE: { partitions: number; maxAttempts: number } = { partitions: 4, maxAttempts: Infinity };

/** `run` is random. It tells an invocation from an earlier one with the same `id` that has been trimmed. */
export interface InvocationId {
  id: string;
  run: string;
}

export interface CallOutcome {
  value?: unknown;
  error?: Failure | undefined;
}

export type CallKind = "step" | "invoke" | "transaction" | "push" | "append" | "sleep" | "waitFor" | "lock" | "unlock";

/** One use of `Call` by a function. `n` counts them from 0. */
export interface CallOperation {
  n: number;
  kind: CallKind;
  name: string;
}

/** A try of a step that failed, and was followed by another. */
export interface FailedTry {
  attempt: number;
  /** RFC 3339. */
  time: string;
  name: string;
  message: string;
}

/** How an operation has gone on one worker, up to the writing of the record. It plays no part in a replay. */
export interface CallReport {
  tookMs?: number | undefined;
  /** Left out if it is 1. */
  attempts?: number | undefined;
  /** The last few. */
  failures?: FailedTry[] | undefined;
}

/** An operation that has no result yet. */
export type OpenCall = CallOperation & CallReport & { untilMs?: number | undefined };

/** The fields that every record under an id's tag has, since only the last of those is read. */
export interface InvocationHeader extends InvocationId {
  function: string;
  book: string;
  digest: string;
  startedAt: string;
  parent?: (InvocationId & { function: string; n: number }) | undefined;
}

export type StartEntry = InvocationHeader & {
  type: "start";
  input?: unknown;
  schedule?: Firing | undefined;
  traceparent?: string | undefined;
};
export interface RetryPoint {
  /** The operation from whose failure a retry is to go on, if the run could tell. */
  failedAt?: number | undefined;
  /** The first number that the run did not use. A step that it left behind has used its key, and logged nothing. */
  next?: number;
}

export type EndOutcome = CallOutcome & RetryPoint & { isCancelled?: boolean | undefined };
export type EndEntry = InvocationHeader & EndOutcome & { type: "end" };

/** Makes a failed invocation pending. The results of the operations in `again` no longer count. */
export type RetryEntry = InvocationHeader & {
  type: "retry";
  ticket: string;
  again: number[];
  /** The first number that no operation has had. */
  next: number;
  force?: boolean | undefined;
};

/** The last of these under an id's tag gives the invocation's state. */
export type StateEntry = StartEntry | EndEntry | RetryEntry;

export type BeginEntry = InvocationId & CallOperation & { type: "begin"; untilMs?: number | undefined };
export type ResultEntry = InvocationId & CallOperation & CallOutcome & CallReport & { type: "result" };
export type SignalEntry = InvocationId & { type: "signal"; name: string; value?: unknown; key?: string | undefined };

/** Changes who may run the invocation: only the message with this `ticket`. `error` is a replay mismatch. */
export type Handoff = InvocationId & { ticket: string; error?: Failure | undefined } & (
    | { type: "suspend"; wakeAtMs?: number | undefined; calls?: OpenCall[] }
    | { type: "resume"; attempt: number; crashed: boolean }
  );

/** Says what a slow run is waiting for. It plays no part in a replay. */
export type ProgressEntry = InvocationId & { type: "progress"; calls: OpenCall[]; leaseMs: number };

export type JournalEntry =
  | StateEntry
  | BeginEntry
  | ResultEntry
  | SignalEntry
  | Handoff
  /** A caller asks for a cancellation. A worker answers with an `interrupt`, which fails some calls, and `others` by number. */
  | (InvocationId & { type: "cancel" })
  | (InvocationId & { type: "interrupt"; calls: OpenCall[]; others: number[] })
  | ProgressEntry;

/** Invocations that ended by the log time `expiredMs` may have lost records. */
export type SweepRecord = { type: "sweep"; through: number; expiredMs?: number };

/** A release has `untilMs` 0. */
export type LockRecord = { type: "lock"; name: string; holder: string; untilMs: number };
export type AppRecord = JournalEntry | LockRecord | SweepRecord;

/** A message in a function's queue. The first has `run` as its ticket, and a copy of a small start, to save a read. */
export interface Dispatch extends InvocationId {
  format: number;
  ticket: string;
  start?: StartEntry | undefined;
  /** Set for a child's end, a signal or a cancellation. Such a message may resume a suspended invocation, whatever its ticket. */
  wake?: boolean | undefined;
}

/** Unique among all operations of all invocations. It is a step's key, a child's id and a lock's holder. */
export function operationKey(run: string, n: number): string {
  return `${run}-${n}`;
}

export function idTag(id: string): string {
  return `i:${id}`;
}

export function runTag(run: string): string {
  return `r:${run}`;
}

export function ticketTag(run: string): string {
  return `t:${run}`;
}

export function cancelTag(run: string): string {
  return `c:${run}`;
}

export function stuckTag(run: string): string {
  return `x:${run}`;
}

/** The tag by which invocations are listed: of all functions, or of one. */
export function stateTag(state: InvocationState, name?: string): string {
  return name === undefined ? `s:${state}` : `s:${state}:${name}`;
}

export function stateOf(entry: StateEntry): InvocationState {
  if (entry.type !== "end") return "pending";
  return entry.isCancelled ? "cancelled" : entry.error === undefined ? "succeeded" : "failed";
}

export function lockTag(name: string): string {
  return `l:${name}`;
}

export function tagsOf(stored: AppRecord): string[] {
  switch (stored.type) {
    case "start":
      return stateTagsOf(stored);
    case "end":
      return [...stateTagsOf(stored), END_TAG];
    case "retry":
      return [...stateTagsOf(stored), ticketTag(stored.run), RETRY_TAG];
    case "signal":
      return [runTag(stored.run), SIGNAL_TAG];
    case "cancel":
      return [runTag(stored.run), cancelTag(stored.run), CANCEL_TAG];
    case "suspend":
    case "resume":
    case "progress":
      return [runTag(stored.run), ticketTag(stored.run), ...stuckTagsOf(stored)];
    case "lock":
      return [lockTag(stored.name)];
    case "sweep":
      return [SWEEP_TAG];
    default:
      return [runTag(stored.run)];
  }
}

function stateTagsOf(entry: StateEntry): string[] {
  const state = stateOf(entry);
  return [runTag(entry.run), idTag(entry.id), stateTag(state), stateTag(state, entry.function)];
}

function stuckTagsOf(stored: Handoff | ProgressEntry): string[] {
  const isUnfit = stored.type !== "progress" && stored.error !== undefined;
  const keepsFailing = stored.type !== "resume" && stored.calls?.some(({ attempts = 0 }) => attempts >= STUCK_ATTEMPT);
  return isUnfit || keepsFailing ? [STUCK_TAG, stuckTag(stored.run)] : [];
}

export function storedIn<Kind extends AppRecord = AppRecord>({ book, data }: LogRecord): Kind {
  checkFormat(book, (data as { format?: unknown } | null)?.format, FUNCTIONS_FORMAT);
  return data as Kind;
}

export function formatOf(stored: AppRecord): number {
  return (stored as AppRecord & { format: number }).format;
}

export function headerOf(header: InvocationHeader): InvocationHeader {
  const { id, run, function: name, book, digest, startedAt, parent } = header;
  return { id, run, function: name, book, digest, startedAt, parent };
}
