import { Type } from "typebox";
import type { Answer } from "../../../packages/wire/calls.ts";
import { MAX_CHANGE_STREAMS, MAX_FOUND_TENANTS } from "../../../packages/wire/limits.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import { notAcross } from "../auth/across-tenants.ts";
import { closed, optional, PARTITION, READ_FIELDS, TAGS, TENANT_RANGE, TEXT, whole } from "../contract/schemas.ts";
import type { GatewayLogs } from "../log/logs.ts";
import { serveChanges, serveFind } from "../records/across-tenants.ts";
import { ANY_TOKEN, type CallsOf } from "./call.ts";

const STREAM = closed({ book: optional(TEXT), bookPrefix: optional(TEXT), tags: optional(TAGS) });

/** As for a read, the handlers check the rights. */
export const ALL_TENANTS_CALLS: CallsOf<"all"> = {
  "all.access": {
    params: {},
    needs: ANY_TOKEN,
    forAdmin: ({ logs }) => accessOf(logs, Rights.ADMIN),
    forService: ({ logs, rights }) => accessOf(logs, rights),
    forToken: () => Promise.reject(notAcross()),
  },
  "all.changes": {
    params: {
      ...TENANT_RANGE,
      after: whole(),
      waitMs: READ_FIELDS.waitMs,
      partition: optional(closed(PARTITION)),
      streams: Type.Array(STREAM, { minItems: 1, maxItems: MAX_CHANGE_STREAMS }),
    },
    needs: ANY_TOKEN,
    acrossTenants: serveChanges,
  },
  "all.find": {
    params: { ...TENANT_RANGE, ids: Type.Array(whole(0, 2 ** 32 - 1), { maxItems: MAX_FOUND_TENANTS }) },
    needs: ANY_TOKEN,
    acrossTenants: serveFind,
  },
};

async function accessOf(logs: GatewayLogs, { access }: Rights): Promise<Answer<"all.access">> {
  await logs.refresh();
  return { result: { ...access, logs: [...logs.names] } };
}
