import type { Resource } from "../../wire/interference.ts";
import { ServiceHistory } from "./service-history.ts";

/** A tenant's load is the time for which it was served, halved this often. Steady use of 10% peaks at 100 ms. */
const HALF_LIFE_MS = 500;
const HEAVY_MS = 60;
/** A heavy tenant stays so until its load is below this. */
const LIGHT_MS = HEAVY_MS / 4;
const FORGOTTEN_MS = 0.25;
/** A tenant is blamed only if its load is at least this many times its victim's. */
const BLAME_RATIO = 3;

export interface Charge {
  culprit: number;
  resource: Resource;
  ms: number;
}

/**
 * Tracks which tenants one resource serves. Only heavy tenants can be blamed, so only they have a history. All loads
 * add up to a second at most, so few are heavy, and charging a wait costs the same however many tenants there are.
 */
export class Contention {
  private readonly resource: Resource;
  private readonly loads: Map<number, { ms: number }> = new Map();
  private readonly heavy: Map<number, ServiceHistory> = new Map();
  private halvedMs: number = -Infinity;
  private busyUntilMs: number = -Infinity;

  constructor(resource: Resource) {
    this.resource = resource;
  }

  get isContended(): boolean {
    return this.heavy.size > 0;
  }

  /** For work that may overlap earlier work. Returns the start of the part of its time that is not claimed yet. */
  claim(fromMs: number, toMs: number): number {
    const startMs = Math.max(fromMs, this.busyUntilMs);
    this.busyUntilMs = toMs;
    return startMs;
  }

  serve(tenant: number, fromMs: number, toMs: number, ms: number): void {
    this.age(toMs);
    let load = this.loads.get(tenant);
    if (load === undefined) this.loads.set(tenant, (load = { ms: 0 }));
    load.ms += ms;
    if (load.ms < LIGHT_MS) return;
    if (load.ms >= HEAVY_MS && !this.heavy.has(tenant)) this.heavy.set(tenant, new ServiceHistory());
    this.heavy.get(tenant)?.add(fromMs, toMs, ms);
  }

  /** Adds a charge for each tenant that the victim waited behind. `part` is the share of the wait still unexplained. */
  blame(victim: number, sinceMs: number, nowMs: number, part: number, charges: Charge[]): void {
    this.age(nowMs);
    const own = this.loads.get(victim)?.ms ?? 0;
    for (const [culprit, history] of this.heavy) {
      if (this.loads.get(culprit)!.ms < BLAME_RATIO * own) continue;
      const ms = part * Math.min(history.servedSince(sinceMs), nowMs - sinceMs);
      if (ms > 0) charges.push({ culprit, resource: this.resource, ms });
    }
  }

  private age(nowMs: number): void {
    if (nowMs - this.halvedMs < HALF_LIFE_MS) return;
    const factor = 2 ** ((this.halvedMs - nowMs) / HALF_LIFE_MS);
    this.halvedMs = nowMs;
    for (const [tenant, load] of this.loads) {
      load.ms *= factor;
      if (load.ms < LIGHT_MS) this.heavy.delete(tenant);
      if (load.ms < FORGOTTEN_MS) this.loads.delete(tenant);
    }
  }
}
