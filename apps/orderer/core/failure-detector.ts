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

/** Remembers each process's last heartbeat, and suspects a process that has been silent for `detectMs`. */
export class FailureDetector {
  private readonly host: Host;
  private readonly timing: Timing;
  private readonly heard: Map<string, Heard> = new Map();
  /** By name, the storage servers that have reported under it. */
  private readonly named: Map<string, Set<string>> = new Map();
  /** Since when this orderer has run without a stall. Silence before then may have been its own fault. */
  private listeningSinceMs: number;
  private lastTickMs: number;
  private skippedMs: number = 0;

  constructor(host: Host, timing: Timing) {
    this.host = host;
    this.timing = timing;
    this.listeningSinceMs = this.lastTickMs = host.monotonicMs();
  }

  hear(heartbeat: Heartbeat): void {
    const { from, name } = heartbeat;
    const before = this.heard.get(from);
    if (heartbeat.type === "storage-heartbeat" && before?.heartbeat.name !== name) {
      this.unname(from);
      const namesakes = this.named.get(name) ?? new Set();
      if (before === undefined) for (const id of namesakes) this.heard.get(id)!.isSuperseded = true;
      this.named.set(name, namesakes.add(from));
    }
    this.heard.set(from, { heartbeat, atMs: this.nowMs() });
  }

  tick(): void {
    const nowMs = this.nowMs();
    if (nowMs - this.lastTickMs > this.timing.detectMs / 2) {
      this.host.note("debug", "orderer stalled, so suspects nobody for now");
      this.listenAfresh();
    }
    this.lastTickMs = nowMs;
    const oldestMs = nowMs - 2 * Math.max(this.timing.absenceMs, this.timing.detectMs);
    for (const { heartbeat, atMs } of this.heard.values()) if (atMs < oldestMs) this.forget(heartbeat.from);
  }

  /** Restarts every timeout, so that nobody is suspected for `detectMs`. */
  listenAfresh(): void {
    this.listeningSinceMs = this.nowMs();
  }

  silentMs(id: string): number {
    return this.nowMs() - Math.max(this.heard.get(id)?.atMs ?? -Infinity, this.listeningSinceMs);
  }

  isSuspected(id: string): boolean {
    return this.silentMs(id) > this.timing.detectMs;
  }

  /** Whether a heartbeat came recently. Just after a stall, a process may be neither live nor suspected. */
  isLive(id: string): boolean {
    const heard = this.heard.get(id);
    return heard !== undefined && this.isFresh(heard, this.nowMs());
  }

  /** The storage servers heard under a name. */
  namesakes(name: string): string[] {
    return [...(this.named.get(name) ?? [])];
  }

  last<Type extends Heartbeat["type"]>(type: Type, id: string): HeartbeatOf<Type> | undefined {
    const heartbeat = this.heard.get(id)?.heartbeat;
    return heartbeat?.type === type ? (heartbeat as HeartbeatOf<Type>) : undefined;
  }

  live<Type extends Heartbeat["type"]>(type: Type): HeartbeatOf<Type>[] {
    const nowMs = this.nowMs();
    const live: Heartbeat[] = [];
    for (const heard of this.heard.values()) {
      if (heard.heartbeat.type === type && this.isFresh(heard, nowMs)) live.push(heard.heartbeat);
    }
    return live as HeartbeatOf<Type>[];
  }

  /** For each name, the newest heartbeat that is still remembered. */
  newest<Type extends Heartbeat["type"]>(type: Type): HeartbeatOf<Type>[] {
    const heard = [...this.heard.values()].filter(({ heartbeat }) => heartbeat.type === type);
    const byName = new Map(heard.sort((a, b) => a.atMs - b.atMs).map(({ heartbeat }) => [heartbeat.name, heartbeat]));
    return [...byName.values()] as HeartbeatOf<Type>[];
  }

  /**
   * The clock by which silence is measured. When a single process stalls, none of its roles can send a heartbeat, so
   * there the clock stands still from five heartbeats after one tick until the next.
   */
  private nowMs(): number {
    const { detectMs, heartbeatMs } = this.timing;
    const nowMs = this.host.monotonicMs();
    if (detectMs === Infinity) this.skippedMs = Math.max(this.skippedMs, nowMs - this.lastTickMs - 5 * heartbeatMs);
    return nowMs - this.skippedMs;
  }

  private isFresh({ atMs, isSuperseded }: Heard, nowMs: number): boolean {
    // In a single process `detectMs` is infinite, but a gateway's run can still end, so there is a second limit.
    return !isSuperseded && nowMs - atMs <= Math.min(this.timing.detectMs, 10 * this.timing.heartbeatMs);
  }

  private forget(id: string): void {
    this.unname(id);
    this.heard.delete(id);
  }

  private unname(id: string): void {
    const name = this.heard.get(id)?.heartbeat.name;
    if (name === undefined) return;
    const namesakes = this.named.get(name);
    if (namesakes?.delete(id) && namesakes.size === 0) this.named.delete(name);
  }
}
