import { useEffect, useState } from "preact/hooks";
import { pause } from "../../../packages/primitives/abort.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import { type QueryParams } from "./api.ts";
import { useSession } from "./session.ts";

export interface Loadable<Value> {
  /** The last answer. It is kept through a failure that may be temporary. */
  value?: Value | undefined;
  error?: unknown;
}

/** Fetches a route with the session's token. The request is aborted if its answer is no longer wanted. */
export type Get = <Reply>(route: string, query?: QueryParams) => Promise<Reply>;

export const POLL_MS: number = 2000;
/** With these, a view that is costly to load keeps the server busy for a fifth of the time at most. */
const REST_FACTOR = 4;
const MAX_REST_MS = 15_000;

/** Waits `ms`, and then for as long as the tab is hidden. Resolves at once on an abort. */
export async function pauseUntilVisible(ms: number, signal: AbortSignal): Promise<void> {
  do await pause(ms, signal).catch(() => undefined);
  while (document.hidden && !signal.aborted);
}

/**
 * Calls `load` repeatedly, one call at a time, and at once after each change that the console sends. When `subject`
 * changes, it drops the old answer and starts again. A load that is slow is followed by a longer pause.
 */
export function usePolled<Value>(
  load: (get: Get) => Promise<Value>,
  subject: unknown[] = [],
  pauseMs: number = POLL_MS,
): Loadable<Value> {
  const { api } = useSession();
  const key = JSON.stringify(subject);
  const [state, setState] = useState<Loadable<Value> & { key: string }>({ key });
  const [refreshes, setRefreshes] = useState(0);
  const refresh = (): void => setRefreshes((count) => count + 1);

  async function poll(signal: AbortSignal): Promise<void> {
    for (let restMs = 0; !signal.aborted; await pauseUntilVisible(Math.max(pauseMs, restMs), signal)) {
      const startMs = performance.now();
      try {
        const value = await load((route, query) => api.get(route, signal, query));
        restMs = Math.min(REST_FACTOR * (performance.now() - startMs), MAX_REST_MS);
        if (!signal.aborted) setState({ key, value });
      } catch (error) {
        const isFinal = hasCode(error, "forbidden", "not_found");
        if (!signal.aborted) setState((old) => (old.key === key && !isFinal ? { ...old, error } : { key, error }));
      }
    }
  }

  useEffect(() => {
    const stop = new AbortController();
    api.events.addEventListener("change", refresh, { signal: stop.signal });
    void poll(stop.signal);
    return () => stop.abort();
  }, [key, refreshes]);

  const { value, error } = state.key === key ? state : {};
  return { value, error };
}
