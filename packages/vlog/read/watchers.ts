/** Readers who wait for a stream to change. Each is woken once, and may be woken for nothing. */
export class Watchers {
  private readonly byTenant: Map<number, Map<string, Set<() => void>>> = new Map();
  private readonly due: Set<() => void>[] = [];

  /** Returns the way to stop watching. */
  watch(tenant: number, stream: string, wake: () => void): () => void {
    const streams = this.byTenant.get(tenant) ?? new Map<string, Set<() => void>>();
    const watching = streams.get(stream) ?? new Set();
    this.byTenant.set(tenant, streams.set(stream, watching.add(wake)));
    return () => {
      watching.delete(wake);
      if (watching.size === 0 && this.byTenant.get(tenant)?.get(stream) === watching) this.take(tenant, stream);
    };
  }

  has(tenant: number): boolean {
    return this.byTenant.has(tenant);
  }

  /** Notes a change to one stream, or to any of the tenant's. */
  touch(tenant: number, stream?: string): void {
    const streams = this.byTenant.get(tenant);
    if (streams === undefined) return;
    for (const each of stream === undefined ? streams.keys() : [stream]) {
      if (streams.has(each)) this.due.push(this.take(tenant, each));
    }
  }

  /** Wakes those that `touch` noted. It is a step of its own, so that none sees the index in mid-batch. */
  wakeTouched(): void {
    if (this.due.length > 0) for (const watching of this.due.splice(0)) for (const wake of watching) wake();
  }

  wakeAll(): void {
    for (const tenant of this.byTenant.keys()) this.touch(tenant);
    this.wakeTouched();
  }

  private take(tenant: number, stream: string): Set<() => void> {
    const streams = this.byTenant.get(tenant)!;
    const watching = streams.get(stream)!;
    streams.delete(stream);
    if (streams.size === 0) this.byTenant.delete(tenant);
    return watching;
  }
}
