import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasCode } from "../../../packages/wire/errors.ts";
import { type Api, path } from "./api.ts";
import { type Loadable, pauseUntilVisible, POLL_MS } from "./polling.ts";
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
 * A book's newest records, newest first and without gaps. It reads backward from the end, so it fetches only a few
 * pages a second however fast the book grows, and never falls behind.
 */
export function useTail(source: TailSource, isPaused: boolean): Loadable<TailRecord[]> {
  const { api } = useSession();
  const [state, setState] = useState<Loadable<TailRecord[]>>({});
  const seen = useRef<TailPage | undefined>(undefined);

  async function follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      try {
        const page = await nextPage(api, source, seen.current?.position, signal);
        const older = page.more ? [] : (seen.current?.records ?? []);
        seen.current = { ...page, records: [...page.records, ...older].slice(0, TAIL_RECORDS) };
        setState({ value: seen.current.records });
        await pauseUntilVisible(REDRAW_MS, signal);
      } catch (error) {
        if (signal.aborted) return;
        // Starting again after any failure also handles a book that was deleted or restored meanwhile.
        seen.current = undefined;
        setState(({ value }) => ({ value: hasCode(error, "not_found") ? undefined : value, error }));
        await pauseUntilVisible(POLL_MS, signal);
      }
    }
  }

  // A layout effect runs before the paint. With `useEffect`, records could still arrive after "paused" is shown.
  useLayoutEffect(() => {
    const stop = new AbortController();
    if (!isPaused) void follow(stop.signal);
    return () => stop.abort();
  }, [isPaused]);

  return state;
}

async function nextPage(api: Api, of: TailSource, after: number | undefined, signal: AbortSignal): Promise<TailPage> {
  const route = path`tenants/${of.tenant}/books/${of.book}/records`;
  const query = { tag: of.tag, after, onTrimmed: "skip" };
  if (after !== undefined) await api.getBytes(route, signal, { ...query, limit: 1, wait: WAIT_SECONDS });
  return parsePage(await api.getBytes(route, signal, { ...query, limit: TAIL_RECORDS, direction: "backward" }));
}
