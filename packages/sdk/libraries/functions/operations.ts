/**
 * Matches a function's operations to its journal by the order of their calls. Results reach the function in the
 * journal's order, each in its own event loop task. So concurrent branches and races go the same way on every replay.
 */
import { invariant } from "../../../primitives/invariant.ts";
import { type Failure, FunctionError } from "./failure.ts";
import type { CallOperation, JournalEntry, ResultEntry } from "./records.ts";

export interface Logged {
  n: number;
  value: unknown;
  seq: number;
}

interface Called extends CallOperation {
  resolve(logged: Logged): void;
  reject(error: unknown): void;
}

export class Operations {
  /** Set once the code has asked for other operations than those in the journal. */
  divergence: Failure | undefined;
  private count: number = 0;
  private readonly called: Map<number, Called> = new Map();
  private readonly begun: Map<number, CallOperation & { untilMs?: number }> = new Map();
  /** The results that the function has not been given yet, in the journal's order. */
  private readonly results: Map<number, [ResultEntry, seq: number]> = new Map();

  get canDeliver(): boolean {
    return this.next() !== undefined;
  }

  call(kind: CallOperation["kind"], name: string): { operation: CallOperation; logged: Promise<Logged> } {
    const operation = { n: this.count++, kind, name };
    const logged = new Promise<Logged>((resolve, reject) => {
      this.called.set(operation.n, { n: operation.n, kind, name, resolve, reject });
    });
    this.compare(this.begun.get(operation.n) ?? this.results.get(operation.n)?.[0]);
    return { operation, logged };
  }

  saw(entry: JournalEntry, seq: number): void {
    // Ignore a second result. A child appends its result with no condition, so there may already be one.
    if (entry.type === "result" && (entry.n < this.count ? !this.isOpen(entry.n) : this.results.has(entry.n))) return;
    if (entry.type === "begin") this.begun.set(entry.n, entry);
    else if (entry.type === "result") this.results.set(entry.n, [entry, seq]);
    else return;
    this.compare(entry);
  }

  /** Whether an operation that was called still lacks its result. */
  isOpen(n: number): boolean {
    return this.called.has(n) && !this.results.has(n);
  }

  beginningOf(n: number): { untilMs?: number } | undefined {
    return this.begun.get(n);
  }

  deliver(): void {
    const n = this.next();
    invariant(n !== undefined, "a result is delivered only when one is ready");
    const [{ value, error }, seq] = this.results.get(n)!;
    const called = this.called.get(n)!;
    for (const known of [this.called, this.begun, this.results]) known.delete(n);
    if (error === undefined) called.resolve({ n, value, seq });
    else called.reject(new FunctionError(error));
  }

  /** Call when the function has ended. It has diverged if the journal holds an operation that it never called. */
  checkEnd(): void {
    const logged = [...this.begun.values(), ...[...this.results.values()].map(([result]) => result)];
    const [missed] = logged.filter(({ n }) => n >= this.count).sort((a, b) => a.n - b.n);
    if (missed !== undefined) this.diverge(missed, "ended");
  }

  private next(): number | undefined {
    for (const n of this.results.keys()) if (n < this.count) return n;
    return undefined;
  }

  private compare(logged: CallOperation | undefined): void {
    if (logged === undefined) return;
    const called = this.called.get(logged.n);
    if (called === undefined || (called.kind === logged.kind && called.name === logged.name)) return;
    this.diverge(logged, `asked for ${titleOf(called)}`);
  }

  private diverge(logged: CallOperation, instead: string): void {
    const message =
      `the function replayed differently: its call ${logged.n + 1} was ${titleOf(logged)}, and now it ${instead}. ` +
      "It stays pending, and goes on under code that fits: roll the change back, and serve it under a new function name. " +
      "Keep whatever can vary inside steps";
    this.divergence ??= { name: "ReplayError", message, code: "replay_mismatch" };
  }
}

function titleOf({ kind, name }: CallOperation): string {
  return name === "" ? kind : `${kind} ${JSON.stringify(name)}`;
}
