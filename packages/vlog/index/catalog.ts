import type { Quota, Retention, Scope, TenantSettings } from "../../wire/calls.ts";
import type { Placement } from "../../wire/placement.ts";
import type { Refusal } from "../../wire/refusals.ts";
import { BookIds } from "./book-ids.ts";
import { keyOfId, keyOfName, streamKey } from "./store/keys.ts";
import type { IndexStore } from "./store/store.ts";
import { Table } from "./store/table.ts";

/** Owns the directory, on the first log. It has no row and no book. */
export const SYSTEM_TENANT: number = 0;

export interface DirectoryRow {
  name: string;
  id: number;
  log: number;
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
  /** The seq of its last trim, or deletion of a book. All its records that were stored later live. */
  diedAt?: number | undefined;
  /** Auxiliary values from before this seq are void. */
  auxClearedAt?: number | undefined;
  /** Its seqs up to here are from another log: see `origins.ts`. */
  importedThrough?: number | undefined;
  /** While an import is under way, the last old seq that has come. */
  importingAt?: number | undefined;
  /** A deleted tenant keeps its row, so that a late command cannot open it again. */
  deleted: boolean;
}

export interface StoredBookSettings {
  retention?: Retention;
  placement?: Placement;
  /** As JSON text, so that any key survives. */
  metadata?: string;
}

export interface BookRow {
  id: number;
  name: string;
  createdAt: number;
  settings: StoredBookSettings;
  floor: number;
  /** The seq of the trim that set the floor. */
  trimmedAt?: number | undefined;
  /** The part of the floor whose tags the index cannot know: inherited, imported, or set under format 1. */
  unlisted?: TagFloorRow | undefined;
  /** Whether any of its tags was ever trimmed. Only then can a record past the floor be dead. */
  hasTagFloors: boolean;
  /** A deleted book keeps its row, so that a new one of its name inherits the floor. */
  deleted: boolean;
}

export type TagFloorRow = Pick<BookRow, "floor" | "trimmedAt">;

export interface TokenRow {
  id: string;
  /** SHA-256 of the whole token, in hex. */
  hash: string;
  scopes: Scope[];
  bookPrefix?: string | undefined;
  expiresAt?: number | undefined;
  createdAt: number;
}

/** One imported frame: the seq of its first slot here, and its records' old seqs and times. */
export interface OriginRow {
  first: number;
  seqs: number[];
  times: number[];
}

export interface KeptVerdict {
  first: number;
  time: number;
  /** The number went to a no-op. */
  givenUp: boolean;
  /** Packed, as a byte text. Format 1 kept a list. */
  refusals: string | Refusal[];
}

export interface ProducerRow {
  next: number;
  /** The index's steady time when it was last used. */
  usedAt: number;
  digest: string;
  /** Those of the numbers just before `next`. */
  verdicts: KeptVerdict[];
}

/** Bytes are those of encoded records. */
export interface UsageRow {
  appendedRecords: number;
  appendedBytes: number;
  /** As gateways have reported them. */
  readBytes: number;
  storedBytes: number;
  /** The part of the stored bytes that is in consumer groups' books. */
  progressBytes: number;
  /** Of the metadata of its books, as JSON text. The quota `storedBytes` limits the sum of this and the stored bytes. */
  metadataBytes: number;
  /** Those that exist now. */
  books: number;
  tokens: number;
  /** How many were last used in each hour of steady time. */
  producers: [hour: number, count: number][];
}

/** A book's records between two seqs: see `refunds.ts`. */
export interface RefundRow {
  after: number;
  through: number;
  isProgress: boolean;
}

/** A change that bears on retention: see `deadlines.ts`. */
export interface ReviewRow {
  /** Of the change. */
  seq: number;
  /** For all of a tenant's books: the id from which to go on. */
  from?: number;
}

/** The key says all. */
type Mark = Record<string, never>;

/** A step of log time so long that the clock may have been wrong. */
export interface Leap {
  from: number;
  to: number;
  /** An operator has said that this time did not really pass. Until someone says either, retention by age is paused. */
  isIgnored: boolean;
}

/** What the fold knows of the log as a whole. */
export interface Facts {
  /** Of the rows' layout. The first had no number: see `migration.ts`. */
  version?: number;
  /** The last tenant id given out. */
  lastTenant: number;
  /** The last seq at which any record died, or was refused. */
  diedAt: number;
  /** `diedAt` as of when enough had last died for storage to look for it, and about how many bytes have died since. */
  reclaimableAt: number;
  deadBytes: number;
  /** Of all tenants. */
  storedBytes: number;
  /** The seq of the last command to erase. */
  erasureAskedAt: number;
  /** Auxiliary values from before this seq are void. */
  auxClearedAt?: number | undefined;
  defaultQuota?: Quota | undefined;
  usesRetention: boolean;
  leaps: Leap[];
}

export const INDEX_VERSION: number = 2;

export function noFacts(): Facts {
  const deaths = { diedAt: 0, reclaimableAt: 0, deadBytes: 0, erasureAskedAt: 0 };
  return { version: INDEX_VERSION, lastTenant: 0, storedBytes: 0, ...deaths, usesRetention: false, leaps: [] };
}

/** All that the index knows beside where records are. */
export class Catalog {
  readonly directory: Table<DirectoryRow>;
  readonly tenants: Table<TenantRow>;
  readonly tokens: Table<TokenRow>;
  readonly books: Table<BookRow>;
  readonly bookNames: Table<{ name: string }>;
  readonly tagFloors: Table<TagFloorRow>;
  readonly producers: Table<ProducerRow>;
  readonly usage: Table<UsageRow>;
  readonly trimmedBytes: Table<RefundRow>;
  readonly origins: Table<OriginRow>;
  readonly imports: Table<{ first: number; last: number }>;
  /** The trims whose postings were purged, by `trimmedAt`. Kept by purges, not by the fold. */
  readonly losses: Table<{ book: number; floor: number }>;
  /**
   * Kept by purges too. A tag is watched if it has a row for `WHOLE_TENANT`, and then each of its purged postings lies
   * at or under the floor of that row or of its book's row, and was trimmed by that row's `trimmedAt`.
   */
  readonly tagLosses: Table<TagFloorRow>;
  readonly reviews: Table<ReviewRow>;
  readonly deadlines: Table<{ at: number }>;
  readonly deadlinesByTime: Table<Mark>;
  readonly streamChecks: Table<{ at: number }>;
  readonly streamChecksByTime: Table<Mark>;
  readonly tokensByExpiry: Table<Mark>;
  /** The seq of each tenant's last trim or deletion, until a purge has passed it. */
  readonly deaths: Table<{ seq: number }>;
  readonly tables: Pick<Table<object>, "unflushed" | "unflushedBytes" | "freeze" | "thaw">[];
  readonly facts: Facts;
  /** Whoever deletes a book must have this forget it. So must whoever wants retention to hear of its next append. */
  readonly bookIds: BookIds = new BookIds();

  constructor(store: IndexStore, facts: Facts, cacheShare: number = 1) {
    const MIB = cacheShare * 1024 * 1024;
    this.facts = facts;
    this.tables = [
      (this.directory = new Table(store, "d", 4 * MIB)),
      (this.tenants = new Table(store, "t", 4 * MIB)),
      (this.tokens = new Table(store, "k", 4 * MIB)),
      (this.books = new Table(store, "b", 48 * MIB, weighBook)),
      (this.bookNames = new Table(store, "i", 16 * MIB, ({ name }) => 2 * name.length)),
      (this.tagFloors = new Table(store, "f", 4 * MIB)),
      (this.producers = new Table(store, "w", 4 * MIB, weighProducer)),
      (this.usage = new Table(store, "u", 4 * MIB)),
      (this.trimmedBytes = new Table(store, "x", MIB)),
      (this.origins = new Table(store, "o", 4 * MIB, ({ seqs }) => 16 * seqs.length)),
      (this.imports = new Table(store, "v", MIB)),
      (this.losses = new Table(store, "l", MIB)),
      (this.tagLosses = new Table(store, "n", MIB)),
      (this.reviews = new Table(store, "c", MIB)),
      (this.deadlines = new Table(store, "a", 4 * MIB)),
      (this.deadlinesByTime = new Table(store, "e", MIB)),
      (this.streamChecks = new Table(store, "h", MIB)),
      (this.streamChecksByTime = new Table(store, "j", MIB)),
      (this.tokensByExpiry = new Table(store, "y", MIB)),
      (this.deaths = new Table(store, "g", MIB)),
    ];
  }

  tenant(id: number): TenantRow | undefined {
    return living(this.tenants.get(keyOfId(id)));
  }

  token(tenant: number, id: string): TokenRow | undefined {
    return this.tokens.get(keyOfId(tenant) + keyOfName(id));
  }

  book(tenant: number, name: string): BookRow | undefined {
    return this.bookByKey(tenant, keyOfName(name));
  }

  bookByKey(tenant: number, key: string): BookRow | undefined {
    return living(this.books.get(keyOfId(tenant) + key));
  }

  /** Ids are never used again, so this finds no later book of the same name. */
  bookById(tenant: number, id: number): BookRow | undefined {
    const name = this.bookNames.get(keyOfId(tenant) + keyOfId(id))?.name;
    const book = name === undefined ? undefined : this.book(tenant, name);
    return book?.id === id ? book : undefined;
  }

  /** The highest seq that a trim took from the tag or from its book. `tag` is a byte text. */
  floorOf(tenant: number, book: BookRow, tag: string | undefined): number {
    if (tag === undefined || !book.hasTagFloors) return book.floor;
    return Math.max(book.floor, this.tagFloors.get(streamKey(tenant, book.id, tag))?.floor ?? 0);
  }
}

/** The seq of the trim that set a floor. Where the row does not say, the earliest that it can have been. */
export function trimSeqOf({ floor, trimmedAt }: TagFloorRow): number {
  return trimmedAt ?? floor + 1;
}

/** A floor that stands for both: it lies past every cursor that either does, and is as recent. */
export function highestOf(a: TagFloorRow | undefined, b: TagFloorRow): TagFloorRow {
  return a === undefined ? b : { floor: Math.max(a.floor, b.floor), trimmedAt: Math.max(trimSeqOf(a), trimSeqOf(b)) };
}

/** A character takes up to two bytes in memory, and the name is also in the key. */
function weighBook({ name, settings }: BookRow): number {
  return 4 * name.length + 2 * (settings.metadata?.length ?? 0);
}

function living<Row extends { deleted: boolean }>(row: Row | undefined): Row | undefined {
  return row?.deleted === false ? row : undefined;
}

function weighProducer({ verdicts }: ProducerRow): number {
  let bytes = 0;
  for (const { refusals } of verdicts) bytes += refusals.length;
  return bytes;
}
