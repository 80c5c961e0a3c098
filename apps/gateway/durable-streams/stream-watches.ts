import { onAbort } from "../../../packages/primitives/abort.ts";
/** The waiting reads behind live readers. Readers at one place share them, and they outlast the gap between two polls. */
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import type { Share } from "../fairness/byte-budget.ts";
import type { StreamState, StreamHandle } from "./stream-handle.ts";

/** A watch with no reader ends after this long, or up to twice that, so that a crowd's leaving is no burst of work. */
const LINGER_MS = 1000;
/** Timers cannot be set for just any time. */
const MAX_WAIT_MS = 24 * 3600 * 1000;
/** About what a watch's objects take. */
const WATCH_BYTES = 16 * 1024;

/** Where a reader has found nothing more. */
export interface WatchPoint {
  stream: StreamHandle;
  live: string | undefined;
  after: number;
}

type WatchResult = { position: number } | { error: unknown };

interface Watch {
  /** The newest that any of its readers has seen. */
  state: StreamState;
  waiters: Set<(outcome?: WatchResult) => void>;
  ended: AbortController;
  linger: NodeJS.Timeout | undefined;
}

export class StreamWatches {
  private readonly byPoint: Map<string, Watch> = new Map();

  /** The stream's state, if a watch shows that it is open and has had nothing new since. */
  stateAt(point: WatchPoint): StreamState | undefined {
    return this.byPoint.get(keyOf(point))?.state;
  }

  /**
   * Resolves with a position at which the stream may have changed since `state`, or with nothing once the time is up or
   * the reader has left. A new watch counts against `requests` while it lasts.
   */
  wait(point: WatchPoint, state: StreamState, waitMs: number, requests: Share): Promise<number | undefined> {
    const { signal } = point.stream.options;
    if (signal.aborted) return Promise.resolve(undefined);
    const key = keyOf(point);
    const watch = this.byPoint.get(key) ?? this.start(key, point.stream, state, requests);
    if (state.position > watch.state.position) watch.state = state;
    clearTimeout(watch.linger);
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => settle(), Math.min(waitMs, MAX_WAIT_MS));
      const settle = (outcome?: WatchResult): void => {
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

  private start(key: string, { options, path, marksBook }: StreamHandle, state: StreamState, requests: Share): Watch {
    const { service, token, tenant } = options;
    const watch: Watch = { state, waiters: new Set(), ended: new AbortController(), linger: undefined };
    const { position } = state;
    const request = { tenant, after: position, position, limit: 1, onlyUpToBytes: 0, waitMs: MAX_WAIT_MS };
    const read = (more: Partial<ReadRequest>): Promise<WatchResult> =>
      service.read(token, { ...request, ...more }, watch.ended.signal).catch((error: unknown) => ({ error }));
    this.byPoint.set(key, watch);
    requests.take(WATCH_BYTES);
    void Promise.race([read({ book: path }), read({ book: marksBook, tags: ["closed"] })]).then((outcome) => {
      requests.give(WATCH_BYTES);
      this.end(key, watch);
      for (const settle of watch.waiters) settle(outcome);
    });
    return watch;
  }

  private end(key: string, watch: Watch): void {
    if (this.byPoint.get(key) === watch) this.byPoint.delete(key);
    clearTimeout(watch.linger);
    // With no reason, each abort would build an exception and its stack.
    watch.ended.abort(null);
  }
}

/** The token is part of it, since a watch ends with its token. An event reader may stop short of a split character. */
function keyOf({ stream: { options }, live, after }: WatchPoint): string {
  return `${after}\n${live}\n${options.token}\n${options.tenant}\n${options.path}`;
}
