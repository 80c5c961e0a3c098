import { type BatchId, decodeHead, verifyBatch } from "../../../packages/log/batch.ts";
import { FileCompactor } from "../../../packages/log/compaction/compactor.ts";
import type { Entry, Progress } from "../../../packages/log/entry.ts";
import { Fetcher } from "../../../packages/log/fetcher.ts";
import { Follower } from "../../../packages/log/follower.ts";
import type { Message, MessageOf } from "../../../packages/log/messages.ts";
import { type Disk, EVERYONE, ORDERERS, type Role, type RoleSetup, STORAGE } from "../../../packages/log/ports.ts";
import { SavedState } from "../../../packages/log/saved-state.ts";
import type { LogState, Segment } from "../../../packages/log/state.ts";
import { type Task, Tasks } from "../../../packages/log/task.ts";
import { leafFor, type Tree } from "../../../packages/log/tree.ts";
import { listAt } from "../../../packages/primitives/list-at.ts";
import { Copies, type StorageContext } from "./copies.ts";
import { Reclaim } from "./reclaim.ts";
import { Repair } from "./repair.ts";
import { scrub } from "./scrub.ts";
import { serveFetch } from "./serve.ts";

const SMALL_BATCH_BYTES = 4096;
const LAST_RESERVE_BYTES = 1024 * 1024;
const DEFAULT_REPAIR_BYTES_PER_SECOND = 16 * 1024 * 1024;

export interface StorageOptions extends RoleSetup {
  disk: Disk;
  zone?: string | undefined;
  /** The metalog is on the same disk: see `Copies`. */
  sharesCommit: boolean;
  repairBytesPerSecond?: number | undefined;
  /** How many active shards this is a server of, over all logs. Leaders choose the least used servers first. */
  shardCount?: () => number;
}

/** The storage role for one log: it keeps batches, reports how far they are durable, and serves them. */
export class Storage implements Role {
  readonly addresses: Role["addresses"];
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
  private readonly compactor: FileCompactor;
  private tree: Tree | undefined;
  /** The sealed segments that this server is recruited for. */
  private recruited: Segment[] = [];
  /** Open segments of which a batch did not fit. The leader seals them, so that their writers learn of it. */
  private readonly refused: Set<number> = new Set();
  private readonly unreported: Set<number> = new Set();
  /** Whether segments or their holders have changed since the copies were last reconciled with the state. */
  private needsReconciling: boolean = true;
  private reconciledAt: number = 0;
  private heartbeatAtMs: number = -Infinity;

  constructor(options: StorageOptions) {
    const { host, metalog, disk, timing } = options;
    this.options = options;
    this.addresses = [options.id, STORAGE, EVERYONE];
    this.saved = new SavedState(host, disk, "storage");
    this.state = this.saved.state;
    this.copies = new Copies(disk, options.sharesCommit, (segment) => this.reportSoon(segment));
    // A crash may have interrupted the drop of a copy. What is left of that copy has gaps, and must not count.
    this.dropUnheld();
    const { state, copies } = this;
    const leapt = (): void => {
      this.needsReconciling = true;
      copies.dropEarly();
    };
    this.follower = new Follower({
      host,
      metalog,
      timing,
      state,
      applied: (entry) => this.applied(entry),
      skippedToCheckpoint: leapt,
    });
    const fetcher = (this.fetcher = new Fetcher(host, options.id, state, timing));
    const context = { host, disk, state, timing, copies };
    const bytesPerSecond = options.repairBytesPerSecond ?? DEFAULT_REPAIR_BYTES_PER_SECOND;
    const shouldHold = this.shouldHold.bind(this);
    const willCopy = (erased: number): void => this.compactor.willCopy(erased);
    const repair = (this.repair = new Repair({ ...context, fetcher, bytesPerSecond, shouldHold, willCopy }));
    const tasks = (this.tasks = new Tasks(host));
    const reclaim = (this.reclaim = new Reclaim({ ...context, id: options.id, repair }));
    this.compactor = new FileCompactor({
      ...context,
      tasks,
      intervalMs: 5 * timing.heartbeatMs,
      version: () => (reclaim.janitor?.deathsVersion ?? 0) + this.reconciledAt,
      erasure: () => (this.needsReconciling ? 0 : state.erasure.seq),
      judge: (segment, batches) => reclaim.judge(segment, batches),
    });
    tasks.run(this.compactor.run());
    tasks.run(this.scrubOnceStarted(context));
  }

  /** Saves the state before a planned stop, so that the next start replays less. */
  saveState(): void {
    this.saved.save();
  }

  /** The segments that this server should hold, and of which its copy is incomplete. */
  lacking(): number[] {
    return this.repair.lacking();
  }

  receive(message: Message): void {
    if (message.type === "entry") this.follower.offer(message.position, message.entry);
    else if (message.type === "entries") for (const each of message.entries) this.follower.offer(...each);
    else if (message.type === "orderer-heartbeat") this.hearOrderer(message);
    // Until the metalog has confirmed the saved state, these files may be another cluster's.
    else if (!this.follower.started) return;
    else if (message.type === "store") this.store(message);
    else if (message.type === "fetch") this.answer(message);
    else if (message.type === "fetched") this.fetcher.receive(message);
    else if (message.type === "live-slots-reply") this.reclaim.receive(message);
  }

  tick(): void {
    this.follower.tick();
    if (!this.follower.started) return;
    if (this.needsReconciling) this.reconcile();
    else if (this.saved.isDue) this.saved.save();
    for (const part of [this.fetcher, this.repair, this.reclaim, this.tasks]) part.tick();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
  }

  private *scrubOnceStarted(context: StorageContext): Task {
    yield* this.tasks.until(() => !this.needsReconciling);
    yield* scrub(context, this.tasks, this.repair);
  }

  private hearOrderer({ from, position, tree, janitor }: MessageOf<"orderer-heartbeat">): void {
    this.follower.learn(position);
    if (from === this.state.leader?.id) [this.tree, this.reclaim.janitor] = [tree, janitor];
  }

  private shouldHold(segment: Segment | undefined): segment is Segment {
    const { id } = this.options;
    return segment !== undefined && (segment.holders.includes(id) || segment.recruit?.to === id);
  }

  private store({ batch: bytes, traces }: MessageOf<"store">): void {
    // Within one process the batch has crossed no network, so its body need not be verified.
    const head = this.options.sharesCommit ? decodeHead(bytes) : verifyBatch(bytes);
    if (head === undefined) return this.options.host.note("warn", "damaged batch received");
    const segment = this.state.segments.get(head.segment);
    // A batch may arrive before the entry that opens its segment. Its id names it for ever, so keeping it is safe.
    const isWanted = this.shouldHold(segment)
      ? !segment.sealed || head.number < segment.batches
      : head.segment >= this.state.nextSegment;
    if (!isWanted) return;
    if (head.number < this.copies.written(head.segment)) return this.reportSoon(head.segment);
    if (!this.hasSpaceFor(bytes)) return void this.refused.add(head.segment);
    const arrivedMs = traces ? this.options.host.monotonicMs() : 0;
    this.copies.add(head, bytes);
    this.writtenBytes += bytes.length;
    if (traces) this.trace(head, traces, arrivedMs);
  }

  private trace({ segment, number }: BatchId, traces: string[], arrivedMs: number): void {
    const { host, disk, name } = this.options;
    const leader = this.state.leader?.id;
    if (leader !== undefined) host.send(leader, { type: "traced", segment, number, traces });
    disk.whenDurable(() => host.span?.("store", traces, arrivedMs, { "weftlog.server": name }));
  }

  /** Gateways stop sending when they hear that a shard is short of space. This is for a disk that filled sooner. */
  private hasSpaceFor(batch: Uint8Array): boolean {
    return batch.length <= SMALL_BATCH_BYTES || this.options.disk.space().freeBytes > batch.length + LAST_RESERVE_BYTES;
  }

  private answer({ from, id, segment, wanted }: MessageOf<"fetch">): void {
    const { host, disk } = this.options;
    const { items, lacking, reclaimedAt = 0, readBytes = 0 } = serveFetch(disk, segment, wanted);
    this.readBytes += readBytes;
    if (lacking !== undefined && lacking < this.copies.progress(segment)[1])
      this.repair.replaceDamaged({ segment, number: lacking });
    const [{ position }, erased] = [this.state, this.compactor.finishedErasure];
    host.send(from, { type: "fetched", from: this.options.id, id, position, reclaimedAt, erased, items });
  }

  private applied(entry: Entry | undefined): void {
    for (const change of entry?.changes ?? []) {
      if ("segment" in change || change.type === "restore") this.needsReconciling = true;
      if (change.type === "erase") this.copies.dropEarly();
      if (change.type === "seal") this.refused.delete(change.segment);
      if (change.type === "lead") [this.heartbeatAtMs, this.tree] = [-Infinity, undefined];
      if (change.type === "open" && this.shouldHold(this.state.segments.get(this.state.nextSegment - 1))) {
        this.reportSoon(this.state.nextSegment - 1);
      }
    }
  }

  /**
   * Makes the copies match the state: drops batches that seals left out, and segments that other servers took over. The
   * state is saved first, or a restart from an older one could drop a copy that this server has since been given back.
   */
  private reconcile(): void {
    this.needsReconciling = false;
    this.reconciledAt = this.state.position;
    this.saved.save();
    this.dropUnheld();
    this.repair.queueSealed();
    this.recruited = [...this.state.segments.values()].filter(({ recruit }) => recruit?.to === this.options.id);
  }

  private dropUnheld(): void {
    for (const id of this.copies.segments()) {
      const segment = this.state.segments.get(id);
      if (id >= this.state.nextSegment) continue;
      if (!this.shouldHold(segment)) this.copies.drop(id);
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
      listAt(byLeaf, leaf).push(this.copies.progress(segment));
    }
    this.unreported.clear();
    for (const [leaf, progress] of byLeaf)
      if (leaf) options.host.send(leaf, { type: "report", from: options.id, progress });
  }

  /** A recruit's copy counts only once its recruitment is saved here. A restart from an older state would drop it. */
  private isCopied({ id, batches, changedAt }: Segment): boolean {
    return this.copies.progress(id)[1] >= batches && this.saved.durablePosition >= changedAt;
  }

  private heartbeat(): void {
    const { host, timing, id, name, zone, shardCount } = this.options;
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    const open = [...this.state.open.values()].filter((segment) => this.shouldHold(segment));
    host.send(ORDERERS, {
      type: "storage-heartbeat",
      from: id,
      name,
      zone,
      position: this.state.position,
      progress: open.map((segment) => this.copies.progress(segment.id)),
      shardCount: shardCount?.() ?? 0,
      erased: this.compactor.finishedErasure,
      roomBytes: this.options.disk.space().roomBytes,
      refused: [...this.refused],
      lacking: this.repair.lacking(),
      copied: this.recruited.filter((segment) => this.isCopied(segment)).map((segment) => segment.id),
    });
  }
}
