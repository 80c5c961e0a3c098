import { type Change, type Entry, FORMAT, type Progress, RULES } from "../../../packages/log/entry.ts";
import { Follower } from "../../../packages/log/follower.ts";
import type { Message, MessageOf, Ruling, StorageHeartbeat } from "../../../packages/log/messages.ts";
import {
  type Address,
  type Disk,
  EVERYONE,
  type Host,
  type Metalog,
  ORDERERS,
  type Role,
} from "../../../packages/log/ports.ts";
import { SavedState } from "../../../packages/log/saved-state.ts";
import type { LogState, Move } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { Roster } from "./roster.ts";
import { Sequencer } from "./sequencer.ts";
import { reportOn } from "./status.ts";
import { Tally } from "./tally.ts";

export interface OrdererOptions {
  host: Host;
  metalog: Metalog;
  disk: Disk;
  timing: Timing;
  /** New for each run. */
  id: string;
  name: string;
  log: number;
  /** The cluster's id, should this orderer be the one to write entry 1. */
  cluster: string;
}

/** The orderer role for one log: it turns reports into cuts, and opens and seals segments. It never sees a record. */
export class Orderer implements Role {
  readonly addresses: readonly Address[];
  readonly state: LogState;
  private readonly options: OrdererOptions;
  private readonly saved: SavedState;
  private readonly follower: Follower;
  private readonly tally: Tally;
  private readonly roster: Roster;
  private readonly sequencer: Sequencer;
  private readonly movedMs: Map<number, number> = new Map();
  private heartbeatAtMs: number = 0;

  constructor(options: OrdererOptions) {
    const { host, metalog, timing, id } = options;
    this.options = options;
    this.addresses = [id, ORDERERS, EVERYONE];
    this.saved = new SavedState(host, options.disk, "orderer");
    this.state = this.saved.state;
    this.follower = new Follower({ host, metalog, timing, state: this.state, applied: this.applied.bind(this) });
    this.tally = new Tally(this.state);
    this.roster = new Roster(host, timing);
    this.sequencer = new Sequencer({ host, metalog, timing, id, follower: this.follower, tally: this.tally });
  }

  receive(message: Message): void {
    if (message.type === "report") this.report(message.from, message.progress);
    else if (message.type === "petition") this.petition(message);
    else if (message.type === "storage-heartbeat") this.hearStorage(message);
    else if (message.type === "gateway-heartbeat" || message.type === "orderer-heartbeat") this.roster.hear(message);
  }

  tick(): void {
    const { host, timing } = this.options;
    this.follower.tick();
    this.roster.tick();
    this.sequencer.tick();
    if (!this.follower.started) return;
    if (this.saved.isDue) this.saved.save();
    if (!this.sequencer.leads) return this.takeOver();
    if (host.monotonicMs() < this.heartbeatAtMs) return;
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    const { id: from, name } = this.options;
    host.send(EVERYONE, { type: "orderer-heartbeat", from, name, position: this.state.position, leading: true });
    for (const id of this.state.open.keys()) {
      if (host.monotonicMs() - (this.movedMs.get(id) ?? Infinity) > timing.idleSegmentMs) {
        this.sequencer.propose(`idle ${id}`, { decide: (state) => seal(state, id) });
      }
    }
  }

  /** The directory's lock shows that the last run is over, and with it the writers of its segments. */
  private takeOver(): void {
    const { cluster, log, name } = this.options;
    const genesis: Change[] = [{ type: "genesis", cluster, log, format: FORMAT, rules: RULES }];
    const seals = [...this.state.open.keys()].flatMap((segment) => seal(this.state, segment));
    this.sequencer.bid([...(this.state.entries === 0 ? genesis : []), { type: "lead", name }, ...seals]);
  }

  private applied(entry: Entry | undefined, moves: Move[], bytes: Uint8Array): void {
    const nowMs = this.options.host.monotonicMs();
    for (const { segment } of moves) this.movedMs.set(segment, nowMs);
    for (const change of entry?.changes ?? []) {
      if (change.type === "open") this.movedMs.set(this.state.nextSegment - 1, nowMs);
      if (change.type !== "seal") continue;
      this.tally.forget(change.segment);
      this.movedMs.delete(change.segment);
    }
    this.sequencer.applied(bytes);
  }

  private report(server: string, progress: Progress[]): void {
    for (const each of progress) if (this.tally.report(server, each)) this.sequencer.wake();
  }

  private hearStorage(heartbeat: StorageHeartbeat): void {
    const { from: server, name } = heartbeat;
    this.roster.hear(heartbeat);
    this.report(server, heartbeat.progress);
    if (this.state.shards.size > 0) return;
    const shard = { name: "s1", policy: "replace" as const, servers: [server], quorum: 1, origin: "start" };
    const changes: Change[] = [
      { type: "join", server, name },
      { type: "shard", shard },
    ];
    this.sequencer.propose("start", { decide: (state) => (state.shards.size > 0 ? [] : changes) });
  }

  private petition({ from, id, petition }: MessageOf<"petition">): void {
    if (!this.sequencer.leads) return;
    const rule = (ruling: Ruling): void => this.options.host.send(from, { type: "ruling", id, ruling });
    if (petition.type === "status") {
      return rule({ position: this.state.position, result: reportOn(this.state, this.roster) });
    }
    this.sequencer.propose(`${from} ${id}`, {
      decide: (state): Change[] => {
        if (petition.type === "barrier") return [];
        if (petition.type === "seal") return seal(state, petition.segment);
        const { shard, request } = petition;
        const isOpen = [...state.open.values()].some((each) => each.writer === from && each.request === request);
        return isOpen ? [] : [{ type: "open", shard, writer: from, request }];
      },
      done: (position) => rule({ position }),
    });
  }
}

function seal(state: LogState, segment: number): Change[] {
  return state.open.has(segment) ? [{ type: "seal", segment }] : [];
}
