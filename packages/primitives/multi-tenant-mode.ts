/** How long the mode stays on after work from a second tenant, in case more follows. */
export const MULTI_TENANT_MS: number = 5000;

/** Tells whether several tenants are active. Fair scheduling costs throughput, which a lone tenant should not pay. */
export class MultiTenantMode<Tenant> {
  private readonly nowMs: () => number;
  private last: Tenant | undefined;
  private untilMs: number | undefined;

  constructor(nowMs: () => number) {
    this.nowMs = nowMs;
  }

  get isShared(): boolean {
    if (this.untilMs !== undefined && this.nowMs() >= this.untilMs) this.untilMs = undefined;
    return this.untilMs !== undefined;
  }

  saw(tenant: Tenant): void {
    if (tenant === this.last) return;
    if (this.last !== undefined) this.untilMs = this.nowMs() + MULTI_TENANT_MS;
    this.last = tenant;
  }
}
