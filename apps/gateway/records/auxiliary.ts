/** Auxiliary values as callers see them. A seq names one record of a tenant for ever, so a key needs no book. */
import type { Catalog } from "../../../packages/vlog/index/catalog.ts";
import { ByteWriter, utf8 } from "../../../packages/wire/bytes.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { invalid, tooLarge } from "../../../packages/wire/errors.ts";
import { checkJson } from "../../../packages/wire/json.ts";
import { MAX_AUX_BYTES, MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import { checkName, checkText } from "../../../packages/wire/names.ts";
import { AUX_BINARY, AUX_JSON, type Page, PageReader } from "../../../packages/wire/page.ts";
import { forbidden } from "../auth/rights.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { findBook } from "../calls/books.ts";
import { change, withinAppendRates } from "./command-quota.ts";

/** A value may sum up any of its tenant's records. So an erasure takes all that are older than the tenant's last trim. */
export function isVoid(catalog: Catalog, tenant: number, oldest: number): boolean {
  const row = catalog.tenant(tenant);
  if (row === undefined) return true;
  const { auxClearedAt = 0, erasureAskedAt } = catalog.facts;
  return oldest < Math.max(auxClearedAt, row.auxClearedAt ?? 0, Math.min(erasureAskedAt, row.diedAt ?? 0));
}

export async function setAux(context: TenantContext, params: Params<"book.setAux">): Promise<Result<"book.setAux">> {
  const { log, tenant } = context;
  const { book, seq, name } = params;
  checkName("label", "name", name);
  await findBook(context, "append", book);
  const value = valueOf(params);
  if (seq > log.position) await log.reach();
  await log.aux().loaded;
  const only = { after: seq - 1, before: seq + 1, limit: 1, onTrimmed: "skip" } as const;
  const { count, position } = await withinAppendRates(context, value.length, () =>
    log.read({ tenant: tenant.id, book, ...only }),
  );
  if (count > 0) log.aux().set(tenant.id, keyOf(seq, name), value, position);
  return {};
}

/** Voids the tenant's values on every gateway. */
export async function clearAux(context: TenantContext): Promise<Result<"tenant.clearAux">> {
  const { log, rights } = context;
  rights.require("manage");
  if (!rights.reaches("")) throw forbidden("only a token for all the tenant's books may clear its auxiliary data");
  await change(context, { type: "clearAux" });
  await log.aux().sweep([context.tenant.id]);
  return {};
}

/** Tells which seqs have a value of this name. */
export function hasAux({ log, tenant }: TenantContext, name: string): (seq: number) => boolean {
  const shelf = log.aux().shelfOf(tenant.id);
  return (seq) => shelf?.locations.has(keyOf(seq, name)) ?? false;
}

/** The page with its records' values, as many as fit another page's size. */
export async function withAux({ log, tenant }: TenantContext, page: Page, name: string): Promise<Page> {
  const store = log.aux();
  const shelf = store.shelfOf(tenant.id);
  if (shelf === undefined) return page;
  const out = new ByteWriter(0);
  for (const reader = new PageReader(page); out.length < MAX_PAGE_BYTES && reader.next();) {
    const key = keyOf(reader.seq, name);
    const value = shelf.locations.has(key) ? (shelf.cached(key) ?? (await store.get(shelf, key))) : undefined;
    if (value === undefined) continue;
    out.varint(reader.seq);
    out.blob(value);
  }
  return out.length === 0 ? page : { ...page, aux: out.view() };
}

function keyOf(seq: number, name: string): string {
  return `${seq}:${name}`;
}

function valueOf({ value, binary }: Params<"book.setAux">): Uint8Array {
  checkText("value", value);
  const bytes = binary ? Buffer.from(value, "base64") : utf8(value);
  if (bytes.length > MAX_AUX_BYTES) throw tooLarge("value", MAX_AUX_BYTES, "bytes");
  if (!binary) checkJson("value", bytes);
  else if ((bytes as Buffer).toString("base64") !== value) throw invalid("value", "must be base64, with padding");
  return Buffer.concat([Uint8Array.of(binary ? AUX_BINARY : AUX_JSON), bytes]);
}
