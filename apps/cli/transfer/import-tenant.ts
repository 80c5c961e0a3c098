import type { Session } from "../../../packages/sdk/session/session.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { Failure } from "../terminal/failure.ts";
import { quoted } from "../terminal/printable.ts";
import { type TenantFileLine, readTenantFile } from "./tenant-file.ts";

/** Lines of books and floors that are in flight together. */
const CONCURRENT_LINES = 256;

export interface TenantImportOptions {
  name?: string | undefined;
  log?: string | undefined;
}

/** An import that was cut short leaves a tenant that serves nothing. Running it again replaces that. */
export async function importTenant(
  session: Session,
  path: string,
  options: TenantImportOptions,
): Promise<{ name: string; position: number }> {
  let head: Extract<TenantFileLine, { type: "tenant" }> | undefined;
  for await (const line of readTenantFile(path)) if (line.type === "tenant") head = line;
  const { name: tenant = head!.name, log } = options;
  await deleteUnfinishedImport(session, tenant);
  await session.call("tenant.create", { tenant, log, ...head!.settings });
  await session.call("import.begin", { tenant, through: head!.through });
  const running: Promise<unknown>[] = [];
  let lastType: string | undefined;
  for await (const line of readTenantFile(path)) {
    const mustWait = line.type !== lastType || line.type === "records" || running.length >= CONCURRENT_LINES;
    if (mustWait) await Promise.all(running.splice(0));
    lastType = line.type;
    running.push(apply(session, tenant, line));
    // Its failure is met at the next wait. Until then it must not count as unhandled.
    running.at(-1)!.catch(() => {});
  }
  await Promise.all(running);
  await session.call("import.end", { tenant });
  return { name: tenant, position: head!.through };
}

async function deleteUnfinishedImport(session: Session, tenant: string): Promise<void> {
  const existing = await session.call("tenant.get", { tenant }).catch(ignoreMissing);
  if (existing === undefined) return;
  if (!existing.importing)
    throw new Failure(`tenant ${quoted(tenant)} exists. Delete it first, or give another --name.`);
  await session.call("tenant.delete", { tenant });
}

async function apply(session: Session, tenant: string, line: TenantFileLine): Promise<unknown> {
  if (line.type === "book") return session.call("book.create", { tenant, book: line.book, ...line.settings });
  if (line.type === "records")
    return session.call("import.records", { tenant, frame: line.frame, seqs: line.seqs, times: line.times });
  if (line.type === "floor")
    return session.call("import.floor", { tenant, book: line.book, tag: line.tag, floor: line.floor });
  // A hidden book may have gone with its book.
  if (line.type === "deleted") return session.call("book.delete", { tenant, book: line.book }).catch(ignoreMissing);
  return undefined;
}

function ignoreMissing(error: unknown): undefined {
  if (error instanceof WeftlogError && error.code === "not_found") return undefined;
  throw error;
}
