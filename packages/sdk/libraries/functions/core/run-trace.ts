/** The spans of one run, in the trace of the invocation's caller. A call whose result is replayed has none. */
import { isObserved, WorkSpan } from "../../../internal.ts";
import { type Failure, failureOf } from "../../handlers/failure.ts";
import type { App } from "./app.ts";
import { type CallOperation, type JournalEntry, type ResultEntry, type StartEntry, stateOf } from "./records.ts";

export class RunTrace {
  private readonly span: WorkSpan;
  private readonly calls: Map<number, WorkSpan> = new Map();
  private error: Failure | undefined;

  private constructor(span: WorkSpan) {
    this.span = span;
  }

  /** Gives `undefined` if the program has no tracer. `isFirst` says that no worker had the invocation before. */
  static start(app: App, start: StartEntry, isFirst: boolean): RunTrace | undefined {
    if (!isObserved()) return undefined;
    const span = WorkSpan.start(`run ${start.function}`, start, invocationAttributes(app, start.id));
    if (span === undefined) return undefined;
    if (isFirst) span.set({ "weftlog.wait.worker.ms": Math.max(Date.now() - Date.parse(start.startedAt), 0) });
    span.set({ "weftlog.culprit": app.visit?.seat.rival() });
    return new RunTrace(span);
  }

  within<Result>(work: () => Result): Result {
    return this.span.within(work);
  }

  /** The call's span lasts until it has its result, or the run stops. */
  perform<Result>({ n, kind, name }: CallOperation, work: () => Result): Result {
    const span = WorkSpan.start(`${kind} ${name}`.trimEnd(), this.span, { "weftlog.call": n });
    if (span !== undefined) this.calls.set(n, span);
    return (span ?? this.span).within(work);
  }

  traceparentOf({ n }: CallOperation): string | undefined {
    return this.calls.get(n)?.traceparent;
  }

  failedTry({ n }: CallOperation, error: unknown): void {
    this.calls.get(n)?.record(failureOf(error, 0));
  }

  saw(entry: JournalEntry, results: ResultEntry[]): void {
    for (const { n, error } of results) {
      this.calls.get(n)?.end(error);
      this.calls.delete(n);
    }
    if (entry.type === "suspend") this.span.set({ "weftlog.outcome": "suspended" });
    if (entry.type !== "end") return;
    this.span.set({ "weftlog.outcome": stateOf(entry) });
    this.error = entry.error;
  }

  end(): void {
    for (const span of this.calls.values()) span.end();
    this.calls.clear();
    this.span.end(this.error);
  }
}

export function invocationAttributes({ tenant, name }: App, id: string): Record<string, string> {
  return { "weftlog.tenant": tenant.name, "weftlog.app": name, "weftlog.invocation": id };
}
