import type { TokenRow } from "../../../packages/vlog/index/catalog.ts";
import { type Scope, SCOPES } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import { HIDDEN_MARK, STREAM_STATE_SUFFIX } from "../../../packages/wire/names.ts";

/**
 * What can be done to a book. `create` and `trim` stand apart from `manage`, because other scopes have a share in them.
 */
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
const CONSUMER_SUFFIXES = ["/$group/", "/$processor/"];
/** Whoever can read and append to these can already finish or delete all that they hold, so a trim is no new power. */
const UPKEEP_SUFFIXES = /^\/\$(queue|store|functions)(\/|$)/;

export type Grant = Pick<TokenRow, "scopes" | "bookPrefix" | "expiresAt">;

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

  /** Whether any frame will do, so that its books need not be looked at one by one. */
  get mayAppendAnything(): boolean {
    return this.grant.bookPrefix === undefined && this.has("append") && this.has("read") && this.has("manage");
  }

  reaches(book: string): boolean {
    return book.startsWith(this.grant.bookPrefix ?? "");
  }

  /** With no book, the question is about the tenant as far as the token reaches. */
  refusal(action: Action, book?: string): Problem | undefined {
    if (book !== undefined && !this.reaches(book)) {
      const message = `the token reaches only books that start with ${JSON.stringify(this.grant.bookPrefix)}`;
      return { code: "forbidden", message };
    }
    // A stream's state can have its book deleted, so changing that needs the right to delete the book.
    if (book?.endsWith(STREAM_STATE_SUFFIX) && action !== "read" && action !== "inspect") {
      const problem = this.refusal("manage", book.slice(0, -STREAM_STATE_SUFFIX.length));
      if (problem !== undefined) return problem;
    }
    if (this.has(action)) return undefined;
    if (action === "trim" && needsUpkeep(book) && this.has("read") && this.has("append")) return undefined;
    const isConsuming = book !== undefined && isConsumersWork(action, book);
    if (isConsuming && this.grant.scopes.includes("consume")) return undefined;
    const scope = isConsuming ? "consume" : SCOPES_FOR[action][0];
    return { code: "forbidden", message: `the token lacks the "${scope}" scope` };
  }

  require(action: Action, book?: string): void {
    const problem = this.refusal(action, book);
    if (problem !== undefined) throw WeftlogError.from(problem);
  }

  /** Whether the token can append to any book at all. If not, its frames need no look. */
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

  private has(action: Action): boolean {
    return SCOPES_FOR[action].some((scope) => this.grant.scopes.includes(scope));
  }
}

function needsUpkeep(book: string = ""): boolean {
  const mark = book.indexOf(HIDDEN_MARK);
  return mark >= 0 && UPKEEP_SUFFIXES.test(book.slice(mark));
}

/** Only the first mark counts, or `jobs/$queue/$group/` would open other libraries' books. */
function isConsumersWork(action: Action, book: string): boolean {
  if (!CONSUMER_ACTIONS.includes(action)) return false;
  const mark = book.indexOf(HIDDEN_MARK);
  return mark >= 0 && CONSUMER_SUFFIXES.some((suffix) => book.startsWith(suffix, mark));
}
