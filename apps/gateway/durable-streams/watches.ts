import { onAbort } from "../../../packages/primitives/abort.ts";
/** The waiting reads behind live readers. Readers at one place share them, and they outlast the gap between two polls. */
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import type { Share } from "../fairness/byte-budget.ts";
import type { State, Stream } from "./stream.ts";

/** A watch with no reader ends after this long, or up to twice that, so that a crowd's leaving is no burst of work. */
const LINGER_MS = 1000;
/** Timers cannot be set for just any time. */
const MOST_WAIT_MS = 24 * 3600 * 1000;
/** About what a watch's objects take. */
const WATCH_BYTES = 16 * 1024;

/** Where a reader has found nothing more. */
export interface Place {
  stream: Stream;
  live: string | undefined;
  after: number;
}

type Outcome = { position: number } | { error: unknown };

interface Watch {
  /** The newest that any of its readers has seen. */
  state: State;
  waiters: Set<(outcome?: Outcome) => void>;
  ended: AbortController;
  linger: NodeJS.Timeout | undefined;
}

export class Watches {
  private readonly byPlace: Map<string, Watch> = new Map();

  /** The stream's state, if a watch shows that it is open and has had nothing new since. */
  stateAt(place: Place): State | undefined {
    return this.byPlace.get(keyOf(place))?.state;
  }

  /**
   * Resolves with a position at which the stream may have changed since `state`, or with nothing once the time is up or
   * the reader has left. A new watch counts against `requests` while it lasts.
   */
  wait(place: Place, state: State, waitMs: number, requests: Share): Promise<number | undefined> {
    const { signal } = place.stream.options;
    if (signal.aborted) return Promise.resolve(undefined);
    const key = keyOf(place);
    const watch = this.byPlace.get(key) ?? this.start(key, place.stream, state, requests);
    if (state.position > watch.state.position) watch.state = state;
    clearTimeout(watch.linger);
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => settle(), Math.min(waitMs, MOST_WAIT_MS));
      const settle = (outcome?: Outcome): void => {
        clearTimeout(timer);
        release();
        watch.waiters.delete(settle);
        if (outcome === undefined && watch.waiters.size === 0) {
          watch.linger = setTimeout(() => this.end(key, watch), LINGER_MS * (1 + Math.random())).unref();
        }
        if (outcome !== undefined && "error" in outcome) reject(outcome.error);
        else resolve(outcome?.position);
      };
      watch.waiters.add(settle);
      const release = onAbort(signal, settle);
    });
  }

  private start(key: string, { options, path, marksBook }: Stream, state: State, requests: Share): Watch {
    const { service, token, tenant } = options;
    const watch: Watch = { state, waiters: new Set(), ended: new AbortController(), linger: undefined };
    const { position } = state;
    const request = { tenant, after: position, position, limit: 1, onlyUpToBytes: 0, waitMs: MOST_WAIT_MS };
    const read = (more: Partial<ReadRequest>): Promise<Outcome> =>
      service.read(token, { ...request, ...more }, watch.ended.signal).catch((error: unknown) => ({ error }));
    this.byPlace.set(key, watch);
    requests.take(WATCH_BYTES);
    void Promise.race([read({ book: path }), read({ book: marksBook, tags: ["closed"] })]).then((outcome) => {
      requests.give(WATCH_BYTES);
      this.end(key, watch);
      for (const settle of watch.waiters) settle(outcome);
    });
    return watch;
  }

  private end(key: string, watch: Watch): void {
    if (this.byPlace.get(key) === watch) this.byPlace.delete(key);
    clearTimeout(watch.linger);
    // With no reason, each abort would build an exception and its stack.
    watch.ended.abort(null);
  }
}

/** The token is part of it, since a watch ends with its token. An event reader may stop short of a split character. */
function keyOf({ stream: { options }, live, after }: Place): string {
  return `${after}\n${live}\n${options.token}\n${options.tenant}\n${options.path}`;
}
