import type { Host } from "../../log/ports.ts";
import { FairQueue } from "../../primitives/fair-queue.ts";
import { Totals } from "../../primitives/totals.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";

/** While this much is being fetched, only a tenant that has no fetch in flight may start one. */
const WINDOW_BYTES = 2 * 1024 * 1024;
/** Storage may run on this same event loop, so one turn of the loop asks it for about this much at most. */
export const TURN_BYTES: number = 256 * 1024;

export interface BodyFetch {
  tenant: number;
  /** What storage must read and verify for it. */
  bytes: number;
  start(done: () => void): void;
}

/** Starts reads' fetches from storage. While several tenants are active, they take turns by weight. */
export class FetchQueue {
  private readonly host: Pick<Host, "later">;
  private readonly weights: TenantWeights;
  private readonly queue: FairQueue<number, BodyFetch> = new FairQueue();
  private readonly inFlight: Totals<number> = new Totals();
  private turnBytes: number = 0;

  constructor(host: Pick<Host, "later">, weights: TenantWeights) {
    this.host = host;
    this.weights = weights;
  }

  add(fetch: BodyFetch): void {
    const { tenant, bytes } = fetch;
    if (!this.weights.isShared && this.queue.size === 0) return this.start(fetch);
    this.queue.push(tenant, fetch, bytes, this.weights.weightOf(tenant));
    this.pump();
  }

  private pump(): void {
    const { inFlight } = this;
    while (this.queue.size > 0 && this.turnBytes < TURN_BYTES) {
      const fetch = this.queue.take(({ tenant }) => inFlight.total < WINDOW_BYTES || inFlight.of(tenant) === 0);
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
    this.inFlight.add(tenant, bytes);
    fetch.start(() => {
      this.inFlight.add(tenant, -bytes);
      this.pump();
    });
  }
}
