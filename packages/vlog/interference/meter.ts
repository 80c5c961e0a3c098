import type { BatchHead } from "../../log/batch.ts";
import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import type { Resource } from "../../wire/interference.ts";
import type { Page } from "../../wire/page.ts";
import type { BodyNeed } from "../cache/body-cache.ts";
import { SYSTEM_TENANT } from "../index/catalog.ts";
import type { OwnBatch, Submission } from "../write/shard-writer.ts";
import { Contention } from "./contention.ts";
import { RECORD_COST, Costs } from "./costs.ts";
import { countLatency } from "./counts.ts";
import type { InterferenceLedger } from "./ledger.ts";

/** The fixed cost of a round trip to storage, expressed in bytes. It is charged to no tenant. */
const TRIP_COST = 16 * 1024;
/** Storage that is slower than this is stalled, and the extra time is not charged to the tenant being served. */
const SLOWEST_COST_A_MS = 2048;
const NO_SHARD = "";

/** What one shard ordered since the last `settle`. */
interface Commit {
  sentMs: number;
  costs: Costs;
  batches: (readonly Submission[])[];
}

export interface Blame {
  resource: Resource;
  culprit: string;
  ms: number;
}

/** One log's hooks into the gateway's ledger. It tracks which tenants each shard serves, in writes and in reads. */
export class Meter {
  readonly ledger: InterferenceLedger;
  private readonly host: Pick<Host, "monotonicMs">;
  private readonly state: Pick<LogState, "segments">;
  private readonly shards: Map<string, readonly [window: Contention, reads: Contention]> = new Map();
  private readonly heardMs: WeakMap<BatchHead, number> = new WeakMap();
  private readonly blames: WeakMap<readonly string[], Blame[]> = new WeakMap();
  private commits: Map<string, Commit> = new Map();

  constructor(ledger: InterferenceLedger, host: Pick<Host, "monotonicMs">, state: Pick<LogState, "segments">) {
    this.ledger = ledger;
    this.host = host;
    this.state = state;
  }

  now(): number {
    return this.host.monotonicMs();
  }

  /** Runs synchronous work, and charges its time to the tenant. */
  run<Value>(tenant: number, work: () => Value): Value {
    const fromMs = this.now();
    try {
      return work();
    } finally {
      this.ledger.ran(tenant, fromMs, this.now());
    }
  }

  /** Wraps a host so that the time of each of its tasks is charged to the tenant. */
  timing(tenant: number, host: Pick<Host, "later">): Pick<Host, "later"> {
    return { later: (task) => host.later(() => this.run(tenant, task)) };
  }

  /** A request has waited since `sinceMs` for its turn on the event loop. */
  queued(tenant: number, sinceMs: number): void {
    this.ledger.waited(tenant, sinceMs, this.now(), []);
  }

  throttled(tenant: number, ms: number): void {
    this.ledger.throttled(tenant, ms);
  }

  /** Another gateway has sent this batch to storage. */
  heard(head: BatchHead): void {
    this.heardMs.set(head, this.now());
  }

  /** The index has folded the batch, starting at `fromMs`. The caller must call `settle` afterwards. */
  folded(head: BatchHead, own: OwnBatch | undefined, fromMs: number): void {
    const nowMs = this.now();
    const costs = new Costs();
    if (own === undefined) costs.addForeign(head);
    else costs.addOwn(own.submissions);
    const shard = this.shardOf(head.segment);
    const commit = this.commits.get(shard) ?? { sentMs: nowMs, costs: new Costs(), batches: [] };
    this.commits.set(shard, commit);
    commit.sentMs = Math.min(commit.sentMs, own?.sentMs ?? this.heardMs.get(head) ?? nowMs);
    if (own !== undefined) commit.batches.push(own.submissions);
    costs.tenants.forEach((tenant, at) => {
      this.ledger.ran(tenant, fromMs, nowMs, costs.costs[at]! / costs.total);
      commit.costs.tenants.push(tenant);
      commit.costs.costs.push(costs.costs[at]!);
    });
    commit.costs.total += costs.total;
  }

  /** Divides each commit's time among the batches that were ordered together, and then charges their frames' waits. */
  settle(): void {
    if (this.commits.size === 0) return;
    const nowMs = this.now();
    for (const [shard, { sentMs, costs, batches }] of this.commits) {
      const resources = this.resourcesOf(shard);
      divide(resources[0], costs, sentMs, nowMs);
      for (const batch of batches) for (const frame of batch) this.appended(frame, shard, resources, nowMs);
    }
    // Not `clear()`: V8 links a cleared map's old table to the new, which keeps every frame until a full collection.
    this.commits = new Map();
  }

  /** Storage has answered a tenant's read. Returns the shard that did the most work for it. */
  fetched(tenant: number, needs: readonly BodyNeed[], fromMs: number): string {
    const byShard = new Map<string, Costs>();
    for (const { place, slots, bytes } of needs) {
      const shard = this.shardOf(place.segment);
      if (!byShard.has(shard)) byShard.set(shard, new Costs());
      // Storage verifies a whole body, however little of it is wanted.
      byShard.get(shard)!.add(tenant, Math.max(bytes, place.bodyBytes) + RECORD_COST * slots.length);
    }
    for (const [shard, costs] of byShard) divide(this.resourcesOf(shard)[1], costs, fromMs, this.now());
    return [...byShard].reduce((most, each) => (each[1].total > most[1].total ? each : most))[0];
  }

  /** A read that began at `sinceMs` has its page. `shard` is undefined if all of it came from the cache. */
  delivered(tenant: number, page: Page, sinceMs: number, shard: string | undefined): void {
    if (page.count === 0) return;
    const nowMs = this.now();
    const counts = this.ledger.countsOf(tenant, nowMs);
    counts.readRecords += page.count;
    counts.readBytes += page.records.length;
    this.ledger.waited(tenant, sinceMs, nowMs, shard === undefined ? [] : this.resourcesOf(shard));
  }

  /** Whom a request has waited behind, worst first. It names other tenants, so it must never reach the victim. */
  explain(victim: number, sinceMs: number, shard?: string): Blame[] {
    const charges = this.ledger.explain(victim, sinceMs, this.now(), this.shards.get(shard ?? NO_SHARD) ?? []);
    return charges
      .sort((a, b) => b.ms - a.ms)
      .flatMap((charge) => {
        const culprit = this.ledger.nameOf(charge.culprit);
        return culprit === undefined ? [] : [{ ...charge, culprit }];
      });
  }

  /** What `explain` returned for the frame that was submitted with this very array of traces. */
  blamesOf(traces: readonly string[]): Blame[] {
    return this.blames.get(traces) ?? [];
  }

  private appended(frame: Submission, shard: string, resources: readonly Contention[], nowMs: number): void {
    if (!frame.isData) return;
    const counts = this.ledger.countsOf(frame.tenant, nowMs);
    const { holes = 0 } = frame;
    counts.appendRecords += frame.slots - holes;
    counts.appendBytes += frame.body.length - holes;
    countLatency(counts, nowMs - frame.arrivedMs);
    this.ledger.waited(frame.tenant, frame.arrivedMs, nowMs, resources);
    if (frame.traces !== undefined) this.blames.set(frame.traces, this.explain(frame.tenant, frame.arrivedMs, shard));
  }

  private shardOf(segment: number): string {
    return this.state.segments.get(segment)?.shard ?? NO_SHARD;
  }

  private resourcesOf(shard: string): readonly [window: Contention, reads: Contention] {
    if (!this.shards.has(shard)) this.shards.set(shard, [new Contention("window"), new Contention("reads")]);
    return this.shards.get(shard)!;
  }
}

/** Divides the time of a trip to storage among the tenants that it served. */
function divide(resource: Contention, costs: Costs, sentMs: number, nowMs: number): void {
  const fromMs = resource.claim(sentMs, nowMs);
  const msACost = Math.min((nowMs - fromMs) / (costs.total + TRIP_COST), 1 / SLOWEST_COST_A_MS);
  costs.tenants.forEach((tenant, at) => {
    if (tenant !== SYSTEM_TENANT) resource.serve(tenant, fromMs, nowMs, costs.costs[at]! * msACost);
  });
}
