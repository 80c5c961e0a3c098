import { handled } from "../../../primitives/abort.ts";
import type { Condition, NewRecord } from "../../index.ts";
import { checkFields, invalid } from "../../internal.ts";
import type { TransactionAttempt } from "./attempt.ts";
import { type KeyRef, refOf } from "./read-view.ts";
import { type StoreBook, storeBooks } from "./store-book.ts";
import type { Store } from "./store.ts";
import { checkKey, jsonOfValue } from "./versions.ts";

export type CarriedRecord = NewRecord & { book: string };

/** One store as a transaction's body sees it: a snapshot, with the transaction's own writes on top. */
export class Transaction<Value = unknown> {
  private readonly attempt: TransactionAttempt;
  private readonly storeBook: StoreBook;

  constructor(attempt: TransactionAttempt, storeBook: StoreBook) {
    this.attempt = attempt;
    this.storeBook = storeBook;
  }

  get(key: string): Promise<Value | undefined> {
    return handled(this.getMany([key]).then((values) => values[0]));
  }

  getMany(keys: readonly string[]): Promise<(Value | undefined)[]> {
    return handled(this.read(keys));
  }

  /** The value is copied at the call. */
  set(key: string, value: Value): void {
    this.attempt.write(this.ref(key), jsonOfValue(value));
  }

  delete(key: string): void {
    this.attempt.write(this.ref(key), undefined);
  }

  /** Another store of the same tenant, within this transaction. */
  of<Other>(other: Store<Other>): Transaction<Other> {
    const storeBook = storeBooks.get(other);
    if (storeBook === undefined) throw invalid("store", "must be a store");
    const { tenant } = this.storeBook.book;
    // All handles of one client have the same `closing` signal, so it identifies the client.
    if (other.tenant.name !== tenant.name || other.tenant.closing !== tenant.closing) {
      throw invalid("store", "must belong to the same tenant and client as the transaction");
    }
    return new Transaction(this.attempt, storeBook);
  }

  /** Adds records and conditions of any of the tenant's books to the commit. The books must exist. */
  append(
    records: CarriedRecord | readonly CarriedRecord[],
    options: { unless?: readonly Condition[] | undefined } = {},
  ): void {
    checkFields("options", options, ["unless"]);
    const { unless = [] } = options;
    if (!Array.isArray(unless)) throw invalid("unless", "must be an array of conditions");
    this.attempt.carry([records].flat(), unless);
  }

  private async read(keys: readonly string[]): Promise<(Value | undefined)[]> {
    if (!Array.isArray(keys)) throw invalid("keys", "must be an array");
    return (await this.attempt.read(Array.from(keys, (key: string) => this.ref(key)))) as (Value | undefined)[];
  }

  private ref(key: string): KeyRef {
    checkKey(key);
    return refOf(this.storeBook, key);
  }
}
