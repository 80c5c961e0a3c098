import type { BatchId } from "../../log/batch.ts";
import type { Host } from "../../log/ports.ts";
import type { Submission } from "./shard-writer.ts";

/** The most traces that one batch takes to storage and the orderer. */
const MAX_BATCH_TRACES = 64;

/** Records the gateway's spans for a batch that has sampled frames. Each span goes into each of their traces. */
export class BatchTrace {
  readonly parents: string[];
  private readonly host: Host;
  private readonly attributes: Record<string, string | number>;
  private orderedMs: number = 0;

  private constructor(host: Host, shard: string, { segment, number }: BatchId, frames: Submission[]) {
    this.host = host;
    this.attributes = { "weftlog.shard": shard, "weftlog.segment": segment, "weftlog.batch": number };
    this.parents = frames.flatMap(({ traces = [] }) => traces).slice(0, MAX_BATCH_TRACES);
    for (const { traces, arrivedMs } of frames) if (traces) host.span?.("queue", traces, arrivedMs, this.attributes);
  }

  /** To be called as the batch leaves the queue. */
  static begin(host: Host, shard: string, id: BatchId, frames: Submission[]): BatchTrace | undefined {
    return frames.some(({ traces }) => traces) ? new BatchTrace(host, shard, id, frames) : undefined;
  }

  ordered(): void {
    this.orderedMs = this.host.monotonicMs();
  }

  folded(): void {
    this.host.span?.("index", this.parents, this.orderedMs, this.attributes);
  }
}
