import type { Observable } from "rxjs";
import { unlessAborted } from "../../../primitives/abort.ts";
import type { Abortable, Tenant } from "../../index.ts";
import {
  activeTrace,
  checkFields,
  checkName,
  checkText,
  hasCode,
  invalid,
  isObserved,
  signalOf,
  tracedCaller,
} from "../../internal.ts";
import { isMissingBook } from "../bookkeeping/books.ts";
import { observeKey } from "./observe.ts";
import { noteWrite } from "./own-writes.ts";
import { ReadView, refOf } from "./read-view.ts";
import { MAX_LOOKUP_KEYS, StoreBook, storeBooks } from "./store-book.ts";
import { transact, type TransactionBody, type TransactionOptions } from "./transact.ts";
import { checkKey, jsonOfValue, KeyVersion, writeOf } from "./versions.ts";

export interface GetOptions extends Abortable {
  /** True by default. False saves a cluster a round trip, but may miss the latest writes of other clients. */
  linearizable?: boolean | undefined;
}

export interface KeysOptions extends Abortable {
  prefix?: string | undefined;
}

const GET_FIELDS = ["linearizable", "signal"];

/** A handle on a store of durable JSON values. Making the handle sends no request. */
export function store<Value = unknown>(tenant: Tenant, name: string): Store<Value> {
  if (typeof tenant?.book !== "function") throw invalid("tenant", "must be a tenant: store(client.tenant(…), name)");
  checkName("book", "name", name);
  return new Store(tenant, name);
}

export class Store<Value = unknown> {
  readonly tenant: Tenant;
  readonly name: string;
  private readonly storeBook: StoreBook;

  constructor(tenant: Tenant, name: string) {
    this.tenant = tenant;
    this.name = name;
    this.storeBook = new StoreBook(tenant, name);
    storeBooks.set(this, this.storeBook);
  }

  async get(key: string, options?: GetOptions): Promise<Value | undefined> {
    return (await this.getMany([key], options))[0];
  }

  /** The values of any number of keys, all as of one moment. */
  async getMany(keys: readonly string[], options: GetOptions = {}): Promise<(Value | undefined)[]> {
    checkFields("options", options, GET_FIELDS);
    const { linearizable = true, signal } = options;
    if (typeof linearizable !== "boolean") throw invalid("linearizable", "must be true or false");
    if (!Array.isArray(keys)) throw invalid("keys", "must be an array");
    for (const key of keys) checkKey(key);
    if (keys.length === 0) return [];
    const versions = await unlessAborted(signal, () => this.versionsOf(keys, linearizable));
    return versions.map((version) => version?.take() as Value | undefined);
  }

  /** Resolves once the value is durable. It is copied at the call. */
  async set(key: string, value: Value, options: Abortable = {}): Promise<void> {
    await this.write(key, jsonOfValue(value), options);
  }

  async delete(key: string, options: Abortable = {}): Promise<void> {
    await this.write(key, undefined, options);
  }

  /** Runs the body on a snapshot, commits its writes atomically, and gives its result. A conflict runs it again. */
  transaction<Result>(body: TransactionBody<Value, Result>, options: TransactionOptions = {}): Promise<Result> {
    const run = (): Promise<Result> => transact(this.storeBook, body, options);
    const isTraced = activeTrace() === undefined ? isObserved() : tracedCaller() !== undefined;
    return isTraced ? this.storeBook.inSpan("transaction", run) : run();
  }

  /** Emits the key's present value, then the value after each write. It emits `undefined` for an absent key. */
  observe(key: string, options: Abortable = {}): Observable<Value | undefined> {
    checkKey(key);
    return observeKey(this.storeBook, key, signalOf(options)) as Observable<Value | undefined>;
  }

  /** The keys as of one moment, sorted. It reads the whole store. */
  async *keys(options: KeysOptions = {}): AsyncGenerator<string, void> {
    checkFields("options", options, ["prefix", "signal"]);
    const { prefix = "", signal } = options;
    checkText("prefix", prefix);
    yield* await this.scan(prefix, signal);
  }

  /** Drops every replaced value now. Writers do this by themselves as the store grows. */
  async compact(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    try {
      await this.storeBook.compactor.compact(options.signal);
    } catch (error) {
      if (!this.storeBook.isMissing(error)) throw error;
    }
  }

  /** Deletes the store with all its objects. A later write makes a new one. */
  async destroy(options: Abortable = {}): Promise<void> {
    for (const book of [this.storeBook.book, this.storeBook.compactor.cycleBook]) {
      await book.delete(options).catch((error: unknown) => {
        if (!isMissingBook(error)) throw error;
      });
    }
    this.storeBook.forget();
  }

  private async versionsOf(keys: readonly string[], linearizable: boolean): Promise<(KeyVersion | undefined)[]> {
    if (keys.length <= MAX_LOOKUP_KEYS) return (await this.storeBook.now(keys, linearizable)).versions;
    const refs = keys.map((key) => refOf(this.storeBook, key));
    const { versions } = await ReadView.now(refs, linearizable);
    return refs.map(({ id }) => versions.get(id));
  }

  private async write(key: string, text: string | undefined, options: Abortable): Promise<void> {
    checkKey(key);
    const signal = signalOf(options);
    const { storeBook } = this;
    noteWrite({ storeBook, key });
    // Deletes may overdraw the quota, since they are how a full store frees space.
    const overdraft = text === undefined ? "upkeep" : undefined;
    const append = (): Promise<void> =>
      unlessAborted(signal, () => storeBook.append(writeOf(key, text), { overdraft, signal }));
    for (;;) {
      try {
        await (tracedCaller() ? storeBook.inSpan(text === undefined ? "delete" : "set", append) : append());
        return storeBook.compactor.wrote(key, text);
      } catch (error) {
        if (!storeBook.isMissing(error)) throw error;
      }
    }
  }

  private async scan(prefix: string, signal: AbortSignal | undefined): Promise<string[]> {
    for (;;) {
      const keys = new Set<string>();
      try {
        for await (const record of this.storeBook.book.read({ linearizable: true, onTrimmed: "fail", signal })) {
          const { key, isDelete } = new KeyVersion(record);
          if (isDelete) keys.delete(key);
          else if (key.startsWith(prefix)) keys.add(key);
        }
        return [...keys].sort();
      } catch (error) {
        if (this.storeBook.isMissing(error)) return [];
        if (!hasCode(error, "trimmed")) throw error;
      }
    }
  }
}
