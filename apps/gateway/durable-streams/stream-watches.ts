/*
 * A watch is a blocking read that wakes live readers when a stream gets data or is closed. Readers at the same offset
 * share one. It lingers after they leave, so that the next long poll can reuse it.
 */
import { onAbort } from "../../../packages/primitives/abort.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";
import type { StreamHandle, StreamState } from "./stream-handle.ts";

/** A watch with no readers ends after one to two times this. The jitter spreads the work when many leave at once. */
const LINGER_MS = 1000;
/** A longer wait is cut to this, since `setTimeout` overflows on very long delays. */
const MAX_WAIT_MS = 24 * 3600 * 1000;
/** The approximate memory of one watch. */
const WATCH_BYTES = 16 * 1024;

/** The offset at which a live reader waits for more data. */
export interface WatchPoint {
  stream: StreamHandle;
  live: string | undefined;
  after: number;
}

type WatchResult = { position: number } | { error: unknown };

interface Watch {
  /** The newest state that any of its readers has loaded. */
  state: StreamState;
  waiters: Set<(outcome?: WatchResult) => void>;
  ended: AbortController;
  linger: NodeJS.Timeout | undefined;
}

export class StreamWatches {
  private readonly byPoint: Map<string, Watch> = new Map();

  /** The stream's state, if a watch waits at this point, which shows that the stream is open and has no new data. */
  stateAt(point: WatchPoint): StreamState | undefined {
    return this.byPoint.get(keyOf(point))?.state;
  }

  /**
   * Resolves with a log position at which the stream may have changed since `state`, or with `undefined` on a timeout
   * or if the client left. A new watch counts against the `requests` memory budget until it ends.
   */
  wait(point: WatchPoint, state: StreamState, waitMs: number, requests: BudgetChain): Promise<number | undefined> {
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

  private start(
    key: string,
    { options, path, marksBook }: StreamHandle,
    state: StreamState,
    requests: BudgetChain,
  ): Watch {
    const { service, token, tenant } = options;
    const watch: Watch = { state, waiters: new Set(), ended: new AbortController(), linger: undefined };
    const { position } = state;
    const request = { tenant, after: position, position, limit: 1, onlyUpToBytes: 0, waitMs: MAX_WAIT_MS };
    const read = (more: Partial<ReadRequest>): Promise<WatchResult> =>
      Promise.resolve(service.read(token, { ...request, ...more }, watch.ended.signal)).catch((error: unknown) => ({
        error,
      }));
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
    // Without a reason, each abort would build an exception with a stack trace, which is slow.
    watch.ended.abort(null);
  }
}

/**
 * The key has the token, because a watch ends when its token does. It has the mode, because an SSE reader may wait
 * before a split character, where a long poll would find data.
 */
function keyOf({ stream: { options }, live, after }: WatchPoint): string {
  return `${after}\n${live}\n${options.token}\n${options.tenant}\n${options.path}`;
}
