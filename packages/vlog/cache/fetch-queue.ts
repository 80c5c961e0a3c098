import type { Host } from "../../log/ports.ts";
import { FairQueue } from "../../primitives/fair-queue.ts";
import { Holdings, type TenantWeights } from "../fairness/tenant-weights.ts";

/** With this much being read, only a tenant that has no fetch under way may start one. */
const WINDOW_BYTES = 2 * 1024 * 1024;
/** Storage may be on this same event loop, so one turn asks it for about this much at most. */
export const TURN_BYTES: number = 256 * 1024;

export interface BodyFetch {
  tenant: number;
  /** What storage must read and verify for it. */
  bytes: number;
  start(done: () => void): void;
}

/** The way to storage for reads. While several tenants are active they take turns at it, by weight. */
export class FetchQueue {
  private readonly host: Pick<Host, "later">;
  private readonly shares: TenantWeights;
  private readonly queue: FairQueue<number, BodyFetch> = new FairQueue();
  private readonly underWay: Holdings = new Holdings();
  private turnBytes: number = 0;

  constructor(host: Pick<Host, "later">, shares: TenantWeights) {
    this.host = host;
    this.shares = shares;
  }

  add(fetch: BodyFetch): void {
    const { tenant, bytes } = fetch;
    if (!this.shares.isShared && this.queue.size === 0) return this.start(fetch);
    this.queue.push(tenant, fetch, bytes, this.shares.weightOf(tenant));
    this.pump();
  }

  private pump(): void {
    const { underWay } = this;
    while (this.queue.size > 0 && this.turnBytes < TURN_BYTES) {
      const fetch = this.queue.take(({ tenant }) => underWay.total < WINDOW_BYTES || underWay.of(tenant) === 0);
      if (fetch === undefined) return;
      if (this.turnBytes === 0) this.host.later(() => this.nextTurn());
      this.turnBytes += fetch.bytes;
      this.start(fetch);
    }
  }

  private nextTurn(): void {
    this.turnBytes = 0;
    this.pump();
  }

  private start(fetch: BodyFetch): void {
    const { tenant, bytes } = fetch;
    this.underWay.add(tenant, bytes);
    fetch.start(() => {
      this.underWay.add(tenant, -bytes);
      this.pump();
    });
  }
}
