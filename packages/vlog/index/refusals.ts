/** The problems that the index and the gateway both report, worded once. */
import type { Quota } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import type { TenantRow } from "./catalog.ts";

export { conditionFailed, noSuchBook, trimmed } from "../../wire/refusals.ts";

export const BEING_IMPORTED: Problem = { code: "unavailable", message: "the tenant is being imported; try again" };

const REMEDIES: Record<keyof Quota, string> = {
  appendBytesPerSecond: "append more slowly",
  appendRecordsPerSecond: "append more slowly",
  readBytesPerSecond: "read more slowly",
  storedBytes: "trim or delete a book",
  books: "delete a book (hidden ones count too)",
  tags: "use tags that are in use already, or trim some",
  tokens: "revoke a token, or give tokens an expiry",
  producers: "share a client and use fewer idempotency keys (each counts for a day)",
  subscriptions: "end a subscription",
  waitingBytes: "await earlier appends",
};

export function overQuota(field: keyof Quota, limit: number): Problem {
  const remedy = limit === 0 ? "" : `${REMEDIES[field]}, or `;
  const message = `the tenant's quota ${field} of ${limit} does not allow this; ${remedy}ask the admin to raise it`;
  return { code: "quota_exceeded", message, field, limit };
}

export function noSuchTenant(name?: string): Problem {
  const which = name === undefined ? "the tenant" : `tenant ${JSON.stringify(name)}`;
  return { code: "not_found", message: `${which} does not exist` };
}

export function noSuchToken(id: string): Problem {
  return { code: "not_found", message: `token ${JSON.stringify(id)} does not exist` };
}

/** A gateway does not pass this on at once: it waits for the move to end, and tries again where the tenant then is. */
export const MOVING: Problem = { code: "unavailable", message: "the tenant is moving to another log; try again" };

const FROZEN: Problem = {
  code: "unavailable",
  message: "the tenant is frozen, and takes no writes; the admin ends that with `weftlog tenant unfreeze`",
};

/** Whether another log serves the tenant: this is what a move has left behind, or a copy that is not open yet. */
export function isElsewhere({ move, isCopy, importedAt }: TenantRow): boolean {
  return move?.phase === "moved" || (isCopy === true && importedAt === undefined);
}

/** Whether another log may be serving the tenant, so that this one must not answer for it. */
export function isAway(tenant: TenantRow): boolean {
  return tenant.move?.phase === "held" || isElsewhere(tenant);
}

export function refusalOfWrites(tenant: TenantRow): Problem | undefined {
  return isAway(tenant) ? MOVING : tenant.isFrozen ? FROZEN : undefined;
}
