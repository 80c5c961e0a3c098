import type { Resource } from "../../wire/interference.ts";
import { Timeline } from "./timeline.ts";

/** A tenant's load is the time for which it was served, halved this often. Steady use of a tenth peaks at 100 ms. */
const HALF_LIFE_MS = 500;
const HEAVY_MS = 60;
const FORGOTTEN_MS = 0.25;
/** Tenants whose loads are within this factor are equals, and do not blame each other. */
const EQUALS = 3;

export interface Charge {
  culprit: number;
  resource: Resource;
  ms: number;
}

/**
 * Who is served by one resource. Only heavy tenants can be blamed, so only they have a timeline. Loads add up to a
 * second at most, so there are few of those, and a wait costs the same however many tenants there are.
 */
export class Contention {
  private readonly resource: Resource;
  private readonly loads: Map<number, number> = new Map();
  private readonly heavy: Map<number, Timeline> = new Map();
  private halvedMs: number = -Infinity;
  private busyUntilMs: number = -Infinity;

  constructor(resource: Resource) {
    this.resource = resource;
  }

  get isContended(): boolean {
    return this.heavy.size > 0;
  }

  /** For work that overlaps other work: gives the start of the part of its time that no earlier claim has. */
  claim(fromMs: number, toMs: number): number {
    const startMs = Math.max(fromMs, this.busyUntilMs);
    this.busyUntilMs = toMs;
    return startMs;
  }

  serve(tenant: number, fromMs: number, toMs: number, ms: number): void {
    this.age(toMs);
    const load = (this.loads.get(tenant) ?? 0) + ms;
    this.loads.set(tenant, load);
    if (load >= HEAVY_MS && !this.heavy.has(tenant)) this.heavy.set(tenant, new Timeline());
    this.heavy.get(tenant)?.add(fromMs, toMs, ms);
  }

  /** Adds a charge for each tenant that the victim waited behind. `part` is how much of the wait is still unexplained. */
  blame(victim: number, sinceMs: number, nowMs: number, part: number, charges: Charge[]): void {
    this.age(nowMs);
    const own = this.loads.get(victim) ?? 0;
    for (const [culprit, timeline] of this.heavy) {
      if (this.loads.get(culprit)! < EQUALS * own) continue;
      const ms = part * Math.min(timeline.servedSince(sinceMs), nowMs - sinceMs);
      if (ms > 0) charges.push({ culprit, resource: this.resource, ms });
    }
  }

  private age(nowMs: number): void {
    if (nowMs - this.halvedMs < HALF_LIFE_MS) return;
    const factor = 2 ** ((this.halvedMs - nowMs) / HALF_LIFE_MS);
    this.halvedMs = nowMs;
    for (const [tenant, before] of this.loads) {
      const load = before * factor;
      if (load < HEAVY_MS / 4) this.heavy.delete(tenant);
      if (load < FORGOTTEN_MS) this.loads.delete(tenant);
      else this.loads.set(tenant, load);
    }
  }
}
