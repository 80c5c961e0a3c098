import type { BookRow } from "../../../packages/vlog/index/catalog.ts";
import { importPart } from "../../../packages/vlog/index/frame-header.ts";
import { keyOfId, keyOfName, nameOfKey, streamKey } from "../../../packages/vlog/index/store/keys.ts";
/** Moving one tenant between logs or clusters with its seqs. The file in between is the command line's affair. */
import { admit } from "../../../packages/vlog/write/admit.ts";
import type { ExportedBook, Params, Result, TagFloor } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_LIST_ITEMS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { unpackRefusals } from "../../../packages/wire/refusals.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { infoOf, pageOfBooks } from "./books.ts";

/** Hidden books too, and deleted ones, whose floor a new book of their name inherits. */
export async function exportBooks(
  context: TenantContext,
  params: Params<"export.books">,
): Promise<Result<"export.books">> {
  context.rights.requireAdmin("export a tenant");
  const itemOf = (book: BookRow): ExportedBook | undefined =>
    !book.deleted || book.floor > 0
      ? { ...infoOf(context, book), deleted: book.deleted, hasTagFloors: book.hasTagFloors }
      : undefined;
  return pageOfBooks(context, itemOf, params);
}

export function exportTagFloors(
  { log, tenant, rights }: TenantContext,
  params: Params<"export.tagFloors">,
): Result<"export.tagFloors"> {
  rights.requireAdmin("export a tenant");
  checkName("book", "book", params.book);
  if (params.after !== undefined) checkName("label", "after", params.after);
  const book = log.catalog.book(tenant.id, params.book);
  if (book === undefined) return { tags: [] };
  const scope = keyOfId(tenant.id) + keyOfId(book.id);
  const from = params.after === undefined ? "" : `${streamKey(tenant.id, book.id, keyOfName(params.after))}\0`;
  const tags: TagFloor[] = [];
  log.catalog.tagFloors.scan(scope, from, (key, { floor }) => {
    const tag = key.slice(scope.length + 1);
    return tags.push({ tag: nameOfKey(tag), floor, last: log.lastSeq(tenant.id, book, tag) }) < MAX_LIST_ITEMS;
  });
  return { tags, ...(tags.length === MAX_LIST_ITEMS && { next: tags.at(-1)!.tag }) };
}

/** The log first jumps past the old seqs, so that every later record of the tenant follows them. */
export async function beginImport(
  { log, tenant, rights }: TenantContext,
  { through }: Params<"import.begin">,
): Promise<Result<"import.begin">> {
  rights.requireAdmin("import a tenant");
  await log.petition({ type: "jump", seq: through });
  if (through > log.position) await log.reach(through);
  await log.command(tenant.id, { type: "beginImport", through });
  return {};
}

export async function importRecords(
  { log, tenant, rights }: TenantContext,
  params: Params<"import.records">,
): Promise<Result<"import.records">> {
  rights.requireAdmin("import a tenant");
  const admitted = admit(Buffer.from(params.frame, "base64"), { tenant: tenant.id, isImport: true });
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  if (admitted.appends !== 1 || params.seqs.length !== admitted.slots || params.times.length !== admitted.slots) {
    throw invalid("frame", "must be one append, with a seq and a time for each record");
  }
  const decision = await log.submit({
    tenant: tenant.id,
    ...importPart(admitted, params),
    isData: true,
    needsRoom: true,
  });
  const problem =
    "judgement" in decision
      ? unpackRefusals(decision.judgement.refusals)[0]?.problem
      : "problem" in decision
        ? decision.problem
        : undefined;
  if (problem !== undefined) throw WeftlogError.from(problem);
  return {};
}

export async function importFloor(
  { log, tenant, rights }: TenantContext,
  params: Params<"import.floor">,
): Promise<Result<"import.floor">> {
  const { book, tag, floor } = params;
  rights.requireAdmin("import a tenant");
  checkName("book", "book", book);
  if (tag !== undefined) checkName("label", "tag", tag);
  await log.command(tenant.id, { type: "importFloor", book, tag, floor });
  return {};
}

export async function endImport({ log, tenant, rights }: TenantContext): Promise<Result<"import.end">> {
  rights.requireAdmin("import a tenant");
  await log.command(tenant.id, { type: "endImport" });
  return {};
}
