import type { Actor } from "../../wire/audit.ts";
import type { Quota, Retention, TenantSettings } from "../../wire/calls.ts";
import type { Placement } from "../../wire/placement.ts";
import type { AppendRefusal } from "../../wire/refusals.ts";
import type { Grant } from "../../wire/rights.ts";
import { BookIds } from "./book-ids.ts";
import { type ErasedPage, ErasedSeqs } from "./erased-seqs.ts";
import { type Erasures, noErasures } from "./erasures.ts";
import { keyOfId, keyOfName, keyOfSeq, MAX_ID, streamKey } from "./store/keys.ts";
import type { IndexStore } from "./store/store.ts";
import { Table, type Weigh } from "./store/table.ts";
import { TenantTable } from "./store/tenant-table.ts";

/** The tenant of the system's own commands, checkpoints and service tokens. It has no row and no book. */
export const SYSTEM_TENANT: number = 0;

/** The id under which reads across tenants take their share of the cache and of storage. No tenant has it. */
export const LOG_READERS: number = MAX_ID;

/** A tenant's id and physical log. The directory of all tenants is kept by the first log. */
export interface DirectoryRow {
  name: string;
  id: number;
  log: number;
  /** The other logs and ids that its tokens may name, since it had those before a move or an import. */
  aliases?: Address[] | undefined;
}

/** Where a tenant is. It gets a new id in each log that it moves to. */
export interface Address {
  log: number;
  id: number;
}

/** A move to another log, as the tenant's present log knows it: see `moves.ts`. */
export interface Move {
  to: { log: number; name: string };
  /** The copy that is being made, once there is one. */
  copy?: Address | undefined;
  phase: "copying" | "held" | "moved";
  /** The seq of the last change to this move. */
  at: number;
  /** The log time at which it was asked for. What is erased after that may be in both logs. */
  since: number;
}

export interface TenantRow {
  id: number;
  name: string;
  createdAt: number;
  settings: TenantSettings;
  /** The last book id given out. */
  books: number;
  /** Rises whenever a book's placement comes, changes or goes. */
  placementVersion: number;
  /** The seq of its last trim or deletion of a book. None of its records with a later seq has been removed. */
  diedAt?: number | undefined;
  /** The seq of its last erasure of records, or deletion of a book or of itself. */
  erasedAt?: number | undefined;
  /** Its highest erased seq that may still have postings. */
  erasedThrough?: number | undefined;
  /** Whether the header of one of its live records may name a tag or a book that the record itself does not. */
  hasForeignConditions?: boolean | undefined;
  /** Auxiliary values from before this seq are void. */
  auxClearedAt?: number | undefined;
  /** A frozen tenant takes no writes. */
  isFrozen?: boolean | undefined;
  move?: Move | undefined;
  /** Why its last move was given up. */
  moveFailure?: string | undefined;
  /** Whether it was made as the copy of a tenant of another log. It serves once its import has ended. */
  isCopy?: boolean | undefined;
  /** The log time at which that copy was begun. */
  copyingSince?: number | undefined;
  /** Its records up to this seq were imported from another log: see `imported-seqs.ts`. */
  importedThrough?: number | undefined;
  /** Set during an import: the original seq of the last record imported so far. */
  importingAt?: number | undefined;
  /** The seq of the command that ended its import. Format 1 did not keep it. */
  importedAt?: number | undefined;
  /** A deleted tenant keeps its row, so that a late command cannot open it again. */
  deleted: boolean;
}

export interface StoredBookSettings {
  retention?: Retention;
  placement?: Placement;
  /** Kept as JSON text, since a key such as `__proto__` would not survive the encoding of rows. */
  metadata?: string;
}

export interface BookRow {
  id: number;
  name: string;
  createdAt: number;
  settings: StoredBookSettings;
  /** Records up to and including this seq are trimmed. */
  floor: number;
  /** The seq of the trim that set the floor. */
  trimmedAt?: number | undefined;
  /** The tags of records up to this floor are unknown, because it was inherited, imported, or set in format 1. */
  unlisted?: TagFloorRow | undefined;
  /** Whether any of its tags was ever trimmed. Only then can a record past the floor have been removed. */
  hasTagFloors: boolean;
  /** Only in an index of format 1, which kept a deleted book's floor in its row. */
  deleted?: boolean;
}

export type TagFloorRow = Pick<BookRow, "floor" | "trimmedAt">;

/** Under `SYSTEM_TENANT` a row is either `admin`, or a service's and then has a `tenantPrefix`, which may be empty. */
export interface TokenRow extends Grant {
  id: string;
  /** SHA-256 of the whole token, in hex. */
  hash: string;
  createdAt: number;
  createdBy?: Actor | undefined;
  /** The ids of the token that made it, of that one's maker, and so on. A long chain lacks some that are gone. */
  ancestors?: string[] | undefined;
}

export interface AuditRow {
  time: number;
  number: number;
  tenant?: { id: number; name: string } | undefined;
  /** An `AuditNote`, as JSON. */
  note: string;
}

/** The seqs and times that the records of one imported frame had in their original log. */
export interface Origins {
  seqs: number[];
  times: number[];
}

/** `first` is the seq of the frame's first slot in this log. */
export type OriginRow = Origins & { first: number };

export interface KeptVerdict {
  first: number;
  time: number;
  /** The producer gave up on this frame, and used its number for a no-op. */
  givenUp: boolean;
  /** The packed refusals, as a byte text. Format 1 kept a list. */
  refusals: string | AppendRefusal[];
}

export interface ProducerRow {
  next: number;
  /** The index's steady time when it was last used. */
  usedAt: number;
  digest: string;
  /**
   * The verdicts on its latest frames, up to number `next - 1`, less those that it has seen. Retries are answered from
   * them.
   */
  verdicts: KeptVerdict[];
}

/** What one tenant uses. Bytes are counted as the sizes of the encoded records. */
export interface UsageRow {
  appendedRecords: number;
  appendedBytes: number;
  /** The fold cannot see reads, so gateways report them in `countReads` commands. */
  readBytes: number;
  storedBytes: number;
  /** The part of `storedBytes` that is in progress books, such as those of consumer groups. */
  progressBytes: number;
  /** The size of its books' metadata, as JSON. The quota `storedBytes` limits the sum of this and `storedBytes`. */
  metadataBytes: number;
  /** How many books and tokens exist. */
  books: number;
  tokens: number;
  /** For each hour of steady time, how many producers were last used in it. */
  producers: [hour: number, count: number][];
}

/** A range of trimmed records that the tenant's `storedBytes` still includes: see `trimmed-bytes.ts`. */
export interface TrimmedBytesRow {
  after: number;
  through: number;
  isProgress: boolean;
}

/** Says that a book's retention deadline must be worked out again: see `deadlines.ts`. */
export interface ReviewRow {
  /** The seq of the change that made the review necessary. */
  seq: number;
  /** In a review of all of a tenant's books, the id of the next book. */
  from?: number;
}

/** A row of a tenant, on its way to another log. With no `row` it is gone. See `copied-rows.ts`. */
export interface CopiedRow {
  table:
    | "tenant"
    | "usage"
    | "books"
    | "deletedBooks"
    | "tagFloors"
    | "tagLosses"
    | "tokens"
    | "producers"
    | "erased"
    | "audit";
  /** Without the tenant's id. */
  key: string;
  row?: object | undefined;
}

/** A row with no value: all its information is in its key. */
type EmptyRow = Record<string, never>;

/** A step of log time so long that the clock may have been wrong. */
export interface Leap {
  from: number;
  to: number;
  /** An operator has said that this time did not really pass. Until someone says either, retention by age is paused. */
  isIgnored: boolean;
}

/** What the fold knows of the log as a whole. */
export interface Facts {
  /** The version of the rows' layout. Absent in version 1: see `migration.ts`. */
  version?: number;
  /** The last tenant id given out. */
  lastTenant: number;
  /** The last seq at which any record died, which means that it was trimmed, deleted or refused. */
  diedAt: number;
  /** `diedAt` when storage was last told to reclaim space, and roughly how many bytes have died since. */
  reclaimableAt: number;
  deadBytes: number;
  /** The sum over all tenants. */
  storedBytes: number;
  /** The seq of the last command to erase. */
  erasureAskedAt: number;
  erasures: Erasures;
  /** Tokens that were made up to this time came from a backup, and wait for the admin to resume them. */
  tokensSuspendedAt?: number | undefined;
  /** How many rows the table `changes` has had. */
  changes?: number | undefined;
  /** Auxiliary values from before this seq are void. */
  auxClearedAt?: number | undefined;
  defaultQuota?: Quota | undefined;
  /** The seq in the first log of the last change to the service tokens that this log has. */
  serviceTokensAt?: number | undefined;
  /** In any other log: the first log's position when they were read from it. */
  serviceTokensReadAt?: number | undefined;
  /** How many audit events there have been, and the request of the last one that came in a metalog entry. */
  auditEvents?: number | undefined;
  auditOrigin?: string | undefined;
  usesRetention: boolean;
  leaps: Leap[];
}

export const INDEX_VERSION: number = 2;

export function noFacts(): Facts {
  const deaths = { diedAt: 0, reclaimableAt: 0, deadBytes: 0, erasureAskedAt: 0, erasures: noErasures() };
  return { version: INDEX_VERSION, lastTenant: 0, storedBytes: 0, ...deaths, usesRetention: false, leaps: [] };
}

/** Opens tables on one store, and lists them for flushes. */
class TableSet {
  readonly tables: Pick<Table<object>, "unflushed" | "unflushedBytes" | "freeze" | "thaw">[] = [];
  private readonly store: IndexStore;
  private readonly bytesAMib: number;

  constructor(store: IndexStore, cacheShare: number) {
    this.store = store;
    this.bytesAMib = cacheShare * 1024 * 1024;
  }

  protected open<Row extends object>(prefix: string, cacheMib: number, weigh?: Weigh<Row>): Table<Row> {
    return this.list(new Table(this.store, prefix, cacheMib * this.bytesAMib, weigh));
  }

  protected openByTenant<Row extends object>(prefix: string, cacheMib: number): TenantTable<Row> {
    return this.list(new TenantTable<Row>(this.store, prefix, cacheMib * this.bytesAMib));
  }

  private list<Opened extends TableSet["tables"][number]>(table: Opened): Opened {
    this.tables.push(table);
    return table;
  }
}

/** All that the index knows except where records are. `store/keys.ts` describes each table's keys, by its prefix. */
export class Catalog extends TableSet {
  readonly directory: Table<DirectoryRow> = this.open("d", 4);
  readonly aliases: Table<{ name: string }> = this.open("L", 1);
  readonly tenants: TenantTable<TenantRow> = this.openByTenant("t", 4);
  readonly tokens: Table<TokenRow> = this.open("k", 4, weighToken);
  readonly tokensByAncestor: Table<EmptyRow> = this.open("K", 1);
  readonly audit: Table<AuditRow> = this.open("A", 1, ({ note }) => note.length);
  readonly auditByTenant: Table<EmptyRow> = this.open("T", 1);
  readonly books: Table<BookRow> = this.open("b", 48, weighBook);
  /** A new book of a deleted one's name inherits its floor, so that an old cursor gets `trimmed`. */
  readonly deletedBooks: Table<{ floor: number }> = this.open("B", 1);
  readonly bookNames: Table<{ name: string }> = this.open("i", 16, ({ name }) => 2 * name.length);
  readonly tagFloors: Table<TagFloorRow> = this.open("f", 4);
  readonly erased: Table<ErasedPage> = this.open("z", 4, ({ offsets }) => 8 * offsets.length);
  readonly producers: Table<ProducerRow> = this.open("w", 4, weighProducer);
  readonly usage: TenantTable<UsageRow> = this.openByTenant("u", 4);
  readonly trimmedBytes: Table<TrimmedBytesRow> = this.open("x", 1);
  readonly origins: Table<OriginRow> = this.open("o", 4, ({ seqs }) => 16 * seqs.length);
  readonly imports: Table<{ first: number; last: number }> = this.open("v", 1);
  readonly importEnds: Table<{ tenant: number }> = this.open("E", 1);
  readonly moves: Table<EmptyRow> = this.open("M", 1);
  readonly changes: Table<CopiedRow> = this.open("D", 1, ({ key }) => key.length);
  /** The trims whose postings were purged, by `trimmedAt`. No verdict depends on this table or the next. */
  readonly losses: Table<{ book: number; floor: number }> = this.open("l", 1);
  /**
   * What purges took from watched tags. A tag is watched if it has a row for `WHOLE_TENANT`. Each of its purged
   * postings then lies at or under the floor of that row or of its book's row, and was trimmed by that row's
   * `trimmedAt`.
   */
  readonly tagLosses: Table<TagFloorRow> = this.open("n", 1);
  readonly reviews: Table<ReviewRow> = this.open("c", 1);
  readonly deadlines: Table<{ at: number }> = this.open("a", 4);
  readonly deadlinesByTime: Table<EmptyRow> = this.open("e", 1);
  readonly expiryChecks: Table<{ at: number }> = this.open("h", 1);
  readonly expiryChecksByTime: Table<EmptyRow> = this.open("j", 1);
  readonly tokensByExpiry: Table<EmptyRow> = this.open("y", 1);
  /** The seq of each tenant's last trim or deletion, until a purge has dealt with it. */
  readonly deaths: Table<{ seq: number }> = this.open("g", 1);
  readonly facts: Facts;
  /** A book must be dropped from this cache when it is deleted, and when `noteAppend` must see its next append. */
  readonly bookIds: BookIds = new BookIds();

  constructor(store: IndexStore, facts: Facts, cacheShare: number = 1) {
    super(store, cacheShare);
    this.facts = facts;
  }

  tenant(id: number): TenantRow | undefined {
    const row = this.tenants.of(id);
    return row?.deleted === false ? row : undefined;
  }

  /** The tenant's erased seqs, if any of them may lie past `after` and still have postings. */
  erasedSeqs(tenant: number, after: number): ErasedSeqs | undefined {
    const through = this.tenants.of(tenant)?.erasedThrough ?? 0;
    return through > after ? new ErasedSeqs(this.erased, tenant, through) : undefined;
  }

  /** Lists a changed row for the tenant's move, if one is under way. `row` is for a change that no table keeps. */
  noteChange(tenant: number, table: CopiedRow["table"], key: string, row?: object): void {
    if (this.tenant(tenant)?.move === undefined) return;
    const number = (this.facts.changes = (this.facts.changes ?? 0) + 1);
    this.changes.set(keyOfId(tenant) + keyOfSeq(number), { table, key, row });
  }

  token(tenant: number, id: string): TokenRow | undefined {
    return this.tokens.get(keyOfId(tenant) + keyOfName(id));
  }

  isSuspended({ createdAt }: TokenRow): boolean {
    return createdAt <= (this.facts.tokensSuspendedAt ?? -1);
  }

  /** In the order of their ids. */
  serviceTokens(): TokenRow[] {
    const rows: TokenRow[] = [];
    this.tokens.scan(keyOfId(SYSTEM_TENANT), "", (_key, row) => rows.push(row) > 0);
    return rows;
  }

  book(tenant: number, name: string): BookRow | undefined {
    return this.bookByKey(tenant, keyOfName(name));
  }

  bookByKey(tenant: number, key: string): BookRow | undefined {
    return this.books.get(keyOfId(tenant) + key);
  }

  /** Ids are never reused, so this does not find a later book of the same name. */
  bookById(tenant: number, id: number): BookRow | undefined {
    const name = this.bookNames.get(keyOfId(tenant) + keyOfId(id))?.name;
    const book = name === undefined ? undefined : this.book(tenant, name);
    return book?.id === id ? book : undefined;
  }

  /** The seq up to which the tag, or its whole book, is trimmed. `tag` is a byte text. */
  floorOf(tenant: number, book: BookRow, tag: string | undefined): number {
    if (tag === undefined || !book.hasTagFloors) return book.floor;
    return Math.max(book.floor, this.tagFloors.get(streamKey(tenant, book.id, tag))?.floor ?? 0);
  }
}

/** The seq of the trim that set a floor. If the row does not say, the earliest seq that the trim can have had. */
export function trimSeqOf({ floor, trimmedAt }: TagFloorRow): number {
  return trimmedAt ?? floor + 1;
}

/** Merges two floors into one that is as high as the higher and as recent as the more recent. */
export function highestOf(a: TagFloorRow | undefined, b: TagFloorRow): TagFloorRow {
  return a === undefined ? b : { floor: Math.max(a.floor, b.floor), trimmedAt: Math.max(trimSeqOf(a), trimSeqOf(b)) };
}

/** A character takes up to two bytes in memory, and the name is also in the key. */
function weighBook({ name, settings }: BookRow): number {
  return 4 * name.length + 2 * (settings.metadata?.length ?? 0);
}

function weighToken({ books = [], tags = [] }: TokenRow): number {
  return [...books, ...tags].reduce((bytes, name) => bytes + 2 * name.length, 0);
}

function weighProducer({ verdicts }: ProducerRow): number {
  return verdicts.reduce((bytes, { refusals }) => bytes + refusals.length, 0);
}
