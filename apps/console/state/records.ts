/** Loads a screenful of a book's records, and keeps it true as the book changes. */
import { useLayoutEffect, useState } from "preact/hooks";
import { pause } from "../../../packages/primitives/abort.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import { type Api, path, type QueryParams } from "./api.ts";
import { type Loadable, pauseUntilVisible, POLL_MS } from "./polling.ts";
import { parsePage, type RecordPage } from "./record-page.ts";
import { useSession } from "./session.ts";

export interface Reading {
  tenant: string;
  book: string;
  /** Either is empty for any record. */
  tag: string;
  key: string;
  /** Where it starts. With none it reads backward from the end, and follows. */
  start: Start | undefined;
}

/** `before` and `until` read backward, and the others forward. Seqs are excluded, and times included. */
export type Start = { before: number } | { after: number } | { since: string } | { until: string };

/** Its records are in the order of the read. `more` and `cursor` are about those beyond the last. */
export interface Screenful extends RecordPage {
  /** The seq past which it starts, in the direction of the read. Absent at the book's end, and at a time. */
  from: number | undefined;
  isBackward: boolean;
}

/** `isHeld` says that the tenant's read quota is making it wait. */
export type Screen = Loadable<Screenful> & { isHeld?: boolean };

const SCREEN_RECORDS = 100;
const PREVIEW_BYTES = 1024;

/** A screenful ends early, with `more`, once it has taken this much, since its reads count as the tenant's. */
const MOST = { bytes: 8 * 1024 * 1024, pages: 16, heldMs: 3000 };
/** Only reading again shows that an erase or a tag's trim has taken a record. These limits keep that cheap for the tenant. */
const REREAD = { leastMs: 5000, bytesPerMs: 4, timesItsDuration: 10 };
const WAIT_SECONDS = 5;
const REDRAW_MS = 400;

/** `createdAt` tells the book from an earlier one of its name. */
export function useRecords(reading: Reading, createdAt: string, isPaused: boolean): Screen {
  const { api } = useSession();
  const subject = JSON.stringify([reading, createdAt]);
  const [state, setState] = useState<Screen & { subject?: string }>({});
  const [changes, setChanges] = useState(0);

  async function keep(signal: AbortSignal): Promise<void> {
    const showBeside = (news: Screen): void =>
      setState((old) => ({ subject, value: old.subject === subject ? old.value : undefined, ...news }));
    const reader = new ScreenReader(api, reading, signal, () => showBeside({ isHeld: true }));
    while (!signal.aborted) {
      try {
        const value = await reader.next();
        signal.throwIfAborted();
        setState((old) => (old.value === value && !old.isHeld ? old : { subject, value }));
        await pauseUntilVisible(REDRAW_MS, signal);
      } catch (error) {
        if (signal.aborted) return;
        showBeside({ error });
        await pauseUntilVisible(POLL_MS, signal);
      }
    }
  }

  // A layout effect runs before the paint. With `useEffect`, records could still arrive after "paused" is shown.
  useLayoutEffect(() => {
    const stop = new AbortController();
    api.events.addEventListener("change", () => setChanges(changes + 1), { signal: stop.signal });
    if (!isPaused) void keep(stop.signal);
    return () => stop.abort();
  }, [subject, isPaused, changes]);

  return state.subject === subject ? state : {};
}

class ScreenReader {
  private readonly api: Api;
  private readonly reading: Reading;
  private readonly signal: AbortSignal;
  private readonly onHeld: () => void;
  private shown: Screenful | undefined;
  private rereadAtMs: number = 0;
  /** What the screenful that is being read has taken so far. */
  private taken: typeof MOST = { bytes: 0, pages: 0, heldMs: 0 };

  constructor(api: Api, reading: Reading, signal: AbortSignal, onHeld: () => void) {
    this.api = api;
    this.reading = reading;
    this.signal = signal;
    this.onHeld = onHeld;
  }

  /** What to show next. After a failure it starts afresh, which also handles a book that was restored meanwhile. */
  async next(): Promise<Screenful> {
    const { shown } = this;
    this.shown = undefined;
    const isDue = performance.now() >= this.rereadAtMs && shown?.records.length !== 0;
    if (shown === undefined || isDue) return (this.shown = await this.readAfresh());
    return (this.shown = this.reading.start === undefined ? await this.extend(shown) : shown);
  }

  private async readAfresh(): Promise<Screenful> {
    const startMs = performance.now();
    const screenful = await this.fill(await this.resolve(this.reading.start));
    const endMs = performance.now();
    const restMs = Math.max(this.taken.bytes / REREAD.bytesPerMs, (endMs - startMs) * REREAD.timesItsDuration);
    this.rereadAtMs = endMs + Math.max(REREAD.leastMs, restMs);
    return screenful;
  }

  /** A read can only start at a time going forward, so going backward it starts before the first later record. */
  private async resolve(start: Start | undefined): Promise<Range> {
    if (start === undefined) return { direction: "backward" };
    if ("before" in start) return { direction: "backward", ...start };
    if (!("until" in start)) return { direction: "forward", ...start };
    const since = new Date(Date.parse(start.until) + 1).toISOString();
    const { records, position } = await this.read({ since, limit: 1, tag: undefined, key: undefined });
    return { direction: "backward", before: records[0]?.seq ?? position + 1 };
  }

  /** Waits for new records. It reads backward from the end, so it never falls behind, however fast the book grows. */
  private async extend(shown: Screenful): Promise<Screenful> {
    const poll = await this.read({ after: shown.position, limit: 1, wait: WAIT_SECONDS });
    if (poll.records.length === 0 && !poll.more) return { ...shown, position: poll.position };
    const fresh = await this.fill({ direction: "backward", after: shown.position });
    if (fresh.more) return fresh;
    const records = [...fresh.records, ...shown.records];
    const last = records.length > SCREEN_RECORDS ? records[SCREEN_RECORDS - 1] : undefined;
    const rest = last === undefined ? shown : { ...shown, more: true, cursor: last.seq };
    return { ...rest, records: records.slice(0, SCREEN_RECORDS), position: fresh.position };
  }

  /** A page may be cut short by its size, the read quota or the search for a key, so a screenful can take several. */
  private async fill(range: Range): Promise<Screenful> {
    const isBackward = range.direction === "backward";
    const side = isBackward ? "before" : "after";
    const taken = (this.taken = { bytes: 0, pages: 0, heldMs: 0 });
    let found = await this.read({ ...range, limit: SCREEN_RECORDS });
    while (
      found.more &&
      found.records.length < SCREEN_RECORDS &&
      taken.bytes < MOST.bytes &&
      taken.pages < MOST.pages
    ) {
      const query = { ...range, [side]: found.cursor, limit: SCREEN_RECORDS - found.records.length };
      const page = await this.read(query, MOST.heldMs - taken.heldMs).catch((error: unknown) => {
        if (!hasCode(error, "quota_exceeded")) throw error;
      });
      if (page === undefined) break;
      found = { ...page, records: [...found.records, ...page.records], position: found.position };
    }
    return { ...found, from: range[side], isBackward };
  }

  /** Waits for the tenant's read quota, unless that takes longer than `patienceMs`. */
  private async read(query: QueryParams, patienceMs: number = Infinity): Promise<RecordPage> {
    const { tenant, book, tag, key } = this.reading;
    const route = path`tenants/${tenant}/books/${book}/records`;
    try {
      const body = await this.api.getBytes(route, this.signal, { tag, key, onTrimmed: "skip", ...query });
      this.taken.pages++;
      this.taken.bytes += body.length;
      return parsePage(body, PREVIEW_BYTES);
    } catch (error) {
      const waitMs = hasCode(error, "quota_exceeded") ? error.details.retryAfterMs : undefined;
      if (waitMs === undefined || waitMs > patienceMs) throw error;
      this.onHeld();
      this.taken.heldMs += waitMs;
      // The quota may be raised meanwhile.
      await pause(Math.min(waitMs, POLL_MS), this.signal);
      return this.read(query, patienceMs - waitMs);
    }
  }
}

type Range = { direction: "forward" | "backward"; after?: number; before?: number; since?: string };
