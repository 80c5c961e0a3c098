import { handled } from "../../../packages/primitives/abort.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import type { Session } from "../../../packages/sdk/session/session.ts";
import { CommandFailure, ignoring } from "../terminal/failure.ts";
import { quoted } from "../terminal/printable.ts";
import { readTenantFile, type TenantFileLine } from "./tenant-file.ts";

/** How many lines of one type are applied at a time. Lines of records are applied one by one. */
const CONCURRENT_LINES = 256;

export interface TenantImportOptions {
  name?: string | undefined;
  log?: string | undefined;
}

/** An interrupted import leaves a tenant that refuses requests. Running the import again replaces that tenant. */
export async function importTenant(
  session: Session,
  path: string,
  options: TenantImportOptions,
): Promise<{ name: string; position: number; tokens: number }> {
  let head: Extract<TenantFileLine, { type: "tenant" }> | undefined;
  for await (const line of readTenantFile(path)) if (line.type === "tenant") head = line;
  invariant(head, "a tenant file that was read to its end has a tenant line");
  const { name: tenant = head.name, log } = options;
  await deleteUnfinishedImport(session, tenant);
  await session.call("tenant.create", { tenant, log, ...head.settings });
  await session.call("import.begin", { tenant, through: head.through });
  // Under another name it is another tenant, which the holders of the old one's tokens must not reach.
  const keepsTokens = tenant === head.name && head.addresses !== undefined;
  if (keepsTokens) await session.call("import.addresses", { tenant, addresses: head.addresses! });
  let tokens = 0;
  const running: Promise<unknown>[] = [];
  let lastType: string | undefined;
  for await (const line of readTenantFile(path)) {
    const mustWait = line.type !== lastType || line.type === "records" || running.length >= CONCURRENT_LINES;
    if (mustWait) await Promise.all(running.splice(0));
    lastType = line.type;
    if (line.type === "rows") {
      line.rows = line.rows.filter(({ table }) => keepsTokens || table !== "tokens");
      tokens += line.rows.filter(({ table }) => table === "tokens").length;
    }
    running.push(handled(apply(session, tenant, line)));
  }
  await Promise.all(running);
  await session.call("import.end", { tenant });
  return { name: tenant, position: head.through, tokens };
}

async function deleteUnfinishedImport(session: Session, tenant: string): Promise<void> {
  const existing = await session.call("tenant.get", { tenant }).catch(ignoring("not_found"));
  if (existing === undefined) return;
  if (!existing.importing)
    throw new CommandFailure(`tenant ${quoted(tenant)} exists. Delete it first, or give another --name.`);
  await session.call("tenant.delete", { tenant });
}

async function apply(session: Session, tenant: string, line: TenantFileLine): Promise<unknown> {
  if (line.type === "book") return session.call("book.create", { tenant, book: line.book, ...line.settings });
  if (line.type === "records")
    return session.call("import.records", { tenant, frame: line.frame, seqs: line.seqs, times: line.times });
  if (line.type === "floor")
    return session.call("import.floor", { tenant, book: line.book, tag: line.tag, floor: line.floor });
  if (line.type === "rows") return session.call("import.rows", { tenant, rows: line.rows });
  if (line.type !== "deleted") return undefined;
  // A hidden book may already have been deleted together with the book that owns it.
  return session.call("book.delete", { tenant, book: line.book }).catch(ignoring("not_found"));
}
