import { FileCompactor } from "../../../packages/log/compaction/compactor.ts";
import { type Change, type Entry, FORMAT, type Progress, RULES } from "../../../packages/log/entry.ts";
import { Follower } from "../../../packages/log/follower.ts";
import { firstEntry, keepEntriesFrom } from "../../../packages/log/kept-entries.ts";
import type { JanitorStatus, LeaderReply, LogReport, Message, MessageOf } from "../../../packages/log/messages.ts";
import {
  type Address,
  type Disk,
  ENTRY_SERIES,
  EVERYONE,
  FOLLOWERS,
  GATEWAYS,
  ORDERERS,
  type Role,
  type RoleSetup,
  STORAGE,
} from "../../../packages/log/ports.ts";
import { SavedState } from "../../../packages/log/saved-state.ts";
import type { LogState, BatchRange } from "../../../packages/log/state.ts";
import { Tasks, wait } from "../../../packages/log/task.ts";
import { planTree } from "../../../packages/log/tree.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import { Aggregator } from "./aggregator.ts";
import { CutTraces } from "./cut-traces.ts";
import { Election } from "./election.ts";
import { FailureDetector } from "./failure-detector.ts";
import { HeldEntries } from "./held-entries.ts";
import { decideRequest, type Approval } from "./leader-requests.ts";
import { hasQuorum, isIsolated, roomBytesOf, sealWhere, type LeaderView } from "./leader-view.ts";
import { QuorumCounts } from "./quorum-counts.ts";
import { Sequencer } from "./sequencer.ts";
import type { OrdererSettings } from "./settings.ts";
import { reportOn } from "./status.ts";
import { Supervisor } from "./supervisor.ts";

/** A shard with this much space is not announced as short of it. Gateways cannot write so much between heartbeats. */
const AMPLE_ROOM_BYTES = 1024 * 1024 * 1024;
const WATCH_MS_PER_SERVER = 0.1;

export interface OrdererOptions extends RoleSetup {
  disk: Disk;
  settings: OrdererSettings;
  log: number;
  /** The cluster's id, should this orderer be the one to write entry 1. */
  cluster: string;
  /** The whole log runs in this process, and its metalog is on `disk`. Otherwise `disk` gets a copy of the entries. */
  isAlone: boolean;
}

/** The orderer role for one log: leader, aggregator or standby. It never sees a record. */
export class Orderer implements Role {
  readonly addresses: readonly Address[];
  readonly state: LogState;
  private readonly options: OrdererOptions;
  private readonly view: LeaderView;
  private readonly saved: SavedState;
  private readonly follower: Follower;
  private readonly quorumCounts: QuorumCounts;
  private readonly detector: FailureDetector;
  private readonly sequencer: Sequencer;
  private readonly election: Election;
  private readonly supervisor: Supervisor;
  private readonly aggregator: Aggregator;
  private readonly traces: CutTraces;
  private readonly tasks: Tasks;
  /** The leader's entries on their way to storage. */
  private readonly unannounced: HeldEntries;
  private janitor: string | undefined;
  private heartbeatAtMs: number = -Infinity;
  private watchAtMs: number = -Infinity;
  private isRetiring: boolean = false;
  private loggedTrouble: string | undefined;

  constructor(options: OrdererOptions) {
    const { host, timing, settings, id, isAlone } = options;
    this.options = options;
    this.addresses = [id, ORDERERS, FOLLOWERS, EVERYONE];
    this.unannounced = new HeldEntries((entries) => host.send(STORAGE, { type: "entries", entries }));
    this.saved = new SavedState(host, options.disk, "orderer");
    const state = (this.state = this.saved.state);
    const follower = (this.follower = new Follower({
      ...options,
      state,
      applied: this.applied.bind(this),
      overtaken: (first) => keepEntriesFrom(options.disk, first),
      skipped: (position, bytes) => this.copy(position, bytes),
      skippedToCheckpoint: () => this.supervisor.startAfresh(),
    }));
    const quorumCounts = (this.quorumCounts = new QuorumCounts(state));
    const detector = (this.detector = new FailureDetector(host, timing));
    this.sequencer = new Sequencer({ ...options, follower, quorumCounts, announce: this.announce.bind(this) });
    const logTime = (): number => this.sequencer.logTime();
    const maxEntryBytes = (): number => this.sequencer.maxEntryBytes;
    this.view = { host, state, detector, timing, settings, isAlone, logTime, maxEntryBytes };
    this.election = new Election(this.view, quorumCounts, id);
    this.supervisor = new Supervisor(this.view);
    this.aggregator = new Aggregator(host, id);
    this.traces = new CutTraces(host, state);
    this.tasks = new Tasks(host);
    if (!isAlone) this.compactCopy();
  }

  get leads(): boolean {
    return this.sequencer.leads;
  }

  /** The log's status. `undefined` unless this orderer leads. */
  report(): LogReport | undefined {
    return this.leads ? reportOn(this.view, this.trouble()) : undefined;
  }

  /** Asks a standby to take over before a planned stop. Returns true while the handover is worth waiting for. */
  retire(): boolean {
    if (!this.isRetiring) {
      this.isRetiring = true;
      this.heartbeat();
    }
    return this.sequencer.leads && this.standbys().length > 0;
  }

  /** Saves the state before a planned stop, so that the next start replays less. */
  saveState(): void {
    this.saved.save();
  }

  receive(message: Message): void {
    if (message.type === "entry") return this.follower.offer(message.position, message.entry);
    if (message.type === "storage-heartbeat" || message.type === "gateway-heartbeat") this.detector.hear(message);
    if (message.type === "orderer-heartbeat") return this.hearOrderer(message);
    if (message.type === "leader-request") return this.handleRequest(message);
    if (message.type === "traced") return this.traces.hear(message);
    if (message.type === "durable") for (const each of message.progress) this.onQuorum(this.quorumCounts.raise(each));
    if (message.type === "report" || message.type === "storage-heartbeat") {
      for (const each of message.progress) this.onQuorum(this.quorumCounts.report(message.from, each));
    }
  }

  tick(): void {
    this.follower.tick();
    this.detector.tick();
    this.sequencer.tick();
    this.tasks.tick();
    if (!this.follower.started) return;
    if (this.saved.isDue) this.saved.save();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
    if (this.options.host.monotonicMs() >= this.watchAtMs) this.watch();
  }

  /**
   * Supervises as the leader, or else considers a bid. Either looks at every server, so with hundreds of them this runs
   * less often than every tick, unless an entry has changed something.
   */
  private watch(): void {
    const { host, timing } = this.options;
    this.watchAtMs = host.monotonicMs() + Math.min(timing.heartbeatMs, WATCH_MS_PER_SERVER * this.state.servers.size);
    if (this.sequencer.leads) this.sequencer.propose("supervise", { decide: () => this.supervisor.next() });
    else if (!this.isRetiring && !this.sequencer.isBusy) this.considerBid();
  }

  private considerBid(): void {
    const { host, cluster, log, name, isAlone } = this.options;
    // In a single process the directory's lock proves that the last run is over, so its segments are sealed too.
    const reason = isAlone ? "the process starts" : this.election.reasonToBid();
    if (reason === undefined) return;
    host.note(isAlone ? "debug" : "info", `orderer bids for the lead: ${reason}`);
    const genesis: Change[] =
      this.state.entries === 0 ? [{ type: "genesis", cluster, log, format: FORMAT, rules: RULES }] : [];
    this.sequencer.bid([...genesis, { type: "lead", name }, ...sealWhere(this.view, () => isAlone)]);
  }

  private applied(entry: Entry | undefined, moves: BatchRange[], bytes: Uint8Array): void {
    this.copy(this.state.position, bytes);
    if (entry !== undefined) this.supervisor.applied(entry, moves);
    for (const change of entry?.changes ?? []) {
      this.watchAtMs = -Infinity;
      if (change.type === "seal") this.quorumCounts.forget(change.segment);
      if (change.type === "lead") this.leaderChanged();
      if (change.type === "checkpoint") this.trim();
    }
    this.traces.applied();
    this.sequencer.applied(bytes);
  }

  private copy(position: number, bytes: Uint8Array): void {
    if (!this.options.isAlone) this.options.disk.put(ENTRY_SERIES, position - 1, bytes);
  }

  /** In a cluster, gateways and orderers hear from the metalog itself. Storage needs a cut only for repairs. */
  private announce(position: number, entry: Uint8Array, hasChanges: boolean): void {
    if (this.options.isAlone) return this.options.host.send(EVERYONE, { type: "entry", position, entry });
    this.unannounced.add(position, entry);
    if (hasChanges) this.unannounced.flush();
  }

  /** Trims the metalog before the older checkpoint. The entry at its position stays, for followers to check by. */
  private trim(): void {
    const first = this.state.olderCheckpoint?.position;
    if (first === undefined) return;
    keepEntriesFrom(this.options.disk, first);
    if (this.sequencer.leads) this.options.metalog.trim(first);
  }

  /** Frees the space of trimmed entries in this orderer's copy of the metalog. Its disk has no batches to judge. */
  private compactCopy(): void {
    const { host, disk, timing } = this.options;
    const noBatches = { erasure: () => 0, judge: () => wait<undefined>((done) => done(undefined)) };
    const schedule = { tasks: this.tasks, intervalMs: 10 * timing.heartbeatMs, version: () => firstEntry(disk) };
    this.tasks.run(new FileCompactor({ host, disk, ...schedule, ...noBatches }).run());
  }

  /** Keeps the same janitor for as long as possible, since a new one must measure everything again. */
  private nameJanitor(): JanitorStatus | undefined {
    const gateways = this.detector.live("gateway-heartbeat").filter(({ isServing }) => isServing);
    const chosen = gateways.find(({ from }) => from === this.janitor) ?? gateways[0];
    this.janitor = chosen?.from;
    if (gateways.some(({ disagrees }) => disagrees)) return undefined;
    return chosen && { id: chosen.from, deathsVersion: chosen.deathsVersion };
  }

  private leaderChanged(): void {
    this.election.leaderChanged();
    this.aggregator.follow(undefined);
    this.heartbeatAtMs = -Infinity;
    if (this.sequencer.leads) this.detector.listenAfresh();
  }

  private hearOrderer(heartbeat: MessageOf<"orderer-heartbeat">): void {
    this.detector.hear(heartbeat);
    this.follower.learn(heartbeat.position);
    if (heartbeat.from === this.state.leader?.id) this.aggregator.follow(heartbeat.tree);
  }

  private onQuorum(progress: Progress | undefined): void {
    if (progress === undefined) return;
    this.traces.durable(progress);
    if (this.sequencer.leads) this.sequencer.wake();
    else this.aggregator.pass(progress);
  }

  private handleRequest({ from, id, request }: MessageOf<"leader-request">): void {
    if (!this.sequencer.leads) return;
    const reply = (reply: LeaderReply): void => this.options.host.send(from, { type: "leader-reply", id, reply });
    if (request.type === "status") return reply({ position: this.state.position, result: this.report() });
    const origin = `${from} ${id}`;
    let outcome: Approval | Problem;
    const decide = (): Change[] => {
      outcome = decideRequest(this.view, request, from, origin);
      if ("changes" in outcome) return outcome.changes;
      // A refusal needs no entry, since it promises nothing. A blocked gateway's retries would fill the metalog.
      reply({ position: this.state.position, problem: outcome });
      return [];
    };
    const done = (position: number): void => {
      if ("changes" in outcome) reply({ position, result: outcome.result?.() });
    };
    this.sequencer.propose(origin, { decide, done, needsEntry: () => "changes" in outcome });
  }

  private standbys(): string[] {
    const staying = this.detector.live("orderer-heartbeat").filter(({ isLeaving }) => !isLeaving);
    return staying.map(({ from }) => from).filter((id) => id !== this.options.id);
  }

  private heartbeat(): void {
    const { host, timing, settings, id, name } = this.options;
    const { parent, relayed } = this.aggregator;
    const [position, isLeaving] = [this.state.position, this.isRetiring];
    const common = { type: "orderer-heartbeat" as const, from: id, name, position, parent, relayed, isLeaving };
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    // Before the heartbeat, or its position would send storage to the metalog for them.
    this.unannounced.flush();
    const stuck = this.sequencer.trouble();
    this.logTrouble(stuck);
    if (!this.sequencer.leads) {
      // With no leader, only an orderer whose bid is stuck can tell the gateways why.
      for (const to of stuck === undefined ? [ORDERERS] : [ORDERERS, GATEWAYS])
        host.send(to, { ...common, trouble: stuck });
      return;
    }
    const shards = this.state.activeShards();
    host.send(EVERYONE, {
      ...common,
      hearsOnly: isIsolated(this.view) ? this.detector.live("storage-heartbeat").length : undefined,
      tree: planTree(id, this.standbys(), shards.length, settings.fanIn),
      janitor: this.nameJanitor(),
      shortShards: shards
        .map(({ name: shard, servers }): [string, number] => [shard, roomBytesOf(this.view, servers)])
        .filter(([, bytes]) => bytes < AMPLE_ROOM_BYTES),
      trouble: this.trouble(),
    });
  }

  private logTrouble(reason: string | undefined): void {
    if (reason === this.loggedTrouble) return;
    this.loggedTrouble = reason;
    if (reason === undefined) this.options.host.note("info", "the metalog takes entries again");
    else this.options.host.note("warn", "appends are stopped", { reason });
  }

  private trouble(): string | undefined {
    const shards = this.state.activeShards();
    const hasWorkingShard = shards.some(({ servers, quorum }) => hasQuorum(this.view, servers, quorum));
    return this.sequencer.trouble() ?? (hasWorkingShard ? undefined : "no shard has enough live storage servers");
  }
}
