/** How long the mode stays on after work from a second tenant, in case more follows. */
export const MULTI_TENANT_MS: number = 5000;

/**
 * Tells whether several tenants are active. Long work then goes in short slices, which a lone tenant need not pay for.
 */
export class MultiTenantMode<Tenant> {
  private last: Tenant | undefined;
  private untilMs: number = -Infinity;

  isSharedAt(nowMs: number): boolean {
    return nowMs < this.untilMs;
  }

  saw(tenant: Tenant, nowMs: number): void {
    if (tenant === this.last) return;
    if (this.last !== undefined) this.untilMs = nowMs + MULTI_TENANT_MS;
    this.last = tenant;
  }
}
