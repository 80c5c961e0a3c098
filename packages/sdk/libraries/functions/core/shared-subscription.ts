import { handled, linkedAbort } from "../../../../primitives/abort.ts";
import type { Book, LogRecord } from "../../../index.ts";
import { type JournalEntry, storedIn } from "./records.ts";

export interface Watch {
  /** No record is missed once this has resolved. An earlier one must be looked up. */
  ready: Promise<void>;
  /** Gives the invocation's next record, or `undefined` if the subscription was lost. Then look, and watch again. */
  next: Promise<LogRecord | undefined>;
  stop(): void;
}

type Watcher = (record: LogRecord | undefined) => void;

/** The subscription stays open for this long after its last watcher, so that successive calls share it. */
const LINGER_MS = 1000;

/** One subscription to some tags of an app's book, shared by all who wait for such a record of any invocation. */
export class SharedSubscription {
  private readonly book: Book;
  private readonly tags: string[];
  private readonly watchers: Map<string, Set<Watcher>> = new Map();
  private ready: Promise<void> | undefined;
  /** Ends the subscription if nobody watches when it fires. */
  private linger: ReturnType<typeof setTimeout> | undefined;
  private following: AbortController | undefined;

  constructor(book: Book, tags: string[]) {
    this.book = book;
    this.tags = tags;
  }

  watch(id: string): Watch {
    let watcher: Watcher;
    const next = new Promise<LogRecord | undefined>((resolve) => (watcher = resolve));
    const all = this.watchers.get(id) ?? new Set();
    this.watchers.set(id, all.add(watcher!));
    this.ready ??= handled(new Promise((resolve, reject) => void this.follow(resolve, reject)));
    const stop = (): void => {
      if (all.delete(watcher) && all.size === 0) this.watchers.delete(id);
      if (this.watchers.size > 0 || this.ready === undefined) return;
      clearTimeout(this.linger);
      this.linger = setTimeout(() => this.watchers.size === 0 && this.following?.abort(), LINGER_MS);
    };
    return { ready: this.ready, next, stop };
  }

  private async follow(onReady: () => void, onFailure: (error: unknown) => void): Promise<void> {
    const { controller, release } = linkedAbort(this.book.tenant.closing);
    const { signal } = controller;
    this.following = controller;
    try {
      const { position } = await this.book.tail({ signal });
      onReady();
      for await (const { records } of this.book.pages({ tag: this.tags, after: position, follow: true, signal })) {
        for (const record of records)
          this.watchers.get(storedIn<JournalEntry>(record).id)?.forEach((tell) => tell(record));
      }
    } catch (error) {
      // After `onReady` this does nothing. The watchers then look their invocations up, and meet a lasting error there.
      onFailure(error);
    } finally {
      clearTimeout(this.linger);
      release();
      this.ready = undefined;
      for (const all of this.watchers.values()) all.forEach((tell) => tell(undefined));
    }
  }
}
