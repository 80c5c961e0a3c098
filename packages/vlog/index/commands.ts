/** Commands: records without a body that change tenants, books and tokens. Applying one is part of the pure fold. */
import type { Changes, Quota, TenantSettings } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES } from "../../wire/limits.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import {
  type BookRow,
  type Catalog,
  type DirectoryRow,
  highestOf,
  type StoredBookSettings,
  SYSTEM_TENANT,
  type TenantRow,
  type TokenRow,
} from "./catalog.ts";
import { expiryKey, hasDeadline, reviewBook, reviewTenant, setStreamCheck } from "./deadlines.ts";
import type { Postings } from "./postings/postings.ts";
import { conditionFailed, noSuchBook, noSuchTenant, noSuchToken, overQuota } from "./refusals.ts";
import { keyOfId, keyOfName, streamKey } from "./store/keys.ts";
import type { TagCounts } from "./tag-counts.ts";
import type { TrimmedBytes } from "./trimmed-bytes.ts";
import { addDeadBytes, addUsage, metadataBytesOf, quotaOf, usageOf } from "./usage.ts";

export type Command =
  | { type: "register"; name: string; log: number }
  | { type: "unregister"; name: string; id: number }
  | { type: "erase" }
  | { type: "clearAux" }
  | { type: "confirmClock"; ignore: boolean }
  | { type: "setDefaultQuota"; quota: Quota }
  | { type: "countReads"; reads: [tenant: number, bytes: number][] }
  | { type: "openTenant"; name: string; settings: TenantSettings }
  | { type: "updateTenant"; changes: Changes<TenantSettings> }
  | { type: "closeTenant" }
  | { type: "beginImport"; through: number }
  | { type: "importFloor"; book: string; floor: number; tag?: string | undefined }
  | { type: "endImport" }
  | { type: "createBook"; book: string; settings: StoredBookSettings }
  | { type: "updateBook"; book: string; changes: Changes<StoredBookSettings> }
  | { type: "deleteBook"; book: string; unlessAfter?: number | undefined; from?: string | undefined }
  | { type: "trim"; book: string; through: number; tag?: string | undefined }
  | { type: "addToken"; token: Omit<TokenRow, "createdAt">; limit?: number }
  | { type: "revokeToken"; id: string };

/** What a command did, with the rows as it left them. */
export interface Effect {
  problem?: Problem;
  created?: boolean;
  entry?: DirectoryRow;
  tenant?: TenantRow;
  book?: BookRow;
  token?: TokenRow;
  floor?: number;
  seq?: number;
  /** A deletion is not done: this is the `from` of its next command. */
  from?: string;
}

export interface CommandContext {
  catalog: Catalog;
  postings: Postings;
  trimmedBytes: TrimmedBytes;
  tagCounts: TagCounts;
  tenant: number;
  seq: number;
  time: number;
}

type CommandOf<Type> = Extract<Command, { type: Type }>;

const UNKNOWN: Effect = { problem: { code: "invalid", message: "the command is malformed" } };

/** What one command may delete of a book's hidden books. Verdicts depend on both numbers. */
const MOST_HIDDEN_BOOKS = 2048;
/** The row of one that was deleted before is only passed over. */
const DELETED_ROW_COST = 1 / 8;
const TOO_MANY_TO_CHECK: Problem = {
  code: "too_large",
  message: `the book has too many hidden books (about ${MOST_HIDDEN_BOOKS} or more) to check at once; delete it without unlessAfter`,
};
const MOST_MEASURED_POSTINGS = 4096;

/** The fields that each command's code relies on, with their `typeof`. */
const SHAPES: Record<Command["type"], Record<string, string>> = {
  register: { name: "string", log: "number" },
  unregister: { name: "string", id: "number" },
  erase: {},
  clearAux: {},
  confirmClock: { ignore: "boolean" },
  setDefaultQuota: { quota: "object" },
  countReads: { reads: "object" },
  openTenant: { name: "string", settings: "object" },
  updateTenant: { changes: "object" },
  closeTenant: {},
  beginImport: { through: "number" },
  importFloor: { book: "string", floor: "number" },
  endImport: {},
  createBook: { book: "string", settings: "object" },
  updateBook: { book: "string", changes: "object" },
  deleteBook: { book: "string" },
  trim: { book: "string", through: "number" },
  addToken: { token: "object" },
  revokeToken: { id: "string" },
};

export function applyCommand(scene: CommandContext, json: string): Effect {
  const command = parseCommand(json);
  if (command === undefined) return UNKNOWN;
  if (command.type === "register" || command.type === "unregister") {
    return scene.tenant === SYSTEM_TENANT ? changeDirectory(scene.catalog, command) : UNKNOWN;
  }
  if (command.type === "erase" || command.type === "confirmClock") {
    return scene.tenant === SYSTEM_TENANT ? changeFacts(scene, command) : UNKNOWN;
  }
  if (command.type === "setDefaultQuota" || command.type === "countReads") {
    return scene.tenant === SYSTEM_TENANT ? changeAccounts(scene, command) : UNKNOWN;
  }
  if (command.type === "clearAux") return clearAux(scene);
  if (command.type === "openTenant") return openTenant(scene, command);
  if (command.type === "closeTenant") return closeTenant(scene);
  const tenant = scene.catalog.tenant(scene.tenant);
  if (tenant === undefined) return { problem: noSuchTenant() };
  if (command.type === "updateTenant") return updateTenant(scene, tenant, command);
  if (command.type === "addToken") return addToken(scene, command);
  if (command.type === "revokeToken") return revokeToken(scene, command);
  if (command.type === "beginImport") return beginImport(scene, tenant, command);
  if (command.type === "endImport") return endImport(scene, tenant);
  if (command.type === "createBook") return createBook(scene, tenant, command);
  const book = scene.catalog.book(scene.tenant, command.book);
  if (book === undefined) return { problem: noSuchBook(command.book) };
  if (command.type === "trim") return trim(scene, book, command);
  if (command.type === "importFloor") return importFloor(scene, tenant, book, command);
  if (command.type === "deleteBook") return deleteBook(scene, book, command);
  if (command.changes.retention !== undefined) reviewBook(scene.catalog, scene.tenant, book.id, scene.seq);
  return { book: putBook(scene, { ...book, settings: changed(book.settings, command.changes) }, book) };
}

function parseCommand(json: string): Command | undefined {
  try {
    const command = JSON.parse(json) as Command & Record<string, unknown>;
    if (typeof command.type !== "string" || !Object.hasOwn(SHAPES, command.type)) return undefined;
    const hasShape = Object.entries(SHAPES[command.type]).every(([field, kind]) => {
      const value = command[field];
      return kind === "string" ? fitsKey(value, MAX_HIDDEN_NAME_BYTES) : value !== null && typeof value === kind;
    });
    if ("tag" in command && command.tag !== undefined && !fitsKey(command.tag, MAX_NAME_BYTES)) return undefined;
    if (command.type === "addToken" && !fitsKey(command.token.id, MAX_NAME_BYTES)) return undefined;
    if (command.type === "countReads" && !command.reads.every(isCountOfReads)) return undefined;
    return hasShape ? command : undefined;
  } catch {
    return undefined;
  }
}

function isCountOfReads([tenant, bytes]: [number, number]): boolean {
  return Number.isSafeInteger(tenant) && Number.isSafeInteger(bytes) && bytes >= 0;
}

/** The store throws on a key that is too long, and would do so again on every replay. */
function fitsKey(text: unknown, maxBytes: number): boolean {
  return typeof text === "string" && text !== "" && Buffer.byteLength(text) <= maxBytes;
}

function changed<Settings extends object>(settings: Settings, changes: Changes<Settings>): Settings {
  return Object.fromEntries(
    Object.entries({ ...settings, ...changes }).filter(([, value]) => value !== null),
  ) as Settings;
}

function changeDirectory(catalog: Catalog, command: CommandOf<"register" | "unregister">): Effect {
  const key = keyOfName(command.name);
  const existing = catalog.directory.get(key);
  if (command.type === "unregister") {
    if (existing?.id === command.id) catalog.directory.set(key, undefined);
    return {};
  }
  if (existing !== undefined) return { entry: existing };
  const entry = { name: command.name, id: ++catalog.facts.lastTenant, log: command.log };
  catalog.directory.set(key, entry);
  return { entry };
}

function changeFacts(
  { catalog: { facts }, seq }: CommandContext,
  command: CommandOf<"erase" | "confirmClock">,
): Effect {
  if (command.type === "erase") facts.erasureAskedAt = seq;
  else
    facts.leaps = facts.leaps.flatMap((leap) =>
      leap.isIgnored || command.ignore ? [{ ...leap, isIgnored: true }] : [],
    );
  return { seq };
}

function changeAccounts({ catalog }: CommandContext, command: CommandOf<"setDefaultQuota" | "countReads">): Effect {
  if (command.type === "countReads") {
    for (const [tenant, readBytes] of command.reads)
      if (catalog.tenant(tenant)) addUsage(catalog, tenant, { readBytes });
  } else {
    catalog.facts.defaultQuota = Object.keys(command.quota).length === 0 ? undefined : command.quota;
  }
  return {};
}

/** A command, so that it reaches every gateway, also one that is down now. The system tenant's is for the whole log. */
function clearAux(scene: CommandContext): Effect {
  const { catalog, seq } = scene;
  const tenant = catalog.tenant(scene.tenant);
  if (scene.tenant === SYSTEM_TENANT) catalog.facts.auxClearedAt = seq;
  else if (tenant === undefined) return { problem: noSuchTenant() };
  else putTenant(scene, { ...tenant, auxClearedAt: seq });
  return { seq };
}

function putTenant({ catalog }: CommandContext, tenant: TenantRow): TenantRow {
  catalog.facts.usesRetention ||= tenant.settings.retention !== undefined;
  catalog.tenants.set(keyOfId(tenant.id), tenant);
  return tenant;
}

function noteDeath(scene: CommandContext): void {
  const { catalog, tenant, seq } = scene;
  catalog.facts.diedAt = seq;
  catalog.deaths.set(keyOfId(tenant), { seq });
  putTenant(scene, { ...catalog.tenants.get(keyOfId(tenant))!, diedAt: seq });
}

function newTenant({ tenant: id, time }: CommandContext, name: string, settings: TenantSettings): TenantRow {
  return { id, name, createdAt: time, settings, books: 0, placementVersion: 0, deleted: false };
}

function openTenant(scene: CommandContext, { name, settings }: CommandOf<"openTenant">): Effect {
  const existing = scene.catalog.tenants.get(keyOfId(scene.tenant));
  if (existing === undefined) return { created: true, tenant: putTenant(scene, newTenant(scene, name, settings)) };
  return existing.deleted ? { problem: noSuchTenant(name) } : { created: false, tenant: existing };
}

function updateTenant(scene: CommandContext, tenant: TenantRow, { changes }: CommandOf<"updateTenant">): Effect {
  const settings = changed(tenant.settings, changes);
  const [old, next] = [tenant.settings.retention, settings.retention];
  if (old?.seconds !== next?.seconds || old?.bytes !== next?.bytes) reviewTenant(scene.catalog, tenant.id, scene.seq);
  return { tenant: putTenant(scene, { ...tenant, settings }) };
}

function closeTenant(scene: CommandContext): Effect {
  const { catalog, tenant } = scene;
  const existed = catalog.tenant(tenant) !== undefined;
  const { storedBytes } = usageOf(catalog, tenant);
  putTenant(scene, { ...newTenant(scene, "", {}), deleted: true });
  noteDeath(scene);
  addUsage(catalog, tenant, { storedBytes: -storedBytes });
  addDeadBytes(catalog, storedBytes);
  catalog.usage.set(keyOfId(tenant), undefined);
  return existed ? {} : { problem: noSuchTenant() };
}

/** The command brings its limit, so that those from before there was one fold as they did. */
function addToken(scene: CommandContext, { token: given, limit = Infinity }: CommandOf<"addToken">): Effect {
  const { catalog, tenant, time } = scene;
  if (usageOf(catalog, tenant).tokens >= limit) return { problem: overQuota("tokens", limit) };
  // A repeat replaces the first.
  revokeToken(scene, given);
  const token = { ...given, createdAt: time };
  catalog.tokens.set(keyOfId(tenant) + keyOfName(token.id), token);
  if (token.expiresAt !== undefined) catalog.tokensByExpiry.set(expiryKey(tenant, token), {});
  addUsage(catalog, tenant, { tokens: 1 });
  return { token };
}

function revokeToken({ catalog, tenant }: CommandContext, { id }: { id: string }): Effect {
  const token = catalog.token(tenant, id);
  if (token === undefined) return { problem: noSuchToken(id) };
  catalog.tokens.set(keyOfId(tenant) + keyOfName(id), undefined);
  if (token.expiresAt !== undefined) catalog.tokensByExpiry.set(expiryKey(tenant, token), undefined);
  addUsage(catalog, tenant, { tokens: -1 });
  return {};
}

function putBook(scene: CommandContext, book: BookRow, old: BookRow | undefined): BookRow {
  scene.catalog.facts.usesRetention ||= book.settings.retention !== undefined;
  const leavesNothing = book.deleted && book.floor === 0;
  scene.catalog.books.set(keyOfId(scene.tenant) + keyOfName(book.name), leavesNothing ? undefined : book);
  if (book.settings.metadata !== old?.settings.metadata) {
    const metadataBytes = metadataBytesOf(book.settings) - metadataBytesOf(old?.settings);
    addUsage(scene.catalog, scene.tenant, { metadataBytes });
  }
  if (book.deleted) scene.catalog.bookIds.forget(scene.tenant, book.name);
  if (book.deleted) setStreamCheck(scene.catalog, scene.tenant, book.id, undefined);
  if (book.settings.placement !== old?.settings.placement) {
    const tenant = scene.catalog.tenant(scene.tenant)!;
    putTenant(scene, { ...tenant, placementVersion: tenant.placementVersion + 1 });
  }
  return book;
}

function createBook(
  scene: CommandContext,
  tenant: TenantRow,
  { book: name, settings }: CommandOf<"createBook">,
): Effect {
  const { catalog, time } = scene;
  const old = catalog.books.get(keyOfId(tenant.id) + keyOfName(name));
  if (old?.deleted === false) return { created: false, book: old };
  const { books: limit = Infinity } = quotaOf(catalog, tenant);
  if (usageOf(catalog, tenant.id).books >= limit && tenant.importingAt === undefined) {
    return { problem: overQuota("books", limit) };
  }
  addUsage(catalog, tenant.id, { books: 1 });
  const id = putTenant(scene, { ...tenant, books: tenant.books + 1 }).books;
  catalog.bookNames.set(keyOfId(tenant.id) + keyOfId(id), { name });
  const book = { id, name, createdAt: time, settings, floor: old?.floor ?? 0, hasTagFloors: false, deleted: false };
  const inherited = book.floor > 0 && { unlisted: { floor: book.floor, trimmedAt: scene.seq } };
  return { created: true, book: putBook(scene, { ...book, ...inherited }, undefined) };
}

/** With `from`, a book that has too many hidden books for one command loses some of them, and stays. */
function deleteBook(scene: CommandContext, book: BookRow, { unlessAfter, from }: CommandOf<"deleteBook">): Effect {
  const { catalog, postings, tenant } = scene;
  const { hidden, next } = hiddenBooksOf(scene, book, from);
  if (next !== undefined && typeof unlessAfter === "number") return { problem: TOO_MANY_TO_CHECK };
  const doomed = next === undefined ? [book, ...hidden] : hidden;
  if (typeof unlessAfter === "number") {
    for (const { id, name, floor } of doomed) {
      const last = postings.last(streamKey(tenant, id), Math.max(unlessAfter, floor));
      if (last > 0) return { problem: conditionFailed(name, undefined, unlessAfter, last) };
    }
  }
  noteDeath(scene);
  addUsage(catalog, tenant, { books: -doomed.length });
  for (const each of doomed) {
    const floor = postings.last(streamKey(tenant, each.id), each.floor) || each.floor;
    beforeRemoval(scene, each, undefined);
    scene.trimmedBytes.add(tenant, each, floor, doomed.length);
    putBook(scene, { ...each, settings: {}, floor, deleted: true }, each);
    catalog.bookNames.set(keyOfId(tenant) + keyOfId(each.id), undefined);
  }
  return next === undefined ? {} : { from: next };
}

/** Commands of the first format have no `from`, and take all. */
function hiddenBooksOf(scene: CommandContext, book: BookRow, from: unknown): { hidden: BookRow[]; next?: string } {
  const scope = keyOfId(scene.tenant);
  const found: { hidden: BookRow[]; next?: string } = { hidden: [] };
  const isSliced = typeof from === "string";
  const start = isSliced && fitsKey(from, MAX_HIDDEN_NAME_BYTES) ? scope + keyOfName(from) : "";
  let left = isSliced ? MOST_HIDDEN_BOOKS : Infinity;
  scene.catalog.books.scan(scope + keyOfName(book.name + HIDDEN_MARK), start, (_key, row) => {
    left -= row.deleted ? DELETED_ROW_COST : 1;
    if (left < 0) found.next = row.name;
    else if (!row.deleted) found.hidden.push(row);
    return left >= 0;
  });
  return found;
}

/** Tells those who must know that records of the book, or of one tag of it, are about to go. */
function beforeRemoval(
  { catalog, tagCounts, tenant, seq }: CommandContext,
  book: BookRow,
  tag: string | undefined,
): void {
  tagCounts.beforeRemoval(tenant, book, tag);
  if (tag === undefined && hasDeadline(catalog, tenant, book.id)) reviewBook(catalog, tenant, book.id, seq);
}

/** The floor moves to a record that exists now, so a trim can never reach past its own seq. */
function trim(scene: CommandContext, book: BookRow, command: CommandOf<"trim">): Effect {
  const { catalog, postings, tenant } = scene;
  const tag = command.tag === undefined ? undefined : keyOfName(command.tag);
  const stream = streamKey(tenant, book.id, tag);
  const old = catalog.floorOf(tenant, book, tag);
  const floor = postings.last(stream, old, command.through + 1);
  return floor === 0 ? { floor: old } : raiseFloor(scene, book, tag, floor);
}

function beginImport(scene: CommandContext, tenant: TenantRow, { through }: CommandOf<"beginImport">): Effect {
  if (tenant.books > 0 || through >= scene.seq) {
    return { problem: { code: "invalid", message: "only a new tenant with no book can take an import" } };
  }
  return { tenant: putTenant(scene, { ...tenant, importedThrough: through, importingAt: 0 }) };
}

/** Retention leaves a tenant alone during its import. */
function endImport(scene: CommandContext, tenant: TenantRow): Effect {
  if (tenant.importingAt !== undefined) reviewTenant(scene.catalog, tenant.id, scene.seq);
  return { tenant: putTenant(scene, { ...tenant, importingAt: undefined }) };
}

/** Unlike a trim's, this floor is the seq of a record that never came here. */
function importFloor(
  scene: CommandContext,
  tenant: TenantRow,
  book: BookRow,
  command: CommandOf<"importFloor">,
): Effect {
  if (tenant.importingAt === undefined || command.floor > tenant.importedThrough!) return UNKNOWN;
  const tag = command.tag === undefined ? undefined : keyOfName(command.tag);
  const floor = Math.max(command.floor, scene.catalog.floorOf(tenant.id, book, tag));
  const unlisted = highestOf(book.unlisted, { floor, trimmedAt: scene.seq });
  return raiseFloor(scene, { ...book, unlisted }, tag, floor);
}

function raiseFloor(scene: CommandContext, book: BookRow, tag: string | undefined, floor: number): Effect {
  const { catalog, tenant, seq: trimmedAt } = scene;
  noteDeath(scene);
  beforeRemoval(scene, book, tag);
  if (tag === undefined) {
    scene.trimmedBytes.add(tenant, book, floor);
  } else {
    addDeadBytes(catalog, bytesOfTag(scene, book, tag, floor));
    catalog.tagFloors.set(streamKey(tenant, book.id, tag), { floor, trimmedAt });
  }
  putBook(scene, tag === undefined ? { ...book, floor, trimmedAt } : { ...book, hasTagFloors: true }, book);
  return { floor };
}

/** The most that a trim of the tag can kill. Too many records to add up now count as more than any limit. */
function bytesOfTag(
  { catalog, postings, tenant }: CommandContext,
  book: BookRow,
  tag: string,
  through: number,
): number {
  const stream = streamKey(tenant, book.id, tag);
  const after = catalog.floorOf(tenant, book, tag);
  const found = postings.search({ stream, after, before: through + 1, backward: false, limit: MOST_MEASURED_POSTINGS });
  return found.length < MOST_MEASURED_POSTINGS ? found.reduce((sum, { size }) => sum + size, 0) : Infinity;
}
