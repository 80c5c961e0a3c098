import { useEffect, useState } from "preact/hooks";
import { pause } from "../../../packages/primitives/abort.ts";
import { hasCode } from "./api.ts";

export interface Polled<Value> {
  /** The last answer. It outlives a failure that may pass. */
  value: Value | undefined;
  error: unknown;
  refresh(): void;
}

export const POLL_MS: number = 2000;

/** Resolves after the pause, once the tab is in sight, or as soon as the signal aborts. */
export async function pauseUntilVisible(ms: number, signal: AbortSignal): Promise<void> {
  do await pause(ms, signal).catch(() => undefined);
  while (document.hidden && !signal.aborted);
}

/** Asks again and again, one request at a time. `subject` is what it asks about: no answer is shown for another. */
export function usePolled<Value>(
  load: (signal: AbortSignal) => Promise<Value>,
  subject: unknown[] = [],
): Polled<Value> {
  const key = JSON.stringify(subject);
  const [state, setState] = useState<{ key: string; value?: Value; error?: unknown }>({ key });
  const [refreshes, setRefreshes] = useState(0);

  async function poll(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pauseUntilVisible(POLL_MS, signal)) {
      try {
        const value = await load(signal);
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
