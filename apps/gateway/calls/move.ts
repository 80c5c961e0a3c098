/** The call that asks for a move and waits for it. `cluster/tenant-mover.ts` does the work. */
import { setTimeout as sleep } from "node:timers/promises";
import { ABANDONED } from "../../../packages/vlog/contract.ts";
import type { Answer, Params } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { REPLIES } from "../contract/replies.ts";
import { OF_TENANT, TEXT } from "../contract/schemas.ts";
import { audited } from "../log/audit-notes.ts";
import { askLog, numberOfLog } from "../log/logs.ts";
import { adminMay, type CallDeclaration, type GatewayContext, route, TENANT_PATH } from "./call.ts";

const POLL_MS = 50;

export const TENANT_MOVE: CallDeclaration<"tenant.move"> = {
  params: { ...OF_TENANT, log: TEXT },
  needs: adminMay("move a tenant"),
  routes: [route("POST", `${TENANT_PATH}/move`, REPLIES.tenant, "Move a tenant to another log, while it is in use")],
  forAdmin: move,
};

async function move(gateway: GatewayContext, { tenant, log }: Params<"tenant.move">): Promise<Answer<"tenant.move">> {
  const { logs, directory, service, token, rights, signal } = gateway;
  const to = { log: await numberOfLog(logs, log), name: log };
  const look = (): Promise<Answer<"tenant.get">> => service.call(token, { name: "tenant.get", params: { tenant } });
  const row = await directory.currentRow(tenant);
  const { result: before } = await look();
  if ((before.movingTo ?? before.log) !== log) {
    const command = JSON.stringify(audited({ type: "askMove", to }, rights.actor, tenant));
    await directory.following(row, ({ log: from, id }) => askLog(logs, from, "commandInTenant", id, command));
  }
  for (; !signal?.aborted; await sleep(POLL_MS)) {
    const answer = await look();
    const { log: now, movingTo, moveFailure = "the move was cancelled, or given another log" } = answer.result;
    if (movingTo === log) continue;
    if (now === log) return { ...answer };
    throw new WeftlogError("condition_failed", `the tenant stays on log ${JSON.stringify(now)}: ${moveFailure}`);
  }
  throw WeftlogError.from(ABANDONED);
}
