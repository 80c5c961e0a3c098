interface WatchedStream {
  wakes: Set<() => void>;
  isDue: boolean;
}

/** Readers who wait for a stream to change. Each is woken at every change until it stops, and perhaps for nothing. */
export class Watchers {
  private readonly byTenant: Map<number, Map<string, WatchedStream>> = new Map();
  private readonly due: WatchedStream[] = [];

  /** Returns the way to stop watching. */
  watch(tenant: number, stream: string, wake: () => void): () => void {
    const streams = this.byTenant.get(tenant) ?? new Map<string, WatchedStream>();
    const watched = streams.get(stream) ?? { wakes: new Set(), isDue: false };
    watched.wakes.add(wake);
    this.byTenant.set(tenant, streams.set(stream, watched));
    return () => {
      if (!watched.wakes.delete(wake) || watched.wakes.size > 0) return;
      streams.delete(stream);
      if (streams.size === 0) this.byTenant.delete(tenant);
    };
  }

  /** Whether anyone watches this stream, or with none, any of the tenant's. */
  has(tenant: number, stream?: string): boolean {
    const streams = this.byTenant.get(tenant);
    return streams !== undefined && (stream === undefined || streams.has(stream));
  }

  /** Notes a change to one stream, or to any of the tenant's. */
  touch(tenant: number, stream?: string): void {
    const streams = this.byTenant.get(tenant);
    if (streams === undefined) return;
    if (stream !== undefined) this.markDue(streams.get(stream));
    else for (const watched of streams.values()) this.markDue(watched);
  }

  /** Wakes those that `touch` noted. It is a step of its own, so that none sees the index in mid-batch. */
  wakeTouched(): void {
    if (this.due.length === 0) return;
    for (const watched of this.due.splice(0)) {
      watched.isDue = false;
      for (const wake of watched.wakes) wake();
    }
  }

  wakeAll(): void {
    for (const tenant of this.byTenant.keys()) this.touch(tenant);
    this.wakeTouched();
  }

  private markDue(watched: WatchedStream | undefined): void {
    if (watched === undefined || watched.isDue) return;
    watched.isDue = true;
    this.due.push(watched);
  }
}
