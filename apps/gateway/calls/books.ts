import { Type } from "typebox";
import type { BookRow, StoredBookSettings } from "../../../packages/vlog/contract.ts";
import type {
  BookInfo,
  BookSettings,
  Changes,
  Params,
  Placements,
  Result,
  Tail,
} from "../../../packages/wire/calls.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import {
  MAX_HIDDEN_NAME_BYTES,
  MAX_LIST_BYTES,
  MAX_LIST_ITEMS,
  MAX_METADATA_BYTES,
} from "../../../packages/wire/limits.ts";
import { checkName, longerPrefix } from "../../../packages/wire/names.ts";
import { findBook, type TenantContext } from "../auth/tenant-context.ts";
import { REPLIES } from "../contract/replies.ts";
import {
  AT_POSITION,
  BOOK_MERGE,
  BOOK_SETTINGS,
  FLAG,
  LISTING,
  OF_BOOK,
  OF_TENANT,
  optional,
  removable,
  TAGS,
  TEXT,
  whole,
} from "../contract/schemas.ts";
import { inSteps } from "../log/command-steps.ts";
import { setAux } from "../records/auxiliary.ts";
import { commandAsCaller, oneRemovalAtATime } from "../records/command-quota.ts";
import { checkTags } from "../records/read.ts";
import { ANY_TOKEN, BOOK_PATH, type CallsOf, may, route, TENANT_PATH } from "./call.ts";
import { BOOK_ERASE } from "./erase.ts";

/** A tenant's books with this many hidden books are deleted one by one, or a batch of them would stall the index. */
const FEW_HIDDEN_BOOKS = 16;
const PLACEMENTS_PER_SLICE = 500;
const QUICK_METADATA_BYTES = 1024;

export const BOOK_CALLS: CallsOf<"book"> = {
  "book.list": {
    params: { ...OF_TENANT, ...LISTING, ...AT_POSITION, hidden: optional(FLAG), contains: optional(TEXT) },
    needs: may("inspect"),
    routes: [route("GET", `${TENANT_PATH}/books`, REPLIES.books, "List books")],
    waitsForIndex: true,
    answerSize: "list",
    inTenant: listBooks,
  },
  "book.create": {
    params: { ...OF_BOOK, ...BOOK_SETTINGS },
    needs: may("create"),
    routes: [route("PUT", BOOK_PATH, REPLIES.madeBook, "Make a book, unless it exists", "maybe")],
    answerSize: "metadata",
    inTenant: createBook,
  },
  "book.get": {
    params: { ...OF_BOOK, ...AT_POSITION },
    needs: may("inspect"),
    routes: [route("GET", BOOK_PATH, REPLIES.book, "Show a book")],
    waitsForIndex: true,
    answerSize: "metadata",
    inTenant: async (context, { book }) =>
      context.vlog.bookInfo(context.tenant.id, await findBook(context, book), context.rights.grant.tags),
  },
  "book.update": {
    params: { ...OF_BOOK, ...removable(BOOK_SETTINGS), merge: BOOK_MERGE },
    needs: may("manage"),
    routes: [route("PATCH", BOOK_PATH, REPLIES.book, "Change a book's settings")],
    answerSize: "metadata",
    inTenant: updateBook,
  },
  "book.delete": {
    params: { ...OF_BOOK, unlessAfter: optional(whole()) },
    needs: may("manage"),
    routes: [route("DELETE", BOOK_PATH, REPLIES.nothing, "Delete a book")],
    inTenant(context, params) {
      const remove = (): Promise<Result<"book.delete">> => deleteBook(context, params);
      return params.unlessAfter === undefined ? oneRemovalAtATime(context, ["book", params.book], remove) : remove();
    },
  },
  "book.tail": {
    params: { ...OF_BOOK, ...AT_POSITION, tags: optional(TAGS) },
    needs: may("read"),
    routes: [route("GET", `${BOOK_PATH}/tail`, REPLIES.tail, "Show the last seq of a book and of some tags")],
    waitsForIndex: true,
    inTenant: tail,
  },
  "book.trim": {
    params: { ...OF_BOOK, through: whole(), tag: optional(TEXT) },
    needs: may("trim"),
    routes: [route("POST", `${BOOK_PATH}/trim`, REPLIES.trim, "Remove a book's or a tag's records through a seq")],
    inTenant: (context, params) =>
      oneRemovalAtATime(context, ["records", params.book, params.tag], () => trim(context, params)),
  },
  "book.erase": BOOK_ERASE,
  // Its route keeps the source text of the value, so it is written by hand: see `http/routes/auxiliary.ts`.
  "book.setAux": {
    params: { ...OF_BOOK, ...AT_POSITION, seq: whole(1), name: TEXT, value: TEXT, binary: FLAG },
    needs: may("append"),
    waitsForIndex: true,
    inTenant: setAux,
  },
  "book.placements": {
    params: { ...OF_TENANT, books: Type.Array(TEXT, { maxItems: MAX_LIST_ITEMS }) },
    needs: ANY_TOKEN,
    answerSize: "list",
    inTenant: placements,
  },
};

async function listBooks(context: TenantContext, params: Params<"book.list">): Promise<Result<"book.list">> {
  const { vlog, tenant, rights, signal } = context;
  const { prefix = "" } = params;
  const { bookPrefix = "" } = rights.grant;
  const narrowed = { ...params, prefix: longerPrefix(prefix, bookPrefix) };
  if (narrowed.prefix === undefined) return { books: [] };
  const { items, ...next } = await vlog.listBooks(tenant, rights.grant, narrowed, signal);
  return { books: items, ...next };
}

async function createBook(context: TenantContext, params: Params<"book.create">): Promise<Result<"book.create">> {
  const { vlog, tenant } = context;
  const { book: name } = params;
  const settings = (await storedSettings(context, params)) as StoredBookSettings;
  if (vlog.book(tenant.id, name) !== undefined) {
    // Another gateway may have deleted it.
    await vlog.reach();
    const existing = vlog.book(tenant.id, name);
    if (existing !== undefined) return { ...vlog.bookInfo(tenant.id, existing), created: false };
  }
  const { book, created } = await commandAsCaller(context, { type: "createBook", book: name, settings });
  return { ...(await infoInTurn(context, book!)), created: created! };
}

async function updateBook(context: TenantContext, params: Params<"book.update">): Promise<BookInfo> {
  const { name } = await findBook(context, params.book);
  const changes = await storedSettings(context, params);
  const { book } = await commandAsCaller(context, { type: "updateBook", book: name, changes, merge: params.merge });
  return infoInTurn(context, book!);
}

/**
 * All commands of a batch are answered at once, and parsing a thousand books' metadata then would hold up other
 * tenants. So large metadata waits for a turn. Unlike `nextSlice` this cannot fail, since the change has been made.
 */
async function infoInTurn({ log, vlog, tenant }: TenantContext, book: BookRow): Promise<BookInfo> {
  if (Buffer.byteLength(book.settings.metadata ?? "") > QUICK_METADATA_BYTES) await log.scheduler.queueUp(tenant.name);
  return vlog.bookInfo(tenant.id, book);
}

/** A book with many hidden books takes several commands. */
async function deleteBook(
  context: TenantContext,
  { book, unlessAfter }: Params<"book.delete">,
): Promise<Result<"book.delete">> {
  const { log, vlog, tenant } = context;
  await findBook(context, book);
  const remove = (): Promise<void> =>
    inSteps((from) => commandAsCaller(context, { type: "deleteBook", book, unlessAfter, from }));
  const isSmall = vlog.countHiddenBooks(tenant.id, book, FEW_HIDDEN_BOOKS) < FEW_HIDDEN_BOOKS;
  await (isSmall ? remove() : log.largeDeletions.join(String(tenant.id), remove));
  return {};
}

async function tail(context: TenantContext, { book: name, tags = [] }: Params<"book.tail">): Promise<Tail> {
  const { vlog, tenant, rights } = context;
  checkTags(rights, tags);
  const found = await findBook(context, name);
  // Looked up again, so that the floor and the seqs are of one moment.
  const book = vlog.book(tenant.id, name) ?? found;
  const lasts = tags.map((tag) => ({ tag, last: vlog.lastSeq(tenant.id, book, [tag]) }));
  return { position: vlog.position, last: vlog.lastSeq(tenant.id, book, rights.grant.tags), tags: lasts };
}

/** A trim may use a full disk's reserve, so one that would remove nothing is not written. */
async function trim(context: TenantContext, { book, through, tag }: Params<"book.trim">): Promise<Result<"book.trim">> {
  const { vlog, tenant } = context;
  if (tag !== undefined) checkName("label", "tag", tag);
  context.rights.requireTag(tag);
  const unmovedFloor = async (): Promise<number | undefined> =>
    vlog.floorIfNothingToTrim(tenant.id, await findBook(context, book), tag, through);
  if ((await unmovedFloor()) !== undefined) {
    await vlog.reach();
    const floor = await unmovedFloor();
    if (floor !== undefined) return { floor };
  }
  return { floor: (await commandAsCaller(context, { type: "trim", book, through, tag })).floor! };
}

async function placements(context: TenantContext, { books }: Params<"book.placements">): Promise<Placements> {
  const { vlog, tenant, rights } = context;
  const rowOf = (name: string): BookRow | undefined =>
    rights.reaches(name) && Buffer.byteLength(name) <= MAX_HIDDEN_NAME_BYTES ? vlog.book(tenant.id, name) : undefined;
  const found: Placements["placements"] = [];
  let bytes = 0;
  let hasCaughtUp = false;
  // Taken first, so that a change between two slices makes the answer look old.
  const { version } = vlog.placementState(tenant);
  for (const name of books) {
    if (found.length % PLACEMENTS_PER_SLICE === PLACEMENTS_PER_SLICE - 1) await vlog.nextSlice(tenant, context.signal);
    if (!hasCaughtUp && rowOf(name) === undefined) {
      await vlog.reach();
      hasCaughtUp = true;
    }
    const book = rowOf(name);
    const placement = book ? (vlog.placement(book) ?? "anywhere") : "missing";
    bytes += JSON.stringify(placement).length;
    if (bytes > MAX_LIST_BYTES) throw tooLarge("books", MAX_LIST_BYTES, "bytes of placements");
    found.push(placement);
  }
  return { version, fixed: vlog.placementState(tenant).fixed, placements: found };
}

async function storedSettings(
  { vlog }: TenantContext,
  settings: Changes<BookSettings>,
): Promise<Changes<StoredBookSettings>> {
  const { retention, placement } = settings;
  const metadata = settings.metadata && JSON.stringify(settings.metadata);
  if (Buffer.byteLength(metadata ?? "") > MAX_METADATA_BYTES) throw tooLarge("metadata", MAX_METADATA_BYTES, "bytes");
  await vlog.requireShards("placement.shards", placement?.shards);
  return { retention, placement, metadata };
}
