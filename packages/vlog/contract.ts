/**
 * All that a gateway may ask of one physical log. Nothing else in this package is for the gateway, except that
 * `open.ts` starts a log.
 *
 * Arguments and results are plain data, apart from the signals that end a wait and the callbacks of `tryAppend`,
 * `watch` and traced reads: no objects of the index and none of its keys. Rows are never changed in place, so a caller may keep one. A
 * failure is a `WeftlogError`.
 *
 * Lookups are synchronous, and show the index at `position`. That may be behind other gateways, so a caller that
 * finds nothing calls `reach` and looks again before it reports the thing as missing.
 */

import type { LeaderRequest } from "../log/messages.ts";
import type { BatchRange } from "../log/state.ts";
import type { MaybePromise } from "../primitives/maybe-promise.ts";
import type {
  BookInfo,
  Count,
  ExportedBook,
  ListOptions,
  Params,
  Placements,
  Quota,
  Result,
  Usage,
} from "../wire/calls.ts";
import type { ChangesPage, ListedTenant } from "../wire/changes.ts";
import type { Problem } from "../wire/errors.ts";
import type { Page } from "../wire/page.ts";
import type { ResolvedPlacement } from "../wire/placement.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../wire/requests.ts";
import type { Grant } from "../wire/rights.ts";
import type { AuditRange } from "./index/audit.ts";
import type { Address, AuditRow, BookRow, DirectoryRow, Facts, TenantRow, TokenRow } from "./index/catalog.ts";
import type { Command, Effect } from "./index/commands.ts";
import type { Waiting } from "./index/erasures.ts";
import type { Blame } from "./interference/meter.ts";
import type { ImportedRecords, JudgedFrame } from "./operations/append.ts";
import type { BackupState, LiveBatches } from "./operations/backup.ts";
import type { CopyCursor, CopyStep } from "./operations/copy-out.ts";
import type { Erasure } from "./operations/erase.ts";
import type { ListPage } from "./operations/lists.ts";
import type { ChangeWait } from "./operations/read.ts";
import type { FeedQuery } from "./read/changes.ts";
import type { WaitListener } from "./read/posting-scan.ts";
import type { TailQuery } from "./read/tail.ts";

export { SYSTEM_TENANT } from "./index/catalog.ts";
export type { AuditPlace, AuditRange } from "./index/audit.ts";
export type {
  Address,
  AuditRow,
  BookRow,
  CopiedRow,
  DirectoryRow,
  Move,
  StoredBookSettings,
  TenantRow,
  TokenRow,
} from "./index/catalog.ts";
export type { Command, Effect, ServiceTokens } from "./index/commands.ts";
export { LEAP_MS } from "./index/log-index.ts";
export { BEING_IMPORTED, isAway, MOVING, noSuchTenant, noSuchToken, overQuota } from "./index/refusals.ts";
export type { Blame, WaitListener };
export { activityOf, historyOf, interferenceOf } from "./interference/reports.ts";
export type { LedgerQuestion } from "./interference/questions.ts";
export type { NamedCharge, NamedCounts, NamedHistory } from "./interference/ledger.ts";
export type { BackupState, CopyCursor, ImportedRecords, JudgedFrame, LiveBatches };
export { DEFAULT_ERASE_WITHIN_MS } from "./janitor/deadline.ts";
export { ABANDONED } from "./operations/context.ts";
export { PARSED_SETTINGS_FACTOR } from "./operations/lists.ts";
export type { TailQuery };

export interface VirtualLogs extends Availability, Lookups, Records, AcrossTenants, Lists, Moves, Administration {}

interface Availability {
  /** The last seq that the index has applied. */
  readonly position: number;
  /** Whether the whole log runs in this process. */
  readonly isSingleProcess: boolean;
  /** Whether several tenants have been active lately, so that work should come in short slices. */
  readonly hasSeveralActiveTenants: boolean;
  /** Why requests must be refused now, if they must. */
  whyNotServing(): string | undefined;
  /** Why an append would not get through now. Requests may still be taken, and then wait. */
  whyNotReady(): string | undefined;
  /** Whether the log is open, and has no reason to refuse requests. */
  readonly isServing: boolean;
  /** Throws `unavailable` unless it `isServing`. */
  requireServing(): void;
  /** `names` lists the cluster's logs, and only the first log has it. `orderedSeq` may be ahead of `position`. */
  describe(): { cluster: string; number: number; names: string[]; orderedSeq: number };
  /**
   * Waits until the index has applied `position`. With none, it waits for every append that any gateway answered
   * before this call, which makes the next lookup or read linearizable. Fails with `stale_cursor` if the log has no
   * such position.
   */
  reach(position?: number): MaybePromise<void>;
  /** Whether the seq was given out after the backup from which this log was restored. */
  isLost(seq: number): boolean;
}

/** Tenants are known by id. A tenant or book that was deleted is not found. */
interface Lookups {
  /** Changes whenever a tenant, a book's row, a token or a quota may have. */
  readonly catalogVersion: number;
  logSettings(): Pick<
    Facts,
    "defaultQuota" | "auxClearedAt" | "erasureAskedAt" | "serviceTokensAt" | "tokensSuspendedAt" | "erasures"
  >;
  /** Since when deleted and trimmed data has been waiting to leave the disks, if any is. */
  unerased(): Waiting;
  /** A tenant's id and log, by its name. Only the first log has the directory. */
  directoryRow(name: string): DirectoryRow | undefined;
  /** The tenants that had this log and id before a move or an import. Only the first log knows them. */
  namesWithAlias(address: Address): string[];
  tenant(id: number): TenantRow | undefined;
  /** The tenant's own quota over the default one. It is the same object until either changes, unless both are set. */
  quota(tenant: TenantRow): Quota;
  /** Service tokens and named admin tokens belong to `SYSTEM_TENANT`. The first log has them, and the others copies. */
  token(tenant: number, id: string): TokenRow | undefined;
  serviceTokens(): TokenRow[];
  /** Whether the token came from a backup, and the admin has not resumed those yet. */
  isSuspended(token: TokenRow): boolean;
  /** Whether any token descends from this one, which may be gone. For `SYSTEM_TENANT`, in any tenant. */
  hasDescendants(tenant: number, id: string): boolean;
  book(tenant: number, name: string): BookRow | undefined;
  /** With `tags`, its `last` is that of the records which carry one of them. */
  bookInfo(tenant: number, book: BookRow, tags?: string[]): BookInfo;
  /** How many hidden books belong to this one. It stops counting at `most`. */
  countHiddenBooks(tenant: number, book: string, most: number): number;
  /** The last seq of a book, or of any of these tags in it; 0 if none, or the book is trimmed past it. Tag trims do not count. */
  lastSeq(tenant: number, book: BookRow, tags?: string[]): number;
  /** Whether the book, or with none the tenant, has any record past `seq`. */
  hasRecordsAfter(tenant: number, book: string | undefined, seq: number): boolean;
  /** The present floor if a trim through this seq would remove nothing, and otherwise `undefined`. */
  floorIfNothingToTrim(tenant: number, book: BookRow, tag: string | undefined, through: number): number | undefined;
  /** The shards that may take the book's records, or `undefined` for any. */
  placement(book: BookRow): ResolvedPlacement | undefined;
  /** `version` and `fixed` of the call `book.placements`. */
  placementState(tenant: TenantRow): Omit<Placements, "placements">;
}

interface Records {
  /**
   * Checks a frame against the sender's grant and the tenant's quotas of space, writes it, and resolves once it is
   * durable, ordered and judged. A rejection means that nothing was written, unless its code is `outcome_unknown`.
   * Frames of one producer enter the log in the order of these calls, or are judged `early`.
   */
  append(tenant: TenantRow, request: AppendRequest, grant: Grant): Promise<JudgedFrame>;
  /**
   * As `append`, for a small frame of a tenant that has little in flight. Returns false, having done nothing, if the
   * frame needs any wait or special care. `answer` runs in the middle of a fold, so it may only look things up, and
   * must not throw.
   */
  tryAppend(
    tenant: TenantRow,
    request: AppendRequest,
    grant: Grant,
    answer: (outcome: Verdict | Problem) => void,
  ): boolean;
  /** Writes one append of an export or a move. A repeat does nothing. */
  importRecords(tenant: number, records: ImportedRecords): Promise<void>;
  /**
   * Searches for the records that match and for their dead letters, and has `write` apply each command that erases them.
   * It checks no rights.
   */
  erase(
    tenant: TenantRow,
    erasure: Erasure,
    write: (command: Command) => Promise<void>,
    signal?: AbortSignal,
  ): Promise<void>;
  /**
   * Writes a change to a tenant, book or token, and resolves with its effect. A command that `needsSpace` is refused on
   * a full disk; any other may use the disk's reserve.
   */
  command(tenant: number, command: Command, needsSpace?: boolean): Promise<Effect>;
  /** One page as of `position`, synchronously if its records are cached. It checks no rights, and awaits no record. */
  read(tenant: TenantRow, request: ReadRequest, signal?: AbortSignal, onWait?: WaitListener): MaybePromise<Page>;
  count(
    tenant: TenantRow,
    filter: Params<"tenant.count">,
    signal?: AbortSignal,
    onWait?: WaitListener,
  ): MaybePromise<Count>;
  /**
   * Resolves once a read that was empty at `position` is worth repeating: the book (or with none, any of the tenant's)
   * or the tenant's tokens may have changed, the time is up, the signal has aborted, or the log no longer serves.
   */
  waitForChange(tenant: number, wait: ChangeWait, signal?: AbortSignal): Promise<void>;
  /** A cheaper `read` of a book's last few records. It gives `undefined` where only `read` has the answer. */
  readTail(query: TailQuery): Page | undefined;
  /**
   * Calls `wake` whenever the book or anything else of its tenant may have changed, or the log no longer serves, until
   * the returned function is called. `wake` must not call the log or throw.
   */
  watch(tenant: number, book: BookRow, wake: () => void): () => void;
  /** Comes before small work. A tenant that is heavy on the event loop waits for its share, and others need not. */
  takeTurn(tenant: TenantRow): MaybePromise<void>;
  /** Comes before work that may be long. It always waits for a turn, and fails if the signal has aborted meanwhile. */
  nextSlice(tenant: TenantRow, signal?: AbortSignal): Promise<void>;
  /** Tells the interference ledger that the tenant's own quota holds it back for this long. */
  noteThrottled(tenant: number, ms: number): void;
  /** Whom a read has waited behind since then, worst first. It names other tenants, so it must never reach the reader. */
  explainRead(tenant: number, sinceMs: number, shard: string | undefined): Blame[];
  /** Tells it that the named quota has refused an append or a change. */
  noteRefused(tenant: number, quota: string): void;
  /** Exact: it first waits until every trim has been counted. Tags take a scan, and are 0 unless `countsTags`. */
  usage(tenant: number, countsTags: boolean): Promise<Omit<Usage, "quota" | "subscriptions" | "waitingBytes">>;
}

/** The log's order, whichever tenants its records are of. These check no rights, and await no record. */
interface AcrossTenants {
  /** One page of a request that has `across`. It passes over whatever was trimmed or deleted. */
  readAcross(request: ReadRequest, signal?: AbortSignal): MaybePromise<Page>;
  readChanges(query: FeedQuery, signal?: AbortSignal): Promise<ChangesPage>;
  findTenants(ids: number[], prefix: string | undefined): ListedTenant[];
  /** As `waitForChange`, for the whole log: it resolves once the index may have moved past `position`. */
  waitForLog(position: number, timeoutMs: number, signal?: AbortSignal): Promise<void>;
}

/** Each gives one page in the order of names as bytes. Long ones go in slices, and stop when the signal aborts. */
interface Lists {
  listDirectory(options: ListOptions): Promise<ListPage<DirectoryRow>>;
  /** Every tenant of this log, by id. */
  listTenants(): Promise<TenantRow[]>;
  /** Only the books that `grant` reaches. */
  listBooks(
    tenant: TenantRow,
    grant: Grant,
    options: Params<"book.list">,
    signal?: AbortSignal,
  ): Promise<ListPage<BookInfo>>;
  /** Hidden books too. */
  exportBooks(tenant: TenantRow, options: ListOptions, signal?: AbortSignal): Promise<ListPage<ExportedBook>>;
  /** Only the tokens that can do nothing beyond `grant`. */
  listTokens(tenant: TenantRow, grant: Grant, options: ListOptions, signal?: AbortSignal): Promise<ListPage<TokenRow>>;
  listTagFloors(tenant: number, book: string, after?: string): Result<"export.tagFloors">;
  /** The tokens, producers, usage and deleted books' floors that an export as of `through` carries. */
  exportRows(tenant: number, through: number, after?: string): Result<"export.rows">;
  /** Audit events, newest first. It takes one step, so the range's limit must be small. */
  listAudit(range: AuditRange): AuditRow[];
}

/** What the gateway that carries out the moves to other logs needs. */
interface Moves {
  /** Whether the leader has chosen this gateway for the work that must happen only once. */
  readonly isJanitor: boolean;
  /** The tenants whose moves have not ended. Some may have been deleted meanwhile. */
  movingTenants(): number[];
  /** Also gives the row that a deleted tenant leaves. */
  tenantOrRemains(id: number): TenantRow | undefined;
  /** The next step of a moving tenant's copy. Start with no cursor. */
  copyOut(tenant: number, cursor: CopyCursor | undefined): Promise<CopyStep>;
}

interface Administration {
  /** Fails with `invalid`, naming `field`, unless the log has all these shards. */
  requireShards(field: string, names?: readonly string[]): Promise<void>;
  /** Resolves with the leading orderer's result. */
  askLeader(request: LeaderRequest): Promise<unknown>;
  /** The metalog's state as this gateway knows it. `erasedAt` is the last erasure that the backup has carried out. */
  backupState(erasedAt: number): BackupState;
  /** These two give the first few as they are stored, or none if those have been reclaimed. */
  backupEntries(from: number): Promise<Uint8Array[]>;
  backupBatches(range: BatchRange): Promise<Uint8Array[]>;
  liveBatches(range: BatchRange): Promise<LiveBatches>;
}
