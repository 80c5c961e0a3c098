import { LRUCache } from "lru-cache";

/** Forgetting a tenant is safe: it only makes the tenant's next read linearizable. */
const MAX_TENANTS = 100_000;

/** The highest log position seen for each tenant, since tenants may be on different logs. It gives read-your-writes. */
export class Positions {
  // With `max` in place of `maxSize`, each client would allocate all the entries at once.
  private readonly tenants: LRUCache<string, { highest: number; hasRead: boolean }> = new LRUCache({
    maxSize: MAX_TENANTS,
    sizeCalculation: () => 1,
  });

  highest(tenant: string): number {
    return this.tenants.get(tenant)?.highest ?? 0;
  }

  /** A tenant's first read sends no position, which makes it linearizable: it must see what others wrote before. */
  hasRead(tenant: string): boolean {
    return this.tenants.get(tenant)?.hasRead ?? false;
  }

  saw(tenant: string, position: number | undefined, isRead: boolean = false): void {
    if (position === undefined) return;
    const known = this.tenants.peek(tenant);
    if (known === undefined) return void this.tenants.set(tenant, { highest: position, hasRead: isRead });
    known.highest = Math.max(known.highest, position);
    known.hasRead ||= isRead;
  }

  forget(tenant: string): void {
    this.tenants.delete(tenant);
  }
}
