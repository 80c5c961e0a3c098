import { type BatchId, decodeHead, verifyBatch } from "../../../packages/log/batch.ts";
import { Compactor } from "../../../packages/log/compaction/compactor.ts";
import type { Entry, Progress } from "../../../packages/log/entry.ts";
import { Fetcher } from "../../../packages/log/fetcher.ts";
import { Follower } from "../../../packages/log/follower.ts";
import type { Message, MessageOf } from "../../../packages/log/messages.ts";
import {
  type Address,
  type Disk,
  EVERYONE,
  type Host,
  type Metalog,
  ORDERERS,
  type Role,
} from "../../../packages/log/ports.ts";
import { SavedState } from "../../../packages/log/saved-state.ts";
import type { LogState, Segment } from "../../../packages/log/state.ts";
import { type Task, Tasks } from "../../../packages/log/task.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { leafFor, type Tree } from "../../../packages/log/tree.ts";
import { Copies } from "./copies.ts";
import { Reclaim } from "./reclaim.ts";
import { Repair } from "./repair.ts";
import { scrub } from "./scrub.ts";
import { serve } from "./serve.ts";

const SMALL_BATCH_BYTES = 4096;
const LAST_RESERVE_BYTES = 1024 * 1024;

const DEFAULT_REPAIR_BYTES_PER_SECOND = 16 * 1024 * 1024;

export interface StorageOptions {
  host: Host;
  metalog: Metalog;
  disk: Disk;
  timing: Timing;
  /** The data directory's id. */
  id: string;
  name: string;
  zone?: string | undefined;
  /** The metalog is on the same disk: see `Copies`. */
  sharesCommit: boolean;
  repairBytesPerSecond?: number | undefined;
  /** How many shards this server sits in, over all logs. Leaders fill the least used servers first. */
  seats?: () => number;
}

/** The storage role for one log: it keeps batches, reports how far they are durable, and serves them. */
export class Storage implements Role {
  readonly addresses: readonly Address[];
  readonly state: LogState;
  writtenBytes: number = 0;
  readBytes: number = 0;
  private readonly options: StorageOptions;
  private readonly saved: SavedState;
  private readonly follower: Follower;
  private readonly copies: Copies;
  private readonly fetcher: Fetcher;
  private readonly repair: Repair;
  private readonly tasks: Tasks;
  private readonly reclaim: Reclaim;
  private readonly compactor: Compactor;
  private tree: Tree | undefined;
  /** The sealed segments that this server is recruited for. */
  private recruited: Segment[] = [];
  /** Open segments of which a batch did not fit. The leader seals them, so that their writers learn of it. */
  private readonly refused: Set<number> = new Set();
  private readonly unreported: Set<number> = new Set();
  /** Whether holders changed since the copies were last compared with the state. */
  private isUntidy: boolean = true;
  private tidiedAt: number = 0;
  private heartbeatAtMs: number = -Infinity;

  constructor(options: StorageOptions) {
    const { host, metalog, disk, timing } = options;
    this.options = options;
    this.addresses = [options.id, EVERYONE];
    this.saved = new SavedState(host, disk, "storage");
    this.state = this.saved.state;
    this.copies = new Copies(disk, options.sharesCommit, (segment) => this.reportSoon(segment));
    // A crash may have cut a drop short. What is left of that copy has gaps, and must not be counted.
    this.dropUnkept();
    const leapt = (): void => void (this.isUntidy = true);
    this.follower = new Follower({
      host,
      metalog,
      timing,
      state: this.state,
      applied: (entry) => this.applied(entry),
      leapt,
    });
    this.fetcher = new Fetcher(host, options.id, this.state, timing);
    const { state, copies, fetcher } = this;
    const bytesPerSecond = options.repairBytesPerSecond ?? DEFAULT_REPAIR_BYTES_PER_SECOND;
    const keeps = (segment: Segment | undefined): segment is Segment => this.keeps(segment);
    this.repair = new Repair({ host, disk, state, timing, copies, fetcher, bytesPerSecond, keeps });
    const tasks = (this.tasks = new Tasks(host));
    const damaged = (segment: number, number: number): void => this.repair.mend({ segment, number });
    const reclaim = (this.reclaim = new Reclaim({ host, disk, state, timing, copies, id: options.id, damaged }));
    this.compactor = new Compactor({
      host,
      disk,
      tasks,
      restMs: 5 * timing.heartbeatMs,
      version: () => (reclaim.janitor?.deathsVersion ?? 0) + this.tidiedAt,
      demand: () => (this.isUntidy ? 0 : state.erasure.seq),

      judge: (segment, batches) => reclaim.judge(segment, batches),
    });
    tasks.run(this.compactor.run());
    tasks.run(this.scrubOnceStarted());
  }

  /** For a planned stop. */
  saveState(): void {
    this.saved.save();
  }

  /** The segments that it holds, or is to hold, and has not got whole. */
  lacking(): number[] {
    return this.repair.lacking();
  }

  receive(message: Message): void {
    if (message.type === "entry") this.follower.offer(message.position, message.entry);
    else if (message.type === "orderer-heartbeat") this.hearOrderer(message);
    // Until the metalog has confirmed the saved state, these files may be another cluster's.
    else if (!this.follower.started) return;
    else if (message.type === "store") this.store(message);
    else if (message.type === "fetch") this.answer(message);
    else if (message.type === "fetched") this.fetcher.receive(message);
    else if (message.type === "surveyed") this.reclaim.receive(message);
  }

  tick(): void {
    this.follower.tick();
    if (!this.follower.started) return;
    if (this.isUntidy) this.tidy();
    else if (this.saved.isDue) this.saved.save();
    for (const part of [this.fetcher, this.repair, this.reclaim, this.tasks]) part.tick();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
  }

  private *scrubOnceStarted(): Task {
    const { tasks, copies, repair } = this;
    yield* tasks.until(() => !this.isUntidy);
    yield* scrub({ ...this.options, tasks, copies, repair });
  }

  private hearOrderer({ from, position, tree, janitor }: MessageOf<"orderer-heartbeat">): void {
    this.follower.learn(position);
    if (from === this.state.leader?.id) [this.tree, this.reclaim.janitor] = [tree, janitor];
  }

  private keeps(segment: Segment | undefined): segment is Segment {
    const { id } = this.options;
    return segment !== undefined && (segment.holders.includes(id) || segment.recruit?.to === id);
  }

  private store({ batch: bytes, traces }: MessageOf<"store">): void {
    // Within one process the batch has crossed no network.
    const head = this.options.sharesCommit ? decodeHead(bytes) : verifyBatch(bytes);
    if (head === undefined) return this.options.host.note("warn", "damaged batch received");
    const segment = this.state.segments.get(head.segment);
    // A batch may outrun the entry that opens its segment. A slot has one value for ever, so keeping it is safe.
    const isWanted = this.keeps(segment)
      ? !segment.sealed || head.number < segment.batches
      : head.segment >= this.state.nextSegment;
    if (!isWanted) return;
    if (head.number < this.copies.written(head.segment)) return this.reportSoon(head.segment);
    if (!this.hasSpaceFor(bytes)) return void this.refused.add(head.segment);
    const arrivedMs = traces && this.options.host.monotonicMs();
    this.copies.add(head, bytes);
    this.writtenBytes += bytes.length;
    if (traces) this.trace(head, traces, arrivedMs!);
  }

  private trace({ segment, number }: BatchId, traces: string[], arrivedMs: number): void {
    const { host, disk, name } = this.options;
    const leader = this.state.leader?.id;
    if (leader !== undefined) host.send(leader, { type: "traced", segment, number, traces });
    disk.whenDurable(() => host.span?.("store", traces, arrivedMs, { "weftlog.server": name }));
  }

  /** Gateways stop at the watermark. This is for a disk that something else filled before they heard. */
  private hasSpaceFor(batch: Uint8Array): boolean {
    return batch.length <= SMALL_BATCH_BYTES || this.options.disk.space().freeBytes > batch.length + LAST_RESERVE_BYTES;
  }

  private answer({ from, id, segment, wanted }: MessageOf<"fetch">): void {
    const { host, disk } = this.options;
    const { items, lacking, reclaimedAt = 0, readBytes = 0 } = serve(disk, segment, wanted);
    this.readBytes += readBytes;
    if (lacking !== undefined && lacking < this.copies.progress(segment)[1])
      this.repair.mend({ segment, number: lacking });
    host.send(from, { type: "fetched", from: this.options.id, id, position: this.state.position, reclaimedAt, items });
  }

  private applied(entry: Entry | undefined): void {
    for (const change of entry?.changes ?? []) {
      if ("segment" in change || change.type === "restore") this.isUntidy = true;
      if (change.type === "seal") this.refused.delete(change.segment);
      if (change.type === "lead") [this.heartbeatAtMs, this.tree] = [-Infinity, undefined];
      if (change.type === "open" && this.keeps(this.state.segments.get(this.state.nextSegment - 1))) {
        this.reportSoon(this.state.nextSegment - 1);
      }
    }
  }

  /**
   * Drops what seals left out, and copies that others hold now. The state is saved first: from an older one, a restart
   * would drop again a copy that this server has since been given back and is counted for.
   */
  private tidy(): void {
    this.isUntidy = false;
    this.tidiedAt = this.state.position;
    this.saved.save();
    this.dropUnkept();
    this.repair.survey();
    this.recruited = [...this.state.segments.values()].filter(({ recruit }) => recruit?.to === this.options.id);
  }

  private dropUnkept(): void {
    for (const id of this.copies.segments()) {
      const segment = this.state.segments.get(id);
      if (id >= this.state.nextSegment) continue;
      if (!this.keeps(segment)) this.copies.drop(id);
      else if (segment.sealed) this.copies.endAt([id, segment.batches, segment.records]);
    }
  }

  private reportSoon(segment: number): void {
    if (this.unreported.size === 0) this.options.host.soon(() => this.report());
    this.unreported.add(segment);
  }

  private report(): void {
    const { tree, options } = this;
    const byLeaf = new Map<string | undefined, Progress[]>();
    for (const segment of this.unreported) {
      const leaf = tree === undefined ? this.state.leader?.id : leafFor(tree, segment);
      if (!byLeaf.has(leaf)) byLeaf.set(leaf, []);
      byLeaf.get(leaf)!.push(this.copies.progress(segment));
    }
    this.unreported.clear();
    for (const [leaf, progress] of byLeaf)
      if (leaf) options.host.send(leaf, { type: "report", from: options.id, progress });
  }

  /** A copy counts only once a restart can no longer begin from a state in which it would be dropped. */
  private isCopied({ id, batches, changedAt }: Segment): boolean {
    return this.copies.progress(id)[1] >= batches && this.saved.durablePosition >= changedAt;
  }

  private heartbeat(): void {
    const { host, timing, id, name, zone, seats } = this.options;
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    const open = [...this.state.open.values()].filter((segment) => this.keeps(segment));
    host.send(ORDERERS, {
      type: "storage-heartbeat",
      from: id,
      name,
      zone,
      position: this.state.position,
      progress: open.map((segment) => this.copies.progress(segment.id)),
      seats: seats?.() ?? 0,
      erased: this.compactor.met,
      roomBytes: this.options.disk.space().roomBytes,
      refused: [...this.refused],
      lacking: this.repair.lacking(),
      copied: this.recruited.filter((segment) => this.isCopied(segment)).map((segment) => segment.id),
    });
  }
}
