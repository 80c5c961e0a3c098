/** What the audit trail says of each command that a caller gives. */
import type { Command, StoredBookSettings } from "../../../packages/vlog/contract.ts";
import type { Actor, AuditNote } from "../../../packages/wire/audit.ts";
import type { Changes } from "../../../packages/wire/calls.ts";
import { HIDDEN_MARK } from "../../../packages/wire/names.ts";

type Described = [action: AuditNote["action"], target: string, details?: object];

/** The command, with its audit note if it has one. `tenant` is the name of the tenant that it is given in. */
export function audited(command: Command, actor: Actor, tenant: string = ""): Command {
  const described = describe(command, tenant);
  const audit = described && noteOf(actor, ...described);
  const isEmptyUpdate = "changes" in command && audit?.details === undefined;
  return audit === undefined || isEmptyUpdate ? command : { ...command, audit };
}

export function noteOf(actor: Actor, ...[action, target, details = {}]: Described): AuditNote {
  const given = Object.entries(details).filter(([, value]) => value !== undefined);
  return { action, actor, target, details: given.length === 0 ? undefined : Object.fromEntries(given) };
}

/** Tags and metadata are left out, since they are the tenant's data, and the trail outlives the tenant. */
function describe(command: Command, tenant: string): Described | undefined {
  // Libraries make and trim their hidden books all the time.
  const isUpkeep = "book" in command && command.book.includes(HIDDEN_MARK);
  switch (command.type) {
    case "openTenant":
      return ["tenant.create", command.name, command.settings];
    case "updateTenant":
      return ["tenant.update", tenant, { ...command.changes, merge: command.merge }];
    case "closeTenant":
      return ["tenant.delete", tenant];
    case "beginImport":
      return ["tenant.import", tenant];
    case "askMove":
      return ["tenant.move", tenant, { log: command.to.name }];
    case "freeze":
      return [command.isFrozen ? "tenant.freeze" : "tenant.unfreeze", tenant];
    case "resumeTokens":
      return ["token.resume", "cluster"];
    case "clearAux":
      return tenant === "" ? ["cluster.clearAux", "cluster"] : ["tenant.clearAux", tenant];
    case "createBook": {
      // A tenant may have millions of plain books, and making one sets nothing.
      const { retention = {}, placement, metadata } = command.settings;
      const isPlain = Object.keys(retention).length === 0 && (placement ?? metadata) === undefined;
      return isUpkeep || isPlain ? undefined : ["book.create", command.book, withoutMetadata(command.settings)];
    }
    case "updateBook":
      return ["book.update", command.book, { ...withoutMetadata(command.changes), merge: command.merge }];
    case "deleteBook":
      // Of the commands that a large deletion takes, the first has the event.
      return command.from ? undefined : ["book.delete", command.book];
    case "trim":
      return isUpkeep
        ? undefined
        : ["book.trim", command.book, { through: command.through, byTag: command.tag && true }];
    case "addToken": {
      const { id, name, admin, scopes, tenantPrefix, bookPrefix, books, tags, expiresAt: expiry } = command.token;
      const expiresAt = expiry === undefined ? undefined : new Date(expiry).toISOString();
      return [
        "token.create",
        id,
        { name, admin, scopes, tenantPrefix, bookPrefix, books, byTag: tags && true, expiresAt },
      ];
    }
    case "revokeToken":
      return ["token.delete", command.id];
    case "revokeDescendants":
      return ["token.delete", command.id, { cascade: true }];
    case "setDefaultQuota":
      return ["defaults.update", "defaults", { quota: command.quota }];
    case "confirmClock":
      return ["cluster.confirmClock", "cluster", { ignore: command.ignore }];
    case "erase":
      return ["cluster.reclaim", "cluster"];
    default:
      return undefined;
  }
}

function withoutMetadata({ metadata, ...settings }: Changes<StoredBookSettings>): object {
  return { ...settings, metadata: metadata && "changed" };
}
