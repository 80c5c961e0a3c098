/** An invocation's journal as people read it: one item for each call. */
import type { Failure } from "../../handlers/failure.ts";
import { CallLog } from "../core/call-log.ts";
import { CANCELLED } from "../core/failure.ts";
import type { JournalItem } from "../core/lookup.ts";
import { type CallKind, type FailedTry, type OpenCall, operationKey, type ResultEntry } from "../core/records.ts";
import type { InvocationState } from "../core/states.ts";
import { type Status, untilOf } from "./status.ts";

export interface CallHistory {
  kind: CallKind;
  /** Of the step, the child's function, the signal, lock, store or queue. Empty for a sleep or an append. */
  name: string;
  /** A call that the function left behind at its end is `abandoned`. */
  state: InvocationState | "abandoned";
  /** RFC 3339. */
  startedAt: string;
  finishedAt?: string;
  /** The tries on the worker that logged it, and on those before a retry of the invocation. */
  attempts: number;
  /** The last few tries that failed before the final one. */
  failures: FailedTry[];
  result?: unknown;
  error?: Failure;
  /** The child's id. */
  id?: string;
  /** RFC 3339: when a sleep ends, or a `waitFor` times out. */
  until?: string;
}

export interface InvocationDescription extends Status {
  input?: unknown;
  /** In the order in which the function made them. */
  calls: CallHistory[];
  /** The signals that no `waitFor` has taken. */
  signals: { name: string; value?: unknown }[];
}

type Tries = Pick<CallHistory, "attempts" | "failures">;

export function historyOf(entries: JournalItem[]): Pick<InvocationDescription, "input" | "calls" | "signals"> {
  const log = new CallLog();
  const calls = new Map<number, CallHistory>();
  const beforeRetry = new Map<number, Tries>();
  const update = (run: string, call: OpenCall, time: string): CallHistory => {
    const { n, kind, name, tookMs = 0, attempts = 1, failures = [] } = call;
    const { attempts: before = 0, failures: earlier = [] } = beforeRetry.get(n) ?? {};
    const updated: CallHistory = {
      kind,
      name,
      state: "pending",
      startedAt: new Date(Date.parse(time) - tookMs).toISOString(),
      ...calls.get(n),
      attempts: before + attempts,
      failures: [...earlier, ...failures.map((failure) => ({ ...failure, attempt: before + failure.attempt }))],
      ...(kind === "invoke" && { id: operationKey(run, n) }),
      ...untilOf(call),
    };
    calls.set(n, updated);
    return updated;
  };
  let input: unknown;
  let isOver = false;
  for (const { entry, time } of entries) {
    if (entry.type === "start") input = entry.input;
    if (entry.type === "end" || entry.type === "retry") isOver = entry.type === "end";
    if (entry.type === "begin") update(entry.run, entry, time);
    if (entry.type === "progress" || entry.type === "suspend") {
      for (const call of entry.calls ?? []) if (!calls.get(call.n)?.finishedAt) update(entry.run, call, time);
    }
    for (const n of entry.type === "retry" ? entry.again : []) beforeRetry.set(n, reopen(calls.get(n)!));
    for (const result of log.add(entry)) finish(update(entry.run, result, time), result, time);
  }
  const ordered = [...calls].sort(([a], [b]) => a - b).map(([, call]) => call);
  for (const call of ordered) if (isOver && call.state === "pending") call.state = "abandoned";
  const signals = [...log.signals.values()].flat().map(({ name, value }) => ({ name, value }));
  return { ...(input !== undefined && { input }), calls: ordered, signals };
}

function finish(call: CallHistory, { kind, value, error }: ResultEntry, time: string): void {
  call.finishedAt = time;
  call.state =
    error === undefined
      ? "succeeded"
      : error === CANCELLED || (kind === "invoke" && error.name === CANCELLED.name)
        ? "cancelled"
        : "failed";
  if (error !== undefined) call.error = error;
  // The value of a lock is its expiry, which the function is not given.
  else if (value !== undefined && kind !== "lock" && kind !== "unlock") call.result = value;
}

/** Makes a call pending again, with its error as one more failed try. */
function reopen(call: CallHistory): Tries {
  const { error, attempts, finishedAt } = call;
  if (error) call.failures.push({ attempt: attempts, time: finishedAt!, name: error.name, message: error.message });
  call.state = "pending";
  delete call.finishedAt;
  delete call.error;
  return call;
}
