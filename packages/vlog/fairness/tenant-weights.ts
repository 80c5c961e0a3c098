import type { Host } from "../../log/ports.ts";
import { type Catalog, SYSTEM_TENANT } from "../index/catalog.ts";
import { MultiTenantMode } from "./multi-tenant-mode.ts";

/** What the queues and the cache of one log need to know to be fair. It decides who waits, and never a verdict. */
export class TenantWeights {
  private readonly catalog: Pick<Catalog, "tenant">;
  private readonly company: MultiTenantMode<number>;
  private readonly isFair: boolean;

  constructor(host: Pick<Host, "monotonicMs">, catalog: Pick<Catalog, "tenant">, isFair: boolean = true) {
    this.catalog = catalog;
    this.company = new MultiTenantMode(() => host.monotonicMs());
    this.isFair = isFair;
  }

  /** Whether several tenants have used the log of late, through this gateway or another. */
  get isShared(): boolean {
    return this.company.isShared;
  }

  saw(tenant: number): void {
    if (this.isFair && tenant !== SYSTEM_TENANT) this.company.saw(tenant);
  }

  /** Whose share a tenant's work counts against. With fairness off all have one, so the first to come is served first. */
  accountOf(tenant: number): number {
    return this.isFair ? tenant : SYSTEM_TENANT;
  }

  weightOf(tenant: number): number {
    return (this.isFair && tenant !== SYSTEM_TENANT && this.catalog.tenant(tenant)?.settings.weight) || 1;
  }
}

/** Bytes by tenant. A tenant that holds none takes no memory. */
export class Holdings {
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
