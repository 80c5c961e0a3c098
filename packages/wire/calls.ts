/** The JSON calls that a gateway answers, over HTTP and over the socket alike: their names, arguments and results. */
import type { Actor, AuditPage, AuditQuery } from "./audit.ts";
import type { ChangesPage, ChangesQuery, ListedTenant } from "./changes.ts";
import type { Activity, ActivityFigures, ActivityHistory, Interference } from "./interference.ts";
import type { Placement, ResolvedPlacement } from "./placement.ts";
import type { RecordFilter, TenantRange } from "./requests.ts";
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

export interface QuotaUse {
  quota: keyof Quota;
  used: number;
  limit: number;
}

export const TENANT_SORTS = ["name", "load", "quota"] as const;

export interface RankingOptions extends Omit<ListOptions, "prefix"> {
  /** Only the tenants whose names contain this, in any case. */
  search?: string;
  /** `name` by default. `load` is bytes in and out, with refused tenants first. `quota` is the fullest quota. */
  sort?: (typeof TENANT_SORTS)[number];
}

export interface RankedTenant {
  name: string;
  log: string;
  storedBytes: number;
  /** Absent if it has no quota. */
  fullest?: QuotaUse;
  /** Absent if it is idle. */
  activity?: ActivityFigures;
}

export interface Ranking {
  tenants: RankedTenant[];
  /** A rank and not a name, since the order keeps changing. */
  next?: string;
  /** How many tenants match the search. */
  total: number;
  /** The logs that did not answer. Their tenants are left out. */
  absent: string[];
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

/** Changes single limits and keeps the others, so that it cannot undo what someone else has changed meanwhile. */
export interface Merge {
  quota?: Changes<Quota>;
  /** A book that has no retention of its own starts from its tenant's. */
  retention?: Changes<Retention>;
}

export type TenantChanges = Changes<TenantSettings> & { merge?: Merge };
export type BookChanges = Changes<BookSettings> & { merge?: Pick<Merge, "retention"> };

export interface TokenSettings {
  /** A label for people. Several tokens may have the same one, as while one replaces another. */
  name?: string;
  scopes?: Scope[];
  bookPrefix?: string;
  /** It reaches only the books with exactly these names, and their hidden books. */
  books?: string[];
  /** It sees and writes only the records that carry one of these. */
  tags?: string[];
  /** RFC 3339. */
  expiresAt?: string;
}

export interface ServiceTokenSettings extends TokenSettings {
  /** It reaches the tenants whose names start with this, and by default all. */
  tenantPrefix?: string;
  /** Makes it an admin token, which takes no limit but `expiresAt`. */
  admin?: boolean;
}

export interface RevokeOptions {
  /** Also revokes the tokens that it made, those that they made, and so on. */
  cascade?: boolean | undefined;
}

export interface TenantInfo extends TenantSettings {
  name: string;
  log: string;
  createdAt: string;
  /** An import into it has begun and not ended. */
  importing?: boolean;
  /** It takes no writes, since it was exported with `--freeze`. */
  frozen?: boolean;
  /** The log that it is being copied to. */
  movingTo?: string;
  /** Why its last move was given up. */
  moveFailure?: string;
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
  hasTagFloors: boolean;
}

/** A row of the index that an export carries: a token, a producer, or a deleted book's floor. */
export interface ExportedRow {
  table: string;
  key: string;
  row?: object | undefined;
}

/** A log's number and a tenant's id there, as its tokens name them. */
export interface TokenAddress {
  log: number;
  id: number;
}

/** Which records to erase. Exactly one field must be given, and `seqs` only for a book. */
export interface Selector {
  tag?: string | undefined;
  key?: string | undefined;
  seqs?: number[] | undefined;
}

export interface Erased {
  /** How many records, dead letters included. */
  erased: number;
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
  /** Absent if the token is older than this field. */
  createdBy?: Actor;
  /** It came from a backup, and does not work until the admin resumes those tokens. */
  suspended?: boolean;
}

export interface ServiceTokenInfo extends ServiceTokenSettings, TokenInfo {
  scopes: Scope[];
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
  /** With `cursors`, when each partition's first match was appended, in milliseconds since 1970. 0 if it has none. */
  times?: number[];
  /** With `trimsAfter`, whether a later trim has removed a match. */
  missed?: boolean;
}

/** What a token may do. */
export interface Access {
  scopes: Scope[];
  bookPrefix?: string;
  books?: string[];
  tags?: string[];
  /** Only a service token has one. It is empty if the token reaches every tenant. */
  tenantPrefix?: string;
}

/** What a token may do across tenants, and the names of the cluster's logs. */
export interface AllTenantsAccess extends Access {
  logs: string[];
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

/**
 * Whether a client may repeat a call whose answer was lost. A call with the effect `none` only reads, and a repeat of
 * an `idempotent` one changes nothing more. One that may happen only `once` is never repeated.
 */
export type RetryEffect = "none" | "idempotent" | "once";

interface Call<Params, Result> {
  effect: RetryEffect | ((params: Params) => RetryEffect);
  /** Never set. It only carries the two types. */
  types?: { params: Params; result: Result };
}

function call<Params, Result>(effect: Call<Params, Result>["effect"]): Call<Params, Result> {
  return { effect };
}

/** The gateway's side of each call (its schema, rights, routes and handler) is in `apps/gateway/calls`. */
const CALLS = {
  "tenant.create": call<OfTenant & TenantSettings & { log?: string }, TenantInfo & { created: boolean }>("idempotent"),
  "tenant.get": call<OfTenant, TenantInfo>("none"),
  "tenant.update": call<OfTenant & TenantChanges, TenantInfo>("idempotent"),
  "tenant.delete": call<OfTenant, Nothing>("once"),
  "tenant.list": call<ListOptions, { tenants: TenantInfo[]; next?: string }>("none"),
  "tenant.usage": call<OfTenant, Usage>("none"),
  "tenant.access": call<OfTenant, Access>("none"),
  /** Of one book, or across the tenant. */
  "tenant.count": call<RecordFilter & { cursors?: number[] | undefined; trimsAfter?: number | undefined }, Count>(
    "none",
  ),
  "tenant.clearAux": call<OfTenant, Nothing>("idempotent"),
  "tenant.erase": call<OfTenant & Omit<Selector, "seqs">, Erased>("idempotent"),
  /** Answers once the tenant is served by that log. The move goes on if the caller leaves. */
  "tenant.move": call<OfTenant & { log: string }, TenantInfo>("idempotent"),
  "all.access": call<Nothing, AllTenantsAccess>("none"),
  "all.changes": call<TenantRange & ChangesQuery, ChangesPage>("none"),
  /** Leaves out the tenants that are deleted, or out of the range. */
  "all.find": call<TenantRange & { ids: number[] }, { tenants: ListedTenant[] }>("none"),
  "book.create": call<OfBook & BookSettings, BookInfo & { created: boolean }>("idempotent"),
  "book.get": call<OfBook & AtPosition, BookInfo>("none"),
  "book.update": call<OfBook & BookChanges, BookInfo>("idempotent"),
  "book.delete": call<OfBook & { unlessAfter?: number | undefined }, Nothing>("once"),
  "book.list": call<
    OfTenant & ListOptions & AtPosition & { hidden?: boolean; contains?: string },
    { books: BookInfo[]; next?: string }
  >("none"),
  "book.tail": call<OfBook & AtPosition & { tags?: string[] }, Tail>("none"),
  "book.trim": call<OfBook & { through: number; tag?: string }, { floor: number }>("idempotent"),
  "book.erase": call<OfBook & Selector, Erased>("idempotent"),
  /** `value` is JSON text, or with `binary`, base64. */
  "book.setAux": call<OfBook & AtPosition & { seq: number; name: string; value: string; binary: boolean }, Nothing>(
    "idempotent",
  ),
  /** At most `MAX_LIST_ITEMS` books. Any token of the tenant may ask. */
  "book.placements": call<OfTenant & { books: string[] }, Placements>("none"),
  /** Records the export in the audit trail. */
  "export.begin": call<OfTenant, Nothing>("idempotent"),
  "export.freeze": call<OfTenant & { frozen: boolean }, Nothing>("idempotent"),
  "export.addresses": call<OfTenant, { addresses: TokenAddress[] }>("none"),
  "export.rows": call<
    OfTenant & { through: number; after?: string | undefined },
    { rows: ExportedRow[]; next?: string }
  >("none"),
  "export.books": call<OfTenant & ListOptions, { books: ExportedBook[]; next?: string }>("none"),
  "export.tagFloors": call<OfBook & { after?: string }, { tags: TagFloor[]; next?: string }>("none"),
  /** For a tenant with no book yet, whose old seqs go up to `through`. It takes no appends until `import.end`. */
  "import.begin": call<OfTenant & { through: number }, Nothing>("idempotent"),
  /** One append, in base64, with its records' old seqs and times. Seqs rise with each call; a repeat does nothing. */
  "import.records": call<OfTenant & { frame: string; seqs: number[]; times: number[] }, Nothing>("idempotent"),
  "import.floor": call<OfBook & { tag?: string; floor: number }, Nothing>("idempotent"),
  "import.rows": call<OfTenant & { rows: ExportedRow[] }, Nothing>("idempotent"),
  "import.addresses": call<OfTenant & { addresses: TokenAddress[] }, Nothing>("idempotent"),
  "import.end": call<OfTenant, Nothing>("idempotent"),
  "token.create": call<OfTenant & TokenSettings, TokenInfo & { token: string }>("once"),
  "token.get": call<OfToken, TokenInfo>("none"),
  "token.delete": call<OfToken & RevokeOptions, Nothing>("once"),
  "token.list": call<OfTenant & Omit<ListOptions, "prefix">, { tokens: TokenInfo[]; next?: string }>("none"),
  "serviceToken.create": call<ServiceTokenSettings, ServiceTokenInfo & { token: string }>("once"),
  "serviceToken.get": call<{ id: string }, ServiceTokenInfo>("none"),
  "serviceToken.delete": call<{ id: string } & RevokeOptions, Nothing>("once"),
  /** Ends the suspension of every token that came from a backup, the tenants' too. */
  "serviceToken.resume": call<Nothing, Nothing>("idempotent"),
  "serviceToken.list": call<Omit<ListOptions, "prefix">, { tokens: ServiceTokenInfo[]; next?: string }>("none"),
  "audit.list": call<AuditQuery, AuditPage>("none"),
  "audit.ofTenant": call<OfTenant & AuditQuery, AuditPage>("none"),
  /** A tenant's token gets only its own row. */
  "activity.get": call<Nothing, Activity>("none"),
  "activity.history": call<Nothing, ActivityHistory>("none"),
  "activity.ofTenant": call<OfTenant, Omit<ActivityHistory, "tenants">>("none"),
  "activity.rank": call<RankingOptions, Ranking>("none"),
  "cluster.interference": call<Nothing, Interference>("none"),
  "defaults.get": call<Nothing, Defaults>("none"),
  "defaults.update": call<Changes<Defaults>, Defaults>("idempotent"),
  "cluster.status": call<Nothing, ClusterStatus>("none"),
  /** Erases all that is dead, on every server that is up, and answers when that is done. */
  "cluster.reclaim": call<Nothing, { absent: string[] }>("idempotent"),
  /** Ends the pause that a leap of the clock put on retention. With `ignore` the leap ages no record. */
  "cluster.confirmClock": call<{ ignore?: boolean }, Nothing>("idempotent"),
  "cluster.clearAux": call<Nothing, Nothing>("idempotent"),
  /** The metalog's state now, deflated and in base64, as are the entries and batches below. */
  "backup.state": call<{ log: string }, { state: string }>("none"),
  /** The metalog's entries from `from` on, or none if those have been reclaimed. */
  "backup.entries": call<{ log: string; from: number }, { entries: string[] }>("none"),
  "backup.batches": call<{ log: string; segment: number; from: number; to: number }, { batches: string[] }>("none"),
  "shard.list": call<OfLog, { shards: ShardStatus[] }>("none"),
  "shard.add": call<OfLog & ShardSettings & { shard?: string }, ShardStatus & { created: boolean }>(({ shard }) =>
    shard === undefined ? "once" : "idempotent",
  ),
  "shard.finalize": call<OfLog & FinalizeOptions & { shard: string }, ShardStatus>("idempotent"),
  /** By name or id. It answers at once; the server may be stopped for good when its state is "drained". */
  "server.drain": call<{ server: string }, ServerStatus>("idempotent"),
  /** By name or id. Only for a server that is down. */
  "server.remove": call<{ server: string }, Nothing>("once"),
  "log.list": call<Nothing, { logs: LogStatus[] }>("none"),
  "log.add": call<{ log: string }, LogStatus & { created: boolean }>("idempotent"),
};

type Calls = { [Name in keyof typeof CALLS]: NonNullable<(typeof CALLS)[Name]["types"]> };
export type CallName = keyof Calls;
export type Params<Name extends CallName> = Calls[Name]["params"];
export type Result<Name extends CallName> = Calls[Name]["result"];

export interface Answer<Name extends CallName = CallName> {
  result: Result<Name>;
  /** Present where the answer came from a tenant's log. */
  position?: number;
}

export function effectOf<Name extends CallName>(name: Name, params: Params<Name>): RetryEffect {
  const { effect } = CALLS[name] as Call<Params<Name>, unknown>;
  return typeof effect === "function" ? effect(params) : effect;
}
