/**
 * Matches a function's operations to its journal by the order of their calls. Results reach the function in the
 * journal's order, each in its own event loop task. So concurrent branches and races go the same way on every replay.
 *
 * A retry takes a failure back. The replay is the same up to that failure's place, and from there on calls get numbers
 * that were never used, unless `Leftovers` knows them.
 */
import { invariant } from "../../../../primitives/invariant.ts";
import type { Failure } from "../../handlers/failure.ts";
import { CallLog } from "../core/call-log.ts";
import { CANCELLED, FunctionError } from "../core/failure.ts";
import type {
  BeginEntry,
  CallKind,
  CallOperation,
  CallReport,
  JournalEntry,
  OpenCall,
  ResultEntry,
  RetryEntry,
  RetryPoint,
} from "../core/records.ts";
import { Leftovers, titleOf } from "./leftovers.ts";
import { Tries } from "./tries.ts";

export interface Logged {
  n: number;
  value: unknown;
  seq: number;
}

interface Called extends CallOperation {
  /** How many calls had been made before, not counting unlocks. */
  order: number;
  tries: Tries;
  resolve(logged: Logged): void;
  reject(error: unknown): void;
}

/** A place in the order of results. */
interface Slot {
  operation: CallOperation;
  /** Missing if a retry took it back. A lock's new result fills the same slot, and the later ones wait for that. */
  result: { entry: ResultEntry; seq: number } | undefined;
  /** Set if the new result gets a slot of its own. From this place on, calls are numbered from here. */
  next?: number;
}

/** A failure that the function was given. `orderThen` is that of the next call. */
type Thrown = Pick<Called, "n" | "order"> & { error: FunctionError; orderThen: number };

const MAX_CAUSES = 8;

export class Operations {
  readonly log: CallLog = new CallLog();
  /** Set once the code has asked for other operations than those in the journal. */
  divergence: Failure | undefined;
  /** Set if a call after a retry may be one that has finished. The invocation then fails without making it. */
  ambiguity: Failure | undefined;
  private count: number = 0;
  private order: number = 0;
  private readonly called: Map<number, Called> = new Map();
  /** What the function has not been given yet, in the journal's order, and the last slot of each operation in it. */
  private readonly queue: Set<Slot> = new Set();
  private readonly slots: Map<number, Slot> = new Map();
  private readonly thrown: Thrown[] = [];
  private readonly retries: RetryEntry[] = [];
  private leftovers: Leftovers | undefined;

  get canDeliver(): boolean {
    return this.next() !== undefined;
  }

  /** Whether a retry allowed calls that may have finished before. */
  get isForced(): boolean {
    return this.retries.some(({ force }) => force);
  }

  /** Gives `undefined` if the call must not be made. */
  call(kind: CallKind, name: string): { operation: CallOperation; logged: Promise<Logged> } | undefined {
    const n = this.leftovers === undefined ? this.count++ : this.numberAfterRetry(this.leftovers, kind, name);
    if (n === undefined) return undefined;
    const order = kind === "unlock" ? this.order : this.order++;
    const logged = new Promise<Logged>((resolve, reject) => {
      this.called.set(n, { n, kind, name, order, tries: new Tries(), resolve, reject });
    });
    this.compare(this.loggedAs(n));
    return { operation: { n, kind, name }, logged };
  }

  /** Gives the results that the record decides. */
  saw(entry: JournalEntry, seq: number): ResultEntry[] {
    if (entry.type === "begin") this.compare(entry);
    if (entry.type === "retry") this.takeBack(entry);
    const results = this.log.add(entry);
    for (const result of results) {
      const kept = this.slots.get(result.n);
      const slot = kept !== undefined && kept.next === undefined ? kept : { operation: result, result: undefined };
      slot.result = { entry: result, seq };
      this.queue.add(slot);
      this.slots.set(result.n, slot);
      this.compare(this.loggedAs(result.n));
    }
    return results;
  }

  /** Whether an operation that was called still lacks its result. */
  isOpen(n: number): boolean {
    return this.called.has(n) && this.slots.get(n)?.result === undefined;
  }

  beginningOf(n: number): BeginEntry | undefined {
    return this.log.begun.get(n);
  }

  /** The operations that were called and lack a result. */
  open(): OpenCall[] {
    return [...this.called.values()]
      .filter(({ n }) => this.isOpen(n))
      .map(({ n, kind, name }) => ({ n, kind, name, untilMs: this.beginningOf(n)?.untilMs, ...this.reportOf(n) }));
  }

  /** An operation that logged its beginning has no report, since its records have the times. */
  reportOf(n: number): CallReport | undefined {
    return this.log.begun.has(n) ? undefined : this.called.get(n)?.tries.report();
  }

  failedTry(n: number, error: unknown): void {
    this.called.get(n)?.tries.failed(error);
  }

  deliver(): void {
    const slot = this.next();
    invariant(slot !== undefined, "a result is delivered only when one is ready");
    const { n } = slot.operation;
    this.queue.delete(slot);
    if (this.slots.get(n) === slot) this.slots.delete(n);
    if (slot.result === undefined) return this.skipTo(slot.next!);
    const { entry, seq } = slot.result;
    const called = this.called.get(n)!;
    this.called.delete(n);
    if (entry.error === undefined) return called.resolve({ n, value: entry.value, seq });
    const error = new FunctionError(entry.error);
    this.thrown.push({ n, order: called.order, error, orderThen: this.order });
    called.reject(error);
  }

  /**
   * Where a retry goes on if the function threw `error`: at the call whose error it is or wraps, or else at a failure
   * that no call followed. Calls that failed while that one was under way go with it.
   */
  retryPointOf(error: unknown): RetryPoint {
    let root: Thrown | undefined;
    for (let depth = 0; root === undefined && error instanceof Error && depth < MAX_CAUSES; depth++) {
      root = this.thrown.find((each) => each.error === error);
      error = error instanceof AggregateError ? error.errors[0] : error.cause;
    }
    root ??= this.thrown.find(({ orderThen }) => orderThen === this.order);
    const first = root && this.thrown.find((each) => each === root || each.orderThen > root.order);
    return { failedAt: first?.n, next: this.count };
  }

  /** Call when the function has ended. It has diverged if the journal holds an operation that it never called. */
  checkEnd(): void {
    const unused = Math.max(this.count, this.retries.at(-1)?.next ?? 0);
    const logged = [...this.log.begun.values(), ...[...this.queue].map(({ operation }) => operation)];
    const [missed] = logged.filter(({ n }) => n >= unused).sort((a, b) => a.n - b.n);
    if (missed !== undefined) this.diverge(missed, "ended");
  }

  private next(): Slot | undefined {
    for (const slot of this.queue) {
      if (this.called.has(slot.operation.n)) return (slot.result ?? slot.next) === undefined ? undefined : slot;
    }
    return undefined;
  }

  private takeBack(retry: RetryEntry): void {
    const again = new Set(retry.again);
    let isPastFailure = false;
    for (const slot of this.queue) {
      if (slot.next !== undefined || !again.has(slot.operation.n)) continue;
      isPastFailure ||= slot.result?.entry.error !== undefined;
      slot.result = undefined;
      if (isPastFailure) slot.next = retry.next;
    }
    this.retries.push(retry);
    this.leftovers ??= new Leftovers();
  }

  private numberAfterRetry(leftovers: Leftovers, kind: CallKind, name: string): number | undefined {
    // Mended code may make other calls than the code that failed. That too ends the replay of what came before a retry.
    for (const { next } of this.retries) {
      const logged = this.loggedAs(this.count);
      if (this.count < next && logged !== undefined && !isSame(logged, { kind, name })) this.skipTo(next);
    }
    const old = leftovers.claim(kind, name);
    if (typeof old === "number") return old;
    if (old === undefined || this.isForced) return this.count++;
    const message =
      `the retry stopped before ${titleOf({ kind, name })}, since the function finished such a call after its failure, ` +
      "and this may be the same one. To make it all the same, retry with force. Steps with unique names are recognised";
    this.ambiguity ??= { name: "RetryError", message, code: "ambiguous_retry" };
    return undefined;
  }

  private skipTo(next: number): void {
    for (; this.count < next; this.count++) {
      const logged = this.loggedAs(this.count);
      const entry = this.slots.get(this.count)?.result?.entry;
      const hadEffect = logged?.kind === "invoke" || (entry !== undefined && entry.error === undefined);
      if (logged !== undefined) this.leftovers!.add({ n: logged.n, kind: logged.kind, name: logged.name, hadEffect });
    }
  }

  /** An interrupt names only some of the calls that it fails, so those are not compared. */
  private loggedAs(n: number): CallOperation | undefined {
    const slot = this.slots.get(n);
    return this.beginningOf(n) ?? (slot?.result?.entry.error === CANCELLED ? undefined : slot?.operation);
  }

  private compare(logged: CallOperation | undefined): void {
    if (logged === undefined) return;
    const called = this.called.get(logged.n);
    if (called !== undefined && !isSame(called, logged)) this.diverge(logged, `asked for ${titleOf(called)}`);
  }

  private diverge(logged: CallOperation, instead: string): void {
    const message =
      `the function replayed differently: its call ${logged.n + 1} was ${titleOf(logged)}, and now it ${instead}. ` +
      "It stays pending, and goes on under code that fits: roll the change back, and serve it under a new function name. " +
      "Keep whatever can vary inside steps";
    this.divergence ??= { name: "ReplayError", message, code: "replay_mismatch" };
  }
}

function isSame(a: CallOperation, b: Pick<CallOperation, "kind" | "name">): boolean {
  return a.kind === b.kind && a.name === b.name;
}
