import { type Change, encodeEntry, MAX_ENTRY_BYTES } from "../../../packages/log/entry.ts";
import type { Follower } from "../../../packages/log/follower.ts";
import type { RoleSetup } from "../../../packages/log/ports.ts";
import type { LogState } from "../../../packages/log/state.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import { LogClock } from "./log-clock.ts";
import type { QuorumCounts } from "./quorum-counts.ts";

const MAX_PROPOSALS = 10_000;
const STUCK = "the metalog takes no entries";

/** Something that the leader wants in the metalog. */
export interface Proposal {
  /** Works out the changes from the current state. Called again if a rival's entry takes the position first. */
  decide(): Change[];
  /** Whether to append an entry even for no change, which proves that the state was current. */
  needsEntry?(): boolean;
  /** Called once an entry has made the changes. */
  done?(position: number): void;
}

interface Attempt {
  after: number;
  bytes: Uint8Array;
  proposals: Map<string, Proposal>;
  hasChanges: boolean;
  hasCheckpoint: boolean;
  startedMs: number;
  /** When to send the same bytes again. Infinite while the metalog's answer is awaited. */
  retryAtMs: number;
}

export interface SequencerOptions extends RoleSetup {
  follower: Follower;
  quorumCounts: QuorumCounts;
  /** Called with each of its own entries, once that is in the metalog. */
  announce(position: number, bytes: Uint8Array, hasChanges: boolean): void;
}

/** Appends entries by compare-and-set, one at a time, each computed from the state just before it. */
export class Sequencer {
  private readonly options: SequencerOptions;
  private readonly state: LogState;
  private readonly clock: LogClock;
  /** By a key, so that a repeated request waits only once. */
  private proposals: Map<string, Proposal> = new Map();
  private attempt: Attempt | undefined;
  private isScheduled: boolean = false;

  constructor(options: SequencerOptions) {
    this.options = options;
    this.state = options.follower.state;
    this.clock = new LogClock(options.host);
  }

  get leads(): boolean {
    return this.state.leader?.id === this.options.id;
  }

  get isBusy(): boolean {
    return this.attempt !== undefined;
  }

  get maxEntryBytes(): number {
    return Math.min(MAX_ENTRY_BYTES, this.options.metalog.maxEntryBytes?.() ?? Infinity);
  }

  /** Says that the metalog takes no entries, and why, once an attempt has been waiting for `detectMs`. */
  trouble(): string | undefined {
    const { host, timing, metalog } = this.options;
    if (host.monotonicMs() - (this.attempt?.startedMs ?? Infinity) <= timing.detectMs) return undefined;
    const cause = metalog.trouble?.();
    return cause === undefined ? STUCK : `${STUCK}: ${cause}`;
  }

  /** The time that an entry written now would carry. */
  logTime(): number {
    return this.clock.next(this.state.time);
  }

  /** Queues a proposal. It is dropped unless this orderer leads when its turn comes. */
  propose(key: string, proposal: Proposal): void {
    if (this.proposals.size >= MAX_PROPOSALS || this.attempt?.proposals.has(key)) return;
    this.proposals.set(key, proposal);
    this.wake();
  }

  /** Bids for the lead with an entry that has these changes. It must not be called while `isBusy`. */
  bid(changes: Change[]): void {
    this.append(changes, new Map());
  }

  /** Appends an entry soon, if there is a proposal or anything to order. */
  wake(): void {
    if (this.isScheduled || this.attempt !== undefined) return;
    this.isScheduled = true;
    this.options.host.soon(() => {
      this.isScheduled = false;
      this.next();
    });
  }

  /** Call this for every position applied. An attempt has won only when its own bytes are applied here. */
  applied(bytes: Uint8Array): void {
    const { attempt, state } = this;
    if (attempt !== undefined && state.position > attempt.after) {
      this.attempt = undefined;
      if (Buffer.compare(bytes, attempt.bytes) === 0) this.won(attempt);
      else this.lost(attempt);
    }
    this.wake();
  }

  tick(): void {
    const { attempt } = this;
    if (attempt === undefined || this.options.host.monotonicMs() < attempt.retryAtMs) return;
    if (!attempt.hasCheckpoint || attempt.bytes.length <= this.maxEntryBytes) return this.send(attempt);
    // The size limit fell after the checkpoint was approved. Decided again, it is refused, and appends go on.
    this.attempt = undefined;
    this.proposals = new Map([...attempt.proposals, ...this.proposals]);
    this.wake();
  }

  private won({ bytes, hasChanges, proposals }: Attempt): void {
    const { position } = this.state;
    this.options.announce(position, bytes, hasChanges);
    for (const proposal of proposals.values()) proposal.done?.(position);
  }

  private lost({ proposals }: Attempt): void {
    this.options.host.note("debug", "entry lost to a rival");
    this.proposals = new Map([...proposals, ...this.proposals]);
  }

  private next(): void {
    if (this.attempt !== undefined) return;
    if (!this.leads) return this.proposals.clear();
    const taken = new Map<string, Proposal>();
    let changes: Change[] = [];
    // Only one proposal in an entry may change anything, since the next would have to see its changes.
    for (const [key, proposal] of this.proposals) {
      this.proposals.delete(key);
      taken.set(key, proposal);
      changes = proposal.decide();
      if (changes.length > 0) break;
    }
    const isAwaited = [...taken.values()].some((proposal) => proposal.needsEntry?.());
    if (changes.length > 0 || isAwaited || this.options.quorumCounts.hasUnordered()) this.append(changes, taken);
  }

  private append(changes: Change[], proposals: Map<string, Proposal>): void {
    const { state, options } = this;
    invariant(this.attempt === undefined, "an orderer appends one entry at a time");
    const bytes = encodeEntry({
      number: state.entries + 1,
      previous: state.hash,
      author: options.id,
      time: this.logTime(),
      cut: options.quorumCounts.cut(),
      changes,
    });
    const hasChanges = changes.length > 0;
    const hasCheckpoint = changes.some(({ type }) => type === "checkpoint");
    const startedMs = options.host.monotonicMs();
    this.attempt = {
      after: state.position,
      bytes,
      proposals,
      hasChanges,
      hasCheckpoint,
      startedMs,
      retryAtMs: Infinity,
    };
    this.send(this.attempt);
  }

  private send(attempt: Attempt): void {
    const { host, metalog, follower, timing } = this.options;
    attempt.retryAtMs = Infinity;
    metalog.append(attempt.after, attempt.bytes, (outcome) => {
      if (outcome === "appended") return follower.offer(attempt.after + 1, attempt.bytes);
      if (outcome === "unknown") host.note("debug", "metalog append had an unknown outcome");
      attempt.retryAtMs = host.monotonicMs() + timing.heartbeatMs;
      follower.read();
    });
  }
}
