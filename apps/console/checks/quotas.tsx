/** Tenants that a quota refuses or soon will, and those that others slow. */
import type { QuotaUse, Ranking, Usage } from "../../../packages/wire/calls.ts";
import type { ActivityFigures, Interference } from "../../../packages/wire/interference.ts";
import { quotaUsesOf, shareOf } from "../../../packages/wire/quota-use.ts";
import { Name } from "../parts/text.tsx";
import { linkTo } from "../state/address.ts";
import { path, withQuery } from "../state/api.ts";
import { count, plural, seconds } from "../state/format.ts";
import type { Get } from "../state/polling.ts";
import { NEAR_SHARE, QUOTAS } from "../state/quotas.ts";
import { type CheckResult, type Finding, unchecked } from "./finding.ts";

const NAMED_TENANTS = 10;
/** Less waiting than this in a minute is the ordinary cost of sharing. */
const SLOWED_SECONDS = 1;

export async function checkQuotas(get: Get): Promise<CheckResult & { busiest: Ranking }> {
  const rank = (sort: string): Promise<Ranking> => get<Ranking>("usage", { sort, limit: NAMED_TENANTS + 1 });
  const [busiest, fullest] = [await rank("load"), await rank("quota")];
  const refused = busiest.tenants.flatMap(({ name, activity }) => refusalOf(name, activity) ?? []);
  const near = fullest.tenants.flatMap(({ name, fullest: use }) => nearnessOf(name, use) ?? []);
  const findings = [
    ...shortened(refused, "load", "More tenants are refused by a quota"),
    ...shortened(near, "quota", "More tenants are at or near a quota").filter(
      ({ key }) => !refused.some((each) => each.key === key),
    ),
    ...fullest.absent.map((log) =>
      unchecked(
        `quotas ${log}`,
        <>
          The quotas of the tenants in the log <Name of={log} />
        </>,
        "the log did not answer",
      ),
    ),
  ];
  return { checked: `the quotas of ${plural(fullest.total, "tenant")}`, findings, busiest };
}

export async function checkOwnQuotas(get: Get, tenant: string): Promise<CheckResult> {
  const usage = await get<Usage>(path`tenants/${tenant}/usage`);
  const now = (await get<{ points: ActivityFigures[] }>(path`tenants/${tenant}/activity`)).points.at(-1)!;
  const refusal = refusalOf(tenant, now);
  const near = quotaUsesOf(usage, now).flatMap((use) => nearnessOf(tenant, use) ?? []);
  const findings = [...(refusal ? [refusal] : []), ...near.filter(({ key }) => key !== refusal?.key)];
  if (now.waitedSeconds >= SLOWED_SECONDS / 6) {
    const detail = `It waited ${seconds(now.waitedSeconds)} behind other tenants in the last 10 s. The admin can raise its weight.`;
    findings.push({
      key: "slowed",
      tone: "warn",
      badge: "slowed",
      title: (
        <>
          Tenant <Name of={tenant} />
        </>
      ),
      detail,
    });
  }
  return { checked: "its quotas and waits", findings };
}

export async function checkInterference(get: Get): Promise<CheckResult> {
  const { pairs } = await get<Interference>("interference");
  const slow = pairs.filter((pair) => pair.seconds >= SLOWED_SECONDS);
  const findings = Array.from(
    Map.groupBy(slow, ({ culprit }) => culprit),
    ([culprit, waits]): Finding => {
      const others = new Set(waits.map(({ victim }) => victim)).size - 1;
      const { victim, seconds: worst } = waits[0]!;
      return {
        key: `slows ${culprit}`,
        tone: "warn",
        badge: "slowed",
        title: (
          <>
            Tenant <Name of={victim} />
            {others > 0 && ` and ${plural(others, "other")}`}, by <Name of={culprit} />
          </>
        ),
        detail: `It waited ${seconds(worst)} in the last minute. Give the culprit a quota, or the victim a higher weight.`,
        fix: { link: linkTo("interference"), label: "Open interference" },
      };
    },
  );
  return { checked: "waits behind other tenants", findings };
}

function refusalOf(tenant: string, activity: ActivityFigures | undefined): Finding | undefined {
  if (activity?.refusedBy === undefined) return undefined;
  const { refusedBy, refusalsPerSecond } = activity;
  const detail = `Its quota ${refusedBy} refuses ${count(refusalsPerSecond)} requests a second.`;
  return { ...about(tenant, refusedBy), tone: "bad", badge: "refused", detail };
}

function nearnessOf(tenant: string, use: QuotaUse | undefined): Finding | undefined {
  if (use === undefined || shareOf(use) < NEAR_SHARE) return undefined;
  const { format } = QUOTAS[use.quota];
  const detail = `Its quota ${use.quota} is ${format(use.limit)}, and it uses ${format(use.used)}.`;
  return {
    ...about(tenant, use.quota),
    tone: "warn",
    badge: shareOf(use) < 1 ? "near its quota" : "at its quota",
    detail,
  };
}

function about(tenant: string, quota: string): Pick<Finding, "key" | "title" | "fix"> {
  const fix = { link: linkTo("tenants", tenant), label: "Open tenant" };
  return {
    key: `quota ${quota} ${tenant}`,
    title: (
      <>
        Tenant <Name of={tenant} />
      </>
    ),
    fix,
  };
}

function shortened(findings: Finding[], sort: string, title: string): Finding[] {
  const first = findings[NAMED_TENANTS];
  if (first === undefined) return findings;
  const fix = { link: withQuery(linkTo("tenants"), { sort }), label: "List them" };
  return [...findings.slice(0, NAMED_TENANTS), { ...first, key: title, title, detail: "", fix }];
}
