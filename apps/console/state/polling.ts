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

export type Polled<Value> = Loadable<Value> & { refresh(): void };

/** Fetches a route with the session's token. The request is aborted if its answer is no longer wanted. */
export type Get = <Reply>(route: string, query?: QueryParams) => Promise<Reply>;

export const POLL_MS: number = 2000;

/** Waits `ms`, and then for as long as the tab is hidden. Resolves at once on an abort. */
export async function pauseUntilVisible(ms: number, signal: AbortSignal): Promise<void> {
  do await pause(ms, signal).catch(() => undefined);
  while (document.hidden && !signal.aborted);
}

/** Calls `load` repeatedly, one call at a time. When `subject` changes, it drops the old answer and starts again. */
export function usePolled<Value>(load: (get: Get) => Promise<Value>, subject: unknown[] = []): Polled<Value> {
  const { api } = useSession();
  const key = JSON.stringify(subject);
  const [state, setState] = useState<Loadable<Value> & { key: string }>({ key });
  const [refreshes, setRefreshes] = useState(0);

  async function poll(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pauseUntilVisible(POLL_MS, signal)) {
      try {
        const value = await load((route, query) => api.get(route, signal, query));
        if (!signal.aborted) setState({ key, value });
      } catch (error) {
        const isFinal = hasCode(error, "forbidden", "not_found");
        if (!signal.aborted) setState((old) => (old.key === key && !isFinal ? { ...old, error } : { key, error }));
      }
    }
  }

  useEffect(() => {
    const stop = new AbortController();
    void poll(stop.signal);
    return () => stop.abort();
  }, [key, refreshes]);

  const { value, error } = state.key === key ? state : {};
  return { value, error, refresh: () => setRefreshes((count) => count + 1) };
}
