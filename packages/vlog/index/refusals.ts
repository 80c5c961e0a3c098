/** The problems that the index and the gateway both report, worded once. */
import type { Quota } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";

export const BEING_IMPORTED: Problem = { code: "unavailable", message: "the tenant is being imported; try again" };

const CURES: Record<keyof Quota | "tokens", string> = {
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

export function overQuota(field: keyof typeof CURES, limit: number): Problem {
  const cure = limit === 0 ? "" : `${CURES[field]}, or `;
  const message = `the tenant's quota ${field} of ${limit} does not allow this; ${cure}ask the admin to raise it`;
  return { code: "quota_exceeded", message, field, limit };
}

export function noSuchTenant(name?: string): Problem {
  const which = name === undefined ? "the tenant" : `tenant ${JSON.stringify(name)}`;
  return { code: "not_found", message: `${which} does not exist` };
}

export function noSuchBook(book: string): Problem {
  return { code: "not_found", message: `book ${JSON.stringify(book)} does not exist; create it first`, book };
}

export function noSuchToken(id: string): Problem {
  return { code: "not_found", message: `token ${JSON.stringify(id)} does not exist` };
}

export function trimmed(book: string, tag: string | undefined, floor: number): Problem {
  const message = `${describe(book, tag)} was trimmed through seq ${floor}; go on after that`;
  return { code: "trimmed", message, book, ...(tag !== undefined && { tag }), floor };
}

export function conditionFailed(book: string, tag: string | undefined, after: number, last: number): Problem {
  const message = `${describe(book, tag)} has a record past seq ${after}: its last is ${last}`;
  return { code: "condition_failed", message, book, ...(tag !== undefined && { tag }), last };
}

function describe(book: string, tag: string | undefined): string {
  return `${tag === undefined ? "" : `tag ${JSON.stringify(tag)} of `}book ${JSON.stringify(book)}`;
}
