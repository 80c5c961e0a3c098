export const DEFAULT_MAX_TENANTS: number = 100;
/** No tenant's name starts with `$`. */
const OTHER_TENANTS = "$other";
const IDLE_MS = 10 * 60_000;

/** Decides which tenants have series of their own. A place is kept until its tenant has been idle for a while. */
export class TenantLabels {
  private readonly max: number;
  private readonly usedMs: Map<string, number> = new Map();
  /** No place can be free before then. */
  private sweepAtMs: number = -Infinity;

  constructor(max: number) {
    this.max = max;
  }

  labelOf(tenant: string, nowMs: number): string {
    if (!this.usedMs.has(tenant) && this.usedMs.size >= this.max && !this.sweep(nowMs)) return OTHER_TENANTS;
    this.usedMs.set(tenant, nowMs);
    return tenant;
  }

  isInUse(label: string): boolean {
    return label === OTHER_TENANTS || this.usedMs.has(label);
  }

  /** Says whether it freed a place. */
  private sweep(nowMs: number): boolean {
    if (nowMs < this.sweepAtMs) return false;
    this.sweepAtMs = nowMs + IDLE_MS / 10;
    for (const [tenant, usedMs] of this.usedMs) if (nowMs - usedMs >= IDLE_MS) this.usedMs.delete(tenant);
    return this.usedMs.size < this.max;
  }
}
