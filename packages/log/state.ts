import { deflateSync, inflateSync } from "node:zlib";
import { invariant } from "../primitives/invariant.ts";
import { textOf, utf8 } from "../wire/bytes.ts";
import type { ShardState } from "../wire/status.ts";
import { type Change, type Checkpoint, type Entry, type Member, NO_HASH, type ShardPlan } from "./entry.ts";

export const FIRST_LOG_NAME: string = "main";

/** The prefix of the names of a restore's placeholder servers, which stand for copies that repair has yet to make. */
export const MISSING_COPY: string = "missing-copy-";

/** A state with no more servers, members, shards and segments than this always fits in a checkpoint's entry. */
const FEW_PARTS = 5000;
/** The largest state in a checkpoint's entry. It leaves room for a cut in a NATS message of 1 MiB. */
export const MAX_DEFLATED_BYTES: number = 600_000;

type ChangeOf<Type> = Extract<Change, { type: Type }>;

export interface Server {
  id: string;
  name: string;
  zone?: string | undefined;
  draining: boolean;
}

export interface Shard extends ShardPlan {
  state: ShardState;
  successor?: string;
  deadline?: number;
  records: number;
}

export interface Segment {
  id: number;
  shard: string;
  writer: string;
  request: number;
  holders: string[];
  quorum: number;
  /** How many of its batches and records cuts have ordered. */
  batches: number;
  records: number;
  sealed: boolean;
  recruit?: { from: string; to: string } | undefined;
  /** The position of the last change to its holders or its recruit. */
  changedAt: number;
  /** The position at which a recruit last became a holder. */
  copiedAt?: number;
}

/** An entry's position, and the last seq that it gave out. */
export interface Point {
  position: number;
  seq: number;
}

/** A checkpoint, with the position of the entry that named it and the last seq at that entry. */
export interface NamedCheckpoint extends Checkpoint {
  namedAt: number;
  namedSeq: number;
}

/** The batches of one segment that a cut orders: from `from` up to, but not including, `to`. */
export interface BatchRange {
  segment: number;
  from: number;
  to: number;
}

/** The result of applying a metalog's entries up to `position`. Every role keeps one. Its fields are stored. */
export class LogState {
  /** Empty before entry 1. */
  cluster: string = "";
  log: number = 0;
  /** How many entries have been read from the metalog, void ones included. */
  position: number = 0;
  /** The hash of the entry at `position`, void or not. */
  positionHash: string = NO_HASH;
  /** The length of the hash chain, which leaves out void entries, and the hash of its last entry. */
  entries: number = 0;
  hash: string = NO_HASH;
  time: number = 0;
  /** The last seq given out. */
  seq: number = 0;
  leader: { id: string; name: string } | undefined = undefined;
  nextSegment: number = 1;
  /** Rises with every change to which shards take appends. */
  shardsVersion: number = 0;
  logs: string[] = [FIRST_LOG_NAME];
  /** The last two, oldest first. */
  checkpoints: NamedCheckpoint[] = [];
  /** The last seq at the last entry that dropped a segment. */
  droppedAt: number = 0;
  /** The ranges of seqs that restores skipped, ends excluded. A cursor in one points at records that were lost. */
  lost: [after: number, before: number][] = [];
  /** The position of the last entry that asked storage to erase, and the seq at which that erasure was asked for. */
  erasure: Point = { position: 0, seq: 0 };
  readonly servers: Map<string, Server> = new Map();
  /** By `memberId`: gateways, orderers, and storage servers that failed and have left `servers`. */
  readonly members: Map<string, Member> = new Map();
  readonly shards: Map<string, Shard> = new Map();
  readonly segments: Map<number, Segment> = new Map();
  /** The segments that are not sealed. */
  readonly open: Map<number, Segment> = new Map();

  static decode(bytes: Uint8Array): LogState {
    return new LogState().load(bytes);
  }

  /** The older of the two kept checkpoints. Headers and metalog entries from before it may be deleted. */
  get olderCheckpoint(): NamedCheckpoint | undefined {
    return this.checkpoints.at(-2);
  }

  /** The position of the oldest entry that an index or a metalog follower needs in order to start. */
  get firstNeededEntry(): number {
    return this.olderCheckpoint?.position ?? 1;
  }

  /** Whether the segment once existed and is gone: it was dropped, or sealed while empty. */
  isDropped(segment: number): boolean {
    return segment < this.nextSegment && !this.segments.has(segment);
  }

  isLost(seq: number): boolean {
    return this.lost.some(([after, before]) => seq > after && seq < before);
  }

  /**
   * Whether a chunk belongs to a kept checkpoint, or may belong to the next one. A deposed janitor's chunks can lie
   * among a checkpoint's and hold rows that were erased since. Only the writer of the chunk's segment tells them apart.
   */
  needsChunk(seq: number, segment?: number): boolean {
    const isKept = this.checkpoints.some(({ chunks, chain }) => {
      if (chain === undefined) return chunks.some(([kept]) => kept === seq);
      const isOwn = segment === undefined || this.segments.get(segment)?.writer === chain.writer;
      return isOwn && seq >= chain.from && seq <= chunks[0]![0];
    });
    return isKept || seq > (this.checkpoints.at(-1)?.namedSeq ?? 0);
  }

  /** Whether the state has outgrown a checkpoint's entry. It takes thousands of shards, or more segments. */
  isTooLargeToCheckpoint(): boolean {
    const parts = this.servers.size + this.members.size + this.shards.size + this.segments.size;
    return parts > FEW_PARTS && this.deflate().length > MAX_DEFLATED_BYTES;
  }

  /** The state, in the form that a checkpoint's entry holds. */
  deflate(): string {
    return deflateSync(this.encode()).toString("base64");
  }

  static inflate(text: string): Uint8Array {
    return inflateSync(Buffer.from(text, "base64"));
  }

  /** Replaces this state with an encoded one. It does so in place, because many objects refer to this one. */
  load(bytes: Uint8Array): this {
    const { servers, members = [], shards, segments, ...fields } = JSON.parse(textOf(bytes)) as Snapshot;
    for (const map of [this.servers, this.members, this.shards, this.segments, this.open]) map.clear();
    Object.assign(this, fields);
    for (const server of servers) this.servers.set(server.id, server);
    for (const member of members) this.members.set(memberId(member), member);
    for (const shard of shards) this.shards.set(shard.name, shard);
    for (const segment of segments) this.addSegment(segment);
    return this;
  }

  encode(): Uint8Array {
    return utf8(
      JSON.stringify(this, (key, value: unknown) => {
        if (key === "open") return undefined;
        return value instanceof Map ? [...value.values()] : value;
      }),
    );
  }

  /** Applies the entry at the next position, which must extend the chain. */
  apply(entry: Entry, hash: string): BatchRange[] {
    invariant(entry.number === this.entries + 1, "each entry's number is one more than the last");
    this.pass(hash);
    this.entries = entry.number;
    this.hash = hash;
    this.time = Math.max(this.time, entry.time);
    const moves = entry.cut.map(([id, batches, records]) => this.order(id, batches, records));
    for (const change of entry.changes) this.change(change, entry.author);
    return moves;
  }

  /** Advances by one position, and changes nothing else. That is all that a void entry does. */
  pass(hash: string): void {
    this.position++;
    this.positionHash = hash;
  }

  activeShards(): Shard[] {
    return [...this.shards.values()].filter((shard) => shard.state === "active");
  }

  /** The shard that takes the appends placed on `name`: that shard itself, or the last in its chain of successors. */
  successorOf(name: string): Shard | undefined {
    let shard = this.shards.get(name);
    while (shard?.successor !== undefined) shard = this.shards.get(shard.successor);
    return shard;
  }

  private order(id: number, batches: number, records: number): BatchRange {
    const segment = this.open.get(id);
    invariant(segment, "a cut orders batches of open segments only");
    invariant(batches > segment.batches && records >= segment.records, "a cut only moves a segment forward");
    const move = { segment: id, from: segment.batches, to: batches };
    this.seq += records - segment.records;
    this.shards.get(segment.shard)!.records += records - segment.records;
    segment.batches = batches;
    segment.records = records;
    return move;
  }

  private change(change: Change, author: string): void {
    switch (change.type) {
      case "genesis":
        this.cluster = change.cluster;
        this.log = change.log;
        return;
      case "audit":
        return;
      case "lead":
        this.leader = { id: author, name: change.name };
        return;
      case "log":
        this.logs.push(change.name);
        return;
      case "checkpoint":
        this.checkpoints = this.checkpoints.slice(-1);
        this.checkpoints.push({ ...change.checkpoint, namedAt: this.position, namedSeq: this.seq });
        return;
      case "jump":
        this.seq = Math.max(this.seq, change.seq);
        return;
      case "restore":
        return this.restore(change);
      case "erase":
        this.erasure = { position: this.position, seq: change.seq ?? this.seq };
        return;
      case "drop":
        this.segments.delete(change.segment);
        this.droppedAt = this.seq;
        return;
      case "join":
        return this.join(change);
      case "drain":
        this.servers.get(change.server)!.draining = true;
        return;
      case "forget":
        return void this.servers.delete(change.server);
      case "expect":
        return void this.members.set(memberId(change.member), change.member);
      case "release":
        return void this.members.delete(memberId(change.member));
      case "shard":
      case "seat":
      case "finalizing":
      case "finalized":
        return this.changeShard(change);
      case "open":
        return this.openSegment(change);
      default:
        return this.changeSegment(change);
    }
  }

  private restore({ cluster, seq, policy, quorum, servers }: ChangeOf<"restore">): void {
    const ids = servers.map(({ id }) => id);
    this.lost.push([this.seq, seq]);
    Object.assign(this, { cluster, seq, leader: undefined });
    this.servers.clear();
    this.members.clear();
    for (const server of servers) this.servers.set(server.id, { ...server, draining: false });
    for (const segment of this.open.keys()) this.changeSegment({ type: "seal", segment });
    for (const segment of this.segments.values())
      Object.assign(segment, { holders: [...ids], recruit: undefined, changedAt: this.position });
    for (const shard of this.shards.values()) Object.assign(shard, { policy, quorum, servers: [...ids] });
  }

  private join({ server: id, name, zone }: ChangeOf<"join">): void {
    this.servers.set(id, { id, name, zone, draining: this.servers.get(id)?.draining === true });
    this.members.delete(memberId({ role: "storage", name }));
  }

  private changeShard(change: ChangeOf<"shard" | "seat" | "finalizing" | "finalized">): void {
    if (change.type === "shard" || change.type === "finalizing") this.shardsVersion++;
    if (change.type === "shard") {
      // A spread would give each shard its own hidden class in V8, which would slow every cut.
      const { name, policy, servers, quorum, origin } = change.shard;
      this.shards.set(name, { name, policy, servers, quorum, origin, state: "active", records: 0 });
      return;
    }
    const shard = this.shards.get(change.shard)!;
    if (change.type === "seat") shard.servers = change.servers;
    else shard.state = change.type;
    if (change.type === "finalizing") Object.assign(shard, { successor: change.successor, deadline: change.deadline });
  }

  private openSegment({ shard, writer, request }: ChangeOf<"open">): void {
    const { servers, quorum } = this.shards.get(shard)!;
    const counts = { batches: 0, records: 0, sealed: false, changedAt: this.position };
    this.addSegment({ id: this.nextSegment++, shard, writer, request, holders: [...servers], quorum, ...counts });
  }

  private addSegment(segment: Segment): void {
    this.segments.set(segment.id, segment);
    if (!segment.sealed) this.open.set(segment.id, segment);
  }

  private changeSegment(change: Extract<Change, { segment: number }>): void {
    const segment = this.segments.get(change.segment)!;
    if (change.type === "seal") {
      segment.sealed = true;
      this.open.delete(segment.id);
      if (segment.batches === 0) this.segments.delete(segment.id);
      return;
    }
    invariant(segment.sealed, "an open segment's holders never change");
    segment.changedAt = this.position;
    if (change.type === "handover") {
      const { from, to } = segment.recruit!;
      segment.copiedAt = this.position;
      segment.holders = segment.holders.map((holder) => (holder === from ? to : holder));
    }
    segment.recruit = change.type === "recruit" ? { from: change.from, to: change.to } : undefined;
  }
}

export function memberId({ role, name }: Member): string {
  return `${role}:${name}`;
}

interface Snapshot {
  servers: Server[];
  /** Absent in format 1. */
  members?: Member[];
  shards: Shard[];
  segments: Segment[];
}
