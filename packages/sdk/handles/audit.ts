import type { AuditEvent, AuditPage, AuditQuery } from "../../wire/audit.ts";
import { checkFields } from "../internal/checks.ts";
import type { Abortable } from "../model/options.ts";
import { timeOf } from "../read/reads.ts";
import { listAll } from "./lists.ts";

export interface AuditOptions extends Abortable {
  /** Only the events from this time on. */
  since?: Date | string | number | undefined;
  limit?: number | undefined;
}

export async function* listAudit(
  options: AuditOptions,
  page: (query: AuditQuery) => Promise<AuditPage>,
): AsyncGenerator<AuditEvent, void> {
  checkFields("options", options, ["since", "limit", "signal"]);
  const sinceMs = timeOf(options.since);
  const since = sinceMs === undefined ? undefined : new Date(sinceMs).toISOString();
  yield* listAll(options, async (range) => {
    const { events, next } = await page({ ...range, since });
    return { items: events, next };
  });
}
