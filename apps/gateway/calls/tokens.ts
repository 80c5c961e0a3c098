import { type Command, noSuchToken, type TokenRow } from "../../../packages/vlog/contract.ts";
import type { Params, Result, ServiceTokenInfo } from "../../../packages/wire/calls.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import { DEFAULT_TOKENS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import { grantOf } from "../auth/grants.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { mintToken } from "../auth/tokens.ts";
import { REPLIES } from "../contract/replies.ts";
import { FLAG, OF_TENANT, optional, PAGING, TEXT, TOKEN_SETTINGS } from "../contract/schemas.ts";
import { inSteps } from "../log/command-steps.ts";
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
      return { tokens: items.map((row) => infoOf(row, vlog.isSuspended(row))), ...next };
    },
  },
  "token.get": {
    params: OF_TOKEN,
    needs: may("manage"),
    routes: [route("GET", `${TOKENS_PATH}/:id`, REPLIES.token, "Show a token")],
    waitsForIndex: true,
    async inTenant(context, { id }) {
      const row = await findToken(context, id);
      return infoOf(row, context.vlog.isSuspended(row));
    },
  },
  "token.delete": {
    params: { ...OF_TOKEN, cascade: optional(FLAG) },
    needs: may("manage"),
    routes: [route("DELETE", `${TOKENS_PATH}/:id`, REPLIES.nothing, "Revoke a token")],
    inTenant: (context, { id, cascade }) =>
      oneRemovalAtATime(context, ["token", id], () => (cascade ? revokeInCascade : revoke)(context, id)).then(
        () => ({}),
      ),
  },
};

async function revoke(context: TenantContext, id: string): Promise<void> {
  await findToken(context, id);
  await commandAsCaller(context, { type: "revokeToken", id });
}

async function revokeInCascade(context: TenantContext, id: string): Promise<void> {
  const { vlog, tenant, rights } = context;
  await findToken(context, id).catch((error: unknown) => {
    // A leaked token may have replaced itself. Its limits are gone with it, so the caller must have none.
    const isGone = hasCode(error, "not_found") && rights.covers(Rights.ADMIN.grant);
    if (!isGone || !vlog.hasDescendants(tenant.id, id)) throw error;
  });
  await inSteps((from) => commandAsCaller(context, { type: "revokeDescendants", id, from }));
  // The cascade has recorded the token's event.
  await vlog.command(tenant.id, { type: "revokeToken", id });
}

async function createToken(context: TenantContext, params: Params<"token.create">): Promise<Result<"token.create">> {
  const { vlog, tenant, rights } = context;
  if (rights.isService) throw forbidden("a service token cannot make tokens, since they would outlive its revocation");
  // What an admin makes does not end with its own token, which may be replaced every month.
  const grant = grantOf(params, (rights.isAdmin ? Rights.ADMIN : rights).grant);
  if (!rights.covers(grant))
    throw forbidden("a token cannot make one with more scopes, books, tags or time than it has");
  const { token, ...minted } = mintToken({ log: vlog.describe().number, tenant: tenant.id });
  const { tokens: limit = DEFAULT_TOKENS } = vlog.quota(tenant);
  const effect = await commandAsCaller(context, addTokenAs(rights, { ...grant, ...minted }, limit));
  return { ...infoOf(effect.token!), token };
}

export function addTokenAs({ grant, actor }: Rights, token: Omit<TokenRow, "createdAt">, limit: number): Command {
  // Only a stored token can be revoked, and so take along those that it made. Its grant is its row.
  const maker = "hash" in grant ? actor.id : undefined;
  return { type: "addToken", token: { ...token, createdBy: actor }, limit, maker };
}

/** A token cannot see, and so cannot revoke, one that is wider than itself. */
async function findToken({ vlog, tenant, rights }: TenantContext, id: string): Promise<TokenRow> {
  checkName("label", "id", id);
  const row = await findFresh(vlog, () => vlog.token(tenant.id, id));
  if (row === undefined || !rights.covers(row)) throw WeftlogError.from(noSuchToken(id));
  return row;
}

export function infoOf(row: TokenRow, suspended: boolean = false): ServiceTokenInfo {
  const { id, name, admin, expiresAt, createdAt, createdBy } = row;
  const { scopes, tenantPrefix, ...limits } = new Rights(row).access;
  return {
    id,
    ...(name !== undefined && { name }),
    ...(admin && { admin }),
    scopes,
    ...(tenantPrefix && { tenantPrefix }),
    ...limits,
    ...(expiresAt !== undefined && { expiresAt: new Date(expiresAt).toISOString() }),
    createdAt: new Date(createdAt).toISOString(),
    ...(createdBy && { createdBy }),
    ...(suspended && { suspended }),
  };
}
