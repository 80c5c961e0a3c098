/** What a tenant's commands take of its rates, its stored bytes and the disk. */
import type { Command, Effect } from "../../../packages/vlog/index/commands.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { roomForMetadata } from "./storage-quota.ts";

/**
 * Writes a command for a caller. What frees room is never held back, and may use a full disk's reserve: each such
 * command removes something that was paid for. All others count as an append of one record.
 */
export async function change(context: TenantContext, command: Command): Promise<Effect> {
  const { log, tenant, rights } = context;
  if (freesRoom(command)) return log.command(tenant.id, command);
  const needsRoom = !rights.isAdmin || adds(command);
  return withinAppendRates(context, Buffer.byteLength(JSON.stringify(command)), async () => {
    const release = await roomForMetadata(context, command);
    return log.command(tenant.id, command, needsRoom).finally(release);
  });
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

/** A delete with a condition may fail, and so could be repeated without end. */
function freesRoom(command: Command): boolean {
  if (command.type === "deleteBook") return command.unlessAfter === undefined;
  return command.type === "trim" || command.type === "revokeToken";
}

/** On a full disk the admin can still set quotas and retention. */
function adds(command: Command): boolean {
  if (command.type === "updateBook") return typeof command.changes.metadata === "string";
  return command.type === "createBook" || command.type === "addToken";
}

/**
 * Lets one removal of a thing be under way at a time. `remove` checks that there is still something to remove, so that
 * repeats which come together are not all written for free.
 */
export function removing<Result>(
  context: TenantContext,
  thing: (string | undefined)[],
  remove: () => Promise<Result>,
): Promise<Result> {
  return context.log.removals.join(JSON.stringify([context.tenant.id, ...thing]), remove);
}
