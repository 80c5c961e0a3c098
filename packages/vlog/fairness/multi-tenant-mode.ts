/** How long one tenant's request keeps the others to short steps, in case another follows. */
export const COMPANY_MS: number = 5000;

/** Tells whether several tenants are active. Fairness has a price, which a tenant that is alone should not pay. */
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
    if (this.last !== undefined) this.untilMs = this.nowMs() + COMPANY_MS;
    this.last = tenant;
  }
}
