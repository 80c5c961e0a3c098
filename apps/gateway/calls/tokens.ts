import { noSuchToken, type TokenRow } from "../../../packages/vlog/contract.ts";
import {
  type Params,
  type Result,
  SCOPES,
  type ServiceTokenInfo,
  type TokenSettings,
} from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { DEFAULT_TOKENS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { forbidden, type Grant } from "../../../packages/wire/rights.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { hashToken, mintToken } from "../auth/tokens.ts";
import { REPLIES } from "../contract/replies.ts";
import { OF_TENANT, PAGING, TEXT, TOKEN_SETTINGS } from "../contract/schemas.ts";
import { findFresh } from "../log/open-log.ts";
import { commandAsCaller, oneRemovalAtATime } from "../records/command-quota.ts";
import { type CallsOf, may, route, TENANT_PATH } from "./call.ts";

const TOKENS_PATH = `${TENANT_PATH}/tokens`;
const OF_TOKEN = { ...OF_TENANT, id: TEXT };

export const TOKEN_CALLS: CallsOf<"token"> = {
  "token.create": {
    params: { ...OF_TENANT, ...TOKEN_SETTINGS },
    needs: may("manage"),
    routes: [route("POST", TOKENS_PATH, REPLIES.madeToken, "Make a token", "always")],
    inTenant: createToken,
  },
  "token.list": {
    params: { ...OF_TENANT, ...PAGING },
    needs: may("manage"),
    routes: [route("GET", TOKENS_PATH, REPLIES.tokens, "List tokens")],
    waitsForIndex: true,
    answerSize: "list",
    async inTenant({ vlog, tenant, rights, signal }, params) {
      const { items, ...next } = await vlog.listTokens(tenant, rights.grant, params, signal);
      return { tokens: items.map(infoOf), ...next };
    },
  },
  "token.get": {
    params: OF_TOKEN,
    needs: may("manage"),
    routes: [route("GET", `${TOKENS_PATH}/:id`, REPLIES.token, "Show a token")],
    waitsForIndex: true,
    inTenant: async (context, { id }) => infoOf(await findToken(context, id)),
  },
  "token.delete": {
    params: OF_TOKEN,
    needs: may("manage"),
    routes: [route("DELETE", `${TOKENS_PATH}/:id`, REPLIES.nothing, "Revoke a token")],
    inTenant: (context, { id }) =>
      oneRemovalAtATime(context, ["token", id], async () => {
        await findToken(context, id);
        await commandAsCaller(context, { type: "revokeToken", id });
        return {};
      }),
  },
};

async function createToken(context: TenantContext, params: Params<"token.create">): Promise<Result<"token.create">> {
  const { vlog, tenant, rights } = context;
  if (rights.isService) throw forbidden("a service token cannot make tokens, since they would outlive its revocation");
  const grant = grantOf(params, rights.grant);
  if (!rights.covers(grant)) throw forbidden("a token cannot make one with more scopes, books or time than it has");
  const { id, token } = mintToken(vlog.describe().number, tenant.id);
  const { tokens: limit = DEFAULT_TOKENS } = vlog.quota(tenant);
  const effect = await commandAsCaller(context, {
    type: "addToken",
    token: { id, hash: hashToken(token), ...grant },
    limit,
  });
  return { ...infoOf(effect.token!), token };
}

/** A setting that is left out is taken from the token that asks. */
export function grantOf(params: TokenSettings, own: Grant): Grant {
  const { scopes = own.scopes, bookPrefix = own.bookPrefix } = params;
  if (scopes.length === 0) throw invalid("scopes", "must name at least one scope");
  if (bookPrefix) checkName("label", "bookPrefix", bookPrefix);
  const expiresAt = params.expiresAt === undefined ? own.expiresAt : Date.parse(params.expiresAt);
  if (Number.isNaN(expiresAt)) throw invalid("expiresAt", "must be an RFC 3339 time");
  return { scopes: SCOPES.filter((scope) => scopes.includes(scope)), bookPrefix: bookPrefix || undefined, expiresAt };
}

/** A token cannot see, and so cannot revoke, one that is wider than itself. */
async function findToken({ vlog, tenant, rights }: TenantContext, id: string): Promise<TokenRow> {
  checkName("label", "id", id);
  const row = await findFresh(vlog, () => vlog.token(tenant.id, id));
  if (row === undefined || !rights.covers(row)) throw WeftlogError.from(noSuchToken(id));
  return row;
}

export function infoOf({
  id,
  name,
  scopes,
  tenantPrefix,
  bookPrefix,
  expiresAt,
  createdAt,
}: TokenRow): ServiceTokenInfo {
  return {
    id,
    ...(name !== undefined && { name }),
    scopes,
    ...(tenantPrefix && { tenantPrefix }),
    ...(bookPrefix !== undefined && { bookPrefix }),
    ...(expiresAt !== undefined && { expiresAt: new Date(expiresAt).toISOString() }),
    createdAt: new Date(createdAt).toISOString(),
  };
}
