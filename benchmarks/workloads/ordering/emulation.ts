import { Orderer } from "../../../apps/orderer/core/orderer.ts";
import { DEFAULT_SETTINGS } from "../../../apps/orderer/core/settings.ts";
import { randomId } from "../../../packages/log/disk/data-directory.ts";
import { type Change, encodeEntry, FORMAT, NO_HASH, type Progress, RULES } from "../../../packages/log/entry.ts";
import { Follower } from "../../../packages/log/follower.ts";
import { encodeMessage } from "../../../packages/log/messages.ts";
import { type Role, TICK_MS } from "../../../packages/log/ports.ts";
import { LogState } from "../../../packages/log/state.ts";
import { type Timing, timingFor } from "../../../packages/log/timing.ts";
import { NO_DISK, type Shared, Station } from "./station.ts";

export const COPIES: number = 3;
const TIMING: Timing = timingFor();
const { fanIn } = DEFAULT_SETTINGS;
/** Segments start part-way through, since small counts would flatter an entry's size. */
const FIRST_BATCHES = 1000;

/** Microseconds for one cut. */
export interface CutCost {
  leader: number;
  aggregator: number;
  follower: number;
}

/**
 * A log in which every shard has three servers of its own and one open segment. The leader, one aggregator and one
 * follower are real. The storage servers, and the other aggregators, are only the messages that they would send.
 */
export class Emulation {
  /** With few shards, storage reports straight to the leader. */
  readonly hasTree: boolean;
  private readonly shared: Shared;
  /** The servers' ids, by shard. Segment n is on the nth. */
  private readonly seats: string[][];
  private readonly leader: Station<Orderer>;
  private readonly aggregator: Station<Orderer>;
  private readonly follower: Station<Pick<Role, "receive" | "tick">>;
  private readonly followed: LogState = new LogState();
  private batches: number = FIRST_BATCHES;
  private records: number;
  private readonly recordsPerReport: number;

  constructor(shards: number, recordsPerReport: number) {
    this.hasTree = shards > fanIn;
    this.recordsPerReport = recordsPerReport;
    this.records = FIRST_BATCHES * recordsPerReport;
    this.seats = Array.from({ length: shards }, () => Array.from({ length: COPIES }, randomId));
    this.shared = { nowMs: 0, entries: [firstEntry(this.seats)] };
    this.leader = this.startOrderer("leader");
    this.leader.tick();
    this.aggregator = this.startOrderer("aggregator");
    this.follower = this.startFollower();
    this.cut();
    // The leader hears of the standby, and then announces the tree.
    for (let round = 0; round < 3; round++) this.timeUpkeep();
  }

  get entryBytes(): number {
    return this.shared.entries.at(-1)!.length;
  }

  get state(): LogState {
    return this.leader.role.state;
  }

  /** The mean over some cuts, each of which orders one more batch of every shard. */
  timeCuts(count: number): CutCost {
    const before = this.shared.entries.length;
    for (let nth = 0; nth < count; nth++) this.cut();
    const states = [this.state, this.aggregator.role.state, this.followed];
    const isAllOrdered = states.every(({ seq }) => seq === this.records * this.seats.length);
    if (!isAllOrdered || this.shared.entries.length !== before + count) {
      throw new Error("the cuts did not order exactly what was reported");
    }
    const [leader, aggregator, follower] = [this.leader, this.aggregator, this.follower].map(
      (station) => (1000 * station.takeBusyMs()) / count,
    );
    return { leader: leader!, aggregator: aggregator!, follower: follower! };
  }

  /** The share of a core that the leader spends over one round of heartbeats, with its ticks. */
  timeUpkeep(): number {
    const heartbeats = this.heartbeats();
    this.broadcast(this.leader.deliver(heartbeats));
    this.aggregator.deliver(heartbeats);
    for (let passedMs = 0; passedMs < TIMING.heartbeatMs; passedMs += TICK_MS) {
      this.shared.nowMs += TICK_MS;
      this.broadcast(this.leader.tick());
      this.broadcast(this.leader.deliver(this.aggregator.tick()));
    }
    if (!this.leader.role.leads || this.state.open.size !== this.seats.length) {
      throw new Error("the leader saw a failure where there was none");
    }
    for (const other of [this.aggregator, this.follower]) other.takeBusyMs();
    return this.leader.takeBusyMs() / TIMING.heartbeatMs;
  }

  private cut(): void {
    this.batches++;
    this.records += this.recordsPerReport;
    const reports = this.seats.slice(0, fanIn).flatMap((servers, shard) => {
      return servers.map((from) => encodeMessage({ type: "report", from, progress: [this.progressOf(shard)] }));
    });
    const isRelayed = this.aggregator.role.state.seq > 0 && this.hasTree;
    const arriving = isRelayed ? this.aggregator.deliver(reports) : reports;
    for (let first = fanIn; first < this.seats.length; first += fanIn) {
      const progress = this.seats.slice(first, first + fanIn).map((_, nth) => this.progressOf(first + nth));
      arriving.push(encodeMessage({ type: "durable", progress }));
    }
    this.broadcast(this.leader.deliver(arriving));
  }

  /** The leader also writes entries between cuts, such as the one that makes the standby a member. */
  private broadcast(sent: Uint8Array[]): void {
    for (const station of [this.aggregator, this.follower]) station.deliver(sent);
  }

  private progressOf(shard: number): Progress {
    return [shard + 1, this.batches, this.records];
  }

  private heartbeats(): Uint8Array[] {
    const calm = { shardCount: 1, erased: 0, roomBytes: 1e12, refused: [], lacking: [], copied: [] };
    const { position } = this.state;
    return this.seats.flatMap((servers, shard) =>
      servers.map((from, seat) => {
        const progress = [this.progressOf(shard)];
        return encodeMessage({
          type: "storage-heartbeat",
          from,
          name: nameOf(shard, seat),
          position,
          progress,
          ...calm,
        });
      }),
    );
  }

  private startOrderer(name: string): Station<Orderer> {
    const common = { disk: NO_DISK, timing: TIMING, settings: DEFAULT_SETTINGS, log: 0, cluster: "", isAlone: false };
    return new Station(this.shared, (host, metalog) => new Orderer({ ...common, host, metalog, id: randomId(), name }));
  }

  private startFollower(): Station<Pick<Role, "receive" | "tick">> {
    return new Station(this.shared, (host, metalog): Pick<Role, "receive" | "tick"> => {
      const follower = new Follower({ host, metalog, timing: TIMING, state: this.followed, applied: () => {} });
      return {
        receive: (message) => (message.type === "entry" ? follower.offer(message.position, message.entry) : undefined),
        tick: () => follower.tick(),
      };
    });
  }
}

function nameOf(shard: number, seat: number): string {
  return `storage-${COPIES * shard + seat + 1}`;
}

/** Makes the whole cluster at once. */
function firstEntry(seats: string[][]): Uint8Array {
  const writer = randomId();
  const shards = seats.flatMap((servers, shard): Change[] => [
    ...servers.map((server, seat): Change => ({ type: "join", server, name: nameOf(shard, seat) })),
    { type: "shard", shard: { name: `s${shard + 1}`, policy: "mask", servers, quorum: 2, origin: "start" } },
    { type: "open", shard: `s${shard + 1}`, writer, request: shard },
  ]);
  const genesis: Change = { type: "genesis", cluster: randomId(), log: 0, format: FORMAT, rules: RULES };
  const link = { number: 1, previous: NO_HASH, time: Date.now(), author: randomId() };
  return encodeEntry({ ...link, cut: [], changes: [genesis, ...shards] });
}
