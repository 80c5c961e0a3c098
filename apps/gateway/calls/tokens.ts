import type { TokenRow } from "../../../packages/vlog/index/catalog.ts";
import { noSuchToken } from "../../../packages/vlog/index/refusals.ts";
import { keyOfId } from "../../../packages/vlog/index/store/keys.ts";
import { quotaOf } from "../../../packages/vlog/index/usage.ts";
import { type Access, type Params, type Result, SCOPES, type TokenInfo } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { DEFAULT_TOKENS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { forbidden, type Grant } from "../auth/rights.ts";
import { nextSlice, type TenantContext } from "../auth/tenant-context.ts";
import { hashToken, mintToken } from "../auth/tokens.ts";
import { list } from "../log/listing.ts";
import { change, removing } from "../records/command-quota.ts";

export async function createToken(
  context: TenantContext,
  params: Params<"token.create">,
): Promise<Result<"token.create">> {
  const { log, tenant, rights } = context;
  rights.require("manage");
  const grant = grantOf(params, rights.grant);
  if (!rights.covers(grant)) throw forbidden("a token cannot make one with more scopes, books or time than it has");
  const { id, token } = mintToken(log.state.log, tenant.id);
  const { tokens: limit = DEFAULT_TOKENS } = quotaOf(log.catalog, tenant);
  const effect = await change(context, { type: "addToken", token: { id, hash: hashToken(token), ...grant }, limit });
  return { ...infoOf(effect.token!), token };
}

export function getAccess({ rights }: TenantContext): Access {
  const { scopes, bookPrefix } = rights.grant;
  return { scopes, ...(bookPrefix !== undefined && { bookPrefix }) };
}

export async function getToken(context: TenantContext, { id }: Params<"token.get">): Promise<TokenInfo> {
  return infoOf(await findToken(context, id));
}

export async function deleteToken(
  context: TenantContext,
  { id }: Params<"token.delete">,
): Promise<Result<"token.delete">> {
  await removing(context, ["token", id], async () => {
    await findToken(context, id);
    await change(context, { type: "revokeToken", id });
  });
  return {};
}

export async function listTokens(context: TenantContext, params: Params<"token.list">): Promise<Result<"token.list">> {
  const { log, tenant, rights } = context;
  rights.require("manage");
  const { items, ...next } = await list(
    {
      table: log.catalog.tokens,
      scope: keyOfId(tenant.id),
      nameOf: ({ id }) => id,
      itemOf: (row) => (rights.covers(row) ? infoOf(row) : undefined),
    },
    params,
    () => nextSlice(context),
  );
  return { tokens: items, ...next };
}

/** What is left out is as wide as the token that asks. */
function grantOf(params: Params<"token.create">, own: Grant): Grant {
  const { scopes = own.scopes, bookPrefix = own.bookPrefix } = params;
  if (scopes.length === 0) throw invalid("scopes", "must name at least one scope");
  if (bookPrefix) checkName("label", "bookPrefix", bookPrefix);
  const expiresAt = params.expiresAt === undefined ? own.expiresAt : Date.parse(params.expiresAt);
  if (Number.isNaN(expiresAt)) throw invalid("expiresAt", "must be an RFC 3339 time");
  return { scopes: SCOPES.filter((scope) => scopes.includes(scope)), bookPrefix: bookPrefix || undefined, expiresAt };
}

/** A token cannot see, and so cannot revoke, one that is wider than itself. */
async function findToken({ log, tenant, rights }: TenantContext, id: string): Promise<TokenRow> {
  rights.require("manage");
  checkName("label", "id", id);
  const row = await log.find(() => log.catalog.token(tenant.id, id));
  if (row === undefined || !rights.covers(row)) throw WeftlogError.from(noSuchToken(id));
  return row;
}

function infoOf({ id, scopes, bookPrefix, expiresAt, createdAt }: TokenRow): TokenInfo {
  return {
    id,
    scopes,
    ...(bookPrefix !== undefined && { bookPrefix }),
    ...(expiresAt !== undefined && { expiresAt: new Date(expiresAt).toISOString() }),
    createdAt: new Date(createdAt).toISOString(),
  };
}
