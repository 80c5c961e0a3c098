import { headOf, openBody, openTrustedBody } from "./batch.ts";
import type { MessageOf, Wanted } from "./messages.ts";
import type { Host } from "./ports.ts";
import type { LogState } from "./state.ts";
import type { Timing } from "./timing.ts";

/** `corrupt`: every holder answered, and none has a good copy. `unavailable`: some did not answer in time. */
export type Fetched = { items: Uint8Array[]; reclaimedAt: number } | "corrupt" | "unavailable" | "dropped";

interface Fetch {
  id: number;
  segment: number;
  wanted: Wanted;
  done(result: Fetched): void;
  startedMs: number;
  tries: number;
  /** The holder whose answer is awaited. */
  asked: string | undefined;
  retryAtMs: number;
  /** Holders that have said that they cannot serve it. */
  lacking: Set<string>;
}

/** Gets heads, bodies or batches from whichever holder of a segment has them sound. */
export class Fetcher {
  private readonly host: Host;
  private readonly id: string;
  private readonly state: LogState;
  private readonly timing: Timing;
  private readonly open: typeof openBody;
  private readonly fetches: Map<number, Fetch> = new Map();
  /** When each holder last let a fetch time out. The longest ago is asked first. */
  private readonly missedMs: Map<string, number> = new Map();
  private nextId: number;

  /** `isAlone` if storage is in this process. It verifies what it serves, and nothing can damage that on the way. */
  constructor(host: Host, id: string, state: LogState, timing: Timing, isAlone: boolean = false) {
    this.open = isAlone ? openTrustedBody : openBody;
    this.host = host;
    this.id = id;
    this.state = state;
    this.timing = timing;
    // A storage server keeps its id over a restart, and must not take an answer meant for its last run.
    this.nextId = Math.floor(host.random() * 2 ** 48);
  }

  /** Bodies come without their checksum; heads and batches as stored. */
  fetch(segment: number, wanted: Wanted, done: (result: Fetched) => void): void {
    const progress = { startedMs: this.host.monotonicMs(), tries: 0, asked: undefined, retryAtMs: 0 };
    const fetch: Fetch = { id: this.nextId++, segment, wanted, done, lacking: new Set(), ...progress };
    this.fetches.set(fetch.id, fetch);
    this.ask(fetch);
  }

  receive({ id, from, position, reclaimedAt, items }: MessageOf<"fetched">): void {
    const fetch = this.fetches.get(id);
    if (fetch === undefined) return;
    this.missedMs.delete(from);
    const sound = verify(fetch, items, this.open);
    if (sound !== undefined) return this.finish(fetch, { items: sound, reclaimedAt });
    if (from === fetch.asked) fetch.asked = undefined;
    // A server that is ahead of us may have handed the segment to one that we do not know of yet.
    if (position > this.state.position) return;
    this.host.note("debug", "fetch passed to another holder", { segment: fetch.segment, server: from });
    fetch.lacking.add(from);
    if (this.candidates(fetch).length === 0 && !this.isDropped(fetch)) this.finish(fetch, "corrupt");
    else if (fetch.asked === undefined) this.ask(fetch);
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    for (const fetch of this.fetches.values()) {
      if (this.isDropped(fetch)) this.finish(fetch, "dropped");
      if (nowMs < fetch.retryAtMs || this.isDropped(fetch)) continue;
      if (fetch.asked !== undefined) this.missedMs.set(fetch.asked, nowMs);
      if (nowMs - fetch.startedMs >= this.timing.giveUpMs) this.finish(fetch, "unavailable");
      else this.ask(fetch);
    }
  }

  private isDropped({ segment }: Fetch): boolean {
    return segment < this.state.nextSegment && !this.state.segments.has(segment);
  }

  private candidates(fetch: Fetch): string[] {
    const holders = this.state.segments.get(fetch.segment)?.holders ?? [];
    return holders.filter((holder) => holder !== this.id && !fetch.lacking.has(holder));
  }

  private ask(fetch: Fetch): void {
    const candidates = this.candidates(fetch);
    const missed = (holder: string): number => this.missedMs.get(holder) ?? -1;
    const longestAgo = Math.min(...candidates.map(missed));
    const best = candidates.filter((holder) => missed(holder) === longestAgo);
    fetch.asked = best[Math.floor(this.host.random() * best.length)];
    fetch.retryAtMs = this.host.monotonicMs() + this.timing.retryMs * Math.min(++fetch.tries, 5);
    if (fetch.asked === undefined) return;
    const { id, segment, wanted } = fetch;
    this.host.send(fetch.asked, { type: "fetch", from: this.id, id, segment, wanted });
  }

  private finish(fetch: Fetch, result: Fetched): void {
    this.fetches.delete(fetch.id);
    fetch.done(result);
  }
}

function verify({ segment, wanted }: Fetch, items: Uint8Array[], open: typeof openBody): Uint8Array[] | undefined {
  if (wanted.kind === "bodies") {
    const bodies = wanted.parts.map(({ number }, index) => items[index] && open({ segment, number }, items[index]));
    return bodies.every((body) => body !== undefined) ? bodies : undefined;
  }
  const isSound = (item: Uint8Array, index: number): boolean => {
    const head = headOf({ segment, number: wanted.from + index }, item);
    return head !== undefined && (wanted.kind === "heads" || !!openBody(head, item.subarray(head.headBytes)));
  };
  return items.length > 0 && items.every(isSound) ? items : undefined;
}
