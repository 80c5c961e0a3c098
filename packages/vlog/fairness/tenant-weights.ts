import type { Host } from "../../log/ports.ts";
import { MultiTenantMode } from "../../primitives/multi-tenant-mode.ts";
import { type Catalog, SYSTEM_TENANT } from "../index/catalog.ts";

/** What one log's queues and cache need in order to share fairly. It decides who waits, and never a verdict. */
export class TenantWeights {
  private readonly catalog: Pick<Catalog, "tenant">;
  private readonly host: Pick<Host, "monotonicMs">;
  private readonly mode: MultiTenantMode<number> = new MultiTenantMode();
  private readonly isFair: boolean;

  constructor(host: Pick<Host, "monotonicMs">, catalog: Pick<Catalog, "tenant">, isFair: boolean = true) {
    this.catalog = catalog;
    this.host = host;
    this.isFair = isFair;
  }

  /** Whether several tenants have used the log recently, through this gateway or another. */
  get isShared(): boolean {
    return this.mode.isSharedAt(this.host.monotonicMs());
  }

  saw(tenant: number, nowMs: number = this.host.monotonicMs()): void {
    if (this.isFair && tenant !== SYSTEM_TENANT) this.mode.saw(tenant, nowMs);
  }

  /** The account that a tenant's work is charged to. With fairness off all share one: first come, first served. */
  accountOf(tenant: number): number {
    return this.isFair ? tenant : SYSTEM_TENANT;
  }

  weightOf(tenant: number): number {
    return (this.isFair && tenant !== SYSTEM_TENANT && this.catalog.tenant(tenant)?.settings.weight) || 1;
  }
}
