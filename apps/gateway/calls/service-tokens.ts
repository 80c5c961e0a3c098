/** The admin's calls about service tokens and named admin tokens. `log/service-token-copies.ts` says where they are kept. */

import { type Command, noSuchToken } from "../../../packages/vlog/contract.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { hasCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { DEFAULT_LIST_ITEMS, MAX_SERVICE_TOKENS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import { grantOf } from "../auth/grants.ts";
import { mintToken } from "../auth/tokens.ts";
import { REPLIES } from "../contract/replies.ts";
import { FLAG, optional, PAGING, SERVICE_TOKEN_SETTINGS, TEXT } from "../contract/schemas.ts";
import { audited } from "../log/audit-notes.ts";
import { inSteps } from "../log/command-steps.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";
import { copyServiceTokens } from "../log/service-token-copies.ts";
import { adminMay, type CallsOf, route } from "./call.ts";
import { addTokenAs, infoOf } from "./tokens.ts";

const LIMITS = ["scopes", "tenantPrefix", "bookPrefix", "books", "tags"] as const;
const PATH = "/v1/tokens";
const needs = adminMay("manage service tokens and admin tokens");

export const SERVICE_TOKEN_CALLS: CallsOf<"serviceToken"> = {
  "serviceToken.create": {
    params: SERVICE_TOKEN_SETTINGS,
    needs,
    routes: [route("POST", PATH, REPLIES.madeServiceToken, "Make a service token or an admin token", "always")],
    forAdmin: async ({ logs, rights }, params) => ({ result: await create(logs, rights, params) }),
  },
  "serviceToken.list": {
    params: PAGING,
    needs,
    routes: [route("GET", PATH, REPLIES.serviceTokens, "List service tokens and admin tokens")],
    answerSize: "list",
    async forAdmin({ logs }, { after = "", limit = DEFAULT_LIST_ITEMS }) {
      const rest = (await logs.first.admin("listServiceTokens")).filter(([{ id }]) => id > after);
      const tokens = rest.slice(0, limit).map((listed) => infoOf(...listed));
      return { result: { tokens, ...(rest.length > limit && { next: tokens.at(-1)!.id }) } };
    },
  },
  "serviceToken.get": {
    params: { id: TEXT },
    needs,
    routes: [route("GET", `${PATH}/:id`, REPLIES.serviceToken, "Show a service token or an admin token")],
    async forAdmin({ logs }, { id }) {
      checkName("label", "id", id);
      const listed = (await logs.first.admin("listServiceTokens")).find(([row]) => row.id === id);
      if (listed === undefined) throw WeftlogError.from(noSuchToken(id));
      return { result: infoOf(...listed) };
    },
  },
  "serviceToken.resume": {
    params: {},
    needs,
    routes: [route("POST", `${PATH}/resume`, REPLIES.nothing, "Resume the tokens that a restore has suspended")],
    async forAdmin({ logs, rights }) {
      await logs.first.admin("command", audited({ type: "resumeTokens" }, rights.actor));
      await tellOtherLogs(logs, "repeat this");
      return { result: {} };
    },
  },
  "serviceToken.delete": {
    params: { id: TEXT, cascade: optional(FLAG) },
    needs,
    routes: [route("DELETE", `${PATH}/:id`, REPLIES.nothing, "Revoke a service token or an admin token")],
    async forAdmin({ logs, rights: { actor } }, { id, cascade }) {
      checkName("label", "id", id);
      const outcome = `token "${id}" is revoked; repeat this until it answers not_found`;
      const revocation: Command = { type: "revokeToken", id };
      try {
        if (cascade) {
          await requireTrace(logs, id);
          const step = audited({ type: "revokeDescendants", id }, actor);
          await repeatToEnd(logs, 0, step);
          await tellOtherLogs(logs, outcome, step);
        }
        // A cascade has recorded the token's event.
        await logs.first.admin("command", cascade ? revocation : audited(revocation, actor));
      } catch (error) {
        // This may repeat a deletion that did not reach every log.
        if (hasCode(error, "not_found")) await tellOtherLogs(logs, outcome);
        throw error;
      }
      await tellOtherLogs(logs, outcome);
      return { result: {} };
    },
  },
};

async function create(
  logs: GatewayLogs,
  rights: Rights,
  params: Params<"serviceToken.create">,
): Promise<Result<"serviceToken.create">> {
  const { admin, tenantPrefix = "" } = params;
  const limit = admin ? LIMITS.find((field) => params[field] !== undefined) : undefined;
  if (limit !== undefined) throw invalid(limit, "does not go with admin, since an admin token can do everything");
  if (tenantPrefix !== "") checkName("label", "tenantPrefix", tenantPrefix);
  const { token, id, hash } = mintToken(admin ? "admin" : "service");
  const row = { ...grantOf(params, Rights.ADMIN.grant), id, hash, ...(admin ? { admin } : { tenantPrefix }) };
  const effect = await logs.first
    .admin("command", audited(addTokenAs(rights, row, MAX_SERVICE_TOKENS), rights.actor))
    .catch((error: unknown) => {
      if (!hasCode(error, "quota_exceeded")) throw error;
      const message = `there are ${MAX_SERVICE_TOKENS} service tokens and admin tokens, which is the limit; revoke one`;
      throw new WeftlogError("quota_exceeded", message, error.details);
    });
  await tellOtherLogs(logs, `token "${id}" was made, but its secret is withheld; delete it, and make another`);
  return { ...infoOf(effect.token!), token };
}

/** The token may be gone while its descendants remain, in any log. The first log is asked first, and usually has its row. */
async function requireTrace(logs: GatewayLogs, id: string): Promise<void> {
  await logs.refresh();
  for (const log of logs.names.keys()) if (await askLog(logs, log, "hasTraceOfToken", id)) return;
  throw WeftlogError.from(noSuchToken(id));
}

function repeatToEnd(logs: GatewayLogs, log: number, step: Command): Promise<void> {
  return inSteps((from) => askLog(logs, log, "command", { ...step, from } as Command));
}

/**
 * The first log has changed already. So a failure is `outcome_unknown`, after which no client repeats the call. A
 * `cascade` follows the copies, which say that its token is disabled.
 */
async function tellOtherLogs(logs: GatewayLogs, outcome: string, cascade?: Command): Promise<void> {
  if (logs.mode === "embedded") return;
  try {
    await logs.refresh();
    const others = [...logs.names.keys()].slice(1);
    await copyServiceTokens(logs, others);
    if (cascade) await Promise.all(others.map((log) => repeatToEnd(logs, log, cascade)));
  } catch (error) {
    if (!(error instanceof WeftlogError)) throw error;
    throw new WeftlogError("outcome_unknown", `not every log could be told (${error.message}); ${outcome}`);
  }
}
