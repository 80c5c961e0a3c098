import { decodeEntry, type Entry, FORMAT, hashEntry, RULES } from "./entry.ts";
import type { Host, Metalog } from "./ports.ts";
import type { LogState, Move } from "./state.ts";
import type { Timing } from "./timing.ts";

const MAX_ENTRIES_AHEAD = 4096;
const NEAR_END_ENTRIES = 8;

export interface FollowerOptions {
  host: Host;
  metalog: Metalog;
  timing: Timing;
  /** Where to go on from. The follower changes it in place. */
  state: LogState;
  /** Called for each position in turn, once the state includes it. A void one has no entry. */
  applied(entry: Entry | undefined, moves: Move[], bytes: Uint8Array): void;
}

/**
 * Keeps a `LogState` level with a metalog. Entries come from the leader's broadcast when that works, and from the
 * metalog otherwise. Every read starts one entry back, which is how a fork or a shrinking metalog is noticed.
 */
export class Follower {
  readonly state: LogState;
  /** Whether it has once read to about the metalog's end. Until then it takes nothing from the bus. */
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
  private lastReadMs: number = -Infinity;
  /** An applied entry that the last read did not show. Reads ask for it until one does, wherever the state has got to. */
  private missing: { position: number; positionHash: string; sinceMs: number } | undefined;

  constructor(options: FollowerOptions) {
    this.options = options;
    this.state = options.state;
    options.host.soon(() => this.read());
  }

  /** Takes an entry that is known to stand at `position`. */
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
    this.options.metalog.read(Math.max(position, 1), (entries) => {
      this.reading = false;
      this.lastReadMs = this.options.host.monotonicMs();
      this.isReachable = entries !== undefined;
      if (entries === undefined) return;
      if (position === 0) this.take(0, entries);
      else if (this.confirms(entries[0], position, positionHash)) this.take(position, entries.slice(1));
    });
  }

  private confirms(bytes: Uint8Array | undefined, position: number, hash: string): boolean {
    const { host, timing } = this.options;
    const advice = "Either this data directory belongs to another cluster, or the metalog was damaged or replaced.";
    if (bytes === undefined) {
      // A stale replica of a busy log may always lack the newest entry, but not the same one for long.
      this.missing ??= { position, positionHash: hash, sinceMs: host.monotonicMs() };
      if (host.monotonicMs() - this.missing.sinceMs < timing.giveUpMs) return false;
      return this.fail(`the metalog has shrunk: it ends before entry ${position}, which was applied here. ${advice}`);
    }
    this.missing = undefined;
    if (hashEntry(bytes) === hash) return true;
    return this.fail(`the metalog has forked: its entry ${position} is not the one applied here. ${advice}`);
  }

  private take(after: number, entries: Uint8Array[]): void {
    // On a busy log no read ever comes back empty, so a short one must do.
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
    const entry = decodeEntry(bytes);
    if (entry === "newer" || entry?.changes.some(isNewerGenesis)) {
      this.fail(`the metalog is in a newer format than ${FORMAT}, the last that this version reads. Upgrade Weftlog.`);
    } else if (entry?.previous === state.hash && entry.number === state.entries + 1) {
      options.applied(entry, state.apply(entry, hashEntry(bytes)), bytes);
    } else if (entry !== undefined && entry.number > state.entries + 1) {
      this.fail(`the metalog is damaged: entry ${state.entries + 1} is unreadable, and later ones build on it.`);
    } else {
      state.pass(hashEntry(bytes));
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

function isNewerGenesis(change: Entry["changes"][number]): boolean {
  return change.type === "genesis" && (change.format > FORMAT || change.rules > RULES);
}
