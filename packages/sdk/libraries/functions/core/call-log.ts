/**
 * Says which result each operation has, as a pure function of the journal's records in their order. So every worker,
 * and a history, agree on which signal a `waitFor` got, and on which operations a cancellation cut short.
 */
import { CANCELLED } from "./failure.ts";
import type {
  BeginEntry,
  CallKind,
  InvocationId,
  JournalEntry,
  OpenCall,
  ResultEntry,
  SignalEntry,
} from "./records.ts";

/** A cancellation is `asked` until a worker's interrupt has `thrown` it into the function. */
export type Cancellation = "none" | "asked" | "thrown";

export class CallLog {
  cancellation: Cancellation = "none";
  /** The operations that logged their beginning, and have no result. */
  readonly begun: Map<number, BeginEntry> = new Map();
  /** By name, oldest first: the signals that no `waitFor` has taken. */
  readonly signals: Map<string, SignalEntry[]> = new Map();
  /** The beginnings of children that failed or were interrupted. A retry goes on with the same child. */
  readonly failedChildren: Map<number, BeginEntry> = new Map();
  /** By name: the operations that took the locks which the invocation holds. */
  readonly locks: Map<string, number> = new Map();
  private readonly settled: Set<number> = new Set();
  private readonly signalKeys: Set<string> = new Set();

  /** Gives the results that this record decides. */
  add(entry: JournalEntry): ResultEntry[] {
    switch (entry.type) {
      case "begin":
        this.begun.set(entry.n, entry);
        return entry.kind === "waitFor" ? this.match(entry.name) : [];
      case "signal":
        return this.keep(entry) ? this.match(entry.name) : [];
      case "result":
        // A child appends its result with no condition. So that may be a second one, or come after a cancellation.
        return this.isHeld(entry.kind) ? [] : this.settle([entry]);
      case "cancel":
        if (this.cancellation === "none") this.cancellation = "asked";
        return [];
      case "interrupt":
        this.cancellation = "thrown";
        return this.settle([
          ...entry.calls.map((call) => interrupted(entry, call)),
          ...entry.others.map((n) => interrupted(entry, this.begun.get(n) ?? { n, kind: "step", name: "" })),
        ]);
      case "retry":
        this.cancellation = "none";
        for (const n of entry.again) {
          this.settled.delete(n);
          if (this.failedChildren.has(n)) this.begun.set(n, this.failedChildren.get(n)!);
        }
        // The code that waited may not run again, and must not take a later signal.
        for (const { n, kind } of this.begun.values()) if (kind === "waitFor") this.begun.delete(n);
        return [];
      default:
        return [];
    }
  }

  /** Whether operations of this kind can only be interrupted for now. A lock is released whatever happens. */
  isHeld(kind: CallKind): boolean {
    return this.cancellation === "asked" && kind !== "unlock";
  }

  private keep(signal: SignalEntry): boolean {
    const { name } = signal;
    const key = signal.key === undefined ? undefined : JSON.stringify([name, signal.key]);
    if (key !== undefined && this.signalKeys.has(key)) return false;
    if (key !== undefined) this.signalKeys.add(key);
    if (!this.signals.get(name)?.push(signal)) this.signals.set(name, [signal]);
    return true;
  }

  /** Gives the oldest signal of the name to the `waitFor` that has waited longest. */
  private match(name: string): ResultEntry[] {
    const kept = this.signals.get(name);
    if (!kept?.length || this.isHeld("waitFor")) return [];
    for (const { id, run, n, kind, name: wanted } of this.begun.values()) {
      if (kind !== "waitFor" || wanted !== name) continue;
      return this.settle([{ type: "result", id, run, n, kind, name, value: kept.shift()!.value }]);
    }
    return [];
  }

  private settle(results: ResultEntry[]): ResultEntry[] {
    const first = results.filter(({ n }) => !this.settled.has(n));
    for (const { n, kind, name, error } of first) {
      if (kind === "lock" && error === undefined) this.locks.set(name, n);
      if (kind === "unlock") this.locks.delete(name);
      const beginning = this.begun.get(n);
      if (error !== undefined && beginning?.kind === "invoke") this.failedChildren.set(n, beginning);
      this.settled.add(n);
      this.begun.delete(n);
    }
    return first;
  }
}

/** The fold of a whole journal. */
export function callLogOf(journal: readonly { entry: JournalEntry }[]): CallLog {
  const log = new CallLog();
  for (const { entry } of journal) log.add(entry);
  return log;
}

function interrupted({ id, run }: InvocationId, call: OpenCall): ResultEntry {
  return { ...call, type: "result", id, run, error: CANCELLED };
}
