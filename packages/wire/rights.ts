import type { Actor } from "./audit.ts";
import { type Access, type Scope, SCOPES } from "./calls.ts";
import { type Problem, WeftlogError } from "./errors.ts";
import { hiddenBookHas } from "./hidden-books.ts";
import { HIDDEN_MARK, isAmongBooks, SERVICES_TENANT } from "./names.ts";
import { parseSharedBook } from "./shared-books.ts";

/** What can be done to a book. `create` and `trim` need the `manage` scope, except on some libraries' hidden books. */
export type Action = "read" | "append" | "inspect" | "create" | "trim" | "manage";

const SCOPES_FOR: Record<Action, Scope[]> = {
  read: ["read", "consume"],
  append: ["append"],
  inspect: ["read", "consume", "manage"],
  create: ["manage"],
  trim: ["manage"],
  manage: ["manage"],
};
const CONSUMER_ACTIONS: Action[] = ["create", "append", "trim"];
/** What a library's worker does to its book in a tenant. */
const WORKER_ACTIONS: Action[] = ["read", "append", "trim"];

/** What a token was given. Each limit narrows it further. `expiresAt` is in milliseconds since 1970. */
export interface Grant {
  /** Whose it is, for the audit trail. */
  id?: string | undefined;
  name?: string | undefined;
  admin?: boolean | undefined;
  scopes: Scope[];
  bookPrefix?: string | undefined;
  books?: string[] | undefined;
  tags?: string[] | undefined;
  expiresAt?: number | undefined;
  /** Only a service token has one. It is empty if the token reaches every tenant. */
  tenantPrefix?: string | undefined;
  /** Whether this is a service token's grant as it applies to the shared books of `$services`. */
  isForSharedBooks?: boolean | undefined;
}

export function unauthenticated(): WeftlogError {
  return new WeftlogError("unauthenticated", "the token is missing, unknown, expired or revoked");
}

export function forbidden(message: string): WeftlogError {
  return new WeftlogError("forbidden", message);
}

export function onlyTags(what: string): Problem {
  return { code: "forbidden", message: `the token is limited to some tags, so it cannot ${what}` };
}

/** What one caller may do within its tenant. */
export class Rights {
  static readonly ADMIN: Rights = new Rights({ id: "admin", admin: true, scopes: [...SCOPES] });
  readonly grant: Grant;

  constructor(grant: Grant) {
    this.grant = grant;
  }

  get isAdmin(): boolean {
    return this.grant.admin === true;
  }

  get actor(): Actor {
    const { id = "", name = id } = this.grant;
    return { id, name };
  }

  /** Whether it reaches every record of every book. */
  get isWhole(): boolean {
    const { bookPrefix, books, tags, isForSharedBooks } = this.grant;
    return !bookPrefix && books === undefined && tags === undefined && !isForSharedBooks;
  }

  get isService(): boolean {
    return this.grant.tenantPrefix !== undefined;
  }

  get isReadOnly(): boolean {
    return this.grant.scopes.every((scope) => scope === "read");
  }

  get access(): Access {
    const { scopes, bookPrefix, books, tags, tenantPrefix } = this.grant;
    return {
      scopes,
      ...(bookPrefix !== undefined && { bookPrefix }),
      ...(books && { books }),
      ...(tags && { tags }),
      ...(this.isService && { tenantPrefix }),
    };
  }

  /** Whether it may send any frame at all, so that a frame's books need not be checked one by one. */
  get mayAppendAnything(): boolean {
    if (this.isAdmin) return true;
    return this.isWhole && this.has("append") && this.has("read") && this.has("manage");
  }

  /** For the admin or a service: whether lists and reads across tenants show this tenant. None shows `$services`. */
  reachesTenant(name: string): boolean {
    return name !== SERVICES_TENANT && name.startsWith(this.grant.tenantPrefix ?? "");
  }

  /** A service's or an admin's rights in the tenant of this name, or `undefined` if it has none there. */
  inTenant(name: string): Rights | undefined {
    if (this.isAdmin) return this;
    if (name === SERVICES_TENANT) return new Rights({ isForSharedBooks: true, ...this.grant });
    return this.reachesTenant(name) ? this : undefined;
  }

  /** The error where `inTenant` gives nothing. It is the same whether or not the tenant exists. */
  outOfReach(): WeftlogError {
    return forbidden(`the token reaches only tenants that start with ${JSON.stringify(this.grant.tenantPrefix)}`);
  }

  /** A token with tags reaches no hidden book, since what a library keeps there would reveal records with other tags. */
  reaches(book: string): boolean {
    const { tenantPrefix = "", tags, isForSharedBooks } = this.grant;
    if (tags !== undefined && book.includes(HIDDEN_MARK)) return false;
    if (!isForSharedBooks) return this.namesBook(book);
    const shared = parseSharedBook(book);
    return shared !== undefined && this.namesBook(shared.book) && shared.tenantPrefix.startsWith(tenantPrefix);
  }

  /** Why the action is not allowed, or `undefined` if it is. With no book, only the token's scopes count. */
  refusal(action: Action, book?: string): Problem | undefined {
    if (book !== undefined && this.grant.isForSharedBooks) return this.refusalOfShared(action, book);
    if (book !== undefined && !this.reaches(book)) return { code: "forbidden", message: this.whyNotReached(book) };
    if (book !== undefined && this.grant.tags !== undefined && (action === "create" || action === "manage"))
      return onlyTags("make, change or delete a book");
    // Its expiry can have a book deleted, so changing the expiry needs the right to delete that book.
    if (book !== undefined && action !== "read" && action !== "inspect" && hiddenBookHas(book, "holdsExpiry")) {
      const problem = this.refusal("manage", book.slice(0, book.lastIndexOf(HIDDEN_MARK)));
      if (problem !== undefined) return problem;
    }
    if (this.has(action)) return undefined;
    const isWriter = this.has("read") && this.has("append");
    if (action === "trim" && isWriter && hiddenBookHas(book ?? "", "isTrimmedByWriters")) return undefined;
    const isConsuming = CONSUMER_ACTIONS.includes(action) && hiddenBookHas(book ?? "", "isOpenToConsumers");
    if (isConsuming && this.grant.scopes.includes("consume")) return undefined;
    const scope = isConsuming ? "consume" : SCOPES_FOR[action][0];
    return { code: "forbidden", message: `the token lacks the "${scope}" scope` };
  }

  require(action: Action, book?: string): void {
    const problem = this.refusal(action, book);
    if (problem !== undefined) throw WeftlogError.from(problem);
  }

  /** Throws if the token can append to no book at all, so that its frames are refused unread. */
  requireWriter(): void {
    if (!this.grant.scopes.includes("consume")) this.require("append");
  }

  /** Why it may not use this tag in a filter, a condition or a trim. `undefined` as the tag means the whole book. */
  refusalOfTag(tag: string | undefined): Problem | undefined {
    const { tags } = this.grant;
    if (tags === undefined || (tag !== undefined && tags.includes(tag))) return undefined;
    return onlyTags(tag === undefined ? "do this for a whole book; name one of its tags" : "name any other tag");
  }

  requireTag(tag: string | undefined): void {
    const problem = this.refusalOfTag(tag);
    if (problem !== undefined) throw WeftlogError.from(problem);
  }

  /** `what` follows "so it cannot". */
  requireWhole(what: string): void {
    if (!this.isWhole)
      throw forbidden(`the token reaches only some of the tenant's books or tags, so it cannot ${what}`);
  }

  /** For figures that cover all of the tenant's books. */
  requireOverview(what: string): void {
    this.requireWhole(`see the tenant's ${what}`);
    this.require("inspect");
  }

  requireAdmin(what: string): void {
    if (!this.isAdmin) throw forbidden(`only the admin token may ${what}`);
  }

  /** Whether a token with this grant could do nothing that this one cannot. */
  covers({ scopes, bookPrefix = "", books, tags, expiresAt = Infinity }: Grant): boolean {
    if (this.isAdmin) return true;
    const own = this.grant;
    const hasScope = (scope: Scope): boolean => (scope === "read" ? this.has("read") : own.scopes.includes(scope));
    const hasBooks = books?.every((book) => this.namesBook(book)) ?? (!own.books && this.namesBook(bookPrefix));
    const hasTags = (tags ?? [undefined]).every((tag) => this.refusalOfTag(tag) === undefined);
    return scopes.every(hasScope) && hasBooks && hasTags && expiresAt <= (own.expiresAt ?? Infinity);
  }

  private namesBook(book: string): boolean {
    const { bookPrefix = "", books } = this.grant;
    return book.startsWith(bookPrefix) && (books === undefined || isAmongBooks(book, books));
  }

  private whyNotReached(book: string): string {
    if (this.namesBook(book)) return onlyTags("use groups, queues, streams or any other hidden book").message;
    if (this.grant.books !== undefined) return `book ${JSON.stringify(book)} is not among the token's books`;
    return `the token reaches only books that start with ${JSON.stringify(this.grant.bookPrefix)}`;
  }

  /** A service may change a shared book in any way if it could work on the library's book in a tenant. */
  private refusalOfShared(action: Action, name: string): Problem | undefined {
    if (!this.reaches(name)) {
      return { code: "forbidden", message: "the token reaches only services within its book and tenant prefixes" };
    }
    if (action === "read" || action === "inspect") return this.refusal(action);
    const { book } = parseSharedBook(name)!;
    const inTenant = new Rights({ scopes: this.grant.scopes });
    return WORKER_ACTIONS.map((each) => inTenant.refusal(each, book)).find((problem) => problem !== undefined);
  }

  private has(action: Action): boolean {
    for (const scope of SCOPES_FOR[action]) if (this.grant.scopes.includes(scope)) return true;
    return false;
  }
}
