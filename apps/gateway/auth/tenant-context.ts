import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import {
  type BookRow,
  isAway,
  MOVING,
  noSuchTenant,
  type TenantRow,
  type VirtualLogs,
} from "../../../packages/vlog/contract.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { noSuchBook } from "../../../packages/wire/refusals.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import type { CallOptions } from "../contract/service.ts";
import type { Principal } from "../log/log-service.ts";
import { findFresh, type OpenLog } from "../log/open-log.ts";
import { unknownToken } from "./across-tenants.ts";
import { addressOf, hasExpired, isSystemToken, rowOfToken } from "./tokens.ts";

/** A request that has been authorized for one tenant. */
export interface TenantContext extends CallOptions {
  log: OpenLog;
  vlog: VirtualLogs;
  tenant: TenantRow;
  rights: Rights;
}

/**
 * Finds the principal's tenant and rights, or fails. It reports a token or tenant as unknown only after catching up.
 * `name` is for the error.
 */
export function resolvePrincipal(log: OpenLog, principal: Principal, name?: string): MaybePromise<TenantContext> {
  log.vlog.requireServing();
  return andThen(
    findFresh(log.vlog, () => lookUp(log, principal)),
    (context) => context ?? Promise.reject(whyUnresolved(log, principal, name)),
  );
}

/** The directory looks again if a tenant is missing or moving, since it may be on another log by now. */
function whyUnresolved({ vlog }: OpenLog, principal: Principal, name: string | undefined): WeftlogError {
  if ("grant" in principal && hasExpired(principal.grant))
    return new WeftlogError("unauthenticated", "the JWT has expired");
  const id = tenantIdOf(principal);
  const tenant = id === undefined ? undefined : vlog.tenant(id);
  if (tenant !== undefined && isAway(tenant)) return WeftlogError.from(MOVING);
  if ("grant" in principal) return WeftlogError.from(noSuchTenant(name));
  const { token } = principal;
  const isMissing = "tenant" in principal && (isSystemToken(token) ? rowOfToken(vlog, token) : tenant === undefined);
  return isMissing ? WeftlogError.from(noSuchTenant(name)) : unknownToken(vlog, token, id);
}

/** Fails unless the principal may act in the tenant called `name`. Its rights there are for the caller to check. */
export function authorize(log: OpenLog, principal: Principal, name: string): MaybePromise<TenantContext> {
  return andThen(resolvePrincipal(log, principal, name), (context) => {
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
  if (error instanceof WeftlogError && error.message !== MOVING.message) error.details.position ??= vlog.position;
  return error;
}

/** As `resolvePrincipal`, by the index as it stands. */
export function lookUp(log: OpenLog, principal: Principal): TenantContext | undefined {
  const { vlog } = log;
  const id = tenantIdOf(principal);
  const tenant = id === undefined ? undefined : vlog.tenant(id);
  if (tenant === undefined || isAway(tenant)) return undefined;
  if ("grant" in principal)
    return hasExpired(principal.grant) ? undefined : { log, vlog, tenant, rights: new Rights(principal.grant) };
  const row = rowOfToken(vlog, principal.token, id);
  const rights = row && ("tenant" in principal ? new Rights(row).inTenant(tenant.name) : new Rights(row));
  return rights && { log, vlog, tenant, rights };
}

function tenantIdOf(principal: Principal): number | undefined {
  return "tenant" in principal ? principal.tenant : addressOf(principal.token)?.tenant;
}
