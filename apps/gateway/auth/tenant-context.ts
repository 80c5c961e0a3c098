import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { type BookRow, noSuchTenant, type TenantRow, type VirtualLogs } from "../../../packages/vlog/contract.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { noSuchBook } from "../../../packages/wire/refusals.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import type { CallOptions } from "../contract/service.ts";
import type { Principal } from "../log/log-service.ts";
import { findFresh, type OpenLog } from "../log/open-log.ts";
import { unknownToken } from "./across-tenants.ts";
import { addressOf, hasExpired, rowOfToken } from "./tokens.ts";

/** A request that has been authorized for one tenant. */
export interface TenantContext extends CallOptions {
  log: OpenLog;
  vlog: VirtualLogs;
  tenant: TenantRow;
  rights: Rights;
}

/** Finds the principal's tenant and rights. It reports a token or tenant as unknown only after catching up. */
export function resolvePrincipal(log: OpenLog, principal: Principal): MaybePromise<TenantContext | undefined> {
  log.vlog.requireServing();
  return findFresh(log.vlog, () => lookUp(log, principal));
}

/** Fails unless the principal may act in the tenant called `name`. Its rights there are for the caller to check. */
export function authorize(log: OpenLog, principal: Principal, name: string): MaybePromise<TenantContext> {
  return andThen(resolvePrincipal(log, principal), (context) => {
    if (context === undefined) {
      if ("grant" in principal)
        throw hasExpired(principal.grant)
          ? new WeftlogError("unauthenticated", "the JWT has expired")
          : WeftlogError.from(noSuchTenant(name));
      const isKnown = "tenant" in principal && rowOfToken(log.vlog, principal.token);
      throw isKnown ? WeftlogError.from(noSuchTenant(name)) : unknownToken(log.vlog, principal.token);
    }
    // The same words whether or not the other tenant exists.
    if (context.tenant.name !== name) throw forbidden("the token is not for this tenant");
    return context;
  });
}

/** Authorizes, and waits for the position. After a wait it authorizes again, since the token may have been revoked. */
export function authorizeAt(
  log: OpenLog,
  principal: Principal,
  name: string,
  position: number | undefined,
): MaybePromise<TenantContext> {
  const { vlog } = log;
  return andThen(authorize(log, principal, name), (context) => {
    const reaching = isImported(context, position) ? undefined : vlog.reach(position);
    if (!(reaching instanceof Promise)) return context;
    return reaching.then(
      () => authorize(log, principal, name),
      (error: unknown) => Promise.reject(withPosition(vlog, error)),
    );
  });
}

export async function findBook({ vlog, tenant }: TenantContext, name: string): Promise<BookRow> {
  const book = await findFresh(vlog, () => vlog.book(tenant.id, name));
  if (book === undefined) throw WeftlogError.from(noSuchBook(name));
  return book;
}

/** An imported tenant keeps its old seqs. They are valid even in the range that a restore of this log lost. */
export function isImported({ tenant: { importedThrough } }: TenantContext, seq: number | undefined): boolean {
  return seq !== undefined && importedThrough !== undefined && seq <= importedThrough;
}

/** Adds the log's position to an error. Only a caller who has been authorized may learn that. */
export function withPosition(vlog: VirtualLogs, error: unknown): unknown {
  if (error instanceof WeftlogError) error.details.position ??= vlog.position;
  return error;
}

/** As `resolvePrincipal`, by the index as it stands. */
export function lookUp(log: OpenLog, principal: Principal): TenantContext | undefined {
  const { vlog } = log;
  if ("grant" in principal) {
    const tenant = hasExpired(principal.grant) ? undefined : vlog.tenant(principal.tenant);
    return tenant && { log, vlog, tenant, rights: new Rights(principal.grant) };
  }
  const row = rowOfToken(vlog, principal.token);
  const tenant = row && vlog.tenant("tenant" in principal ? principal.tenant : addressOf(principal.token)!.tenant);
  if (row === undefined || tenant === undefined) return undefined;
  const rights = "tenant" in principal ? new Rights(row).inTenant(tenant.name) : new Rights(row);
  return rights && { log, vlog, tenant, rights };
}
