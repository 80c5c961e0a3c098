/** What roles say to each other. On the bus a message is MessagePack of [version, message]. Any may come twice or never. */
import { Packr } from "msgpackr";
import type { Problem } from "../wire/errors.ts";
import type { LogStatus, Policy, ServerStatus, ShardStatus } from "../wire/status.ts";
import type { Progress } from "./entry.ts";
import type { Tree } from "./tree.ts";

const BUS_VERSION = 1;

/** What a holder is asked for. Each item of the reply is checked by its own checksum. */
export type Wanted =
  /** Consecutive heads, or whole batches: at least one, and at most those before `to`. */
  | { kind: "heads" | "batches"; from: number; to: number }
  /** A body for each part: whole, or of the chosen slots. */
  | { kind: "bodies"; parts: BodyPart[] };

export interface BodyPart {
  number: number;
  slots?: number[] | undefined;
}

/** What only the leader can do. */
export type Petition =
  | { type: "open"; shard: string; request: number }
  | { type: "seal"; segment: number }
  /** Answered by an entry that was appended after it arrived. */
  | { type: "barrier" }
  | { type: "status" }
  | { type: "addShard"; name?: string; policy?: Policy; copies?: number; servers?: string[] }
  | { type: "finalizeShard"; shard: string; successor?: string; graceMs?: number }
  | { type: "drain"; server: string }
  /** For the first log's leader. */
  | { type: "addLog"; name: string };

export interface Ruling {
  /** The metalog position from which the petition holds. */
  position: number;
  problem?: Problem | undefined;
  result?: unknown;
}

/** The result of a `status` petition. Only the first log knows the logs' names, so the asker fills them in. */
export interface LogReport {
  log: Omit<LogStatus, "name">;
  shards: Omit<ShardStatus, "log">[];
  servers: ServerStatus[];
}

interface Heartbeat {
  from: string;
  name: string;
  /** How far the sender has applied the metalog. */
  position: number;
}

export interface StorageHeartbeat extends Heartbeat {
  type: "storage-heartbeat";
  zone?: string | undefined;
  /** Its open segments. */
  progress: Progress[];
  /** How many shards it sits in, over all logs. */
  seats: number;
  /** Segments that it holds, or is to hold, and has not got whole. */
  lacking: number[];
  /** Sealed segments that it was recruited for and has whole. */
  copied: number[];
}

export interface OrdererHeartbeat extends Heartbeat {
  type: "orderer-heartbeat";
  /** It is stopping, or leads and hears too few servers. */
  wantsRelief: boolean;
  /** As an aggregator: whom it reports to, and how many messages it has sent up. */
  parent?: string | undefined;
  relayed: number;
  /** From the leader: the tree, and why the log cannot take appends, if it cannot. */
  tree?: Tree;
  trouble?: string | undefined;
}

export interface GatewayHeartbeat extends Heartbeat {
  type: "gateway-heartbeat";
  /** The index's rolling hash of verdicts at `position`. */
  verdictHash: number;
}

export type Message =
  | { type: "store"; batch: Uint8Array }
  | { type: "head"; from: string; head: Uint8Array }
  | { type: "report"; from: string; progress: Progress[] }
  /** From an aggregator: counts that are durable on a quorum. */
  | { type: "durable"; progress: Progress[] }
  | { type: "entry"; position: number; entry: Uint8Array }
  | { type: "fetch"; from: string; id: number; segment: number; wanted: Wanted }
  /** No items if the holder lacks any that it must give. */
  | { type: "fetched"; from: string; id: number; position: number; items: Uint8Array[] }
  | { type: "petition"; from: string; id: number; petition: Petition }
  | { type: "ruling"; id: number; ruling: Ruling }
  /** A gateway that indexes the log offers to answer for it at the address `from`. */
  | { type: "offer"; from: string }
  /** `floor`: the sender waits for no request that changes anything with a lower id. */
  | { type: "forward"; from: string; id: number; floor: number; method: string; values: unknown[] }
  | { type: "forwarded"; id: number; value?: unknown; problem?: Problem }
  | { type: "abort"; from: string; id: number }
  | StorageHeartbeat
  | OrdererHeartbeat
  | GatewayHeartbeat;

export type MessageOf<Type extends Message["type"]> = Extract<Message, { type: Type }>;

const BULK: ReadonlySet<Message["type"]> = new Set(["store", "head", "fetched", "forward", "forwarded"]);

const packr = new Packr({ useRecords: false });

export function isBulk(message: Message): boolean {
  return BULK.has(message.type);
}

export function encodeMessage(message: Message): Uint8Array {
  return packr.pack([BUS_VERSION, message]);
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
