import type { BatchHead } from "../../log/batch.ts";
import type { Change } from "../../log/entry.ts";
import type { Host } from "../../log/ports.ts";
import { LogState } from "../../log/state.ts";
import { ByteReader, NO_BYTES, textOf } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { applyCommand } from "./apply-command.ts";
import { recordEvent } from "./audit.ts";
import { Catalog, noFacts, SYSTEM_TENANT } from "./catalog.ts";
import type { Effect } from "./commands.ts";
import type { FoldContext } from "./fold-context.ts";
import { APPENDS, AUDITED, CHUNK, COMMAND, DecodedAppends, IMPORT, nextFrame } from "./frame-header.ts";
import { isForgotten, type Judgement, judgeFrame } from "./judge.ts";
import { LastRecordCache } from "./last-record-cache.ts";
import { captureManifest, decodeManifest, MANIFEST_KEY } from "./manifest.ts";
import { Places } from "./places.ts";
import { NO_KEY } from "./postings/posting.ts";
import { Postings } from "./postings/postings.ts";
import { idOfKey, MAX_ID, WHOLE_TENANT } from "./store/keys.ts";
import type { IndexStore } from "./store/store.ts";
import { TagCounts } from "./tag-counts.ts";
import { TrimmedBytes } from "./trimmed-bytes.ts";
import { addDeadBytes } from "./usage.ts";
import { hashWith } from "./verdict-hash.ts";

/** What the index decided about one frame: its appends' verdicts, a command's effect, or a refusal of all of it. */
export type Decision = { judgement: Judgement } | { effect: Effect } | { problem: Problem };

/** The index is flushed to its store when any of these is reached. They also bound what a restart must replay. */
export interface FlushLimits {
  postings: number;
  streams: number;
  rows: number;
  /** Metalog entries or batches, whichever are more. */
  steps: number;
  ageMs: number;
}

export const FLUSH_LIMITS: FlushLimits = {
  postings: 1_000_000,
  streams: 400_000,
  rows: 20_000,
  steps: 20_000,
  ageMs: 10_000,
};

/** One entry adds at most this to steady time, so a clock that jumps cannot expire a producer that is retrying. */
const MAX_STEADY_STEP_MS = 3_600_000;
/** A forward step of the clock by more than this is not believed until the admin confirms it. */
export const LEAP_MS: number = 31 * 24 * 3_600_000;
const FLUSH_ROW_BYTES = 8 * 1024 * 1024;
const PRODUCERS_SWEPT_A_FLUSH = 16;
const MALFORMED: Decision = { problem: { code: "invalid", message: "the frame's header is malformed" } };

/** One decoder serves all indexes, since each frame overwrites it and folding a frame is synchronous. */
const decoded = new DecodedAppends();

/**
 * The index of one physical log. It is a fold: it takes the headers of batches in the log's order, judges each frame,
 * and records the result in the catalog, the postings and the places. Its verdicts depend only on those headers and on
 * the times of the cuts, so every gateway reaches the same ones, and a replay reaches them again.
 */
export class LogIndex {
  /** The metalog's state, including the entry that is being folded. The `Indexer` advances it. */
  readonly state: LogState;
  readonly catalog: Catalog;
  readonly postings: Postings;
  readonly lastRecords: LastRecordCache = new LastRecordCache();
  readonly places: Places;
  readonly trimmedBytes: TrimmedBytes;
  readonly tagCounts: TagCounts;
  /** The last seq folded. */
  position: number;
  /** Log time, with each entry's step capped at `MAX_STEADY_STEP_MS`. Producers expire by it. */
  steadyTime: number;
  /** How many commands this run of the index has applied. */
  commands: number = 0;
  /** A rolling hash of all verdicts, by which indexes check that they agree. */
  verdictHash: number;
  /** Called for each stream that may have grown, and with no stream if a tenant's rights or books may have changed. */
  touch: (tenant: number, stream?: string) => void = () => {};
  /** Whether any reader waits on the tenant, or on a stream. If none does, the fold skips the calls of `touch`. */
  isWatched: (tenant: number, stream?: string) => boolean = () => true;
  /** The position at which the last purge began, and the seq of the last erasure that the store was rewritten for. */
  purgedAt: number;
  erasedAt: number;
  /** The metalog position at which the latest flush began. */
  flushedPosition: number;
  private readonly host: Host;
  private readonly store: IndexStore;
  private readonly limits: FlushLimits;
  private time: number;
  private flushedMs: number;
  /** How many flushes have begun and ended, and how many must begin to satisfy `demandFlush`. */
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
    this.postings.erasedSeqs = (stream, after) => this.catalog.erasedSeqs(idOfKey(stream, 0), after);
    this.places = new Places(store);
    const counting = { host, catalog: this.catalog, postings: this.postings };
    this.trimmedBytes = new TrimmedBytes(counting);
    this.tagCounts = new TagCounts(counting);
    this.position = this.state.seq;
    this.time = this.state.time;
    this.steadyTime = manifest?.steadyTime ?? 0;
    this.verdictHash = manifest?.verdictHash ?? 0;
    this.purgedAt = manifest?.purgedAt ?? 0;
    this.erasedAt = manifest?.erasedAt ?? 0;
    this.flushedPosition = this.state.position;
    this.flushedMs = host.monotonicMs();
  }

  /** Changes when enough records have died, or a checkpoint was taken, for storage to look for space to reclaim. */
  get deathsVersion(): number {
    return this.catalog.facts.reclaimableAt + (this.state.checkpoints.at(-1)?.namedAt ?? 0);
  }

  /** To be called for each entry, before its batches are folded. */
  beginEntry(time: number, changes: readonly Change[] = []): void {
    if (this.position > 0 && time - this.time > LEAP_MS)
      this.catalog.facts.leaps.push({ from: this.time, to: time, isIgnored: false });
    this.steadyTime += Math.min(time - this.time, MAX_STEADY_STEP_MS);
    this.time = time;
    const { catalog } = this;
    for (const change of changes) {
      if (change.type === "restore") {
        catalog.facts.tokensSuspendedAt = change.suspendsTokens ? time : undefined;
        // The other logs' copies are then out of date.
        if (this.state.log === 0) catalog.facts.serviceTokensAt = change.seq;
      }
      if (change.type !== "audit" || change.origin === catalog.facts.auditOrigin) continue;
      catalog.facts.auditOrigin = change.origin;
      recordEvent(catalog, time, catalog.tenant(change.tenant ?? SYSTEM_TENANT), JSON.stringify(change.note));
    }
  }

  /** Gives the batch the next seqs, and returns a decision for each of its frames. */
  fold({ segment, number, slots, bodyBytes, header }: BatchHead): Decision[] {
    const end = this.position + slots;
    const first = this.position + 1;
    const tenants = new Set<number>();
    const recordsBefore = this.postings.fresh.records;
    const commandsBefore = this.commands;
    const decisions: Decision[] = [];
    const reader = new ByteReader(header);
    for (let frame = nextFrame(reader); frame && frame.slots <= end - this.position; frame = nextFrame(reader)) {
      const decision = this.decide(frame.tenant, frame.slots, frame.content);
      decisions.push(decision);
      // The system is listed only for a checkpoint's chunks.
      if (frame.tenant === SYSTEM_TENANT ? "judgement" in decision : frame.tenant <= MAX_ID) tenants.add(frame.tenant);
      if ("effect" in decision) this.commands++;
      this.position += frame.slots;
      this.verdictHash = hashWith(this.verdictHash, this.position, decision);
    }
    this.position = end;
    const { time } = this;
    this.places.add({
      first,
      time,
      segment,
      number,
      slots,
      headerBytes: header.length,
      bodyBytes,
      tenants: [...tenants],
    });
    // A slot that got neither a posting nor a command was refused, so storage can reclaim it.
    if (this.postings.fresh.records - recordsBefore + this.commands - commandsBefore < slots) {
      this.catalog.facts.diedAt = end;
      this.catalog.facts.erasures.waiting.trimmedSince ??= time;
      addDeadBytes(this.catalog, bodyBytes);
    }
    return decisions;
  }

  get isFlushing(): boolean {
    return this.flushes.begun > this.flushes.ended;
  }

  /** Whether the fold should wait for the running flush to end, which keeps memory bounded. */
  get isOverfull(): boolean {
    return this.isFlushing && this.fullness() >= 1.5;
  }

  /** Whether background work should wait for a flush before it changes more rows. */
  get isFull(): boolean {
    return this.rowFullness() >= 1;
  }

  /** Asks for a flush at the next chance. The function returned tells when all that the index now holds is stored. */
  demandFlush(): () => boolean {
    const wanted = (this.flushes.demanded = this.flushes.begun + 1);
    return () => this.flushes.ended >= wanted;
  }

  /** Call only between entries. `force` ignores the limits. Returns whether a flush is running. */
  flushIfDue(force: boolean = false): boolean {
    const isDemanded = this.flushes.demanded > this.flushes.begun;
    // A forced flush is for a stop. It need not wait for rows that background work changed: a start redoes that work.
    const hasRows = !force && this.rowFullness() > 0;
    const hasMoved = this.state.position > this.flushedPosition;
    const isStale = isDemanded || hasMoved || hasRows || this.postings.hasRetiredRuns;
    if (this.isFlushing || !isStale) return this.isFlushing;
    // The first flush is not delayed, because the stored manifest is what ties the data directory to its cluster.
    const isOld = this.flushedPosition === 0 || this.host.monotonicMs() - this.flushedMs >= this.limits.ageMs;
    if (force || isDemanded || isOld || this.fullness() >= 1) this.flush();
    return this.isFlushing;
  }

  private decide(tenant: number, slots: number, content: ByteReader): Decision {
    if (content.done || tenant > MAX_ID) return MALFORMED;
    const kind = content.u8();
    if (kind === COMMAND && slots === 1) {
      const effect = applyCommand(this.contextFor(tenant), textOf(content.rest()));
      // No reader can be waiting on a tenant, book or token that was only just created.
      if (effect.created === undefined && effect.token === undefined) this.touch(tenant);
      return { effect };
    }
    try {
      if (kind === CHUNK && slots === 1 && tenant === SYSTEM_TENANT) return this.takeChunk(content.varint());
      if (kind !== APPENDS && kind !== IMPORT && kind !== AUDITED) return MALFORMED;
      decoded.decode(content, slots, kind);
    } catch {
      return MALFORMED;
    }
    const result = judgeFrame(this.contextFor(tenant), decoded);
    return "code" in result ? { problem: result } : { judgement: result };
  }

  private contextFor(tenant: number): FoldContext {
    const { catalog, postings, lastRecords, trimmedBytes, tagCounts, time, steadyTime, isWatched, touch } = this;
    const seq = this.position + 1;
    return { catalog, postings, lastRecords, trimmedBytes, tagCounts, tenant, seq, time, steadyTime, isWatched, touch };
  }

  /** A chunk of a checkpoint gets a posting, as a record does, so that `findLiveSlots` finds it in its batch. */
  private takeChunk(size: number): Decision {
    const first = this.position + 1;
    this.postings.fresh.add(first, Math.min(size, 2 ** 30), NO_KEY, WHOLE_TENANT);
    this.postings.fresh.post(SYSTEM_TENANT, WHOLE_TENANT, 1);
    return { judgement: { outcome: "judged", first, time: this.time, refusals: NO_BYTES } };
  }

  /** How near the unflushed state is to its limits. At 1 a flush is due. */
  private fullness(): number {
    const { limits, postings } = this;
    const steps = Math.max(this.places.unflushed, this.state.position - this.flushedPosition);
    const ofPostings = Math.max(
      postings.fresh.postings / limits.postings,
      postings.fresh.streamWeight / limits.streams,
    );
    return Math.max(ofPostings, this.rowFullness(), steps / limits.steps);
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
    this.flushedPosition = this.state.position;
    this.sweepProducers();
    const manifest = captureManifest({ state, facts: catalog.facts, steadyTime, verdictHash, purgedAt, erasedAt });
    const parts = [...catalog.tables, places];
    const writes = parts.flatMap((part) => part.freeze());
    this.postings.flush((runs, recorded) => {
      writes.push([MANIFEST_KEY, manifest(runs)]);
      this.store.write(writes, () => {
        for (const part of parts) part.thaw();
        this.flushes.ended++;
        this.flushedMs = this.host.monotonicMs();
        recorded();
      });
    });
  }

  /** Deletes the rows of some expired producers. They count as absent already, so no verdict depends on when. */
  private sweepProducers(): void {
    const { producers } = this.catalog;
    const forgotten: string[] = [];
    // The sweep grows with the rows written, so it keeps up at any rate, and idle producers cost nothing.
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
