/** The records of an app's book, and the messages of its queues. docs/formats.md describes both. */
import type { LogRecord, NewRecord } from "../../index.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import type { Failure } from "./failure.ts";

export const FUNCTIONS_FORMAT: number = 2;
export const END_TAG: string = "end";
export const SWEEP_TAG: string = "sweep";

export type TenantRecord = NewRecord & { book: string };

/** `run` is random. It tells an invocation from an earlier one with the same `id` that has been trimmed. */
export interface InvocationId {
  id: string;
  run: string;
}

export interface CallOutcome {
  value?: unknown;
  error?: Failure | undefined;
}

/** One use of `Call` by a function. `n` counts them from 0. */
export interface CallOperation {
  n: number;
  kind: "step" | "invoke" | "transaction" | "push" | "append" | "sleep" | "lock" | "unlock";
  name: string;
}

/** The fields that the end record repeats from the start record, because the start is trimmed first. */
export interface InvocationHeader extends InvocationId {
  function: string;
  book: string;
  digest: string;
  startedAt: string;
}

export interface StartEntry extends InvocationHeader {
  type: "start";
  input?: unknown;
  parent?: (InvocationId & { function: string; n: number }) | undefined;
}

export type EndEntry = InvocationHeader & CallOutcome & { type: "end" };
export type ResultEntry = InvocationId & CallOperation & CallOutcome & { type: "result" };

type BeginEntry = InvocationId & CallOperation & { type: "begin"; untilMs?: number };
export type JournalEntry = StartEntry | EndEntry | ResultEntry | BeginEntry | Handoff;

/** Changes who may run the invocation: only the message with this `ticket`. `error` is a replay mismatch. */
export type Handoff = InvocationId & { ticket: string; error?: Failure | undefined } & (
    | { type: "suspend" }
    | { type: "resume"; attempt: number; crashed: boolean }
  );

/** A release has `untilMs` 0. */
export type LockRecord = { type: "lock"; name: string; holder: string; untilMs: number };
export type AppRecord = JournalEntry | LockRecord | { type: "sweep"; through: number };

/** A message in a function's queue. The first has `run` as its ticket, and a copy of a small start, to save a read. */
export interface Dispatch extends InvocationId {
  format: number;
  ticket: string;
  start?: StartEntry | undefined;
  /** Set when a child has ended. Such a message may resume a suspended invocation, whatever its ticket. */
  wake?: boolean | undefined;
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

export function lockTag(name: string): string {
  return `l:${name}`;
}

export function tagsOf(stored: AppRecord): string[] {
  switch (stored.type) {
    case "start":
      return [runTag(stored.run), idTag(stored.id)];
    case "end":
      return [runTag(stored.run), idTag(stored.id), END_TAG];
    case "suspend":
    case "resume":
      return [runTag(stored.run), ticketTag(stored.run)];
    case "lock":
      return [lockTag(stored.name)];
    case "sweep":
      return [SWEEP_TAG];
    default:
      return [runTag(stored.run)];
  }
}

export function storedIn<Kind extends AppRecord = AppRecord>({ book, data }: LogRecord): Kind {
  checkFormat(book, (data as { format?: unknown } | null)?.format, FUNCTIONS_FORMAT);
  return data as Kind;
}

/** A record's place in its journal. A copy that a sweep made has the original's seq in a header. */
export function firstSeqOf({ seq, headers }: LogRecord): number {
  return Number(headers?.seq ?? seq);
}

export function headerOf({ id, run, function: name, book, digest, startedAt }: InvocationHeader): InvocationHeader {
  return { id, run, function: name, book, digest, startedAt };
}
