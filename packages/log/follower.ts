import { type Change, decodeEntry, type Entry, FORMAT, hashEntry, RULES } from "./entry.ts";
import type { RoleSetup } from "./ports.ts";
import { LogState, type BatchRange } from "./state.ts";

const MAX_ENTRIES_AHEAD = 4096;
const NEAR_END_ENTRIES = 8;

export interface FollowerOptions extends Pick<RoleSetup, "host" | "metalog" | "timing"> {
  /** The state to continue from. The follower changes it in place. */
  state: LogState;
  /** Called after each position is applied. `entry` is `undefined` if it is void: unreadable, or not in the chain. */
  applied(entry: Entry | undefined, moves: BatchRange[], bytes: Uint8Array): void;
  /**
   * Called when the entries that the state needs next have been trimmed, so that the metalog starts at `first`. The
   * state then leaps to the copy in the first checkpoint's entry. Returning false stops the follower instead.
   */
  overtaken?(first: number): boolean | void;
  /** Called for each untrimmed entry that a leap passes over. */
  skipped?(position: number, bytes: Uint8Array): void;
  /** Called after a leap has replaced the state. */
  skippedToCheckpoint?(): void;
}

/**
 * Keeps a `LogState` up to date. Entries usually come in a broadcast, and missed ones are read from the
 * metalog. Every read starts at the last entry applied, in order to notice a metalog that has forked or shrunk.
 */
export class Follower {
  readonly state: LogState;
  /** Whether a read has come near the metalog's end yet. Until then, broadcast entries are ignored. */
  started: boolean = false;
  /** Whether the last read of the metalog worked. */
  isReachable: boolean = true;
  private readonly options: FollowerOptions;
  private readonly ahead: Map<number, Uint8Array> = new Map();
  /** The highest position that anyone is known to have seen. */
  private known: number = 0;
  private paused: boolean = false;
  private draining: boolean = false;
  private reading: boolean = false;
  private failed: boolean = false;
  /** During a search for a checkpoint's entry to leap to: the next position to read. */
  private seeking: number | undefined;
  private lastReadMs: number = -Infinity;
  /** An applied entry that the last read did not return. Reads keep asking for it, even if the state moves on. */
  private missing: { position: number; positionHash: string; sinceMs: number } | undefined;

  constructor(options: FollowerOptions) {
    this.options = options;
    this.state = options.state;
    options.host.soon(() => this.read());
  }

  /** Takes an entry that is known to be in the metalog at `position`, such as one that was broadcast. */
  offer(position: number, bytes: Uint8Array): void {
    if (position <= this.state.position) return;
    this.learn(position);
    if (!this.started) return;
    if (position <= this.state.position + MAX_ENTRIES_AHEAD) this.ahead.set(position, bytes);
    this.drain();
  }

  learn(position: number): void {
    this.known = Math.max(this.known, position);
  }

  pause(): void {
    this.paused = true;
  }

  resume(): void {
    this.paused = false;
    this.drain();
  }

  tick(): void {
    const { host, timing } = this.options;
    const isBehind = !this.started || this.known > this.state.position;
    if (host.monotonicMs() - this.lastReadMs >= (isBehind ? timing.heartbeatMs / 2 : 20 * timing.heartbeatMs))
      this.read();
  }

  /** Reads the metalog now, unless a read is under way. */
  read(): void {
    const { position, positionHash } = this.missing ?? this.state;
    if (this.reading || this.paused || this.failed || this.ahead.has(this.state.position + 1)) return;
    this.reading = true;
    this.options.metalog.read(this.seeking ?? Math.max(position, 1), (entries) => {
      this.reading = false;
      this.lastReadMs = this.options.host.monotonicMs();
      this.isReachable = entries !== undefined;
      if (entries === undefined) return;
      if (!Array.isArray(entries)) this.overtaken(entries.first);
      else if (this.seeking !== undefined) this.seek(this.seeking, entries);
      else if (position === 0) this.take(0, entries);
      else if (this.confirms(entries[0], position, positionHash)) this.take(position, entries.slice(1));
    });
  }

  private overtaken(first: number): void {
    this.missing = undefined;
    // The bus may have brought the state past the gap during the read.
    this.seeking = this.state.position >= first ? undefined : first;
    if (this.seeking !== undefined && this.options.overtaken?.(first) === false) this.failed = true;
    this.read();
  }

  private seek(from: number, entries: Uint8Array[]): void {
    const { state, options } = this;
    for (const [index, bytes] of entries.entries()) {
      if (from + index <= state.position) return void (this.seeking = undefined);
      const before = stateBefore(bytes, from + index);
      if (before === undefined) {
        options.skipped?.(from + index, bytes);
        continue;
      }
      if (state.cluster !== "" && state.cluster !== LogState.decode(before).cluster) {
        return void this.fail("this data directory belongs to another cluster. Use an empty one.");
      }
      options.host.note("info", "leapt to a checkpoint's entry", { position: from + index });
      state.load(before);
      this.seeking = undefined;
      for (const position of this.ahead.keys()) if (position <= state.position) this.ahead.delete(position);
      options.skippedToCheckpoint?.();
      return this.take(state.position, entries.slice(index));
    }
    this.seeking = from + entries.length;
    if (entries.length > 0) this.read();
  }

  private confirms(bytes: Uint8Array | undefined, position: number, hash: string): boolean {
    const { host, timing } = this.options;
    const advice = "Either this data directory belongs to another cluster, or the metalog was damaged or replaced.";
    if (bytes === undefined) {
      // A stale replica of a busy metalog may always lack the newest entry, but never the same entry for long.
      this.missing ??= { position, positionHash: hash, sinceMs: host.monotonicMs() };
      if (host.monotonicMs() - this.missing.sinceMs < timing.giveUpMs) return false;
      return this.fail(`the metalog has shrunk: it ends before entry ${position}, which was applied here. ${advice}`);
    }
    this.missing = undefined;
    if (hashEntry(bytes) === hash) return true;
    return this.fail(`the metalog has forked: its entry ${position} is not the one applied here. ${advice}`);
  }

  private take(after: number, entries: Uint8Array[]): void {
    // On a busy log no read comes back empty, so a short read counts as having reached the end.
    if (entries.length <= NEAR_END_ENTRIES) this.started = true;
    entries.forEach((bytes, index) => {
      if (after + index >= this.state.position) this.ahead.set(after + index + 1, bytes);
    });
    this.learn(after + entries.length);
    this.drain();
    if (entries.length > 0) this.read();
  }

  private drain(): void {
    if (this.draining) return;
    this.draining = true;
    const before = this.state.position;
    while (!this.paused && !this.failed) {
      const bytes = this.ahead.get(this.state.position + 1);
      if (bytes === undefined) break;
      this.ahead.delete(this.state.position + 1);
      this.apply(bytes);
    }
    this.draining = false;
    if (this.state.position > before && (!this.started || this.known > this.state.position)) this.read();
  }

  private apply(bytes: Uint8Array): void {
    const { state, options } = this;
    const { entry, hash } = open(bytes);
    if (entry === "newer" || entry?.changes.some(isNewerGenesis)) {
      this.fail(`the metalog is in a newer format than ${FORMAT}, the last that this version reads. Upgrade Weftlog.`);
    } else if (entry?.previous === state.hash && entry.number === state.entries + 1) {
      options.applied(entry, state.apply(entry, hash), bytes);
    } else if (entry !== undefined && entry.number > state.entries + 1) {
      this.fail(`the metalog is damaged: entry ${state.entries + 1} is unreadable, and later ones build on it.`);
    } else {
      state.pass(hash);
      options.host.note("warn", "void metalog entry skipped", { position: state.position });
      options.applied(undefined, [], bytes);
    }
  }

  private fail(reason: string): false {
    this.failed = true;
    this.options.host.fail(reason);
    return false;
  }
}

interface Opened {
  bytes: Uint8Array;
  entry: ReturnType<typeof decodeEntry>;
  hash: string;
}

/** The last entry decoded that has only a cut. A process's followers share it, which is safe: none keeps a cut. */
let lastCut: Opened | undefined;

function open(bytes: Uint8Array): Opened {
  if (lastCut?.bytes === bytes) return lastCut;
  const opened = { bytes, entry: decodeEntry(bytes), hash: hashEntry(bytes) };
  if (typeof opened.entry === "object" && opened.entry.changes.length === 0) lastCut = opened;
  return opened;
}

function stateBefore(bytes: Uint8Array, position: number): Uint8Array | undefined {
  const entry = decodeEntry(bytes);
  const change = typeof entry === "object" ? entry.changes.find((each) => each.type === "checkpoint") : undefined;
  const before = change && LogState.inflate(change.before);
  // A checkpoint's entry that stands anywhere else than right after its state is void.
  return before && LogState.decode(before).position === position - 1 ? before : undefined;
}

function isNewerGenesis(change: Change): boolean {
  return change.type === "genesis" && (change.format > FORMAT || change.rules > RULES);
}
