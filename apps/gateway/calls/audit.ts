/** Reads the audit trail. Each log keeps the events of its own changes, and the admin's pages merge them by time. */
import type { AuditPlace, AuditRange, AuditRow } from "../../../packages/vlog/contract.ts";
import type { AuditNote, AuditPage, AuditQuery } from "../../../packages/wire/audit.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { checkTenantName } from "../../../packages/wire/names.ts";
import { REPLIES } from "../contract/replies.ts";
import { OF_TENANT, optional, PAGING, TIME } from "../contract/schemas.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";
import { adminMay, type CallsOf, route, TENANT_PATH } from "./call.ts";

const QUERY = { since: optional(TIME), ...PAGING };
/** A page is read in one step, and an event may have kilobytes of details. A larger `limit` gets this many. */
const MAX_PAGE_EVENTS = 500;

type Found = [log: number, row: AuditRow];

export const AUDIT_CALLS: CallsOf<"audit"> = {
  "audit.list": {
    params: QUERY,
    needs: adminMay("read the whole audit trail; name a tenant"),
    routes: [route("GET", "/v1/audit", REPLIES.audit, "List who changed what, newest first")],
    answerSize: "list",
    forAdmin: async ({ logs }, query) => ({ result: await inEveryLog(logs, query) }),
  },
  "audit.ofTenant": {
    params: { ...OF_TENANT, ...QUERY },
    needs(rights) {
      rights.requireWhole("read the audit trail");
      rights.require("manage");
    },
    routes: [route("GET", `${TENANT_PATH}/audit`, REPLIES.audit, "List who changed what in a tenant, newest first")],
    waitsForIndex: true,
    answerSize: "list",
    // The admin also gets the events of deleted tenants of this name, which may have been on any log.
    async forAdmin({ logs }, { tenant: name, ...query }) {
      checkTenantName(name);
      return { result: await inEveryLog(logs, query, { name }) };
    },
    inTenant({ vlog, tenant: { id, name } }, query) {
      const log = vlog.describe().number;
      const rows = vlog.listAudit(rangeIn(log, query, { id, name }));
      return pageOf(
        rows.map((row) => [log, row]),
        query,
      );
    },
  },
};

async function inEveryLog(logs: GatewayLogs, query: AuditQuery, tenant?: AuditRange["tenant"]): Promise<AuditPage> {
  await logs.refresh();
  const lists = await Promise.all(
    logs.names.map(async (_, log) => askLog(logs, log, "listAudit", rangeIn(log, query, tenant))),
  );
  const found = lists.flatMap((rows, log) => rows.map((row): Found => [log, row]));
  // The sort is stable, so events of the same time stay by log, and within a log newest first.
  return pageOf(
    found.sort(([, a], [, b]) => b.time - a.time),
    query,
  );
}

/** It asks for one event more than a page, which shows whether another page follows. */
function rangeIn(log: number, query: AuditQuery, tenant: AuditRange["tenant"]): AuditRange {
  const sinceMs = query.since === undefined ? undefined : Date.parse(query.since);
  if (Number.isNaN(sinceMs)) throw invalid("since", "must be an RFC 3339 time");
  return { tenant, sinceMs, before: placeIn(log, query.after), limit: limitOf(query) + 1 };
}

/**
 * Where this log's events go on after a cursor, which is the TIME-LOG-NUMBER of the last event listed. Events of the same
 * time are listed log by log. So a log before LOG goes on with older events, and a log after it still has those at TIME.
 */
function placeIn(log: number, after: string | undefined): AuditPlace | undefined {
  if (after === undefined) return undefined;
  if (!/^\d{1,15}-\d{1,3}-\d{1,15}$/.test(after)) throw invalid("after", "must be the next of the page before");
  const [time, lastLog, number] = after.split("-").map(Number) as [number, number, number];
  if (log === lastLog) return [time, number];
  return [log < lastLog ? time : time + 1, 0];
}

function pageOf(found: Found[], query: AuditQuery): AuditPage {
  const page = found.slice(0, limitOf(query));
  const events = page.map(([, { time, tenant, note }]) => ({
    time: new Date(time).toISOString(),
    ...(tenant && { tenant: tenant.name }),
    ...(JSON.parse(note) as AuditNote),
  }));
  if (found.length === page.length) return { events };
  const [log, { time, number }] = page.at(-1)!;
  return { events, next: `${time}-${log}-${number}` };
}

function limitOf({ limit = MAX_PAGE_EVENTS }: AuditQuery): number {
  return Math.min(limit, MAX_PAGE_EVENTS);
}
