/** Past this many tenants all are forgotten, which only makes the next reads linearizable. */
const MAX_TENANTS = 100_000;

/** The highest position that the client has seen of each tenant. Tenants may live on different logs. */
export class Positions {
  private readonly tenants: Map<string, { highest: number; hasRead: boolean }> = new Map();

  highest(tenant: string): number {
    return this.tenants.get(tenant)?.highest ?? 0;
  }

  /** Until it has, the client sends no position: its first read must see what others wrote before it began. */
  hasRead(tenant: string): boolean {
    return this.tenants.get(tenant)?.hasRead ?? false;
  }

  saw(tenant: string, position: number | undefined, isRead: boolean = false): void {
    if (position === undefined) return;
    const known = this.tenants.get(tenant);
    if (known === undefined) {
      if (this.tenants.size >= MAX_TENANTS) this.tenants.clear();
      this.tenants.set(tenant, { highest: position, hasRead: isRead });
    } else {
      known.highest = Math.max(known.highest, position);
      known.hasRead ||= isRead;
    }
  }

  forget(tenant: string): void {
    this.tenants.delete(tenant);
  }
}
