/*
 * Applies the commands of a move between logs. `apps/gateway/cluster/tenant-mover.ts` gives them.
 *
 * The tenant's present log goes through the phases "copying", "held" and "moved". The other log has a copy, under a new
 * id, that is being imported. One of two commands there decides the move for good, whichever is ordered first:
 * `endImport` opens the copy, and `dropCopy` deletes it. The copy is opened only while the tenant is held, and a tenant
 * whose copy may have been opened is released only after `dropCopy`. So at most one of the two logs ever serves it.
 */
import type { Problem } from "../../wire/errors.ts";
import { editTenant, newTenant, putTenant, removeTenant } from "./catalog-edits.ts";
import type { Catalog, TenantRow } from "./catalog.ts";
import type { CommandOf, Effect } from "./commands.ts";
import { reviewTenant } from "./deadlines.ts";
import { earliestOf, unfinished, type Waiting } from "./erasures.ts";
import type { FoldContext } from "./fold-context.ts";
import { BEING_IMPORTED, noSuchTenant } from "./refusals.ts";
import { idOfKey, keyOfId } from "./store/keys.ts";

const OVERTAKEN: Problem = { code: "condition_failed", message: "the move has changed meanwhile" };

/** Starts a move, or gives one that is still copying another goal. */
export function askMove(context: FoldContext, tenant: TenantRow, { to }: CommandOf<"askMove">): Effect {
  if (tenant.importingAt !== undefined) return { problem: BEING_IMPORTED };
  if (tenant.move?.to.log === to.log) return { created: false };
  context.catalog.moves.set(keyOfId(tenant.id), {});
  const { copy, since = context.time } = tenant.move ?? {};
  const move = { to, copy, phase: "copying", at: context.seq, since } as const;
  return { tenant: editTenant(context, { move, moveFailure: undefined }) };
}

/** A compare-and-set on the move's `at`, so that a late command, or one of a deposed mover, changes nothing. */
export function stepMove(context: FoldContext, { after, phase, copy, failure }: CommandOf<"stepMove">): Effect {
  const { catalog, tenant: id, seq } = context;
  const { move, deleted } = catalog.tenants.of(id) ?? {};
  if (move?.at !== after) return { problem: OVERTAKEN };
  if (phase !== "ended") {
    if (deleted) return { problem: noSuchTenant() };
    // Retention skips a tenant that is held.
    if (phase === "copying" && move.phase !== "copying") reviewTenant(catalog, id, seq);
    return { tenant: editTenant(context, { move: { ...move, phase, copy, at: seq } }) };
  }
  catalog.moves.set(keyOfId(id), undefined);
  if (move.phase === "moved") removeTenant(context);
  else editTenant(context, { move: undefined, moveFailure: failure });
  // The next purge removes the move's list of changes.
  catalog.deaths.set(keyOfId(id), { seq });
  catalog.facts.diedAt = seq;
  return {};
}

/** Makes the copy, or raises the seq up to which its records come from the other log. */
export function beginCopy(context: FoldContext, { name, through }: CommandOf<"beginCopy">): Effect {
  const row = context.catalog.tenants.of(context.tenant) ?? {
    ...newTenant(context, name, {}),
    isCopy: true,
    copyingSince: context.time,
    importingAt: 0,
  };
  if (!row.isCopy || row.importingAt === undefined || through >= context.seq) return { problem: OVERTAKEN };
  putTenant(context, { ...row, importedThrough: Math.max(through, row.importedThrough ?? 0) });
  return {};
}

/** Deletes the copy unless it was ever opened. It leaves a row even if there was none, so a late `beginCopy` fails. */
export function dropCopy(context: FoldContext): Effect {
  const row = context.catalog.tenants.of(context.tenant);
  if (row?.importedAt !== undefined) return { wasOpened: true };
  if (!row?.deleted) removeTenant(context);
  return { wasOpened: false };
}

export function movingTenants(catalog: Catalog): number[] {
  const ids: number[] = [];
  catalog.moves.scan("", "", (key) => ids.push(idOfKey(key, 0)) > 0);
  return ids;
}

/** An erase reaches only the log that serves its tenant. The other log's copy goes at the end of the move. */
export function movesUnderWay(catalog: Catalog): Waiting[] {
  return movingTenants(catalog).map((id) => ({ deletedSince: catalog.tenants.of(id)!.move!.since }));
}

/** What may still be on some disk. */
export function unerased(catalog: Catalog): Waiting {
  return earliestOf([unfinished(catalog.facts.erasures), ...movesUnderWay(catalog)]);
}
