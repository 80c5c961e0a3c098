import type { Host } from "../../log/ports.ts";
import { MultiTenantMode } from "../../primitives/multi-tenant-mode.ts";
import { type Catalog, SYSTEM_TENANT } from "../index/catalog.ts";

/** What one log's queues and cache need in order to share fairly. It decides who waits, and never a verdict. */
export class TenantWeights {
  private readonly catalog: Pick<Catalog, "tenant">;
  private readonly mode: MultiTenantMode<number>;
  private readonly isFair: boolean;

  constructor(host: Pick<Host, "monotonicMs">, catalog: Pick<Catalog, "tenant">, isFair: boolean = true) {
    this.catalog = catalog;
    this.mode = new MultiTenantMode(() => host.monotonicMs());
    this.isFair = isFair;
  }

  /** Whether several tenants have used the log recently, through this gateway or another. */
  get isShared(): boolean {
    return this.mode.isShared;
  }

  saw(tenant: number): void {
    if (this.isFair && tenant !== SYSTEM_TENANT) this.mode.saw(tenant);
  }

  /** The account that a tenant's work is charged to. With fairness off all share one: first come, first served. */
  accountOf(tenant: number): number {
    return this.isFair ? tenant : SYSTEM_TENANT;
  }

  weightOf(tenant: number): number {
    return (this.isFair && tenant !== SYSTEM_TENANT && this.catalog.tenant(tenant)?.settings.weight) || 1;
  }
}

/** A count of bytes for each tenant, and their total. A tenant at zero takes no memory. */
export class BytesByTenant {
  total: number = 0;
  private readonly bytes: Map<number, number> = new Map();

  get tenants(): number {
    return this.bytes.size;
  }

  of(tenant: number): number {
    return this.bytes.get(tenant) ?? 0;
  }

  add(tenant: number, changeBytes: number): void {
    const bytes = this.of(tenant) + changeBytes;
    this.total += changeBytes;
    if (bytes === 0) this.bytes.delete(tenant);
    else this.bytes.set(tenant, bytes);
  }
}
