/** Auxiliary values, as calls and reads see them. They are keyed by seq and name, since seqs are never reused. */

import type { VirtualLogs } from "../../../packages/vlog/contract.ts";
import { ByteWriter, utf8 } from "../../../packages/wire/bytes.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { invalid, tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkJson } from "../../../packages/wire/json.ts";
import { MAX_AUX_BYTES, MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import { checkName, checkText } from "../../../packages/wire/names.ts";
import { AUX_BINARY, AUX_JSON, type Page, PageReader } from "../../../packages/wire/page.ts";
import { onlyTags, type Rights } from "../../../packages/wire/rights.ts";
import { findBook, type TenantContext } from "../auth/tenant-context.ts";
import type { AuxStore } from "../auxiliary/store.ts";
import { commandAsCaller, withinAppendRates } from "./command-quota.ts";

/**
 * Whether the tenant's values are void, given the position at which the oldest was set. A value may sum up any of its
 * tenant's records, so an erasure voids all that are older than the last deletion or trim that it covers.
 */
export function isVoid(vlog: VirtualLogs, tenant: number, oldest: number): boolean {
  const row = vlog.tenant(tenant);
  if (row === undefined) return true;
  const { auxClearedAt = 0, erasureAskedAt, erasures } = vlog.logSettings();
  const covered = [Math.min(erasureAskedAt, row.erasedAt ?? 0), Math.min(erasures.fullAt, row.diedAt ?? 0)];
  return oldest < Math.max(auxClearedAt, row.auxClearedAt ?? 0, ...covered);
}

/** A value may sum up any of its book's records, and all readers of its record share it. */
export function checkAux({ grant }: Rights, field: string, name: string): void {
  checkName("label", field, name);
  if (grant.tags !== undefined) throw WeftlogError.from(onlyTags("use auxiliary data"));
}

/** A value for a record that does not exist, or was trimmed, is dropped. */
export async function setAux(context: TenantContext, params: Params<"book.setAux">): Promise<Result<"book.setAux">> {
  const { log, vlog, tenant } = context;
  const { book, seq, name } = params;
  checkAux(context.rights, "name", name);
  await findBook(context, book);
  const value = valueOf(params);
  if (seq > vlog.position) await vlog.reach();
  await log.aux().loaded;
  const only = { tenant: tenant.name, book, after: seq - 1, before: seq + 1, limit: 1, onTrimmed: "skip" } as const;
  const { count, position } = await withinAppendRates(context, value.length, async () => vlog.read(tenant, only));
  if (count > 0) log.aux().set(tenant.id, keyOf(seq, name), value, position);
  return {};
}

/** Voids the tenant's values on every gateway. */
export async function clearAux(context: TenantContext): Promise<Result<"tenant.clearAux">> {
  context.rights.requireWhole("clear the tenant's auxiliary data");
  await commandAsCaller(context, { type: "clearAux" });
  await context.log.aux().sweep([context.tenant.id]);
  return {};
}

/** Tells which seqs have a value of this name. */
export function hasAux(store: AuxStore, tenant: number, name: string): (seq: number) => boolean {
  const values = store.valuesOf(tenant);
  return (seq) => values?.locations.has(keyOf(seq, name)) ?? false;
}

/** Adds its records' values to a page, up to `MAX_PAGE_BYTES` of them. */
export async function withAux({ log, tenant }: TenantContext, page: Page, name: string): Promise<Page> {
  const store = log.aux();
  const values = store.valuesOf(tenant.id);
  if (values === undefined) return page;
  const out = new ByteWriter(0);
  for (const reader = new PageReader(page); out.length < MAX_PAGE_BYTES && reader.next();) {
    const key = keyOf(reader.seq, name);
    const value = values.locations.has(key) ? (values.cached(key) ?? (await store.get(values, key))) : undefined;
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
