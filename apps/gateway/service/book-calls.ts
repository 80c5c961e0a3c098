import type { BookRow, StoredBookSettings } from "../../../packages/vlog/index/catalog.ts";
import { keyOfId, keyOfName } from "../../../packages/vlog/index/keys.ts";
import { noSuchBook } from "../../../packages/vlog/index/refusals.ts";
import type { BookInfo, BookSettings, Changes, Params, Placements, Result } from "../../../packages/wire/calls.ts";
import { tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_METADATA_BYTES } from "../../../packages/wire/limits.ts";
import { checkName, HIDDEN_MARK } from "../../../packages/wire/names.ts";
import { list } from "./listing.ts";
import { placementVersion, requireShards, resolvePlacement } from "./placements.ts";
import type { Action } from "./rights.ts";
import type { Visit } from "./visit.ts";

export async function createBook(visit: Visit, params: Params<"book.create">): Promise<Result<"book.create">> {
  const { log, tenant } = visit;
  const { book: name } = params;
  permit(visit, "create", name);
  const settings = (await storedSettings(visit, params)) as StoredBookSettings;
  if (log.catalog.book(tenant.id, name) !== undefined) {
    await log.reach();
    const existing = log.catalog.book(tenant.id, name);
    if (existing !== undefined) return { ...infoOf(visit, existing), created: false };
  }
  const { book, created } = await log.command(tenant.id, { type: "createBook", book: name, settings });
  return { ...infoOf(visit, book!), created: created! };
}

export async function getBook(visit: Visit, params: Params<"book.get">): Promise<BookInfo> {
  return infoOf(visit, await findBook(visit, "inspect", params.book));
}

export async function updateBook(visit: Visit, params: Params<"book.update">): Promise<BookInfo> {
  const { name } = await findBook(visit, "manage", params.book);
  const changes = await storedSettings(visit, params);
  return infoOf(visit, (await visit.log.command(visit.tenant.id, { type: "updateBook", book: name, changes })).book!);
}

export async function deleteBook(visit: Visit, params: Params<"book.delete">): Promise<Result<"book.delete">> {
  const { name } = await findBook(visit, "manage", params.book);
  await visit.log.command(visit.tenant.id, { type: "deleteBook", book: name, unlessAfter: params.unlessAfter });
  return {};
}

export async function listBooks(visit: Visit, params: Params<"book.list">): Promise<Result<"book.list">> {
  const { log, tenant, rights } = visit;
  rights.require("inspect");
  const { prefix = "", hidden = false } = params;
  const { bookPrefix = "" } = rights.grant;
  if (!rights.reaches(prefix) && !bookPrefix.startsWith(prefix)) return { books: [] };
  const shows = (book: BookRow): boolean => !book.deleted && (hidden || !book.name.includes(HIDDEN_MARK));
  const { rows, ...next } = await list(
    { table: log.catalog.books, scope: keyOfId(tenant.id), nameOf: (book) => book.name, shows },
    { ...params, prefix: rights.reaches(prefix) ? prefix : bookPrefix },
  );
  return { books: rows.map((book) => infoOf(visit, book)), ...next };
}

export async function tail(visit: Visit, { book: name, tags = [] }: Params<"book.tail">): Promise<Result<"book.tail">> {
  const { log, tenant } = visit;
  for (const tag of tags) checkName("label", "tag", tag);
  const found = await findBook(visit, "read", name);
  // Looked up again, so that the floor and the seqs are of one moment.
  const book = log.catalog.book(tenant.id, name) ?? found;
  const lasts = tags.map((tag) => ({ tag, last: log.lastSeq(tenant.id, book, keyOfName(tag)) }));
  return { position: log.position, last: log.lastSeq(tenant.id, book), tags: lasts };
}

export async function trim(visit: Visit, { book, through, tag }: Params<"book.trim">): Promise<Result<"book.trim">> {
  if (tag !== undefined) checkName("label", "tag", tag);
  await findBook(visit, "trim", book);
  return { floor: (await visit.log.command(visit.tenant.id, { type: "trim", book, through, tag })).floor! };
}

export async function placements(visit: Visit, { books }: Params<"book.placements">): Promise<Placements> {
  const { log, tenant, rights } = visit;
  const rowOf = (name: string): BookRow | undefined =>
    rights.reaches(name) && Buffer.byteLength(name) <= MAX_HIDDEN_NAME_BYTES
      ? log.catalog.book(tenant.id, name)
      : undefined;
  if (!books.every(rowOf)) await log.reach();
  return {
    version: placementVersion(visit),
    fixed: log.role.isAlone && log.state.shards.size === 1,
    placements: books.map(rowOf).map((book) => (book ? (resolvePlacement(log.state, book) ?? "anywhere") : "missing")),
  };
}

function permit({ rights }: Visit, action: Action, name: string): void {
  checkName("book", "book", name);
  rights.require(action, name);
}

export async function findBook(visit: Visit, action: Action, name: string): Promise<BookRow> {
  const { log, tenant } = visit;
  permit(visit, action, name);
  const book = await log.find(() => log.catalog.book(tenant.id, name));
  if (book === undefined) throw WeftlogError.from(noSuchBook(name));
  return book;
}

async function storedSettings({ log }: Visit, settings: Changes<BookSettings>): Promise<Changes<StoredBookSettings>> {
  const { retention, placement } = settings;
  const metadata = settings.metadata && JSON.stringify(settings.metadata);
  if (Buffer.byteLength(metadata ?? "") > MAX_METADATA_BYTES) throw tooLarge("metadata", MAX_METADATA_BYTES, "bytes");
  await requireShards(log, "placement.shards", placement?.shards);
  return { retention, placement, metadata };
}

export function infoOf({ log, tenant }: Visit, book: BookRow): BookInfo {
  const { metadata, ...settings } = book.settings;
  return {
    name: book.name,
    createdAt: new Date(book.createdAt).toISOString(),
    floor: book.floor,
    last: log.lastSeq(tenant.id, book),
    ...settings,
    ...(metadata !== undefined && { metadata: JSON.parse(metadata) as Record<string, unknown> }),
  };
}
