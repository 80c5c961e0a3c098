/** The JSON calls that a gateway answers, over HTTP and over the socket alike: their names, arguments and results. */
import type { Activity, Interference } from "./interference.ts";
import type { Placement, ResolvedPlacement } from "./placement.ts";
import type { RecordFilter } from "./requests.ts";
import type { ClusterStatus, LogStatus, Policy, ServerStatus, ShardStatus } from "./status.ts";

export const SCOPES = ["read", "append", "consume", "manage"] as const;
export type Scope = (typeof SCOPES)[number];

/** A field that is left out falls to the server's default, and with none there is no limit. */
export interface Quota {
  appendBytesPerSecond?: number;
  appendRecordsPerSecond?: number;
  readBytesPerSecond?: number;
  storedBytes?: number;
  books?: number;
  /** 100,000 where none is set. */
  tokens?: number;
  tags?: number;
  producers?: number;
  subscriptions?: number;
  waitingBytes?: number;
}

/** What holds for every tenant that has no setting of its own. */
export interface Defaults {
  quota?: Quota;
}

export interface Usage {
  /** The quota in force: the tenant's own, over the defaults. */
  quota: Quota;
  storedBytes: number;
  /** Of its books' metadata. The quota `storedBytes` limits the sum of the two. */
  metadataBytes: number;
  books: number;
  tokens: number;
  tags: number;
  producers: number;
  subscriptions: number;
  waitingBytes: number;
  /** Since the tenant was made, and exact. */
  appendedRecords: number;
  appendedBytes: number;
  /** Since the tenant was made. It may lack the last minute of other gateways, and of one that has stopped. */
  readBytes: number;
}

export interface Retention {
  seconds?: number;
  bytes?: number;
}

export interface TenantSettings {
  /** For its books that have none of their own. */
  retention?: Retention;
  weight?: number;
  quota?: Quota;
}

export interface BookSettings {
  retention?: Retention;
  placement?: Placement;
  metadata?: Record<string, unknown>;
}

/** A field that is given replaces the old value whole; `null` removes it. */
export type Changes<Settings> = { [Field in keyof Settings]?: Settings[Field] | null };

export interface TokenSettings {
  scopes?: Scope[];
  bookPrefix?: string;
  /** RFC 3339. */
  expiresAt?: string;
}

export interface TenantInfo extends TenantSettings {
  name: string;
  log: string;
  createdAt: string;
  /** An import into it has begun and not ended. */
  importing?: boolean;
}

export interface BookInfo extends BookSettings {
  name: string;
  createdAt: string;
  /** The highest seq that a trim removed, or 0. */
  floor: number;
  /** The seq of the last record, or 0. */
  last: number;
}

export interface ExportedBook extends BookInfo {
  deleted: boolean;
  hasTagFloors: boolean;
}

export interface TagFloor {
  tag: string;
  floor: number;
  /** What conditions and `tail` see. */
  last: number;
}

export interface TokenInfo extends TokenSettings {
  id: string;
  scopes: Scope[];
  createdAt: string;
}

export interface Tail {
  position: number;
  last: number;
  tags: { tag: string; last: number }[];
}

export interface Count {
  count: number;
  /** Whether the limit left a match out. */
  more: boolean;
  position: number;
  /** With `cursors`, a count for each partition. */
  counts?: number[];
}

/** What a token may do. */
export interface Access {
  scopes: Scope[];
  bookPrefix?: string;
}

export interface Placements {
  /** Changes whenever an earlier answer may be out of date. Verdicts carry it too. */
  version: number;
  /** The log has one shard for good, so no book need ever be asked about. */
  fixed: boolean;
  /** For each book asked about: its placement, "anywhere", or "missing" if it does not exist or is out of reach. */
  placements: (ResolvedPlacement | "anywhere" | "missing")[];
}

/** Lists are sorted by name, as bytes. A result's `next` is the `after` of the following page. */
export interface ListOptions {
  prefix?: string;
  after?: string;
  limit?: number;
}

export interface ShardSettings {
  policy?: Policy;
  copies?: number;
  /** Storage servers by name or id. The leader picks any that are missing, spares first. */
  servers?: string[];
}

export interface FinalizeOptions {
  /** The shard that inherits its placements. The leader picks one by default. */
  successor?: string;
  /** How long writers have to move away. 10 by default; 0 seals at once. */
  graceSeconds?: number;
}

/** The first log by default; for a list, all. */
interface OfLog {
  log?: string;
}
interface OfTenant {
  tenant: string;
}
interface OfBook extends OfTenant {
  book: string;
}
interface OfToken extends OfTenant {
  id: string;
}
/** With a position the call waits for the index to reach it. With none it is linearizable. */
interface AtPosition {
  position?: number;
}
type Nothing = Record<string, never>;
interface Call<Params, Result> {
  params: Params;
  result: Result;
}

export interface Calls {
  "tenant.create": Call<OfTenant & TenantSettings & { log?: string }, TenantInfo & { created: boolean }>;
  "tenant.get": Call<OfTenant, TenantInfo>;
  "tenant.update": Call<OfTenant & Changes<TenantSettings>, TenantInfo>;
  "tenant.delete": Call<OfTenant, Nothing>;
  "tenant.list": Call<ListOptions, { tenants: TenantInfo[]; next?: string }>;
  "tenant.usage": Call<OfTenant, Usage>;
  "tenant.access": Call<OfTenant, Access>;
  /** Of one book, or across the tenant. */
  "tenant.count": Call<RecordFilter & { cursors?: number[] | undefined }, Count>;
  "tenant.clearAux": Call<OfTenant, Nothing>;
  "book.create": Call<OfBook & BookSettings, BookInfo & { created: boolean }>;
  "book.get": Call<OfBook & AtPosition, BookInfo>;
  "book.update": Call<OfBook & Changes<BookSettings>, BookInfo>;
  "book.delete": Call<OfBook & { unlessAfter?: number | undefined }, Nothing>;
  "book.list": Call<OfTenant & ListOptions & AtPosition & { hidden?: boolean }, { books: BookInfo[]; next?: string }>;
  "book.tail": Call<OfBook & AtPosition & { tags?: string[] }, Tail>;
  "book.trim": Call<OfBook & { through: number; tag?: string }, { floor: number }>;
  /** `value` is JSON text, or with `binary`, base64. */
  "book.setAux": Call<OfBook & AtPosition & { seq: number; name: string; value: string; binary: boolean }, Nothing>;
  /** At most `MAX_LIST_ITEMS` books. Any token of the tenant may ask. */
  "book.placements": Call<OfTenant & { books: string[] }, Placements>;
  "export.books": Call<OfTenant & ListOptions, { books: ExportedBook[]; next?: string }>;
  "export.tagFloors": Call<OfBook & { after?: string }, { tags: TagFloor[]; next?: string }>;
  /** For a tenant with no book yet, whose old seqs go up to `through`. It takes no appends until `import.end`. */
  "import.begin": Call<OfTenant & { through: number }, Nothing>;
  /** One append, in base64, with its records' old seqs and times. Seqs rise from call to call; a repeat does nothing. */
  "import.records": Call<OfTenant & { frame: string; seqs: number[]; times: number[] }, Nothing>;
  "import.floor": Call<OfBook & { tag?: string; floor: number }, Nothing>;
  "import.end": Call<OfTenant, Nothing>;
  "token.create": Call<OfTenant & TokenSettings, TokenInfo & { token: string }>;
  "token.get": Call<OfToken, TokenInfo>;
  "token.delete": Call<OfToken, Nothing>;
  "token.list": Call<OfTenant & Omit<ListOptions, "prefix">, { tokens: TokenInfo[]; next?: string }>;
  /** A tenant's token gets only its own row. */
  "activity.get": Call<Nothing, Activity>;
  "cluster.interference": Call<Nothing, Interference>;
  "defaults.get": Call<Nothing, Defaults>;
  "defaults.update": Call<Changes<Defaults>, Defaults>;
  "cluster.status": Call<Nothing, ClusterStatus>;
  /** Erases all that is dead, on every server that is up, and answers when that is done. */
  "cluster.reclaim": Call<Nothing, { absent: string[] }>;
  /** Ends the pause that a leap of the clock put on retention. With `ignore` the leap ages no record. */
  "cluster.confirmClock": Call<{ ignore?: boolean }, Nothing>;
  "cluster.clearAux": Call<Nothing, Nothing>;
  /** The metalog's state now, deflated and in base64, as are the entries and batches below. */
  "backup.state": Call<{ log: string }, { state: string }>;
  /** None if they are gone. */
  "backup.entries": Call<{ log: string; from: number }, { entries: string[] }>;
  "backup.batches": Call<{ log: string; segment: number; from: number; to: number }, { batches: string[] }>;
  "shard.list": Call<OfLog, { shards: ShardStatus[] }>;
  /** Idempotent only with a name. */
  "shard.add": Call<OfLog & ShardSettings & { shard?: string }, ShardStatus & { created: boolean }>;
  "shard.finalize": Call<OfLog & FinalizeOptions & { shard: string }, ShardStatus>;
  /** By name or id. It answers at once; the server may be stopped for good when its state is "drained". */
  "server.drain": Call<{ server: string }, ServerStatus>;
  /** By name or id. Only for a server that is down. */
  "server.remove": Call<{ server: string }, Nothing>;
  "log.list": Call<Nothing, { logs: LogStatus[] }>;
  "log.add": Call<{ log: string }, LogStatus & { created: boolean }>;
}

export type CallName = keyof Calls;
export type Params<Name extends CallName> = Calls[Name]["params"];
export type Result<Name extends CallName> = Calls[Name]["result"];

export interface Answer<Name extends CallName = CallName> {
  result: Result<Name>;
  /** Present where the answer came from a tenant's log. */
  position?: number;
}
