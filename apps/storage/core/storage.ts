import { verifyBatch } from "../../../packages/log/batch.ts";
import type { Entry } from "../../../packages/log/entry.ts";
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
import type { Timing } from "../../../packages/log/timing.ts";
import { Copies } from "./copies.ts";
import { serve } from "./serve.ts";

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
}

/** The storage role for one log: it keeps batches, reports how far they are durable, and serves them. */
export class Storage implements Role {
  readonly addresses: readonly Address[];
  readonly state: LogState;
  private readonly options: StorageOptions;
  private readonly saved: SavedState;
  private readonly follower: Follower;
  private readonly copies: Copies;
  private readonly unreported: Set<number> = new Set();
  /** Whether holders changed since the copies were last compared with the state. */
  private isUntidy: boolean = true;
  private heartbeatAtMs: number = 0;

  constructor(options: StorageOptions) {
    const { host, metalog, disk, timing } = options;
    this.options = options;
    this.addresses = [options.id, EVERYONE];
    this.saved = new SavedState(host, disk, "storage");
    this.state = this.saved.state;
    this.copies = new Copies(disk, options.sharesCommit, (segment) => this.reportSoon(segment));
    this.follower = new Follower({ host, metalog, timing, state: this.state, applied: (entry) => this.applied(entry) });
  }

  receive(message: Message): void {
    if (message.type === "entry") this.follower.offer(message.position, message.entry);
    else if (message.type === "orderer-heartbeat") this.follower.learn(message.position);
    // Until the metalog has confirmed the saved state, these files may be another cluster's.
    else if (!this.follower.started) return;
    else if (message.type === "store") this.store(message.batch);
    else if (message.type === "fetch") this.answer(message);
  }

  tick(): void {
    this.follower.tick();
    if (!this.follower.started) return;
    if (this.isUntidy) this.tidy();
    else if (this.saved.isDue) this.saved.save();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
  }

  private keeps(segment: Segment | undefined): segment is Segment {
    const { id } = this.options;
    return segment !== undefined && (segment.holders.includes(id) || segment.recruit?.to === id);
  }

  private store(bytes: Uint8Array): void {
    const head = verifyBatch(bytes);
    if (head === undefined) return this.options.host.note("warn", "damaged batch received");
    const segment = this.state.segments.get(head.segment);
    // A batch may outrun the entry that opens its segment. A slot has one value for ever, so keeping it is safe.
    const isWanted = this.keeps(segment)
      ? !segment.sealed || head.number < segment.batches
      : head.segment >= this.state.nextSegment;
    if (!isWanted) return;
    if (head.number < this.copies.written(head.segment)) this.reportSoon(head.segment);
    else this.copies.add(head, bytes);
  }

  private answer({ from, id, segment, wanted }: MessageOf<"fetch">): void {
    const { host, disk } = this.options;
    const { items, lacking } = serve(disk, segment, wanted);
    if (lacking !== undefined && lacking < this.copies.progress(segment)[1]) {
      host.note("error", "damaged batch found", { segment, batch: lacking });
    }
    host.send(from, { type: "fetched", from: this.options.id, id, position: this.state.position, items });
  }

  private applied(entry: Entry | undefined): void {
    for (const change of entry?.changes ?? []) {
      if (change.type === "seal" || change.type === "recruit" || change.type === "handover") this.isUntidy = true;
      if (change.type === "lead") this.heartbeatAtMs = 0;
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
    this.saved.save();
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
    const progress = [...this.unreported].map((segment) => this.copies.progress(segment));
    this.unreported.clear();
    const { leader } = this.state;
    if (leader !== undefined) this.options.host.send(leader.id, { type: "report", from: this.options.id, progress });
  }

  private heartbeat(): void {
    const { host, timing, id, name, zone } = this.options;
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    const open = [...this.state.open.values()].filter((segment) => this.keeps(segment));
    const progress = open.map((segment) => this.copies.progress(segment.id));
    const { position } = this.state;
    host.send(ORDERERS, {
      type: "storage-heartbeat",
      from: id,
      name,
      zone,
      position,
      progress,
      lacking: [],
      copied: [],
    });
  }
}
