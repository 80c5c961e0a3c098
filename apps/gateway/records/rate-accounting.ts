import { hasCode } from "../../../packages/wire/errors.ts";
import { hiddenBookHas } from "../../../packages/wire/hidden-books.ts";
import { MAX_PAGE_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest, RecordFilter } from "../../../packages/wire/requests.ts";
import type { Rights } from "../../../packages/wire/rights.ts";
import type { TenantContext } from "../auth/tenant-context.ts";

/** Throws while the tenant is over its rate, and otherwise limits the page to a fraction of that rate. */
export function withinRate({ log, tenant, rights }: TenantContext, query: ReadRequest): ReadRequest {
  if (isFree(rights, query)) return query;
  const maxBytes = log.accounts.of(tenant.id).pageBytes();
  return maxBytes < (query.maxBytes ?? MAX_PAGE_BYTES) ? { ...query, maxBytes } : query;
}

export function countRead({ log, tenant, rights }: TenantContext, filter: RecordFilter, page: Page): Page {
  if (isFree(rights, filter)) return page;
  log.accounts.of(tenant.id).countRead(page.records.length + (page.aux?.length ?? 0));
  return page;
}

/**
 * A tenant does not pay for a service's reads. Nor for the gateway's reads of a Durable Stream's state, which come with
 * each append to the stream: the tenant's read rate must not delay appends.
 */
function isFree(rights: Rights, { book, isUncharged }: Pick<ReadRequest, "book" | "isUncharged">): boolean {
  return isUncharged || rights.isService || (rights.isAdmin && hiddenBookHas(book ?? "", "holdsExpiry"));
}

/** Counts a quota's refusal in the tenant's activity, where it would otherwise look idle. */
export function noteIfRefused({ vlog, tenant }: TenantContext, error: unknown): void {
  if (hasCode(error, "quota_exceeded")) vlog.noteRefused(tenant.id, error.details.field ?? "");
}
