import { invalid } from "../../../internal.ts";
import type { Output } from "./output.ts";
import type { StepTransaction } from "./transaction.ts";

/** The space of the state that handlers see. */
export const USER_SPACE: string = "";

// oxlint-disable-next-line typescript/no-explicit-any -- like `JSON.parse`, state has no type until it is given one
export type Untyped = any;

/** The state of one key: any JSON value. */
export class KeyState<Value> {
  readonly #transaction: StepTransaction;

  constructor(transaction: StepTransaction) {
    this.#transaction = transaction;
  }

  /** Gives a copy of the state, synchronously. To change the state, call `set`. */
  get(): Value | undefined {
    return this.#transaction.get(USER_SPACE, this.#key()) as Value | undefined;
  }

  set(value: Value): void {
    this.#transaction.set(USER_SPACE, this.#key(), value);
  }

  delete(): void {
    this.#transaction.delete(USER_SPACE, this.#key());
  }

  #key(): string {
    const { key } = this.#transaction;
    if (key !== undefined) return key;
    throw invalid("state", "belongs to a key, and this record has none; append it with one, or re-key it with emit");
  }
}

/** What a handler may do. All of it takes effect together, once, or not at all if the handler throws. */
export class Step<State = unknown> {
  /** The state of the record's key. */
  readonly state: KeyState<State>;
  readonly #transaction: StepTransaction;

  constructor(transaction: StepTransaction) {
    this.state = new KeyState(transaction);
    this.#transaction = transaction;
  }

  /** The name of the tenant whose state and books these are. */
  get tenant(): string {
    return this.#transaction.context.tenant;
  }

  /** Aborted once this step can no longer commit. */
  get signal(): AbortSignal {
    return this.#transaction.signal;
  }

  /** Appends a record to a book of the tenant, with the commit. The book is made if it is missing. */
  emit(output: Output): void {
    this.#transaction.emit(output);
  }
}
