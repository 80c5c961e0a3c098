import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Api, hasCode, path } from "./api.ts";
import { POLL_MS, type Polled, pauseUntilVisible } from "./polling.ts";
import { useSession } from "./session.ts";
import { parsePage, type TailPage, type TailRecord } from "./tail-page.ts";

export interface TailSource {
  tenant: string;
  book: string;
  /** Empty for the whole book. */
  tag: string;
}

export const TAIL_RECORDS: number = 100;
const WAIT_SECONDS = 10;
const REDRAW_MS = 400;

/**
 * A stream's newest records, newest first and with no gap between them. It reads backward from the end, so a book of
 * any rate costs a few pages a second and the view cannot fall behind.
 */
export function useTail(stream: TailSource, isPaused: boolean): Omit<Polled<TailRecord[]>, "refresh"> {
  const { api } = useSession();
  const [state, setState] = useState<{ value?: TailRecord[]; error?: unknown }>({});
  const seen = useRef<TailPage | undefined>(undefined);

  async function follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      try {
        const page = await nextPage(api, stream, seen.current?.position, signal);
        const older = page.more ? [] : (seen.current?.records ?? []);
        seen.current = { ...page, records: [...page.records, ...older].slice(0, TAIL_RECORDS) };
        setState({ value: seen.current.records });
        await pauseUntilVisible(REDRAW_MS, signal);
      } catch (error) {
        if (signal.aborted) return;
        // Starting afresh after any failure also covers a book that was deleted or restored meanwhile.
        seen.current = undefined;
        setState(({ value }) => ({ value: hasCode(error, "not_found") ? undefined : value, error }));
        await pauseUntilVisible(POLL_MS, signal);
      }
    }
  }

  // Not a later effect, or records could still come in after "paused" is shown.
  useLayoutEffect(() => {
    const stop = new AbortController();
    if (!isPaused) void follow(stop.signal);
    return () => stop.abort();
  }, [isPaused]);

  return { value: state.value, error: state.error };
}

async function nextPage(
  api: Api,
  stream: TailSource,
  after: number | undefined,
  signal: AbortSignal,
): Promise<TailPage> {
  const route = path`tenants/${stream.tenant}/books/${stream.book}/records`;
  const query = { tag: stream.tag, after, onTrimmed: "skip" };
  if (after !== undefined) await api.getBytes(route, signal, { ...query, limit: 1, wait: WAIT_SECONDS });
  return parsePage(await api.getBytes(route, signal, { ...query, limit: TAIL_RECORDS, direction: "backward" }));
}
