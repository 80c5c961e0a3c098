import { Compactor } from "../../../packages/log/compaction/compactor.ts";
import { type Change, type Entry, FORMAT, type Progress, RULES } from "../../../packages/log/entry.ts";
import { Follower } from "../../../packages/log/follower.ts";
import { firstEntry, keepEntriesFrom } from "../../../packages/log/kept-entries.ts";
import type {
  Janitor,
  LogReport,
  Message,
  MessageOf,
  OrdererHeartbeat,
  LeaderReply,
} from "../../../packages/log/messages.ts";
import {
  type Address,
  type Disk,
  ENTRY_SERIES,
  EVERYONE,
  GATEWAYS,
  type Host,
  type Metalog,
  ORDERERS,
  type Role,
} from "../../../packages/log/ports.ts";
import { SavedState } from "../../../packages/log/saved-state.ts";
import type { LogState, Move } from "../../../packages/log/state.ts";
import { Tasks, wait } from "../../../packages/log/task.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { planTree } from "../../../packages/log/tree.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import { Aggregator } from "./aggregator.ts";
import { CutTraces } from "./cut-traces.ts";
import { Election } from "./election.ts";
import { FailureDetector } from "./failure-detector.ts";
import { consider, type Grant } from "./leader-requests.ts";
import { hasQuorum, isDeaf, roomOf, sealWhere, type LeaderView } from "./leader-view.ts";
import { QuorumCounts } from "./quorum-counts.ts";
import { Sequencer } from "./sequencer.ts";
import type { OrdererSettings } from "./settings.ts";
import { reportOn } from "./status.ts";
import { Supervisor } from "./supervisor.ts";

/** More than gateways could write between two heartbeats. */
const AMPLE_ROOM_BYTES = 1024 * 1024 * 1024;
const REST_MS_A_SERVER = 0.1;

export interface OrdererOptions {
  host: Host;
  metalog: Metalog;
  disk: Disk;
  timing: Timing;
  settings: OrdererSettings;
  /** New for each run. */
  id: string;
  name: string;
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
  private readonly tally: QuorumCounts;
  private readonly roster: FailureDetector;
  private readonly sequencer: Sequencer;
  private readonly election: Election;
  private readonly supervisor: Supervisor;
  private readonly aggregator: Aggregator;
  private readonly traces: CutTraces;
  private readonly tasks: Tasks;
  private janitor: string | undefined;
  private heartbeatAtMs: number = -Infinity;
  private watchAtMs: number = -Infinity;
  private isRetiring: boolean = false;
  private loggedTrouble: string | undefined;

  constructor(options: OrdererOptions) {
    const { host, metalog, timing, settings, id, isAlone } = options;
    this.options = options;
    this.addresses = [id, ORDERERS, EVERYONE];
    this.saved = new SavedState(host, options.disk, "orderer");
    const state = (this.state = this.saved.state);
    const follower = (this.follower = new Follower({
      host,
      metalog,
      timing,
      state,
      applied: this.applied.bind(this),
      overtaken: (first) => this.overtaken(first),
      skipped: (position, bytes) => this.copy(position, bytes),
      leapt: () => this.supervisor.startAfresh(),
    }));
    const tally = (this.tally = new QuorumCounts(state));
    const roster = (this.roster = new FailureDetector(host, timing));
    this.sequencer = new Sequencer({ host, metalog, timing, id, follower, tally });
    this.view = {
      host,
      state,
      roster,
      timing,
      settings,
      isAlone,
      logTime: () => this.sequencer.logTime(),
      maxEntryBytes: () => this.sequencer.maxEntryBytes,
    };
    this.election = new Election(this.view, tally, id);
    this.supervisor = new Supervisor(this.view);
    this.aggregator = new Aggregator(host, id);
    this.traces = new CutTraces(host, state);
    this.tasks = new Tasks(host);
    if (!isAlone) this.reclaimCopy();
  }

  get leads(): boolean {
    return this.sequencer.leads;
  }

  /** Only from the leader. */
  report(): LogReport | undefined {
    return this.leads ? reportOn(this.view, this.trouble()) : undefined;
  }

  /** Asks a standby to take over, ahead of a planned stop. Says whether there is still one to wait for. */
  retire(): boolean {
    if (!this.isRetiring) {
      this.isRetiring = true;
      this.heartbeat();
    }
    return this.sequencer.leads && this.standbys().length > 0;
  }

  /** For a planned stop. */
  saveState(): void {
    this.saved.save();
  }

  receive(message: Message): void {
    if (message.type === "entry") return this.follower.offer(message.position, message.entry);
    if (message.type === "storage-heartbeat" || message.type === "gateway-heartbeat") this.roster.hear(message);
    if (message.type === "orderer-heartbeat") return this.hearOrderer(message);
    if (message.type === "leader-request") return this.petition(message);
    if (message.type === "traced") return this.traces.hear(message);
    if (message.type === "durable") for (const each of message.progress) this.onQuorum(this.tally.raise(each));
    if (message.type === "report" || message.type === "storage-heartbeat") {
      for (const each of message.progress) this.onQuorum(this.tally.report(message.from, each));
    }
  }

  tick(): void {
    this.follower.tick();
    this.roster.tick();
    this.sequencer.tick();
    this.tasks.tick();
    if (!this.follower.started) return;
    if (this.saved.isDue) this.saved.save();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
    if (this.options.host.monotonicMs() >= this.watchAtMs) this.watch();
  }

  /** This looks at every server, so with hundreds of them it rests between looks, unless something has changed. */
  private watch(): void {
    const { host, timing } = this.options;
    this.watchAtMs = host.monotonicMs() + Math.min(timing.heartbeatMs, REST_MS_A_SERVER * this.state.servers.size);
    if (this.sequencer.leads) this.sequencer.propose("supervise", { decide: () => this.supervisor.next() });
    else if (!this.isRetiring && !this.sequencer.isBusy) this.considerBid();
  }

  private considerBid(): void {
    const { host, cluster, log, name, isAlone } = this.options;
    // Alone, the directory's lock shows that the last run is over, and with it the writers of its segments.
    const reason = isAlone ? "the process starts" : this.election.reasonToBid();
    if (reason === undefined) return;
    host.note(isAlone ? "debug" : "info", `orderer bids for the lead: ${reason}`);
    const genesis: Change[] =
      this.state.entries === 0 ? [{ type: "genesis", cluster, log, format: FORMAT, rules: RULES }] : [];
    this.sequencer.bid([...genesis, { type: "lead", name }, ...sealWhere(this.view, () => isAlone)]);
  }

  private applied(entry: Entry | undefined, moves: Move[], bytes: Uint8Array): void {
    this.copy(this.state.position, bytes);
    if (entry !== undefined) this.supervisor.applied(entry, moves);
    for (const change of entry?.changes ?? []) {
      this.watchAtMs = -Infinity;
      if (change.type === "seal") this.tally.forget(change.segment);
      if (change.type === "lead") this.leaderChanged();
      if (change.type === "checkpoint") this.trim();
    }
    this.traces.applied();
    this.sequencer.applied(bytes);
  }

  private copy(position: number, bytes: Uint8Array): void {
    if (!this.options.isAlone) this.options.disk.put(ENTRY_SERIES, position - 1, bytes);
  }

  private overtaken(first: number): boolean {
    keepEntriesFrom(this.options.disk, first);
    return true;
  }

  /** The entry that the older checkpoint ends with stays, since a follower confirms its state against it. */
  private trim(): void {
    const first = this.state.olderCheckpoint?.position;
    if (first === undefined) return;
    keepEntriesFrom(this.options.disk, first);
    if (this.sequencer.leads) this.options.metalog.trim(first);
  }

  private reclaimCopy(): void {
    const { host, disk, timing } = this.options;
    const never = { demand: () => 0, judge: () => wait<undefined>((done) => done(undefined)) };
    const compactor = new Compactor({
      host,
      disk,
      tasks: this.tasks,
      restMs: 10 * timing.heartbeatMs,
      version: () => firstEntry(disk),
      ...never,
    });
    this.tasks.run(compactor.run());
  }

  /** It stays the same for as long as it can, since a new one must measure everything again. */
  private nameJanitor(): Janitor | undefined {
    const gateways = this.roster.live("gateway-heartbeat").filter(({ isServing }) => isServing);
    const chosen = gateways.find(({ from }) => from === this.janitor) ?? gateways[0];
    this.janitor = chosen?.from;
    return chosen && !gateways.some(({ disagrees }) => disagrees)
      ? { id: chosen.from, deathsVersion: chosen.deathsVersion }
      : undefined;
  }

  private leaderChanged(): void {
    this.election.leaderChanged();
    this.aggregator.follow(undefined);
    this.heartbeatAtMs = -Infinity;
    if (this.sequencer.leads) this.roster.listenAfresh();
  }

  private hearOrderer(heartbeat: OrdererHeartbeat): void {
    this.roster.hear(heartbeat);
    this.follower.learn(heartbeat.position);
    if (heartbeat.from === this.state.leader?.id) this.aggregator.follow(heartbeat.tree);
  }

  private onQuorum(progress: Progress | undefined): void {
    if (progress === undefined) return;
    this.traces.durable(progress);
    if (this.sequencer.leads) this.sequencer.wake();
    else this.aggregator.pass(progress);
  }

  private petition({ from, id, request: petition }: MessageOf<"leader-request">): void {
    if (!this.sequencer.leads) return;
    const rule = (ruling: LeaderReply): void => this.options.host.send(from, { type: "leader-reply", id, ruling });
    if (petition.type === "status") return rule({ position: this.state.position, result: this.report() });
    const origin = `${from} ${id}`;
    let outcome: Grant | Problem;
    const decide = (): Change[] => {
      outcome = consider(this.view, petition, from, origin);
      if ("changes" in outcome) return outcome.changes;
      // A refusal promises nothing, so it needs no entry. A blocked gateway would otherwise fill the metalog.
      rule({ position: this.state.position, problem: outcome });
      return [];
    };
    const done = (position: number): void => {
      if ("changes" in outcome) rule({ position, result: outcome.result?.() });
    };
    this.sequencer.propose(origin, { decide, done, needsEntry: () => "changes" in outcome });
  }

  private standbys(): string[] {
    const others = this.roster
      .live("orderer-heartbeat")
      .filter(({ from, isLeaving }) => from !== this.options.id && !isLeaving);
    return others.map(({ from }) => from);
  }

  private heartbeat(): void {
    const { host, timing, settings, id, name } = this.options;
    const { parent, relayed } = this.aggregator;
    const common = {
      type: "orderer-heartbeat" as const,
      from: id,
      name,
      position: this.state.position,
      parent,
      relayed,
      isLeaving: this.isRetiring,
    };
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    const stuck = this.sequencer.trouble();
    this.logTrouble(stuck);
    if (!this.sequencer.leads) {
      // With no leader, only a bidder can tell the gateways why.
      for (const to of stuck === undefined ? [ORDERERS] : [ORDERERS, GATEWAYS])
        host.send(to, { ...common, trouble: stuck });
      return;
    }
    const shards = this.state.activeShards();
    host.send(EVERYONE, {
      ...common,
      hearsOnly: isDeaf(this.view) ? this.roster.live("storage-heartbeat").length : undefined,
      tree: planTree(id, this.standbys(), shards.length, settings.fanIn),
      janitor: this.nameJanitor(),
      rooms: shards
        .map(({ name: shard, servers }): [string, number] => [shard, roomOf(this.view, servers)])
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
    const hasWorkingShard = this.state
      .activeShards()
      .some(({ servers, quorum }) => hasQuorum(this.view, servers, quorum));
    return this.sequencer.trouble() ?? (hasWorkingShard ? undefined : "no shard has enough live storage servers");
  }
}
