/*
 * The books that a service's workers share live in the tenant `$services`, and are named BOOK/$tenants/PREFIX. BOOK is
 * the name of the library's book in each tenant, and PREFIX is the service's tenant prefix, escaped. Such a book may
 * have hidden books of its own, such as BOOK/$tenants/PREFIX/$state/3.
 */
import { HIDDEN_MARK } from "./names.ts";

export const TENANTS_MARK: string = "/$tenants/";

export function sharedBookName(book: string, tenantPrefix: string): string {
  return book + TENANTS_MARK + tenantPrefix.replaceAll("%", "%25").replaceAll("$", "%24");
}

/** The two parts of a shared book's name, or `undefined` if the name has another form. */
export function parseSharedBook(name: string): { book: string; tenantPrefix: string } | undefined {
  const at = name.lastIndexOf(TENANTS_MARK);
  if (at < 0) return undefined;
  const escaped = name.slice(at + TENANTS_MARK.length).split(HIDDEN_MARK, 1)[0]!;
  return { book: name.slice(0, at), tenantPrefix: escaped.replaceAll("%24", "$").replaceAll("%25", "%") };
}

export const SERVICE_KINDS = ["group", "processor", "queue", "function"] as const;
/** The most tenants whose lag a service's description counts: those that have waited longest. Each takes several requests. */
export const MAX_DESCRIBED_TENANTS: number = 256;
