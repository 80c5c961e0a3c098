/** Applies the commands about tokens. This is part of the fold, so every gateway must get the same result. */
import type { Problem } from "../../wire/errors.ts";
import { MAX_TOKEN_ANCESTORS } from "../../wire/limits.ts";
import { unauthenticated } from "../../wire/rights.ts";
import { recordEvent } from "./audit.ts";
import { type Catalog, SYSTEM_TENANT, type TokenRow } from "./catalog.ts";
import type { CommandOf, Effect } from "./commands.ts";
import { listByExpiry } from "./deadlines.ts";
import type { FoldContext } from "./fold-context.ts";
import { noSuchToken, overQuota } from "./refusals.ts";
import { idOfKey, keyOfId, keyOfName, nameOfKey, prefixOfName } from "./store/keys.ts";
import { addUsage, usageOf } from "./usage.ts";

/** One command revokes at most this many descendants. Verdicts depend on this number. */
const MOST_DESCENDANTS = 128;
/** The hash of a token whose cascade has begun. No secret matches it. */
const DISABLED = "";
const TOO_DEEP: Problem = {
  code: "too_large",
  message: `a token can descend from at most ${MAX_TOKEN_ANCESTORS} that still exist; revoke some, or make it with an earlier one`,
  limit: MAX_TOKEN_ANCESTORS,
};

/** The limit is a field of the command, so that old commands, which have none, replay with the same verdicts. */
export function addToken(context: FoldContext, command: CommandOf<"addToken">): Effect {
  const { catalog, tenant, time } = context;
  const { token: given, limit = Infinity, maker } = command;
  const find = (id: string): TokenRow | undefined => catalog.token(tenant, id) ?? catalog.token(SYSTEM_TENANT, id);
  const ancestors = maker === undefined ? [] : [maker, ...(find(maker)?.ancestors ?? [])];
  // Otherwise a leaked token could make new ones faster than a cascade revokes them.
  const isRevoked = maker !== undefined && (!find(maker) || ancestors.some((id) => find(id)?.hash === DISABLED));
  if (isRevoked) return { problem: unauthenticated().toProblem() };
  if (ancestors.length > MAX_TOKEN_ANCESTORS) {
    // Forgets the most recent ancestor that no longer exists. If it forgot the oldest, a thief could escape the cascade
    // from a leaked token by replacing that token again and again.
    const gone = ancestors.findIndex((id) => !find(id));
    if (gone < 0) return { problem: TOO_DEEP };
    ancestors.splice(gone, 1);
  }
  if (usageOf(catalog, tenant).tokens >= limit) return { problem: overQuota("tokens", limit) };
  const token = { ...given, createdAt: time, ...(maker && { ancestors }) };
  // A repeated command replaces the token that the first one added.
  replaceToken(context, token.id, token);
  return { token };
}

export function replaceToken(context: FoldContext, id: string, token: TokenRow | undefined): void {
  remove(context, context.tenant, id);
  if (token === undefined) return;
  setToken(context.catalog, context.tenant, token, true);
  count(context, context.tenant, 1);
}

export function revokeToken(context: FoldContext, { id }: CommandOf<"revokeToken">): Effect {
  if (context.catalog.token(context.tenant, id) === undefined) return { problem: noSuchToken(id) };
  remove(context, context.tenant, id);
  return {};
}

/**
 * One step of a cascade. The first disables the token, and gives it a row if it is gone. That row stays to the end, so
 * that a cascade which is cut short can be repeated. Each descendant gets an event in its own tenant's trail.
 */
export function revokeDescendants(context: FoldContext, command: CommandOf<"revokeDescendants">): Effect {
  const { catalog, time } = context;
  const { id: ancestor, from = "", audit } = command;
  const root = catalog.token(context.tenant, ancestor);
  if (root?.hash !== DISABLED) {
    setToken(catalog, context.tenant, { id: ancestor, scopes: [], createdAt: time, ...root, hash: DISABLED }, true);
    count(context, context.tenant, root ? 0 : 1);
    if (audit) recordEvent(catalog, time, catalog.tenant(context.tenant), JSON.stringify(audit));
  }
  const scope = prefixOfName(ancestor);
  const found: [tenant: number, id: string][] = [];
  let next = "";
  catalog.tokensByAncestor.scan(descendantsKey(context.tenant, ancestor), scope + from, (key) => {
    next = key.slice(scope.length);
    const tenant = idOfKey(key, scope.length);
    // Each gateway purges a deleted tenant's rows when it likes, so they must not count.
    if (tenant === SYSTEM_TENANT || catalog.tenant(tenant))
      found.push([tenant, nameOfKey(key.slice(scope.length + 4))]);
    return found.length < MOST_DESCENDANTS;
  });
  for (const [tenant, id] of found) {
    remove(context, tenant, id);
    context.touch(tenant);
    if (audit)
      recordEvent(
        catalog,
        time,
        catalog.tenant(tenant),
        JSON.stringify({ ...audit, target: id, details: { ancestor } }),
      );
  }
  return found.length === MOST_DESCENDANTS ? { from: next } : {};
}

/**
 * Replaces this log's copy, unless that was read later. So copies may race, and none revives a revoked token. The tokens
 * are not listed by expiry or ancestor, since only the first log revokes them.
 */
export function copyServiceTokens(catalog: Catalog, command: CommandOf<"copyServiceTokens">): Effect {
  const { facts } = catalog;
  const { tokens, changedAt, readAt } = command;
  if (readAt <= (facts.serviceTokensReadAt ?? 0)) return {};
  for (const { id } of catalog.serviceTokens()) catalog.tokens.set(keyOfId(SYSTEM_TENANT) + keyOfName(id), undefined);
  for (const token of tokens) catalog.tokens.set(keyOfId(SYSTEM_TENANT) + keyOfName(token.id), token);
  facts.serviceTokensAt = changedAt;
  facts.tokensSuspendedAt = command.suspendedAt;
  facts.serviceTokensReadAt = readAt;
  return {};
}

/** Adds a token's row and the rows that list it, or removes them. */
export function setToken(catalog: Catalog, tenant: number, token: TokenRow, exists: boolean): void {
  const key = keyOfId(tenant) + keyOfName(token.id);
  catalog.tokens.set(key, exists ? token : undefined);
  catalog.noteChange(tenant, "tokens", keyOfName(token.id));
  listByExpiry(catalog, tenant, token, exists);
  for (const id of token.ancestors ?? []) catalog.tokensByAncestor.set(prefixOfName(id) + key, exists ? {} : undefined);
}

function remove(context: FoldContext, tenant: number, id: string): void {
  const token = context.catalog.token(tenant, id);
  if (token === undefined) return;
  setToken(context.catalog, tenant, token, false);
  count(context, tenant, -1);
}

/** Notes a change to the tenant's tokens, which adds this many. */
function count({ catalog, seq }: FoldContext, tenant: number, tokens: number): void {
  addUsage(catalog, tenant, { tokens });
  if (tenant === SYSTEM_TENANT) catalog.facts.serviceTokensAt = seq;
}

export function hasDescendants(catalog: Catalog, tenant: number, id: string): boolean {
  return catalog.tokensByAncestor.first(descendantsKey(tenant, id)) !== undefined;
}

/** Only a cascade of the system's reaches other tenants. */
function descendantsKey(tenant: number, ancestor: string): string {
  return prefixOfName(ancestor) + (tenant === SYSTEM_TENANT ? "" : keyOfId(tenant));
}
