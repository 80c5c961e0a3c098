import type { Change } from "../../../packages/log/entry.ts";
import type { Shard } from "../../../packages/log/state.ts";
import { chooseServers, planShard } from "./choose-servers.ts";
import { hasQuorum, isDraining, isGone, sealWhere, type LeaderView } from "./leader-view.ts";

const MAX_DOUBLINGS = 4;

/** Takes failed and draining servers out of active shards, by each shard's policy, one shard at a time. */
export class Failover {
  private readonly view: LeaderView;
  /** For each shard's exponential back-off: when it last changed, and how many changes came in quick succession. */
  private readonly changed: Map<string, { atMs: number; streak: number }> = new Map();

  constructor(view: LeaderView) {
    this.view = view;
  }

  next(): Change[] {
    for (const shard of this.view.state.activeShards()) {
      const leaving = shard.servers.filter((id) => this.mustLeave(shard, id));
      if (leaving.length === 0 || this.isBackingOff(shard)) continue;
      const servers = this.refill(shard, leaving);
      if (servers !== undefined) return this.change(shard, servers, leaving);
    }
    return [];
  }

  /** A shard that still has its quorum, as one under the mask policy may, keeps a silent server until it is gone. */
  private mustLeave(shard: Shard, id: string): boolean {
    const { view } = this;
    if (isDraining(view, id)) return true;
    if (!view.detector.isSuspected(id)) return false;
    return !hasQuorum(view, shard.servers, shard.quorum) || isGone(view, id);
  }

  /** Replaces as many of the leaving servers as it can, provided that the shard then has a quorum. */
  private refill(shard: Shard, leaving: string[]): string[] | undefined {
    for (let count = leaving.length; count > 0; count--) {
      const keep = shard.servers.filter((id) => !leaving.slice(0, count).includes(id));
      const servers = chooseServers(this.view, { count: shard.servers.length, keep, avoid: leaving });
      if (servers !== undefined && hasQuorum(this.view, servers, shard.quorum)) return servers;
    }
    return undefined;
  }

  private change(shard: Shard, servers: string[], leaving: string[]): Change[] {
    const { view } = this;
    const seals = sealWhere(view, (segment) => segment.shard === shard.name);
    const fields = { shard: shard.name, leaving: leaving.map((id) => view.state.servers.get(id)?.name) };
    if (shard.policy !== "finalize" || leaving.every((id) => isDraining(view, id))) {
      view.host.note("warn", "shard gets a new server", fields);
      this.record(shard.name, shard.name);
      return [...seals, { type: "seat", shard: shard.name, servers }];
    }
    const successor = planShard(view, shard.policy, servers, shard.origin);
    view.host.note("warn", "shard is finalized after a failure", { ...fields, successor: successor.name });
    this.record(shard.name, successor.name);
    return [
      ...seals,
      { type: "shard", shard: successor },
      { type: "finalizing", shard: shard.name, successor: successor.name, deadline: 0 },
      { type: "finalized", shard: shard.name },
    ];
  }

  private isBackingOff({ name }: Shard): boolean {
    const last = this.changed.get(name);
    return last !== undefined && this.view.host.monotonicMs() - last.atMs < this.pauseMs(last.streak);
  }

  private record(shard: string, heir: string): void {
    const atMs = this.view.host.monotonicMs();
    const last = this.changed.get(shard);
    const isInARow = last !== undefined && atMs - last.atMs < 4 * this.pauseMs(last.streak);
    this.changed.delete(shard);
    this.changed.set(heir, { atMs, streak: isInARow ? Math.min(last.streak + 1, MAX_DOUBLINGS) : 0 });
  }

  private pauseMs(streak: number): number {
    return this.view.timing.detectMs * 2 ** streak;
  }
}
