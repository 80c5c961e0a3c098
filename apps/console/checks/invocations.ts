/** An app's invocations that have failed, are stuck, or have no worker. */
import { STUCK_ATTEMPT } from "../../../packages/sdk/libraries/functions/core/states.ts";
import type { AppInfo, InvocationPage } from "../../../packages/sdk/libraries/functions/index.ts";
import { linkTo } from "../state/address.ts";
import { path, withQuery } from "../state/api.ts";
import type { Get } from "../state/polling.ts";
import { UNSERVED_MS } from "../state/queue-depth.ts";
import type { Finding, Place } from "./finding.ts";

/** How many of the stuck invocations are looked at, and how many of each function's newest. */
const SAMPLE = 20;
/** A search ends after this many pages that have nothing. */
const MAX_EMPTY_PAGES = 4;

/** Adds to `findings`, and gives whether each search came to an end. */
export async function checkInvocations(
  { get, nowMs, tenant, titleOf }: Place,
  app: AppInfo,
  findings: Finding[],
): Promise<boolean> {
  const route = path`tenants/${tenant}/functions/${app.name}/invocations`;
  const add = (tone: Finding["tone"], badge: string, query: Record<string, string>, detail: string): void => {
    const link = withQuery(linkTo("tenants", tenant, "functions", app.name), query);
    const fix = { link, label: "Open invocations" };
    findings.push({
      key: `${badge} ${link}`,
      tone,
      badge,
      title: titleOf("App", app.name),
      detail: detail.slice(0, 200),
      fix,
    });
  };

  const failures = await search(get, route, { state: "failed", limit: 1 });
  for (const { function: name, error } of failures.invocations) {
    add("warn", "failed", { state: "failed" }, `The last invocation to fail was of ${name}: ${error?.message}`);
  }

  const stuck = await search(get, route, { stuck: "true", limit: SAMPLE });
  const waits = stuck.invocations.flatMap(({ waitingFor = [] }) => waitingFor);
  const unfit = waits.find(({ kind }) => kind === "code");
  if (unfit) add("bad", "stuck", { state: "stuck" }, `The workers' code does not fit an invocation of ${unfit.name}.`);
  const step = waits.find(({ attempt = 0 }) => attempt >= STUCK_ATTEMPT);
  if (step) {
    add(
      "warn",
      "retrying",
      { state: "stuck" },
      `The step ${step.name} is at try ${step.attempt}: ${step.lastFailure?.message}`,
    );
  }

  // One function at a time, so that a busy one does not hide one that nobody serves.
  for (const name of app.functions) {
    const { invocations } = await get<InvocationPage>(route, { function: name, limit: SAMPLE });
    const unserved = invocations.filter(({ waitingFor }) => waitingFor?.[0]?.kind === "worker");
    if (unserved.length === SAMPLE || unserved.some(({ startedAt }) => nowMs() - Date.parse(startedAt) > UNSERVED_MS)) {
      add(
        "warn",
        "not served",
        { state: "pending", function: name },
        `Invocations of ${name} are waiting for a worker.`,
      );
    }
  }
  return [failures, stuck].every(({ invocations, next }) => invocations.length > 0 || next === undefined);
}

/** The first page that has an invocation. A page may be empty and still have a next one. */
async function search(get: Get, route: string, query: Record<string, string | number>): Promise<InvocationPage> {
  let after: string | undefined;
  for (let pages = 1; ; pages++) {
    const page = await get<InvocationPage>(route, { ...query, after });
    after = page.next;
    if (page.invocations.length > 0 || after === undefined || pages === MAX_EMPTY_PAGES) return page;
  }
}
