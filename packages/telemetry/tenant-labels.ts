export const DEFAULT_MAX_TENANTS: number = 100;
/** The label for all tenants over the limit. No tenant's name starts with `$`. */
const OTHER_TENANTS = "$other";
const IDLE_MS = 10 * 60_000;

/** Limits how many tenants have their own series. A tenant can lose its series only after `IDLE_MS` of no use. */
export class TenantLabels {
  private readonly max: number;
  private readonly usedMs: Map<string, number> = new Map();
  /** The earliest time of the next search for idle tenants. */
  private sweepAtMs: number = -Infinity;

  constructor(max: number) {
    this.max = max;
  }

  labelOf(tenant: string, nowMs: number): string {
    const isOver = !this.usedMs.has(tenant) && this.usedMs.size >= this.max && !this.sweep(nowMs);
    // The system's few names, such as that of the reads across tenants, always have a series.
    if (isOver && !tenant.startsWith("$")) return OTHER_TENANTS;
    this.usedMs.set(tenant, nowMs);
    return tenant;
  }

  isInUse(label: string): boolean {
    return label === OTHER_TENANTS || this.usedMs.has(label);
  }

  /** Drops idle tenants, and returns whether another tenant now fits. */
  private sweep(nowMs: number): boolean {
    if (nowMs < this.sweepAtMs) return false;
    this.sweepAtMs = nowMs + IDLE_MS / 10;
    for (const [tenant, usedMs] of this.usedMs) if (nowMs - usedMs >= IDLE_MS) this.usedMs.delete(tenant);
    return this.usedMs.size < this.max;
  }
}
