/** Goes through the work of all tenants, a few in each round, so that a round costs the same however many there are. */
import type { Ranking } from "../../../packages/wire/calls.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import type { ActivityHistory } from "../../../packages/wire/interference.ts";
import { MAX_LIST_ITEMS } from "../../../packages/wire/limits.ts";
import { HIDDEN_MARK } from "../../../packages/wire/names.ts";
import { Name } from "../parts/text.tsx";
import { linkTo } from "../state/address.ts";
import { path } from "../state/api.ts";
import { count, plural } from "../state/format.ts";
import type { Get } from "../state/polling.ts";
import { type CheckResult, unchecked } from "./finding.ts";
import { checkTenantWork, sum } from "./work.tsx";

/** How many tenants of each sort a round takes. */
const ROUND = { troubled: 6, unseen: 250, active: 20, idle: 4 };
/** A round leaves further unseen tenants to the next one after this long, so that its findings show. */
const UNSEEN_MS = 1500;

export class TenantSweep {
  /** Least recently checked first. */
  private readonly results: Map<string, CheckResult> = new Map();
  /** The tenants that hold records. They are listed once, since any other shows as active when it appends. */
  private readonly tenants: Set<string> = new Set();
  private listed: "none" | "some" | "all" = "none";

  async check(get: Get, nowMs: () => number): Promise<CheckResult> {
    const { results, tenants } = this;
    const active = new Set((await get<ActivityHistory>("activity/history")).tenants);
    for (const tenant of active) tenants.add(tenant);
    if (this.listed === "none") await this.list(get);
    const startMs = performance.now();
    for (const tenant of this.due(active)) {
      if (!results.has(tenant) && performance.now() - startMs > UNSEEN_MS) continue;
      const result = await checkIfUsed(get, nowMs, tenant).catch((error: unknown) => failureOf(tenant, error));
      results.delete(tenant);
      if (result === undefined) tenants.delete(tenant);
      else results.set(tenant, result);
    }
    const isBehind = results.size < tenants.size;
    const which = `${isBehind ? `${count(results.size)} of ` : ""}the ${plural(tenants.size, "tenant")}`;
    const all = [...results].sort(([a], [b]) => a.localeCompare(b)).map(([, result]) => result);
    const cut = all.filter(({ gap }) => gap === "cut").length;
    const inPart = cut === 0 ? "" : `, ${count(cut)} of them only in part`;
    return {
      checked: `the groups, processors, queues, functions and schedules of ${which} with records${inPart}`,
      findings: all.flatMap(({ findings }) => findings),
      lag: sum(all.map(({ lag = 0 }) => lag)),
      gap: isBehind || this.listed === "none" ? "pending" : cut > 0 || this.listed === "some" ? "cut" : undefined,
    };
  }

  private async list(get: Get): Promise<void> {
    const { tenants, total, absent } = await get<Ranking>("usage", { limit: MAX_LIST_ITEMS });
    for (const { name, storedBytes } of tenants) if (storedBytes > 0) this.tenants.add(name);
    if (absent.length === 0) this.listed = tenants.length < total ? "some" : "all";
  }

  private due(active: Set<string>): Set<string> {
    const { results } = this;
    const seen = [...results.keys()];
    const troubled = seen.filter((tenant) => results.get(tenant)!.findings.length > 0).slice(0, ROUND.troubled);
    const rest = seen.filter((tenant) => !troubled.includes(tenant));
    const unseen = [...new Set([...active, ...this.tenants])].filter((tenant) => !results.has(tenant));
    return new Set([
      ...unseen.slice(0, ROUND.unseen),
      ...troubled,
      ...rest.filter((tenant) => active.has(tenant)).slice(0, ROUND.active),
      ...rest.filter((tenant) => !active.has(tenant)).slice(0, ROUND.idle),
    ]);
  }
}

/** Every library keeps a hidden book, so one cheap request settles a tenant that uses none. */
async function checkIfUsed(get: Get, nowMs: () => number, tenant: string): Promise<CheckResult> {
  const query = { hidden: "true", contains: HIDDEN_MARK, limit: 1 };
  const { books, next } = await get<{ books: unknown[]; next?: string }>(path`tenants/${tenant}/books`, query);
  const isUnused = books.length === 0 && next === undefined;
  return isUnused ? { checked: "", findings: [] } : checkTenantWork(get, nowMs, tenant, true);
}

/** Undefined for a tenant that has been deleted. */
function failureOf(tenant: string, error: unknown): CheckResult | undefined {
  if (!(error instanceof WeftlogError)) throw error;
  if (hasCode(error, "not_found")) return undefined;
  const fix = { link: linkTo("tenants", tenant), label: "Open tenant" };
  const title = (
    <>
      The work of <Name of={tenant} />
    </>
  );
  return { checked: "", findings: [unchecked(fix.link, title, error, fix)] };
}
