import type { BatchHead } from "../../log/batch.ts";
import type { Host } from "../../log/ports.ts";
import { LogState } from "../../log/state.ts";
import { ByteReader, NO_BYTES, textOf } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { Catalog, noFacts, SYSTEM_TENANT } from "./catalog.ts";
import { applyCommand, type Effect } from "./commands.ts";
import { APPENDS, CHUNK, COMMAND, DecodedAppends, IMPORT, nextFrame } from "./frame-header.ts";
import { isForgotten, type Judgement, judgeFrame } from "./judge.ts";
import { LastRecordCache } from "./last-record-cache.ts";
import { captureManifest, decodeManifest, MANIFEST_KEY } from "./manifest.ts";
import { Places } from "./places.ts";
import { NO_KEY } from "./postings/posting.ts";
import { Postings } from "./postings/postings.ts";
import { MAX_ID, streamKey, WHOLE_TENANT } from "./store/keys.ts";
import type { IndexStore } from "./store/store.ts";
import { TagCounts } from "./tag-counts.ts";
import { TrimmedBytes } from "./trimmed-bytes.ts";
import { addDeadBytes } from "./usage.ts";
import { hashWith } from "./verdict-hash.ts";

/** What the index decided about one frame. A problem is about all of it. */
export type Decision = { judgement: Judgement } | { effect: Effect } | { problem: Problem };

/** When what is held in memory is worth writing. They also bound what a restart replays. */
export interface FlushLimits {
  postings: number;
  streams: number;
  rows: number;
  /** Metalog entries, or batches. */
  steps: number;
  ageMs: number;
}

export const FLUSH_LIMITS: FlushLimits = {
  postings: 1_000_000,
  streams: 150_000,
  rows: 20_000,
  steps: 20_000,
  ageMs: 10_000,
};

/** No entry ages producers by more than this, so that a clock that leaps ahead cannot forget one that is retrying. */
const MAX_STEADY_STEP_MS = 3_600_000;
/** A forward step of the clock by more than this is not believed until the admin confirms it. */
export const LEAP_MS: number = 31 * 24 * 3_600_000;
const FLUSH_ROW_BYTES = 8 * 1024 * 1024;
const PRODUCERS_SWEPT_A_FLUSH = 16;
const MALFORMED: Decision = { problem: { code: "invalid", message: "the frame's header is malformed" } };

/** Fully rewritten for each frame, and folding never waits, so all indexes can share one. */
const decoded = new DecodedAppends();

/** The fold of one log's ordered headers. What it decides depends on nothing but those and the cuts' times. */
export class LogIndex {
  /** The metalog up to the entry being folded. Whoever feeds the index moves it on. */
  readonly state: LogState;
  readonly catalog: Catalog;
  readonly postings: Postings;
  readonly lastRecords: LastRecordCache = new LastRecordCache();
  readonly places: Places;
  readonly trimmedBytes: TrimmedBytes;
  readonly tagCounts: TagCounts;
  /** The last seq folded. */
  position: number;
  /** Log time without its leaps. */
  steadyTime: number;
  /** A rolling hash of all verdicts, by which indexes check that they agree. */
  verdictHash: number;
  /** Told of streams that may have changed, and with no stream of a tenant whose rights or books may have. */
  touch: (tenant: number, stream?: string) => void = () => {};
  isWatched: (tenant: number) => boolean = () => true;
  /** The position from which the last purge worked, and the last erasure that the store has been rewritten for. */
  purgedAt: number;
  erasedAt: number;
  isFlushing: boolean = false;
  /** The metalog position of the last flush begun. */
  flushedPosition: number;
  private readonly host: Host;
  private readonly store: IndexStore;
  private readonly limits: FlushLimits;
  private time: number;

  private flushedMs: number;
  /** Flushes begun, ended, and owed. */
  private readonly flushes = { begun: 0, ended: 0, demanded: 0 };
  private sweptTo: string = "";

  constructor(host: Host, store: IndexStore, limits: FlushLimits = FLUSH_LIMITS) {
    const stored = store.get(MANIFEST_KEY);
    const manifest = stored && decodeManifest(stored);
    this.host = host;
    this.store = store;
    this.limits = limits;
    this.state = manifest?.state ?? new LogState();
    this.catalog = new Catalog(store, manifest?.facts ?? noFacts());
    this.postings = new Postings(host, store, manifest?.runs ?? []);
    this.places = new Places(store);
    this.trimmedBytes = new TrimmedBytes(host, this.catalog, this.postings);
    this.tagCounts = new TagCounts({ host, catalog: this.catalog, postings: this.postings });
    this.position = this.state.seq;
    this.time = this.state.time;
    this.steadyTime = manifest?.steadyTime ?? 0;
    this.verdictHash = manifest?.verdictHash ?? 0;
    this.purgedAt = manifest?.purgedAt ?? 0;
    this.erasedAt = manifest?.erasedAt ?? 0;
    this.flushedPosition = this.state.position;
    this.flushedMs = host.monotonicMs();
  }

  /** Changes whenever enough more may have died to be worth looking for. */
  get deathsVersion(): number {
    return this.catalog.facts.reclaimableAt + (this.state.checkpoints.at(-1)?.namedAt ?? 0);
  }

  /** To be called for each entry, before its batches are folded. */
  beginEntry(time: number): void {
    if (this.position > 0 && time - this.time > LEAP_MS)
      this.catalog.facts.leaps.push({ from: this.time, to: time, isIgnored: false });
    this.steadyTime += Math.min(time - this.time, MAX_STEADY_STEP_MS);
    this.time = time;
  }

  /** Gives the batch the next seqs, and returns a decision for each of its frames. */
  fold({ segment, number, slots, bodyBytes, header }: BatchHead): Decision[] {
    const end = this.position + slots;
    const sizes = { slots, headerBytes: header.length, bodyBytes };
    const place = { first: this.position + 1, time: this.time, segment, number, ...sizes };
    const tenants = new Set<number>();
    const recordsBefore = this.postings.fresh.records;
    let commands = 0;
    const decisions: Decision[] = [];
    const reader = new ByteReader(header);
    for (let frame = nextFrame(reader); frame && frame.slots <= end - this.position; frame = nextFrame(reader)) {
      const decision = this.decide(frame.tenant, frame.slots, frame.content);
      decisions.push(decision);
      if ("judgement" in decision) tenants.add(frame.tenant);
      else if ("effect" in decision) commands++;
      this.position += frame.slots;
      this.verdictHash = hashWith(this.verdictHash, this.position, decision);
    }
    this.position = end;
    this.places.add({ ...place, tenants: [...tenants] });
    if (this.postings.fresh.records - recordsBefore + commands < slots) {
      this.catalog.facts.diedAt = end;
      addDeadBytes(this.catalog, bodyBytes);
    }
    return decisions;
  }

  /** Whether folding should wait for the flush under way, to keep memory bounded. */
  get isOverfull(): boolean {
    return this.isFlushing && this.fullness() >= 1.5;
  }

  /** Whether background work should wait for a flush before it changes more rows. */
  get isFull(): boolean {
    return this.rowFullness() >= 1;
  }

  /** Asks for a flush at the next chance. Returns the way to tell when all that the index has now is stored. */
  demandFlush(): () => boolean {
    const wanted = (this.flushes.demanded = this.flushes.begun + 1);
    return () => this.flushes.ended >= wanted;
  }

  /** Only between entries. `force` flushes whatever there is. Says whether a flush is under way. */
  flushIfDue(force: boolean = false): boolean {
    const isDemanded = this.flushes.demanded > this.flushes.begun;
    // A start can redo what background work did, so a stop does not wait for its rows.
    const hasRows = !force && this.rowFullness() > 0;
    const hasMoved = this.state.position > this.flushedPosition;
    const isStale = isDemanded || hasMoved || hasRows || this.postings.hasRetiredRuns;
    if (this.isFlushing || !isStale) return this.isFlushing;
    // The first flush comes at once, because it is what ties the directory to its cluster.
    const isOld = this.flushedPosition === 0 || this.host.monotonicMs() - this.flushedMs >= this.limits.ageMs;
    if (force || isDemanded || isOld || this.fullness() >= 1) this.flush();
    return this.isFlushing;
  }

  private decide(tenant: number, slots: number, content: ByteReader): Decision {
    const { catalog, postings, lastRecords: ends, trimmedBytes, tagCounts, time, steadyTime } = this;
    if (content.done || tenant > MAX_ID) return MALFORMED;
    const kind = content.u8();
    if (kind === COMMAND && slots === 1) {
      const effect = applyCommand(
        { catalog, postings, trimmedBytes, tagCounts, tenant, seq: this.position + 1, time },
        textOf(content.rest()),
      );
      // Nobody can be waiting on what was only just made.
      if (effect.created === undefined && effect.token === undefined) this.touch(tenant);
      return { effect };
    }
    try {
      if (kind === CHUNK && slots === 1 && tenant === SYSTEM_TENANT) return this.takeChunk(content.varint());
      if (kind !== APPENDS && kind !== IMPORT) return MALFORMED;
      decoded.decode(content, slots, kind);
    } catch {
      return MALFORMED;
    }
    const touch = (stream: string): void => this.touch(tenant, stream);
    const isWatched = this.isWatched(tenant);
    const result = judgeFrame(
      { catalog, postings, ends, tagCounts, tenant, first: this.position + 1, time, steadyTime, isWatched, touch },
      decoded,
    );
    return "code" in result ? { problem: result } : { judgement: result };
  }

  /** Posted like a record, so that a survey of its batch finds it. */
  private takeChunk(size: number): Decision {
    const first = this.position + 1;
    this.postings.fresh.add(first, Math.min(size, 2 ** 30), NO_KEY, WHOLE_TENANT);
    this.postings.fresh.post(streamKey(SYSTEM_TENANT, WHOLE_TENANT), "");
    return { judgement: { outcome: "judged", first, time: this.time, refusals: NO_BYTES } };
  }

  private fullness(): number {
    const { limits } = this;
    const { fresh } = this.postings;
    const steps = Math.max(this.places.unflushed, this.state.position - this.flushedPosition);
    return Math.max(
      fresh.postings / limits.postings,
      fresh.streamCount / limits.streams,
      this.rowFullness(),
      steps / limits.steps,
    );
  }

  private rowFullness(): number {
    let [rows, bytes] = [0, 0];
    for (const table of this.catalog.tables) {
      rows += table.unflushed;
      bytes += table.unflushedBytes;
    }
    return Math.max(rows / this.limits.rows, bytes / FLUSH_ROW_BYTES);
  }

  private flush(): void {
    const { state, catalog, places, steadyTime, verdictHash, purgedAt, erasedAt } = this;
    this.flushes.begun++;
    this.isFlushing = true;
    this.flushedPosition = this.state.position;
    this.sweepProducers();
    const manifest = captureManifest({ state, facts: catalog.facts, steadyTime, verdictHash, purgedAt, erasedAt });
    const parts = [...catalog.tables, places];
    const writes = parts.flatMap((part) => part.freeze());
    this.postings.flush((runs, recorded) => {
      writes.push([MANIFEST_KEY, manifest(runs)]);
      this.store.write(writes, () => {
        for (const part of parts) part.thaw();
        this.isFlushing = false;
        this.flushes.ended++;
        this.flushedMs = this.host.monotonicMs();
        recorded();
      });
    });
  }

  /** Forgotten producers already count as absent, so when their rows go changes no verdict. */
  private sweepProducers(): void {
    const { producers } = this.catalog;
    const forgotten: string[] = [];
    // In step with what is added, so that sweeping keeps up at any rate and idle producers cost nothing.
    let left = PRODUCERS_SWEPT_A_FLUSH + 2 * producers.unflushed;
    producers.scan("", this.sweptTo, (key, producer) => {
      if (isForgotten(producer, this.steadyTime)) forgotten.push(key);
      this.sweptTo = key;
      return --left > 0;
    });
    if (left > 0) this.sweptTo = "";
    for (const key of forgotten) producers.set(key, undefined);
  }
}
