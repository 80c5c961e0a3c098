import { KeyedQueue } from "../../../primitives/keyed-queue.ts";
import type { AppendOptions, Book, Consistency, NewRecord, Tenant, WeftlogError } from "../../index.ts";
import { hasCode, inSpan, MAX_CONDITIONS, STORE_SUFFIX, tracedCaller } from "../../internal.ts";
import { ensureBook } from "../bookkeeping/books.ts";
import { CompactingWriter } from "../bookkeeping/compaction.ts";
import { StoreCompactor } from "./compactor.ts";
import { KeyVersion } from "./versions.ts";

/** The most that one request may ask for. */
export const MAX_LOOKUP_KEYS: number = MAX_CONDITIONS;

const FULL_ADVICE = "To make room in a store, delete keys and call compact()";

export interface KeyLookup {
  /** For each key, its last record that has not been trimmed. */
  versions: (KeyVersion | undefined)[];
  position: number;
  floor: number;
}

interface SharedLookup {
  /** Each key's place in the reply. */
  places: Map<string, number>;
  linearizable: boolean;
  /** The traced caller, if any. It shares no request with others, or its trace would lack the read. */
  caller: unknown;
  reply: Promise<KeyLookup>;
}

/** Maps each `Store` to its book, which transactions need and the public class must not show. */
export const storeBooks: WeakMap<object, StoreBook> = new WeakMap();

/** A store's book. It is made by the first write, and reads as empty until then. */
export class StoreBook {
  readonly name: string;
  readonly book: Book;
  /** For error messages, such as `store "accounts"`. */
  readonly title: string;
  readonly compactor: StoreCompactor;
  readonly writer: CompactingWriter = new CompactingWriter(() => this.compactor.reclaim(), FULL_ADVICE);
  /** Queues the transactions that lost a conflict on one key. Retried at once, most would lose to each other. */
  readonly retries: KeyedQueue = new KeyedQueue();
  private made: Promise<void> | undefined;
  private gathering: SharedLookup | undefined;

  constructor(tenant: Tenant, name: string) {
    this.book = tenant.book(name + STORE_SUFFIX);
    this.name = name;
    this.title = `store ${JSON.stringify(name)}`;
    this.compactor = new StoreCompactor(this.book, tenant.book(`${name}/$store/upkeep`), this.title);
  }

  /** Creates the books if they are missing. All writers wait for the one promise, which keeps them in call order. */
  ensure(): Promise<void> {
    return (this.made ??= this.make());
  }

  /** Appends in call order, with or without a signal. A closing client waits until it has been given the record. */
  async append(record: NewRecord, options: AppendOptions): Promise<void> {
    const release = this.book.tenant.beforeClose(() => this.made);
    try {
      await this.ensure();
    } finally {
      release();
    }
    await this.writer.write(() => this.book.append(record, options));
  }

  /** Runs the work in a span such as `set accounts`. */
  inSpan<Result>(operation: string, work: () => Promise<Result>): Promise<Result> {
    const attributes = { "weftlog.tenant": this.book.tenant.name, "weftlog.store": this.name };
    return inSpan(`${operation} ${this.name}`, attributes, work);
  }

  /** Whether the error says that the book does not exist. If so, the next `ensure` checks again. */
  isMissing(error: unknown): error is WeftlogError {
    if (!hasCode(error, "not_found") || error.details.book !== this.book.name) return false;
    this.forget();
    return true;
  }

  forget(): void {
    this.made = undefined;
  }

  /** The keys' present versions. Calls in the same tick share a request. */
  async now(keys: readonly string[], linearizable: boolean): Promise<KeyLookup> {
    const { gathering } = this;
    const caller = tracedCaller();
    const fits =
      gathering !== undefined && gathering.caller === caller && gathering.places.size + keys.length <= MAX_LOOKUP_KEYS;
    const shared = fits ? gathering : this.gather(caller);
    shared.linearizable ||= linearizable;
    const places = keys.map((key) => {
      if (!shared.places.has(key)) shared.places.set(key, shared.places.size);
      return shared.places.get(key)!;
    });
    const { versions, position, floor } = await shared.reply;
    return { versions: places.map((place) => versions[place]), position, floor };
  }

  /** The keys' versions at a position, as far as they have not been trimmed. */
  at(keys: readonly string[], position: number): Promise<KeyLookup> {
    return this.lookUp(keys, { before: position + 1, position });
  }

  private gather(caller: unknown): SharedLookup {
    const send = (): Promise<KeyLookup> => {
      if (this.gathering === shared) this.gathering = undefined;
      return this.lookUp([...shared.places.keys()], { linearizable: shared.linearizable });
    };
    const shared: SharedLookup = {
      places: new Map(),
      linearizable: false,
      caller,
      reply: Promise.resolve().then(send),
    };
    return (this.gathering = shared);
  }

  private async lookUp(tags: readonly string[], options: Consistency & { before?: number }): Promise<KeyLookup> {
    try {
      const { records, position, floor } = await this.book.latest({ tags, ...options });
      return { versions: records.map((record) => record && new KeyVersion(record)), position, floor };
    } catch (error) {
      if (!this.isMissing(error) || error.details.position === undefined) throw error;
      return { versions: tags.map(() => undefined), position: error.details.position, floor: 0 };
    }
  }

  private async make(): Promise<void> {
    try {
      await Promise.all([ensureBook(this.book, undefined), ensureBook(this.compactor.cycleBook, undefined)]);
    } catch (error) {
      this.forget();
      throw error;
    }
  }
}
