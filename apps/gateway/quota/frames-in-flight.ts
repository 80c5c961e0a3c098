import type { Host } from "../../../packages/log/ports.ts";

interface Yielder {
  advance(): void;
}

/**
 * Counts all tenants' frames in flight on one log. While several tenants are active, a throttled tenant's frame waits
 * briefly for a gap with none in flight. It is late anyway, and would otherwise add to the others' worst latencies.
 */
export class FramesInFlight {
  private readonly host: Pick<Host, "later">;
  private readonly isShared: () => boolean;
  /** Longest waiting first. */
  private readonly yielders: Set<Yielder> = new Set();
  private frames: number = 0;

  constructor(host: Pick<Host, "later">, isShared: () => boolean) {
    this.host = host;
    this.isShared = isShared;
  }

  get isBusy(): boolean {
    return this.frames > 0 && this.isShared();
  }

  enter(): void {
    this.frames++;
  }

  leave(): void {
    // Later, so that the last frame's answer is sent first.
    if (--this.frames === 0 && this.yielders.size > 0) this.host.later(() => this.wake());
  }

  /** `advance` is called once, in the next gap. */
  awaitGap(yielder: Yielder): void {
    this.yielders.add(yielder);
  }

  forget(yielder: Yielder): void {
    this.yielders.delete(yielder);
  }

  private wake(): void {
    for (const yielder of this.yielders) {
      if (this.frames > 0) return;
      this.yielders.delete(yielder);
      yielder.advance();
    }
  }
}
