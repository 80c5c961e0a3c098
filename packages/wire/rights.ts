import { type Access, type Scope, SCOPES } from "./calls.ts";
import { type Problem, WeftlogError } from "./errors.ts";
import { hiddenBookHas } from "./hidden-books.ts";
import { HIDDEN_MARK, SERVICES_TENANT } from "./names.ts";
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

/** What a token was given. `expiresAt` is in milliseconds since 1970. */
export interface Grant {
  scopes: Scope[];
  bookPrefix?: string | undefined;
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

/** What one caller may do within its tenant. */
export class Rights {
  static readonly ADMIN: Rights = new Rights({ scopes: [...SCOPES] });
  readonly grant: Grant;

  constructor(grant: Grant) {
    this.grant = grant;
  }

  get isAdmin(): boolean {
    return this === Rights.ADMIN;
  }

  get isService(): boolean {
    return this.grant.tenantPrefix !== undefined;
  }

  get isReadOnly(): boolean {
    return this.grant.scopes.every((scope) => scope === "read");
  }

  get access(): Access {
    const { scopes, bookPrefix, tenantPrefix } = this.grant;
    return { scopes, ...(bookPrefix !== undefined && { bookPrefix }), ...(this.isService && { tenantPrefix }) };
  }

  /** Whether it may send any frame at all, so that a frame's books need not be checked one by one. */
  get mayAppendAnything(): boolean {
    if (this.grant === Rights.ADMIN.grant) return true;
    return this.reaches("") && this.has("append") && this.has("read") && this.has("manage");
  }

  /** For the admin or a service: whether lists and reads across tenants show this tenant. None shows `$services`. */
  reachesTenant(name: string): boolean {
    return name !== SERVICES_TENANT && name.startsWith(this.grant.tenantPrefix ?? "");
  }

  /** A service token's rights in the tenant of this name, or `undefined` if it has none there. */
  inTenant(name: string): Rights | undefined {
    if (name === SERVICES_TENANT) return new Rights({ isForSharedBooks: true, ...this.grant });
    return this.reachesTenant(name) ? this : undefined;
  }

  /** The error where `inTenant` gives nothing. It is the same whether or not the tenant exists. */
  outOfReach(): WeftlogError {
    return forbidden(`the token reaches only tenants that start with ${JSON.stringify(this.grant.tenantPrefix)}`);
  }

  reaches(book: string): boolean {
    const { bookPrefix = "", tenantPrefix = "", isForSharedBooks } = this.grant;
    if (!isForSharedBooks) return book.startsWith(bookPrefix);
    const shared = parseSharedBook(book);
    return shared !== undefined && shared.book.startsWith(bookPrefix) && shared.tenantPrefix.startsWith(tenantPrefix);
  }

  /** Why the action is not allowed, or `undefined` if it is. With no book, only the token's scopes count. */
  refusal(action: Action, book?: string): Problem | undefined {
    if (book !== undefined && this.grant.isForSharedBooks) return this.refusalOfShared(action, book);
    if (book !== undefined && !this.reaches(book)) {
      const message = `the token reaches only books that start with ${JSON.stringify(this.grant.bookPrefix)}`;
      return { code: "forbidden", message };
    }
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

  /** For figures that cover all of the tenant's books. */
  requireOverview(what: string): void {
    if (!this.reaches(""))
      throw forbidden(`${what} is of the whole tenant, and the token reaches only some of its books`);
    this.require("inspect");
  }

  requireAdmin(what: string): void {
    if (!this.isAdmin) throw forbidden(`only the admin token may ${what}`);
  }

  /** Whether a token with this grant could do nothing that this one cannot. */
  covers({ scopes, bookPrefix = "", expiresAt = Infinity }: Grant): boolean {
    const hasScope = (scope: Scope): boolean =>
      scope === "read" ? this.has("read") : this.grant.scopes.includes(scope);
    return scopes.every(hasScope) && this.reaches(bookPrefix) && expiresAt <= (this.grant.expiresAt ?? Infinity);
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
