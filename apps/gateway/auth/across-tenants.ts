/** Authorizes the callers who are not bound to one tenant: the admin, and services. */
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { CallName } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { SERVICES_TENANT } from "../../../packages/wire/names.ts";
import { forbidden, Rights, unauthenticated } from "../../../packages/wire/rights.ts";
import type { Principal } from "../log/log-service.ts";
import { findFresh, type OpenLog } from "../log/open-log.ts";
import { isSuspended, isSystemToken, rowOfToken } from "./tokens.ts";

/**
 * The principal's rights across a whole log. The caller must show only the tenants that they `reachesTenant`, and check
 * scopes and books. After a wait it must authorize again: a revocation wakes every reader, but an expiry wakes none.
 */
export function authorizeAcross({ vlog }: OpenLog, principal: Principal): MaybePromise<Rights> {
  vlog.requireServing();
  if ("grant" in principal) return new Rights(principal.grant);
  const { token } = principal;
  return andThen(
    findFresh(vlog, () => rowOfToken(vlog, token)),
    (row) => {
      if (row === undefined) throw unknownToken(vlog, token);
      if (!isSystemToken(token)) throw notAcross();
      return new Rights(row);
    },
  );
}

export function notAcross(): WeftlogError {
  return forbidden("only a service token or the admin token may reach across tenants");
}

const SUSPENDED =
  "the token is suspended, since it came from a backup; the admin resumes it with `weftlog token resume`";

/** The error for a token for which `rowOfToken` gives nothing. */
export function unknownToken(vlog: VirtualLogs, token: string, tenant?: number): WeftlogError {
  if (isSuspended(vlog, token, tenant)) return new WeftlogError("unauthenticated", SUSPENDED);
  // A log that was only just added has no copy of the service tokens yet, so it cannot tell that one is unknown.
  const lacksCopy = vlog.logSettings().serviceTokensAt === undefined && vlog.describe().number > 0;
  if (!lacksCopy || !isSystemToken(token)) return unauthenticated();
  return new WeftlogError("unavailable", "the log is new, and has yet to learn the service tokens; try again");
}

/** Throws unless `$services` has this call. It has books, but no settings, tokens or exports. */
export function checkCallOnServices(name: CallName): void {
  if (name.startsWith("book.") || ["tenant.access", "tenant.count", "tenant.usage"].includes(name)) return;
  throw forbidden(`the tenant "${SERVICES_TENANT}" is reserved, and only its books can be used`);
}
