/** What a tenant's commands take of its rates, its stored bytes and the disk. */
import type { Command, Effect } from "../../../packages/vlog/contract.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { audited } from "../log/audit-notes.ts";

/**
 * Writes a command for a caller. It counts against the tenant's rates as an append of one record. The exception is a
 * command that frees space: it is never held back and may use a full disk's reserve, since it removes something that
 * was paid for.
 */
export function commandAsCaller(context: TenantContext, given: Command): Promise<Effect> {
  const { vlog, tenant, rights } = context;
  const command = audited(given, rights.actor, tenant.name);
  if (freesSpace(command)) return vlog.command(tenant.id, command);
  const bytes = Buffer.byteLength(JSON.stringify(given));
  return withinAppendRates(context, bytes, () =>
    vlog.command(tenant.id, command, !rights.isAdmin || addsData(command)),
  );
}

/** The admin is not charged, since it must be able to manage a tenant whose rate is used up, or is 0. */
export async function withinAppendRates<Value>(
  context: TenantContext,
  bytes: number,
  write: () => Promise<Value>,
): Promise<Value> {
  if (context.rights.isAdmin) return write();
  const account = context.log.accounts.of(context.tenant.id);
  const cost = { bytes, records: 1 };
  await account.beginFrame(cost, context.canWait ? context.signal : undefined);
  return write().finally(() => account.endFrame(cost));
}

/** A conditional delete, and an erasure that found nothing, are charged, since they could be repeated for free without end. */
function freesSpace(command: Command): boolean {
  if (command.type === "deleteBook") return command.unlessAfter === undefined;
  if (command.type === "eraseRecords") return command.seqs.length > 0;
  return ["trim", "forgetTag", "revokeToken", "revokeDescendants"].includes(command.type);
}

/** The admin's other commands, such as setting quotas and retention, work on a full disk too. */
function addsData(command: Command): boolean {
  if (command.type === "updateBook") return typeof command.changes.metadata === "string";
  return command.type === "createBook" || command.type === "addToken";
}

/**
 * Runs removals of the same thing one after another. Removals are not charged, so without this a tenant could have many
 * repeats written for free. `remove` must check that there is still something to remove.
 */
export function oneRemovalAtATime<Result>(
  context: TenantContext,
  thing: (string | undefined)[],
  remove: () => Promise<Result>,
): Promise<Result> {
  return context.log.removals.join(JSON.stringify([context.tenant.id, ...thing]), remove);
}
