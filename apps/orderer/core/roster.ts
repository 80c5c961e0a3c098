import type { GatewayHeartbeat, OrdererHeartbeat, StorageHeartbeat } from "../../../packages/log/messages.ts";
import type { Host } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";

type Heartbeat = StorageHeartbeat | OrdererHeartbeat | GatewayHeartbeat;
type HeartbeatOf<Type> = Extract<Heartbeat, { type: Type }>;

interface Heard {
  heartbeat: Heartbeat;
  atMs: number;
  /** A new storage server has since reported under its name, most likely the same machine with an empty disk. */
  isSuperseded?: boolean;
}

/** Whom this orderer has heard from, what they last said, and how long they have been silent. */
export class Roster {
  private readonly host: Host;
  private readonly timing: Timing;
  private readonly heard: Map<string, Heard> = new Map();
  /** Since when this orderer has been listening without a break. Silence before then may have been its own. */
  private listeningSinceMs: number;
  private lastTickMs: number;

  constructor(host: Host, timing: Timing) {
    this.host = host;
    this.timing = timing;
    this.listeningSinceMs = this.lastTickMs = host.monotonicMs();
  }

  hear(heartbeat: Heartbeat): void {
    if (heartbeat.type === "storage-heartbeat" && !this.heard.has(heartbeat.from)) {
      for (const old of this.heard.values()) {
        if (old.heartbeat.type === heartbeat.type && old.heartbeat.name === heartbeat.name) old.isSuperseded = true;
      }
    }
    this.heard.set(heartbeat.from, { heartbeat, atMs: this.host.monotonicMs() });
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    if (nowMs - this.lastTickMs > this.timing.detectMs / 2) {
      this.host.note("debug", "orderer stalled, so suspects nobody for now");
      this.listenAfresh();
    }
    this.lastTickMs = nowMs;
    for (const [id, { atMs }] of this.heard)
      if (nowMs - atMs > 2 * Math.max(this.timing.absenceMs, this.timing.detectMs)) this.heard.delete(id);
  }

  /** Gives everyone the benefit of the doubt for a whole timeout. */
  listenAfresh(): void {
    this.listeningSinceMs = this.host.monotonicMs();
  }

  silentMs(id: string): number {
    return this.host.monotonicMs() - Math.max(this.heard.get(id)?.atMs ?? -Infinity, this.listeningSinceMs);
  }

  isSuspected(id: string): boolean {
    return this.silentMs(id) > this.timing.detectMs;
  }

  /** Really heard of late. Just after a stall a process may be neither this nor suspected. */
  isLive(id: string): boolean {
    const heard = this.heard.get(id);
    // Within one process nobody is ever suspected, yet a gateway's run can end.
    const withinMs = Math.min(this.timing.detectMs, 10 * this.timing.heartbeatMs);
    return heard !== undefined && !heard.isSuperseded && this.host.monotonicMs() - heard.atMs <= withinMs;
  }

  last<Type extends Heartbeat["type"]>(type: Type, id: string): HeartbeatOf<Type> | undefined {
    const heartbeat = this.heard.get(id)?.heartbeat;
    return heartbeat?.type === type ? (heartbeat as HeartbeatOf<Type>) : undefined;
  }

  live<Type extends Heartbeat["type"]>(type: Type): HeartbeatOf<Type>[] {
    return [...this.heard.keys()].flatMap((id) => (this.isLive(id) ? (this.last(type, id) ?? []) : []));
  }
}
