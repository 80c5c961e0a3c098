import type { Host } from "../log/ports.ts";
import { FairQueue } from "../wire/fair-queue.ts";
import { Holdings, type Shares } from "./shares.ts";

/** With this much being read, only a tenant that has no fetch under way may start one. */
const WINDOW_BYTES = 2 * 1024 * 1024;
/** Storage may be on this same event loop, so one turn asks it for about this much at most. */
export const TURN_BYTES: number = 256 * 1024;

export interface BodyFetch {
  tenant: number;
  segment: number;
  /** What storage must read and verify for it. */
  bytes: number;
  start(done: () => void): void;
}

type Queued = BodyFetch & { queuedMs: number };

/** The way to storage for reads. While several tenants are active they take turns at it, by weight. */
export class FetchQueue {
  observer:
    | ((tenant: number, queuedMs: number, sentMs: number, doneMs: number, bytes: number, segment: number) => void)
    | undefined;
  private readonly host: Pick<Host, "monotonicMs" | "later">;
  private readonly shares: Shares;
  private readonly queue: FairQueue<number, Queued> = new FairQueue();
  private readonly underWay: Holdings = new Holdings();
  private turnBytes: number = 0;

  constructor(host: Pick<Host, "monotonicMs" | "later">, shares: Shares) {
    this.host = host;
    this.shares = shares;
  }

  add(fetch: BodyFetch): void {
    const { tenant, bytes } = fetch;
    const queued = { ...fetch, queuedMs: this.host.monotonicMs() };
    if (!this.shares.isShared && this.queue.size === 0) return this.start(queued);
    this.queue.push(tenant, queued, bytes, this.shares.weightOf(tenant));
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

  private start(fetch: Queued): void {
    const { tenant, bytes, queuedMs, segment } = fetch;
    const sentMs = this.host.monotonicMs();
    this.underWay.add(tenant, bytes);
    fetch.start(() => {
      this.underWay.add(tenant, -bytes);
      this.observer?.(tenant, queuedMs, sentMs, this.host.monotonicMs(), bytes, segment);
      this.pump();
    });
  }
}
