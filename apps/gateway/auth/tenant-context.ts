import type { TenantRow } from "../../../packages/vlog/index/catalog.ts";
import { noSuchTenant } from "../../../packages/vlog/index/refusals.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Principal } from "../contract/log-service.ts";
import type { CallOptions } from "../contract/service.ts";
import { ABANDONED, type OpenLog } from "../log/log-handle.ts";
import { forbidden, Rights, unauthenticated } from "./rights.ts";
import { addressOf, matchesHash } from "./tokens.ts";

/** A caller who has been let into one tenant. */
export interface TenantContext extends CallOptions {
  log: OpenLog;
  tenant: TenantRow;
  rights: Rights;
}

/** Who the caller is as far as the index knows now; `undefined` if it knows no such token or tenant. */
export function recognize(log: OpenLog, caller: Principal): TenantContext | undefined {
  if ("adminOf" in caller) {
    const tenant = log.catalog.tenant(caller.adminOf);
    return tenant && { log, tenant, rights: Rights.ADMIN };
  }
  const address = addressOf(caller.token);
  const row = address && log.catalog.token(address.tenant, address.id);
  const tenant = address && log.catalog.tenant(address.tenant);
  if (row === undefined || tenant === undefined || !matchesHash(caller.token, row.hash)) return undefined;
  if (Date.now() >= (row.expiresAt ?? Infinity)) throw unauthenticated();
  return { log, tenant, rights: new Rights(row) };
}

/** Lets the caller into the tenant called `name`. It says "bad token" or "no such tenant" only after catching up. */
export async function authorize(log: OpenLog, caller: Principal, name: string): Promise<TenantContext> {
  log.requireServing();
  const context = recognize(log, caller) ?? (await log.find(() => recognize(log, caller)));
  if (context === undefined) throw "token" in caller ? unauthenticated() : WeftlogError.from(noSuchTenant(name));
  // The same words whether or not the other tenant exists.
  if (context.tenant.name !== name) throw forbidden("the token is not for this tenant");
  return context;
}

/** Enters, waits for the position, and enters again, since a revocation may have been on its way. */
export async function authorizeAt(
  log: OpenLog,
  caller: Principal,
  name: string,
  position: number | undefined,
): Promise<TenantContext> {
  const context = await authorize(log, caller, name);
  const before = log.position;
  if (!isImported(context, position)) await withPosition(log, () => log.reach(position));
  return log.position === before ? context : authorize(log, caller, name);
}

/** Waits until the gateway's time is the tenant's to use. */
export function takeTurn(context: TenantContext): Promise<void> | undefined {
  return context.log.scheduler.isAlone(context.tenant.name) ? undefined : queueUp(context);
}

/** Comes before each slice of work that may be long. It rejects if the caller has left meanwhile. */
export async function nextSlice(context: TenantContext): Promise<void> {
  await (takeTurn(context) ?? queueUp(context));
  if (context.signal?.aborted) throw WeftlogError.from(ABANDONED);
}

/** Runs `steps` to its end as the tenant's work, a slice for each `yield`. */
export async function inSlices<Result>(context: TenantContext, steps: Iterator<void, Result>): Promise<Result> {
  for (;;) {
    await nextSlice(context);
    const step = context.log.role.meter.run(context.tenant.id, () => steps.next());
    if (step.done) return step.value;
  }
}

function queueUp({ log, tenant }: TenantContext): Promise<void> {
  const { meter } = log.role;
  const sinceMs = meter.now();
  return log.scheduler.queueUp(tenant.name, tenant.settings.weight ?? 1).then(() => meter.queued(tenant.id, sinceMs));
}

/** An import's seqs are the tenant's own, even where they lie among those that a restore of this log skipped. */
export function isImported({ tenant: { importedThrough } }: TenantContext, seq: number | undefined): boolean {
  return seq !== undefined && importedThrough !== undefined && seq <= importedThrough;
}

/** Runs a step for a caller who has been let in, and so may know how far the log is when the step fails. */
export async function withPosition<Value>(log: OpenLog, step: () => Value | Promise<Value>): Promise<Value> {
  try {
    return await step();
  } catch (error) {
    if (error instanceof WeftlogError) error.details.position ??= log.position;
    throw error;
  }
}
