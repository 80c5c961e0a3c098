import { WeftlogError } from "../../wire/errors.ts";
import type { Command, Effect } from "../index/commands.ts";
import { commandPart } from "../index/frame-header.ts";
import type { OperationContext } from "./context.ts";
import type { StorageQuota } from "./storage-quota.ts";

export async function writeCommand(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: number,
  command: Command,
  needsSpace: boolean,
): Promise<Effect> {
  let release: (() => void) | undefined;
  if (command.type === "createBook" || command.type === "updateBook") {
    const { metadata } = command.type === "createBook" ? command.settings : command.changes;
    release = await storageQuota.reserveMetadata(tenant, command.book, metadata ?? undefined);
  }
  const decision = await context.submit({ tenant, ...commandPart(tenant, command), needsSpace });
  release?.();
  const effect = "effect" in decision ? decision.effect : (decision as Effect);
  if (effect.problem !== undefined) throw WeftlogError.from(effect.problem);
  return effect;
}
