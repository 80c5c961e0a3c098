import { headOf, openBody, openTrustedBody, verifyBatch } from "./batch.ts";
import type { MessageOf, Wanted } from "./messages.ts";
import { type Pending, PendingRequests } from "./pending-requests.ts";
import type { Host } from "./ports.ts";
import type { LogState } from "./state.ts";
import type { Timing } from "./timing.ts";

/** `corrupt`: no holder has a good copy. `unavailable`: some did not answer in time. `dropped`: the segment is gone. */
export type Fetched =
  | { items: Uint8Array[]; reclaimedAt: number; erased?: number | undefined }
  | "corrupt"
  | "unavailable"
  | "dropped";

interface Fetch {
  segment: number;
  wanted: Wanted;
  done(result: Fetched): void;
  startedMs: number;
  tries: number;
  /** The holder whose answer is awaited. */
  asked: string | undefined;
  /** Holders that have said that they cannot serve it. */
  lacking: Set<string>;
}

/** Fetches heads, bodies or batches from a segment's holders, asking one after another until one has a good copy. */
export class Fetcher {
  private readonly host: Host;
  private readonly id: string;
  private readonly state: LogState;
  private readonly timing: Timing;
  private readonly open: typeof openBody;
  private readonly fetches: PendingRequests<Fetch>;
  /** When each holder last let a fetch time out. One that never did, or did longest ago, is asked first. */
  private readonly missedMs: Map<string, number> = new Map();

  /** With `isAlone`, storage runs in this process and has verified each body, so it is not verified again. */
  constructor(host: Host, id: string, state: LogState, timing: Timing, isAlone: boolean = false) {
    this.open = isAlone ? openTrustedBody : openBody;
    this.host = host;
    this.id = id;
    this.state = state;
    this.timing = timing;
    this.fetches = new PendingRequests(host, {
      send: (fetch) => this.ask(fetch),
      shouldGiveUp: (fetch) => state.isDropped(fetch.segment) || this.hasTimedOut(fetch),
      gaveUp: (fetch) => {
        if (state.isDropped(fetch.segment)) return fetch.done("dropped");
        this.noteMiss(fetch);
        fetch.done("unavailable");
      },
    });
    // A storage server keeps its address over a restart. Random ids keep it from taking a reply to its last run.
    this.fetches.nextId = Math.floor(host.random() * 2 ** 48);
  }

  /** Bodies are given without their checksum. Heads and whole batches are given as they are stored. */
  fetch(segment: number, wanted: Wanted, done: (result: Fetched) => void): void {
    const startedMs = this.host.monotonicMs();
    this.fetches.add({ segment, wanted, done, startedMs, tries: 0, asked: undefined, lacking: new Set() }, Infinity);
  }

  receive({ id, from, position, reclaimedAt, erased, items }: MessageOf<"fetched">): void {
    const fetch = this.fetches.get(id);
    if (fetch === undefined) return;
    this.missedMs.delete(from);
    const sound = verify(fetch, items, this.open);
    if (sound !== undefined) return this.fetches.take(id)?.done({ items: sound, reclaimedAt, erased });
    if (from === fetch.asked) fetch.asked = undefined;
    // A holder that is further along the metalog may have handed the segment over to a server that we do not know of
    // yet, so its empty answer does not count towards `corrupt`.
    if (position > this.state.position) return;
    this.host.note("debug", "fetch passed to another holder", { segment: fetch.segment, server: from });
    fetch.lacking.add(from);
    const isCorrupt = this.candidates(fetch).length === 0 && !this.state.isDropped(fetch.segment);
    if (isCorrupt) this.fetches.take(id)?.done("corrupt");
    else if (fetch.asked === undefined) this.fetches.send(fetch);
  }

  tick(): void {
    this.fetches.tick();
  }

  /** The holder that was asked last always gets its full time to answer. */
  private hasTimedOut({ startedMs, resendAtMs }: Pending<Fetch>): boolean {
    return this.host.monotonicMs() >= Math.max(resendAtMs, startedMs + this.timing.giveUpMs);
  }

  private noteMiss({ asked }: Fetch): void {
    if (asked !== undefined) this.missedMs.set(asked, this.host.monotonicMs());
  }

  private candidates(fetch: Fetch): string[] {
    const holders = this.state.segments.get(fetch.segment)?.holders ?? [];
    return holders.filter((holder) => holder !== this.id && !fetch.lacking.has(holder));
  }

  private ask(fetch: Pending<Fetch>): number {
    this.noteMiss(fetch);
    const candidates = this.candidates(fetch);
    const missed = (holder: string): number => this.missedMs.get(holder) ?? -1;
    const longestAgo = Math.min(...candidates.map(missed));
    const best = candidates.filter((holder) => missed(holder) === longestAgo);
    fetch.asked = best[Math.floor(this.host.random() * best.length)];
    const { id, segment, wanted, asked } = fetch;
    if (asked !== undefined) this.host.send(asked, { type: "fetch", from: this.id, id, segment, wanted });
    return this.timing.retryMs * Math.min(++fetch.tries, 5);
  }
}

function verify({ segment, wanted }: Fetch, items: Uint8Array[], open: typeof openBody): Uint8Array[] | undefined {
  if (wanted.kind === "bodies") {
    const bodies = wanted.parts.map(({ number }, index) => items[index] && open({ segment, number }, items[index]));
    return bodies.every((body) => body !== undefined) ? bodies : undefined;
  }
  const isSound = (item: Uint8Array, index: number): unknown => {
    const id = { segment, number: wanted.from + index };
    return wanted.kind === "heads" ? headOf(id, item) : verifyBatch(item, id);
  };
  return items.length > 0 && items.every(isSound) ? items : undefined;
}
