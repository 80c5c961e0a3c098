import type { Change } from "../../../packages/log/entry.ts";
import { chooseServers, planShard } from "./choose-servers.ts";
import { announceFinalizing, DEFAULT_GRACE_MS, pickSuccessor } from "./finalizing.ts";
import type { LeaderView } from "./leader-view.ts";
import { type AutoScaling, copiesFor } from "./settings.ts";

const AUTOMATIC = "automatic";
const SAMPLES_A_SUSTAIN = 5;

/**
 * Adds a shard under lasting load, and finalizes one that it added when the load has gone. The gap between the two
 * thresholds, and a fresh wait after every change, keep it from flapping.
 */
export class AutoScaler {
  private readonly view: LeaderView;
  private readonly auto: AutoScaling;
  /** The log's latest rates, in records a second, all measured with the same shards. */
  private rates: number[] = [];
  private last: { atMs: number; seq: number; shardsVersion: number } | undefined;

  constructor(view: LeaderView, auto: AutoScaling) {
    this.view = view;
    this.auto = auto;
  }

  next(): Change[] {
    this.sample();
    const shards = this.view.state.activeShards().length;
    if (this.rates.length < SAMPLES_A_SUSTAIN || shards === 0) return [];
    if (Math.min(...this.rates) / shards > this.auto.high) return this.add(shards);
    return shards > 1 && Math.max(...this.rates) / (shards - 1) < this.auto.low ? this.finalize(shards) : [];
  }

  private sample(): void {
    const { seq, shardsVersion } = this.view.state;
    const { last } = this;
    const atMs = this.view.host.monotonicMs();
    if (last?.shardsVersion !== shardsVersion) this.rates = [];
    else if (atMs - last.atMs < this.auto.sustainMs / SAMPLES_A_SUSTAIN) return;
    else this.rates = [...this.rates.slice(1 - SAMPLES_A_SUSTAIN), (1000 * (seq - last.seq)) / (atMs - last.atMs)];
    this.last = { atMs, seq, shardsVersion };
  }

  private add(shards: number): Change[] {
    const { view, auto } = this;
    const { policy } = view.settings;
    const servers = chooseServers(view, { count: copiesFor(policy, view.settings), onlySpares: true });
    const recordsPerSecond = Math.round(Math.min(...this.rates) / shards);
    const why = { recordsPerSecond, above: auto.high, forMs: auto.sustainMs };
    this.rates = [];
    if (servers === undefined) {
      view.host.note("warn", "load calls for a shard, but there are too few spares", why);
      return [];
    }
    const shard = planShard(view, policy, servers, AUTOMATIC);
    view.host.note("info", "shard is added for load", { shard: shard.name, ...why });
    return [{ type: "shard", shard }];
  }

  private finalize(shards: number): Change[] {
    const { view, auto } = this;
    const shard = view.state.activeShards().findLast(({ origin }) => origin === AUTOMATIC);
    if (shard === undefined) return [];
    const recordsPerSecond = Math.round(Math.max(...this.rates) / (shards - 1));
    const why = { recordsPerSecond, below: auto.low, forMs: auto.sustainMs };
    view.host.note("info", "shard is finalized as idle", { shard: shard.name, ...why });
    return announceFinalizing(view, shard, pickSuccessor(view, shard)!.name, DEFAULT_GRACE_MS);
  }
}
