/** The admin's calls about service tokens. `log/service-token-copies.ts` says where they are kept. */

import { noSuchToken, SYSTEM_TENANT } from "../../../packages/vlog/contract.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import { DEFAULT_LIST_ITEMS, MAX_SERVICE_TOKENS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import { hashToken, mintToken } from "../auth/tokens.ts";
import { REPLIES } from "../contract/replies.ts";
import { PAGING, SERVICE_TOKEN_SETTINGS, TEXT } from "../contract/schemas.ts";
import type { GatewayLogs } from "../log/logs.ts";
import { copyServiceTokens } from "../log/service-token-copies.ts";
import { adminMay, type CallsOf, route } from "./call.ts";
import { grantOf, infoOf } from "./tokens.ts";

const PATH = "/v1/tokens";
const needs = adminMay("manage service tokens");

export const SERVICE_TOKEN_CALLS: CallsOf<"serviceToken"> = {
  "serviceToken.create": {
    params: SERVICE_TOKEN_SETTINGS,
    needs,
    routes: [route("POST", PATH, REPLIES.madeServiceToken, "Make a service token", "always")],
    forAdmin: async ({ logs }, params) => ({ result: await create(logs, params) }),
  },
  "serviceToken.list": {
    params: PAGING,
    needs,
    routes: [route("GET", PATH, REPLIES.serviceTokens, "List service tokens")],
    answerSize: "list",
    async forAdmin({ logs }, { after = "", limit = DEFAULT_LIST_ITEMS }) {
      const rest = (await logs.first.admin("serviceTokens")).tokens.filter(({ id }) => id > after);
      const tokens = rest.slice(0, limit).map(infoOf);
      return { result: { tokens, ...(rest.length > limit && { next: tokens.at(-1)!.id }) } };
    },
  },
  "serviceToken.get": {
    params: { id: TEXT },
    needs,
    routes: [route("GET", `${PATH}/:id`, REPLIES.serviceToken, "Show a service token")],
    async forAdmin({ logs }, { id }) {
      checkName("label", "id", id);
      const row = (await logs.first.admin("serviceTokens")).tokens.find((each) => each.id === id);
      if (row === undefined) throw WeftlogError.from(noSuchToken(id));
      return { result: infoOf(row) };
    },
  },
  "serviceToken.delete": {
    params: { id: TEXT },
    needs,
    routes: [route("DELETE", `${PATH}/:id`, REPLIES.nothing, "Revoke a service token")],
    async forAdmin({ logs }, { id }) {
      checkName("label", "id", id);
      const outcome = `token "${id}" is revoked, and each log refuses it as soon as it hears of that`;
      await logs.first.admin("command", { type: "revokeToken", id }).catch(async (error: unknown) => {
        // This may repeat a deletion that did not reach every log.
        if (hasCode(error, "not_found")) await tellOtherLogs(logs, outcome);
        throw error;
      });
      await tellOtherLogs(logs, outcome);
      return { result: {} };
    },
  },
};

async function create(
  logs: GatewayLogs,
  params: Params<"serviceToken.create">,
): Promise<Result<"serviceToken.create">> {
  const { name, tenantPrefix = "" } = params;
  if (name !== undefined) checkName("label", "name", name);
  if (tenantPrefix !== "") checkName("label", "tenantPrefix", tenantPrefix);
  const { id, token } = mintToken(0, SYSTEM_TENANT);
  const row = { id, hash: hashToken(token), name, tenantPrefix, ...grantOf(params, Rights.ADMIN.grant) };
  const effect = await logs.first
    .admin("command", { type: "addToken", token: row, limit: MAX_SERVICE_TOKENS })
    .catch((error: unknown) => {
      if (!hasCode(error, "quota_exceeded")) throw error;
      const message = `there are ${MAX_SERVICE_TOKENS} service tokens, which is the limit; revoke one`;
      throw new WeftlogError("quota_exceeded", message, error.details);
    });
  await tellOtherLogs(logs, `token "${id}" was made, but its secret is withheld; delete it, and make another`);
  return { ...infoOf(effect.token!), token };
}

/** The first log has changed already. So a failure is `outcome_unknown`, after which no client repeats the call. */
async function tellOtherLogs(logs: GatewayLogs, outcome: string): Promise<void> {
  if (logs.mode === "embedded") return;
  try {
    await logs.refresh();
    await copyServiceTokens(logs, [...logs.names.keys()].slice(1));
  } catch (error) {
    if (!(error instanceof WeftlogError)) throw error;
    throw new WeftlogError("outcome_unknown", `not every log could be told (${error.message}); ${outcome}`);
  }
}
