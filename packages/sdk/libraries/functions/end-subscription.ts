import { handled, linkedAbort } from "../../../primitives/abort.ts";
import type { Book, LogRecord } from "../../index.ts";
import { END_TAG, type EndEntry, storedIn } from "./records.ts";

export interface EndWatch {
  /** No end is missed once this has resolved. An earlier end must be looked up. */
  ready: Promise<void>;
  /** Gives the end record, or `undefined` if the subscription was lost. Then look it up, and watch again. */
  ended: Promise<LogRecord | undefined>;
  stop(): void;
}

type Watcher = (end: LogRecord | undefined) => void;

/** The subscription stays open for this long after its last watcher, so that successive calls share it. */
const LINGER_MS = 1000;

/** One subscription to the end records of an app's invocations, shared by all who wait for any of them. */
export class EndSubscription {
  private readonly book: Book;
  private readonly watchers: Map<string, Set<Watcher>> = new Map();
  private ready: Promise<void> | undefined;
  /** Ends the subscription if nobody watches when it fires. */
  private linger: ReturnType<typeof setTimeout> | undefined;
  private following: AbortController | undefined;

  constructor(book: Book) {
    this.book = book;
  }

  watch(id: string): EndWatch {
    let watcher: Watcher;
    const ended = new Promise<LogRecord | undefined>((resolve) => (watcher = resolve));
    const all = this.watchers.get(id) ?? new Set();
    this.watchers.set(id, all.add(watcher!));
    this.ready ??= handled(new Promise((resolve, reject) => void this.follow(resolve, reject)));
    const stop = (): void => {
      if (all.delete(watcher) && all.size === 0) this.watchers.delete(id);
      if (this.watchers.size > 0 || this.ready === undefined) return;
      clearTimeout(this.linger);
      this.linger = setTimeout(() => this.watchers.size === 0 && this.following?.abort(), LINGER_MS);
    };
    return { ready: this.ready, ended, stop };
  }

  private async follow(onReady: () => void, onFailure: (error: unknown) => void): Promise<void> {
    const { controller, release } = linkedAbort(this.book.tenant.closing);
    const { signal } = controller;
    this.following = controller;
    try {
      const { position } = await this.book.tail({ signal });
      onReady();
      for await (const { records } of this.book.pages({ tag: END_TAG, after: position, follow: true, signal })) {
        for (const record of records) this.watchers.get(storedIn<EndEntry>(record).id)?.forEach((tell) => tell(record));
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
