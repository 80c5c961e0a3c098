import { AllTenants, checkInteger, invalid } from "../../internal.ts";
import { FairPool } from "../pool/fair-pool.ts";

/** The limits that only work across tenants has. Each holds for the whole service, and there is none by default. */
export interface TenantLimits {
  /** The most handlers that run at once for one tenant. */
  tenantConcurrency?: number | undefined;
  /** The most handlers that start in a second for one tenant. It may be a fraction. */
  tenantRate?: number | undefined;
}

export const TENANT_LIMIT_FIELDS: readonly string[] = ["tenantConcurrency", "tenantRate"];

export function isAllTenants(value: unknown): value is AllTenants {
  return value instanceof AllTenants;
}

/** With `isAcrossTenants` false, it refuses the limits, which one tenant's worker would otherwise ignore. */
export function checkTenantLimits({ tenantConcurrency, tenantRate }: TenantLimits, isAcrossTenants: boolean): void {
  if (!isAcrossTenants && (tenantConcurrency ?? tenantRate) !== undefined) {
    const field = tenantConcurrency === undefined ? "tenantRate" : "tenantConcurrency";
    throw invalid(field, "is only for work across tenants, on client.allTenants()");
  }
  checkInteger("tenantConcurrency", tenantConcurrency, 1);
  if (tenantRate !== undefined && !(typeof tenantRate === "number" && tenantRate > 0)) {
    throw invalid("tenantRate", "must be a number above 0");
  }
}

export function poolOf(concurrency: number, limits: TenantLimits, mayInterlock?: boolean): FairPool {
  const { tenantConcurrency = Infinity, tenantRate = Infinity } = limits;
  return new FairPool({ concurrency, tenantConcurrency, tenantRate, mayInterlock });
}
