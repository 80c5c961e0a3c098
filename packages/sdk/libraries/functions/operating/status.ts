/** An invocation's status, and what a pending one is waiting for. */
import { functionQueueName } from "../../bookkeeping/book-names.ts";
import type { Failure } from "../../handlers/failure.ts";
import { activityIn, type QueueActivity } from "../../queue/activity.ts";
import type { App } from "../core/app.ts";
import type { JournalItem } from "../core/lookup.ts";
import {
  type CallKind,
  type EndEntry,
  type FailedTry,
  type OpenCall,
  operationKey,
  type StateEntry,
  stateOf,
} from "../core/records.ts";
import type { InvocationState } from "../core/states.ts";
import { mismatchOf, openCallsOf, recentsOf } from "./standing.ts";

export interface Status {
  id: string;
  function: string;
  book: string;
  state: InvocationState;
  /** RFC 3339, by the caller's clock. */
  startedAt: string;
  /** RFC 3339, in log time. */
  finishedAt?: string;
  /** The id of the invocation whose child this is. */
  parent?: string;
  result?: unknown;
  /** Why it failed. While it is pending: how the workers' code differs from its journal, if it does. */
  error?: Failure;
  /** While it is pending. It is empty while a worker runs it and no call has taken long. */
  waitingFor?: Wait[];
  /** Set while it is pending and a cancellation has been asked for. */
  cancelling?: boolean;
}

export interface Wait {
  /** `worker` is one that serves the function and has room. `code` is code that fits the journal. */
  kind: "worker" | "code" | "signal" | "child" | Exclude<CallKind, "waitFor" | "invoke">;
  /** Of the function, step, signal, lock, store or queue. */
  name?: string;
  /** The child's. */
  id?: string;
  /** RFC 3339: when a sleep ends, or a `waitFor` times out. */
  until?: string;
  /** For a step that has failed: which try this is, and how the last one failed. */
  attempt?: number;
  lastFailure?: FailedTry;
}

/** The furthest time that a `Date` holds. */
const MAX_DATE_MS = 8.64e15;

/** All but what a pending invocation is waiting for, which takes further reads. */
export function statusOf({ entry, time }: JournalItem<StateEntry>): Status {
  const { id, function: name, book, startedAt, parent } = entry;
  const status: Status = { id, function: name, book, startedAt, state: stateOf(entry) };
  if (parent !== undefined) status.parent = parent.id;
  if (entry.type !== "end") return status;
  const { value: result, error } = entry;
  return { ...status, finishedAt: time, ...(error !== undefined ? { error } : result !== undefined && { result }) };
}

export async function explainedStatuses(
  app: App,
  heads: JournalItem<StateEntry>[],
  signal: AbortSignal | undefined,
): Promise<Status[]> {
  const pending = heads.filter(({ entry }) => entry.type !== "end");
  const recents = await recentsOf(app, pending, signal);
  const activities = new Map<string, Promise<QueueActivity>>();
  const activityOf = (name: string): Promise<QueueActivity> => {
    if (!activities.has(name)) activities.set(name, activityIn(app.tenant, functionQueueName(app.name, name), signal));
    return activities.get(name)!;
  };
  const explain = async (head: JournalItem<StateEntry>): Promise<Status> => {
    const recent = recents.get(head);
    if (recent === undefined) return statusOf(head);
    if (recent.last.entry.type === "end") return statusOf(recent.last as JournalItem<EndEntry>);
    const error = mismatchOf(recent);
    const name = head.entry.function;
    const calls = error ? undefined : await openCallsOf(recent, () => activityOf(name));
    const waitingFor = calls?.map((call) => waitOf(head.entry.run, call)) ?? [
      { kind: error ? "code" : "worker", name },
    ];
    return { ...statusOf(head), waitingFor, ...(error && { error }), ...(recent.isCancelling && { cancelling: true }) };
  };
  return Promise.all(heads.map(explain));
}

/** For a reader. A sleep may be longer than a date can say. */
export function untilOf({ untilMs }: { untilMs?: number | undefined }): { until?: string } {
  return untilMs === undefined ? {} : { until: new Date(Math.min(Math.max(untilMs, 0), MAX_DATE_MS)).toISOString() };
}

function waitOf(run: string, call: OpenCall): Wait {
  const { n, kind, name, attempts, failures } = call;
  if (kind === "invoke") return { kind: "child", name, id: operationKey(run, n) };
  return {
    kind: kind === "waitFor" ? "signal" : kind,
    ...(name !== "" && { name }),
    ...untilOf(call),
    ...(attempts !== undefined && { attempt: attempts, lastFailure: failures!.at(-1)! }),
  };
}
