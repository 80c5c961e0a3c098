import { Packr } from "msgpackr";
/** The messages between roles. On the bus each is MessagePack of [version, message], and may come twice or never. */
import type { AuditNote } from "../wire/audit.ts";
import type { Problem } from "../wire/errors.ts";
import type { BackupStatus, LogStatus, Policy, ServerStatus, ShardStatus } from "../wire/status.ts";
import type { Checkpoint, Progress } from "./entry.ts";
import type { Point } from "./state.ts";
import type { Tree } from "./tree.ts";

export const BUS_VERSION: number = 4;

/** What a fetch asks of a segment's holder. Each item of the reply has its own checksum. */
export type Wanted =
  /** Consecutive heads or whole batches, starting at `from`. The reply may end before `to`, which is exclusive. */
  | { kind: "heads" | "batches"; from: number; to: number }
  /** A body for each part: whole, or of the chosen slots. */
  | { kind: "bodies"; parts: BodyPart[] };

export interface BodyPart {
  number: number;
  slots?: number[] | undefined;
  /** Whether the body was written large enough to have blocks, of which storage need read only some. */
  hasBlocks?: boolean;
}

/**
 * What gateways ask of a log's leader, for themselves or for the admin. If the request changes anything, its `audit`
 * goes into the same entry as the change.
 */
export type LeaderRequest = LeaderTask & { audit?: AuditNote | undefined };

type LeaderTask =
  | { type: "open"; shard: string; request: number }
  | { type: "seal"; segment: number }
  /** For linearizable reads. The reply has the position of an entry that was appended after the request arrived. */
  | { type: "barrier" }
  | { type: "status" }
  /** Only records its `audit`, for something that changes nothing, such as a backup. */
  | { type: "audit"; tenant?: number }
  | { type: "checkpoint"; checkpoint: Checkpoint }
  | { type: "drop"; segment: number }
  | { type: "jump"; seq: number }
  /** Has storage do its part of the erasure that was asked for at this seq. */
  | { type: "erase"; seq: number }
  | { type: "addShard"; name?: string; policy?: Policy; copies?: number; servers?: string[] }
  | { type: "finalizeShard"; shard: string; successor?: string; graceMs?: number }
  | { type: "drain"; server: string }
  /** Stops listing the servers of this name or id that are down. */
  | { type: "remove"; server: string }
  /** For the first log's leader. */
  | { type: "addLog"; name: string };

export interface LeaderReply {
  /** A metalog position by which the request has taken effect. */
  position: number;
  problem?: Problem | undefined;
  result?: unknown;
}

/** The result of a `status` request. Only the first log knows the logs' names, so the sender fills them in. */
export interface LogReport {
  log: Omit<LogStatus, "name">;
  shards: Omit<ShardStatus, "log">[];
  servers: ServerStatus[];
  /** For each live storage server and gateway, by id: the seq of the last erasure that it has finished. */
  erased: Record<string, number>;
  /** What the gateways that back up say. */
  backups: BackupStatus[];
  /** Why nothing can be erased, if that is so. */
  cannotErase?: string | undefined;
}

/** The parts of one batch that are still needed, and that compaction must keep. */
export interface LiveParts {
  slots: number[] | "all";
  header: boolean;
  /** An upper bound on the batch's size after compaction. */
  bytes: number;
  /** The seq of the latest erasure or deletion that may concern the batch. Whoever has not carried that out must compact it. */
  erasedAt: number;
}

/** The gateway that runs a log's retention and checkpoints, and tells storage which records are live. */
export interface JanitorStatus {
  id: string;
  /** Changes whenever more records may have been deleted, so that storage looks at its files again. */
  deathsVersion: number;
}

export type PlacedEntry = [position: number, entry: Uint8Array];

interface Heartbeat {
  from: string;
  name: string;
  /** How far the sender has applied the metalog. */
  position: number;
}

export interface StorageHeartbeat extends Heartbeat {
  type: "storage-heartbeat";
  zone?: string | undefined;
  /** How much of each of its open segments is durable. */
  progress: Progress[];
  /** How many active shards it is a server of, over all logs. */
  shardCount: number;
  /** Segments that it holds, or is recruited for, and of which its copy is incomplete. */
  lacking: number[];
  /** Sealed segments that it is recruited for, and of which its copy is complete. */
  copied: number[];
  /** See `Space`. */
  roomBytes: number;
  /** Open segments of which a batch did not fit on its disk. */
  refused: number[];
  /** The seq of the last erasure that it has finished. */
  erased: number;
}

export interface OrdererHeartbeat extends Heartbeat {
  type: "orderer-heartbeat";
  /** It is being stopped on purpose. */
  isLeaving: boolean;
  /** Set by a leader that hears too few storage servers: the number that it does hear. */
  hearsOnly?: number | undefined;
  /** As an aggregator: whom it reports to, and how many messages it has sent up. */
  parent?: string | undefined;
  relayed: number;
  /** From the leader. */
  tree?: Tree;
  janitor?: JanitorStatus | undefined;
  /** The shards that are short of disk space, with the bytes that records may still take. */
  shortShards?: [shard: string, roomBytes: number][];
  /** From the leader: why the log takes no appends. From a standby: why its bid for the lead is stuck. */
  trouble?: string | undefined;
}

export interface GatewayHeartbeat extends Heartbeat {
  type: "gateway-heartbeat";
  /** The index's rolling hash of verdicts at `position`. */
  verdictHash: number;
  /** It is being stopped on purpose. */
  isLeaving?: boolean;
  /** It has caught up, and could be the janitor. */
  isServing: boolean;
  disagrees: boolean;
  retentionPaused: boolean;
  deathsVersion: number;
  /** The seq of the last erasure that its index has carried out. */
  erased: number;
  /** The times before which all that was deleted, and all that was only trimmed, has left every disk. */
  erasedUntil: number;
  trimsErasedUntil: number;
  backup?: BackupStatus | undefined;
}

export type Message =
  /** `traces` are the `traceparent`s of the batch's sampled frames. */
  | { type: "store"; batch: Uint8Array; traces?: string[] | undefined }
  /** Tells the leader that a batch is traced. Storage sends it before it reports the batch. */
  | { type: "traced"; segment: number; number: number; traces: string[] }
  | { type: "head"; from: string; head: Uint8Array }
  | { type: "report"; from: string; progress: Progress[] }
  /** From an aggregator: counts that are durable on a quorum. */
  | { type: "durable"; progress: Progress[] }
  | { type: "entry"; position: number; entry: Uint8Array }
  /** From the leader to storage, which need not hear of each cut at once. */
  | { type: "entries"; entries: PlacedEntry[] }
  | { type: "fetch"; from: string; id: number; segment: number; wanted: Wanted }
  /** `items` is empty if the holder cannot serve the fetch. `erased` is the last erasure that it has finished. */
  | {
      type: "fetched";
      from: string;
      id: number;
      position: number;
      reclaimedAt: number;
      erased?: number;
      items: Uint8Array[];
    }
  /** Storage asks the janitor what is live in these batches. The janitor's index must have reached `after`. */
  | { type: "live-slots-request"; from: string; id: number; segment: number; numbers: number[]; after: Point }
  /** The janitor's answer, as of the seq `position`. `undefined` for a batch that its index has not reached. */
  | { type: "live-slots-reply"; id: number; position: number; liveParts: (LiveParts | undefined)[] }
  | { type: "leader-request"; from: string; id: number; request: LeaderRequest }
  | { type: "leader-reply"; id: number; reply: LeaderReply }
  /** Between gateways. The log only carries it: the layer that sends it declares the shape of its body. */
  | { type: "opaque"; body: unknown; isBulk: boolean }
  | StorageHeartbeat
  | OrdererHeartbeat
  | GatewayHeartbeat;

export type MessageOf<Type extends Message["type"]> = Extract<Message, { type: Type }>;

const BULK: ReadonlySet<Message["type"]> = new Set(["store", "head", "fetched", "live-slots-reply"]);

/** Nobody changes these messages after sending them, so within one process they need not be copied. */
const CONSTANT: ReadonlySet<Message["type"]> = new Set(["store", "head", "report", "entry", "fetch", "fetched"]);

const packr = new Packr({ useRecords: false });

export function isBulk(message: Message): boolean {
  return message.type === "opaque" ? message.isBulk : BULK.has(message.type);
}

export function isConstant(message: Message): boolean {
  return CONSTANT.has(message.type);
}

/** Wraps a message of a higher layer. Its `type` must differ from that of any other body sent to the same address. */
export function opaque<Body extends { type: string }>(body: Body, bulk: boolean = false): Message {
  return { type: "opaque", body, isBulk: bulk };
}

/** The body of an opaque message. The caller must check its `type`, since it may be another sender's. */
export function opaqueBody<Body extends { type: string }>(message: Message): Body | undefined {
  return message.type === "opaque" ? (message.body as Body) : undefined;
}

export function encodeMessage(message: Message): Uint8Array {
  return packr.pack([BUS_VERSION, message]);
}

/** The bus version of a message that `decodeMessage` refused, if it is another release's. */
export function foreignVersionOf(bytes: Uint8Array): number | undefined {
  // In MessagePack, 0x92 starts an array of two, and an integer below 0x80 is that one byte.
  const [start, version = BUS_VERSION] = bytes;
  return start === 0x92 && version < 0x80 && version !== BUS_VERSION ? version : undefined;
}

/** `undefined` for anything that this version cannot read, which then counts as lost. */
export function decodeMessage(bytes: Uint8Array): Message | undefined {
  try {
    const [version, message] = packr.unpack(bytes) as [number, Message];
    return version === BUS_VERSION && typeof message.type === "string" ? message : undefined;
  } catch {
    return undefined;
  }
}
