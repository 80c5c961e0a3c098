import { batchKey } from "../../../packages/log/batch.ts";
import type { Progress } from "../../../packages/log/entry.ts";
import type { MessageOf } from "../../../packages/log/messages.ts";
import type { Host } from "../../../packages/log/ports.ts";
import type { LogState } from "../../../packages/log/state.ts";

const MAX_BATCHES = 1024;

/** Records a span for each traced batch, from when the leader learns that it is durable until a cut orders it. */
export class CutTraces {
  private readonly host: Host;
  private readonly state: LogState;
  private readonly batches: Map<string, MessageOf<"traced"> & { durableMs?: number }> = new Map();

  constructor(host: Host, state: LogState) {
    this.host = host;
    this.state = state;
  }

  /** Every holder announces the batch, so an announcement may come after the batch's cut. */
  hear(batch: MessageOf<"traced">): void {
    const key = batchKey(batch);
    const isUnordered = batch.number >= (this.state.open.get(batch.segment)?.batches ?? Infinity);
    if (isUnordered && !this.batches.has(key) && this.batches.size < MAX_BATCHES) this.batches.set(key, { ...batch });
  }

  durable([segment, count]: Progress): void {
    for (const batch of this.batches.values()) {
      if (batch.segment === segment && batch.number < count) batch.durableMs ??= this.host.monotonicMs();
    }
  }

  /** Call this after each entry. */
  applied(): void {
    for (const [key, { segment: id, number, traces, durableMs }] of this.batches) {
      const segment = this.state.segments.get(id);
      const isOrdered = segment !== undefined && number < segment.batches;
      if (isOrdered || segment?.sealed !== false) this.batches.delete(key);
      if (!isOrdered || durableMs === undefined) continue;
      this.host.span?.("cut", traces, durableMs, { "weftlog.metalog.position": this.state.position });
    }
  }
}
