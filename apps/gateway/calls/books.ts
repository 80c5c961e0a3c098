import type { BookRow, StoredBookSettings } from "../../../packages/vlog/index/catalog.ts";
import { noSuchBook } from "../../../packages/vlog/index/refusals.ts";
import { keyOfId, keyOfName, streamKey } from "../../../packages/vlog/index/store/keys.ts";
import { metadataBytesOf } from "../../../packages/vlog/index/usage.ts";
import type {
  BookInfo,
  BookSettings,
  Changes,
  ListOptions,
  Params,
  Placements,
  Result,
} from "../../../packages/wire/calls.ts";
import { tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_LIST_BYTES, MAX_METADATA_BYTES } from "../../../packages/wire/limits.ts";
import { checkName, HIDDEN_MARK } from "../../../packages/wire/names.ts";
import type { Action } from "../auth/rights.ts";
import { nextSlice, type TenantContext } from "../auth/tenant-context.ts";
import { list, PARSED_SETTINGS_FACTOR } from "../log/listing.ts";
import { change, removing } from "../records/command-quota.ts";
import { placementVersion, requireShards, resolvePlacement } from "../records/placements.ts";

/** A tenant deletes books that have more one at a time, or a batch of such commands would hold up the fold. */
const FEW_HIDDEN_BOOKS = 16;

const PLACEMENTS_A_SLICE = 500;
const QUICK_METADATA_BYTES = 1024;

export async function createBook(
  context: TenantContext,
  params: Params<"book.create">,
): Promise<Result<"book.create">> {
  const { log, tenant } = context;
  const { book: name } = params;
  permit(context, "create", name);
  const settings = (await storedSettings(context, params)) as StoredBookSettings;
  if (log.catalog.book(tenant.id, name) !== undefined) {
    await log.reach();
    const existing = log.catalog.book(tenant.id, name);
    if (existing !== undefined) return { ...infoOf(context, existing), created: false };
  }
  const { book, created } = await change(context, { type: "createBook", book: name, settings });
  return { ...(await infoInTurn(context, book!)), created: created! };
}

export async function getBook(context: TenantContext, params: Params<"book.get">): Promise<BookInfo> {
  return infoOf(context, await findBook(context, "inspect", params.book));
}

export async function updateBook(context: TenantContext, params: Params<"book.update">): Promise<BookInfo> {
  const { name } = await findBook(context, "manage", params.book);
  const changes = await storedSettings(context, params);
  return infoInTurn(context, (await change(context, { type: "updateBook", book: name, changes })).book!);
}

/**
 * All commands of a batch are answered at once, and parsing a thousand books' metadata then would hold up other tenants.
 * So large metadata waits for a turn. Unlike `nextSlice` this cannot fail, since the change has been made.
 */
async function infoInTurn(context: TenantContext, book: BookRow): Promise<BookInfo> {
  if (metadataBytesOf(book.settings) > QUICK_METADATA_BYTES) await context.log.scheduler.queueUp(context.tenant.name);
  return infoOf(context, book);
}

export function deleteBook(context: TenantContext, params: Params<"book.delete">): Promise<Result<"book.delete">> {
  permit(context, "manage", params.book);
  const remove = (): Promise<Result<"book.delete">> => deleteWithHidden(context, params);
  return params.unlessAfter === undefined ? removing(context, ["book", params.book], remove) : remove();
}

async function deleteWithHidden(context: TenantContext, params: Params<"book.delete">): Promise<Result<"book.delete">> {
  const { name } = await findBook(context, "manage", params.book);
  const { log, tenant } = context;
  const remove = async (): Promise<void> => {
    for (let from: string | undefined = ""; from !== undefined;)
      ({ from } = await change(context, { type: "deleteBook", book: name, unlessAfter: params.unlessAfter, from }));
  };
  const [hidden] = log.catalog.books.slices(FEW_HIDDEN_BOOKS, keyOfId(tenant.id) + keyOfName(name + HIDDEN_MARK));
  await (hidden!.length < FEW_HIDDEN_BOOKS ? remove() : log.largeDeletions.join(String(tenant.id), remove));
  return {};
}

export async function listBooks(context: TenantContext, params: Params<"book.list">): Promise<Result<"book.list">> {
  const { rights } = context;
  rights.require("inspect");
  const { prefix = "", hidden = false } = params;
  const { bookPrefix = "" } = rights.grant;
  if (!rights.reaches(prefix) && !bookPrefix.startsWith(prefix)) return { books: [] };
  const shows = (book: BookRow): boolean => !book.deleted && (hidden || !book.name.includes(HIDDEN_MARK));
  const itemOf = (book: BookRow): BookInfo | undefined => (shows(book) ? infoOf(context, book) : undefined);
  return pageOfBooks(context, itemOf, { ...params, prefix: rights.reaches(prefix) ? prefix : bookPrefix });
}

export async function pageOfBooks<Info>(
  context: TenantContext,
  itemOf: (book: BookRow) => Info | undefined,
  options: ListOptions,
): Promise<{ books: Info[]; next?: string }> {
  const books = {
    table: context.log.catalog.books,
    scope: keyOfId(context.tenant.id),
    nameOf: ({ name }: BookRow) => name,
    itemOf,
    bytesOf: ({ settings }: BookRow) => PARSED_SETTINGS_FACTOR * JSON.stringify(settings).length,
  };
  const { items, ...next } = await list(books, options, () => nextSlice(context));
  return { books: items, ...next };
}

export async function tail(
  context: TenantContext,
  { book: name, tags = [] }: Params<"book.tail">,
): Promise<Result<"book.tail">> {
  const { log, tenant } = context;
  for (const tag of tags) checkName("label", "tag", tag);
  const found = await findBook(context, "read", name);
  // Looked up again, so that the floor and the seqs are of one moment.
  const book = log.catalog.book(tenant.id, name) ?? found;
  const lasts = tags.map((tag) => ({ tag, last: log.lastSeq(tenant.id, book, keyOfName(tag)) }));
  return { position: log.position, last: log.lastSeq(tenant.id, book), tags: lasts };
}

export function trim(context: TenantContext, params: Params<"book.trim">): Promise<Result<"book.trim">> {
  if (params.tag !== undefined) checkName("label", "tag", params.tag);
  permit(context, "trim", params.book);
  return removing(context, ["records", params.book, params.tag], () => trimIfAny(context, params));
}

async function trimIfAny(
  context: TenantContext,
  { book, through, tag }: Params<"book.trim">,
): Promise<Result<"book.trim">> {
  const { log } = context;
  const key = tag === undefined ? undefined : keyOfName(tag);
  // A trim may use a full disk's reserve, so one that would remove nothing is not written.
  if (floorIfUnmoved(context, await findBook(context, "trim", book), key, through) !== undefined) {
    await log.reach();
    const floor = floorIfUnmoved(context, await findBook(context, "trim", book), key, through);
    if (floor !== undefined) return { floor };
  }
  return { floor: (await change(context, { type: "trim", book, through, tag })).floor! };
}

function floorIfUnmoved(
  { log, tenant }: TenantContext,
  book: BookRow,
  tag: string | undefined,
  through: number,
): number | undefined {
  const floor = log.catalog.floorOf(tenant.id, book, tag);
  return log.role.index.postings.last(streamKey(tenant.id, book.id, tag), floor, through + 1) === 0 ? floor : undefined;
}

export async function placements(context: TenantContext, { books }: Params<"book.placements">): Promise<Placements> {
  const { log, tenant, rights } = context;
  const rowOf = (name: string): BookRow | undefined =>
    rights.reaches(name) && Buffer.byteLength(name) <= MAX_HIDDEN_NAME_BYTES
      ? log.catalog.book(tenant.id, name)
      : undefined;
  const found: Placements["placements"] = [];
  let bytes = 0;
  let hasCaughtUp = false;
  // Taken first, so that a change between two slices makes the answer look old.
  const version = placementVersion(context);
  for (const name of books) {
    if (found.length % PLACEMENTS_A_SLICE === PLACEMENTS_A_SLICE - 1) await nextSlice(context);
    if (!hasCaughtUp && rowOf(name) === undefined) {
      await log.reach();
      hasCaughtUp = true;
    }
    const book = rowOf(name);
    const placement = book ? (resolvePlacement(log.state, book) ?? "anywhere") : "missing";
    bytes += JSON.stringify(placement).length;
    if (bytes > MAX_LIST_BYTES) throw tooLarge("books", MAX_LIST_BYTES, "bytes of placements");
    found.push(placement);
  }
  return { version, fixed: log.role.isAlone && log.state.shards.size === 1, placements: found };
}

function permit({ rights }: TenantContext, action: Action, name: string): void {
  checkName("book", "book", name);
  rights.require(action, name);
}

export async function findBook(context: TenantContext, action: Action, name: string): Promise<BookRow> {
  const { log, tenant } = context;
  permit(context, action, name);
  const book = await log.find(() => log.catalog.book(tenant.id, name));
  if (book === undefined) throw WeftlogError.from(noSuchBook(name));
  return book;
}

async function storedSettings(
  { log }: TenantContext,
  settings: Changes<BookSettings>,
): Promise<Changes<StoredBookSettings>> {
  const { retention, placement } = settings;
  const metadata = settings.metadata && JSON.stringify(settings.metadata);
  if (Buffer.byteLength(metadata ?? "") > MAX_METADATA_BYTES) throw tooLarge("metadata", MAX_METADATA_BYTES, "bytes");
  await requireShards(log, "placement.shards", placement?.shards);
  return { retention, placement, metadata };
}

export function infoOf({ log, tenant }: TenantContext, book: BookRow): BookInfo {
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
