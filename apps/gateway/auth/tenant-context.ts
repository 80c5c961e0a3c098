import type { TenantRow } from "../../../packages/vlog/index/catalog.ts";
import { noSuchTenant } from "../../../packages/vlog/index/refusals.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Caller } from "../contract/log-service.ts";
import type { CallOptions } from "../contract/service.ts";
import { ABANDONED, type OpenLog } from "../log/log-handle.ts";
import { forbidden, Rights, unauthenticated } from "./rights.ts";
import { addressOf, matchesHash } from "./tokens.ts";

/** A caller who has been let into one tenant. */
export interface Visit extends CallOptions {
  log: OpenLog;
  tenant: TenantRow;
  rights: Rights;
}

/** Who the caller is as far as the index knows now; `undefined` if it knows no such token or tenant. */
export function recognize(log: OpenLog, caller: Caller): Visit | undefined {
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
export async function enter(log: OpenLog, caller: Caller, name: string): Promise<Visit> {
  log.requireServing();
  const visit = recognize(log, caller) ?? (await log.find(() => recognize(log, caller)));
  if (visit === undefined) throw "token" in caller ? unauthenticated() : WeftlogError.from(noSuchTenant(name));
  // The same words whether or not the other tenant exists.
  if (visit.tenant.name !== name) throw forbidden("the token is not for this tenant");
  return visit;
}

/** Enters, waits for the position, and enters again, since a revocation may have been on its way. */
export async function enterAt(
  log: OpenLog,
  caller: Caller,
  name: string,
  position: number | undefined,
): Promise<Visit> {
  const visit = await enter(log, caller, name);
  const before = log.position;
  if (!isImported(visit, position)) await withPosition(log, () => log.reach(position));
  return log.position === before ? visit : enter(log, caller, name);
}

/** Waits until the gateway's time is the tenant's to use. */
export function takeTurn(visit: Visit): Promise<void> | undefined {
  return visit.log.turns.isAlone(visit.tenant.name) ? undefined : queueUp(visit);
}

/** Comes before each slice of work that may be long. It rejects if the caller has left meanwhile. */
export async function nextSlice(visit: Visit): Promise<void> {
  await (takeTurn(visit) ?? queueUp(visit));
  if (visit.signal?.aborted) throw WeftlogError.from(ABANDONED);
}

/** Runs `steps` to its end as the tenant's work, a slice for each `yield`. */
export async function inSlices<Result>(visit: Visit, steps: Iterator<void, Result>): Promise<Result> {
  for (;;) {
    await nextSlice(visit);
    const step = visit.log.role.meter.run(visit.tenant.id, () => steps.next());
    if (step.done) return step.value;
  }
}

function queueUp({ log, tenant }: Visit): Promise<void> {
  const { meter } = log.role;
  const sinceMs = meter.now();
  return log.turns.queueUp(tenant.name, tenant.settings.weight ?? 1).then(() => meter.queued(tenant.id, sinceMs));
}

/** An import's seqs are the tenant's own, even where they lie among those that a restore of this log skipped. */
export function isImported({ tenant: { importedThrough } }: Visit, seq: number | undefined): boolean {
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
