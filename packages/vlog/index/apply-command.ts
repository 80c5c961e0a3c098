/** Applies commands to the catalog. This is part of the fold, so every gateway must get the same result. */
import type { Changes } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES } from "../../wire/limits.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import { expireEvents, recordEvent } from "./audit.ts";
import {
  addBook,
  beforeRemoval,
  editTenant,
  newTenant,
  noteDeath,
  putBook,
  putTenant,
  removeBook,
  removeTenant,
  setDeletedBook,
  setTagFloor,
} from "./catalog-edits.ts";
import { type BookRow, highestOf, SYSTEM_TENANT, type TenantRow } from "./catalog.ts";
import { type Command, type CommandOf, type Effect, fitsKey, parseCommand } from "./commands.ts";
import { copyRows } from "./copied-rows.ts";
import { reviewBook, reviewTenant } from "./deadlines.ts";
import { changeDirectory } from "./directory-commands.ts";
import { eraseRecords, forgetTag } from "./erase-records.ts";
import { askErasure } from "./erasures.ts";
import type { FoldContext } from "./fold-context.ts";
import { askMove, beginCopy, dropCopy, stepMove } from "./moves.ts";
import { conditionFailed, isAway, MOVING, noSuchBook, noSuchTenant, overQuota, refusalOfWrites } from "./refusals.ts";
import { hashOfName, keyOfId, keyOfName, keyOfSeq, streamKey } from "./store/keys.ts";
import { addToken, copyServiceTokens, revokeDescendants, revokeToken } from "./tokens.ts";
import { addDeadBytes, addUsage, quotaOf, usageOf } from "./usage.ts";

/** The commands that only the system tenant may give. */
const SYSTEM_TYPES = [
  "register",
  "unregister",
  "alias",
  "relocate",
  "erase",
  "finishErasure",
  "resumeTokens",
  "confirmClock",
  "setDefaultQuota",
  "countReads",
  "copyServiceTokens",
  "expireAudit",
] as const;

type SystemCommand = CommandOf<(typeof SYSTEM_TYPES)[number]>;

/** The commands that a frozen tenant still takes. */
const WHILE_FROZEN: Command["type"][] = [
  "freeze",
  "closeTenant",
  "eraseRecords",
  "forgetTag",
  "revokeToken",
  "revokeDescendants",
  "askMove",
];

const MALFORMED: Effect = { problem: { code: "invalid", message: "the command is malformed" } };

/** One command deletes at most this many of a book's hidden books. Verdicts depend on this number. */
const MOST_HIDDEN_BOOKS = 2048;
const TOO_MANY_TO_CHECK: Problem = {
  code: "too_large",
  message: `the book has too many hidden books (over ${MOST_HIDDEN_BOOKS}) to check at once; delete it without unlessAfter`,
};
const MOST_MEASURED_POSTINGS = 4096;

export function applyCommand(context: FoldContext, json: string): Effect {
  const command = parseCommand(json);
  if (command === undefined) return MALFORMED;
  const { catalog, tenant, time } = context;
  // Looked up first, since a deleted tenant's row has no name.
  const before = catalog.tenant(tenant);
  const effect = apply(context, command);
  const isMade = effect.problem === undefined && effect.created !== false;
  // A cascade records its own events.
  if (command.audit && isMade && command.type !== "revokeDescendants")
    recordEvent(catalog, time, before ?? effect.tenant, JSON.stringify(command.audit));
  return effect;
}

function apply(context: FoldContext, command: Command): Effect {
  if (isOfSystem(command)) return context.tenant === SYSTEM_TENANT ? applyToSystem(context, command) : MALFORMED;
  if (command.type === "stepMove") return stepMove(context, command);
  if (command.type === "beginCopy") return beginCopy(context, command);
  if (command.type === "dropCopy") return dropCopy(context);
  const tenant = context.catalog.tenant(context.tenant);
  if (command.type === "importRows" || command.type === "endImport") {
    if (tenant === undefined) return { problem: noSuchTenant() };
    return command.type === "endImport" ? endImport(context, tenant) : importRows(context, tenant, command);
  }
  const problem = tenant && (WHILE_FROZEN.includes(command.type) ? isAway(tenant) && MOVING : refusalOfWrites(tenant));
  if (problem) return { problem };
  if (command.type === "clearAux") return clearAux(context);
  if (command.type === "openTenant") return openTenant(context, command);
  if (command.type === "closeTenant") {
    removeTenant(context);
    return tenant ? {} : { problem: noSuchTenant() };
  }
  if (command.type === "addToken" || command.type === "revokeToken" || command.type === "revokeDescendants") {
    if (tenant === undefined && context.tenant !== SYSTEM_TENANT) return { problem: noSuchTenant() };
    if (command.type === "addToken") return addToken(context, command);
    return command.type === "revokeToken" ? revokeToken(context, command) : revokeDescendants(context, command);
  }
  if (tenant === undefined) return { problem: noSuchTenant() };
  if (command.type === "updateTenant") return updateTenant(context, tenant, command);
  if (command.type === "beginImport") return beginImport(context, tenant, command);
  if (command.type === "askMove") return askMove(context, tenant, command);
  if (command.type === "freeze") return freeze(context, tenant, command);
  if (command.type === "eraseRecords") return eraseRecords(context, command.seqs);
  if (command.type === "createBook") return createBook(context, tenant, command);
  const book = context.catalog.book(context.tenant, command.book);
  // A repeated deletion writes the book's name to the log once more.
  if (book === undefined && command.type === "deleteBook") noteDeath(context, "deleted");
  if (book === undefined) return { problem: noSuchBook(command.book) };
  if (command.type === "trim") return trim(context, book, command);
  if (command.type === "forgetTag") return forgetTag(context, book, command.tag);
  if (command.type === "importFloor") return importFloor(context, tenant, book, command.floor, command.tag);
  if (command.type === "deleteBook") return deleteBook(context, book, command);
  return updateBook(context, tenant, book, command);
}

/** A change of `null` removes its setting. */
function changed<Settings extends object>(settings: Settings, changes: Changes<Settings>): Settings {
  const entries = Object.entries({ ...settings, ...changes });
  return Object.fromEntries(entries.filter(([, value]) => value !== null)) as Settings;
}

function isOfSystem(command: Command): command is SystemCommand {
  return SYSTEM_TYPES.some((type) => type === command.type);
}

function applyToSystem({ catalog, seq }: FoldContext, command: SystemCommand): Effect {
  const { facts } = catalog;
  switch (command.type) {
    case "erase":
      facts.erasureAskedAt = seq;
      askErasure(facts.erasures, seq, !command.sparesTrims);
      return { seq };
    case "finishErasure":
      facts.erasures.finishedAt = Math.max(facts.erasures.finishedAt, command.askedAt);
      return {};
    case "resumeTokens": {
      const created = facts.tokensSuspendedAt !== undefined;
      [facts.tokensSuspendedAt, facts.serviceTokensAt] = [undefined, seq];
      return { created };
    }
    case "confirmClock":
      // A leap that really happened leaves the list. One that did not stays on it, so that its time is left out.
      if (command.ignore) facts.leaps = facts.leaps.map((leap) => ({ ...leap, isIgnored: true }));
      else facts.leaps = facts.leaps.filter(({ isIgnored }) => isIgnored);
      return { seq };
    case "setDefaultQuota":
      facts.defaultQuota = Object.keys(command.quota).length === 0 ? undefined : command.quota;
      return {};
    case "countReads":
      for (const [id, readBytes] of command.reads) if (catalog.tenant(id)) addUsage(catalog, id, { readBytes });
      return {};
    case "copyServiceTokens":
      return copyServiceTokens(catalog, command);
    case "expireAudit":
      expireEvents(catalog, command.before);
      return {};
    default:
      return changeDirectory(catalog, command);
  }
}

/** Voids a tenant's auxiliary data, or the whole log's. It is a command so as to reach a gateway that is down. */
function clearAux(context: FoldContext): Effect {
  const { catalog, seq } = context;
  const tenant = catalog.tenant(context.tenant);
  if (context.tenant === SYSTEM_TENANT) catalog.facts.auxClearedAt = seq;
  else if (tenant === undefined) return { problem: noSuchTenant() };
  else putTenant(context, { ...tenant, auxClearedAt: seq });
  return { seq };
}

function openTenant(context: FoldContext, { name, settings }: CommandOf<"openTenant">): Effect {
  const existing = context.catalog.tenants.get(keyOfId(context.tenant));
  if (existing === undefined) return { created: true, tenant: putTenant(context, newTenant(context, name, settings)) };
  return existing.deleted ? { problem: noSuchTenant(name) } : { created: false, tenant: existing };
}

function updateTenant(context: FoldContext, tenant: TenantRow, { changes, merge }: CommandOf<"updateTenant">): Effect {
  const settings = changed(tenant.settings, changes);
  if (merge?.quota) settings.quota = changed(settings.quota ?? {}, merge.quota);
  if (merge?.retention) settings.retention = changed(settings.retention ?? {}, merge.retention);
  const [old, next] = [tenant.settings.retention, settings.retention];
  if (old?.seconds !== next?.seconds || old?.bytes !== next?.bytes)
    reviewTenant(context.catalog, tenant.id, context.seq);
  return { tenant: putTenant(context, { ...tenant, settings }) };
}

/** Retention skips a tenant while it is frozen, so all its books need a review afterwards. */
function freeze(context: FoldContext, tenant: TenantRow, { isFrozen }: CommandOf<"freeze">): Effect {
  if (isFrozen === (tenant.isFrozen ?? false)) return { created: false };
  if (!isFrozen) reviewTenant(context.catalog, tenant.id, context.seq);
  return { tenant: editTenant(context, { isFrozen }) };
}

function createBook(context: FoldContext, tenant: TenantRow, command: CommandOf<"createBook">): Effect {
  const { catalog, time } = context;
  const { book: name, settings } = command;
  const existing = catalog.book(tenant.id, name);
  if (existing !== undefined) return { created: false, book: existing };
  const { books: limit = Infinity } = quotaOf(catalog, tenant);
  if (usageOf(catalog, tenant.id).books >= limit && tenant.importingAt === undefined) {
    return { problem: overQuota("books", limit) };
  }
  const id = editTenant(context, { books: tenant.books + 1 }).books;
  const hash = hashOfName(name);
  const { floor = 0 } = catalog.deletedBooks.get(keyOfId(tenant.id) + hash) ?? {};
  if (floor > 0) setDeletedBook(context, hash, undefined);
  const inherited = floor > 0 && { unlisted: { floor, trimmedAt: context.seq } };
  const book = { id, name, createdAt: time, settings, floor, hasTagFloors: false, ...inherited };
  return { created: true, book: addBook(context, book) };
}

function updateBook(context: FoldContext, tenant: TenantRow, book: BookRow, command: CommandOf<"updateBook">): Effect {
  const { changes, merge } = command;
  const settings = changed(book.settings, changes);
  if (merge?.retention) {
    const inherited = book.name.includes(HIDDEN_MARK) ? undefined : tenant.settings.retention;
    settings.retention = changed(settings.retention ?? inherited ?? {}, merge.retention);
  }
  if (changes.retention !== undefined || merge?.retention) reviewBook(context.catalog, tenant.id, book.id, context.seq);
  return { book: putBook(context, { ...book, settings }, book) };
}

/**
 * Deletes a book and its hidden books. If those are too many for one command, it deletes some of them, keeps the book,
 * and returns the `from` for the next command.
 */
function deleteBook(context: FoldContext, book: BookRow, { unlessAfter, from }: CommandOf<"deleteBook">): Effect {
  const { postings, tenant } = context;
  const { hidden, next } = hiddenBooksOf(context, book, from);
  if (next !== undefined && typeof unlessAfter === "number") return { problem: TOO_MANY_TO_CHECK };
  const deleting = next === undefined ? [book, ...hidden] : hidden;
  if (typeof unlessAfter === "number") {
    for (const { id, name, floor } of deleting) {
      const last = postings.last(streamKey(tenant, id), Math.max(unlessAfter, floor));
      if (last > 0) return { problem: conditionFailed(name, undefined, unlessAfter, last) };
    }
  }
  noteDeath(context, "deleted");
  for (const each of deleting) {
    const floor = removeBook(context, each, deleting.length);
    if (floor > 0) setDeletedBook(context, hashOfName(each.name), floor);
  }
  return next === undefined ? {} : { from: next };
}

/** Lists the hidden books that this command deletes. Commands of format 1 have no `from`, and delete them all. */
function hiddenBooksOf(context: FoldContext, book: BookRow, from: unknown): { hidden: BookRow[]; next?: string } {
  const scope = keyOfId(context.tenant);
  const found: { hidden: BookRow[]; next?: string } = { hidden: [] };
  const isSliced = typeof from === "string";
  const start = isSliced && fitsKey(from, MAX_HIDDEN_NAME_BYTES) ? scope + keyOfName(from) : "";
  let left = isSliced ? MOST_HIDDEN_BOOKS : Infinity;
  context.catalog.books.scan(scope + keyOfName(book.name + HIDDEN_MARK), start, (_key, row) => {
    if (--left < 0) found.next = row.name;
    else found.hidden.push(row);
    return left >= 0;
  });
  return found;
}

/** The floor moves to the last existing record up to `through`, so a trim never removes a later append. */
function trim(context: FoldContext, book: BookRow, command: CommandOf<"trim">): Effect {
  const { catalog, postings, tenant } = context;
  const tag = command.tag === undefined ? undefined : keyOfName(command.tag);
  const stream = streamKey(tenant, book.id, tag);
  const old = catalog.floorOf(tenant, book, tag);
  const floor = postings.last(stream, old, command.through + 1);
  return floor === 0 ? { floor: old } : raiseFloor(context, book, tag, floor);
}

function beginImport(context: FoldContext, tenant: TenantRow, { through }: CommandOf<"beginImport">): Effect {
  if (tenant.books > 0 || through >= context.seq) {
    return { problem: { code: "invalid", message: "only a new tenant with no book can take an import" } };
  }
  return { tenant: putTenant(context, { ...tenant, importedThrough: through, importingAt: 0 }) };
}

function importRows(context: FoldContext, tenant: TenantRow, { rows }: CommandOf<"importRows">): Effect {
  if (tenant.importingAt === undefined) return MALFORMED;
  try {
    copyRows(context, rows);
    return {};
  } catch (error) {
    // A row of the wrong shape fails in the same way on every replay. Any other failure is this gateway's own.
    if (error instanceof TypeError) return MALFORMED;
    throw error;
  }
}

/** Retention skips a tenant during its import, so all its books need a review afterwards. */
function endImport(context: FoldContext, tenant: TenantRow): Effect {
  const { catalog, seq } = context;
  if (tenant.importingAt === undefined) return { tenant };
  reviewTenant(catalog, tenant.id, seq);
  catalog.importEnds.set(keyOfSeq(seq), { tenant: tenant.id });
  return { tenant: putTenant(context, { ...tenant, importingAt: undefined, importedAt: seq }) };
}

/** Sets a floor that an imported book had. Unlike a trim's floor, it is the seq of a record that is not in this log. */
function importFloor(context: FoldContext, tenant: TenantRow, book: BookRow, wanted: number, tagName?: string): Effect {
  if (tenant.importingAt === undefined || wanted > tenant.importedThrough!) return MALFORMED;
  const tag = tagName === undefined ? undefined : keyOfName(tagName);
  const floor = Math.max(wanted, context.catalog.floorOf(tenant.id, book, tag));
  const unlisted = highestOf(book.unlisted, { floor, trimmedAt: context.seq });
  return raiseFloor(context, { ...book, unlisted }, tag, floor);
}

function raiseFloor(context: FoldContext, book: BookRow, tag: string | undefined, floor: number): Effect {
  const { catalog, tenant, seq: trimmedAt } = context;
  noteDeath(context, "trimmed");
  beforeRemoval(context, book, tag);
  if (tag === undefined) {
    context.trimmedBytes.add(tenant, book, floor);
  } else {
    addDeadBytes(catalog, bytesOfTag(context, book, tag, floor));
    setTagFloor(context, streamKey(tenant, book.id, tag), { floor, trimmedAt });
  }
  putBook(context, tag === undefined ? { ...book, floor, trimmedAt } : { ...book, hasTagFloors: true }, book);
  return { floor };
}

/** The most bytes that a trim of the tag can free. `Infinity` if it has too many records to add up during the fold. */
function bytesOfTag({ catalog, postings, tenant }: FoldContext, book: BookRow, tag: string, through: number): number {
  const stream = streamKey(tenant, book.id, tag);
  const after = catalog.floorOf(tenant, book, tag);
  const found = postings.search({ stream, after, before: through + 1, backward: false, limit: MOST_MEASURED_POSTINGS });
  return found.length < MOST_MEASURED_POSTINGS ? found.reduce((sum, { size }) => sum + size, 0) : Infinity;
}
