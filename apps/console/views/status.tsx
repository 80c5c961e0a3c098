/** The admin's first page, and its counterpart for one tenant: what needs attention, and the last minutes. */
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Ranking } from "../../../packages/wire/calls.ts";
import type { ActivityHistory } from "../../../packages/wire/interference.ts";
import type { ClusterStatus } from "../../../packages/wire/status.ts";
import { checkCluster } from "../checks/cluster.tsx";
import type { CheckResult } from "../checks/finding.ts";
import { checkInterference, checkOwnQuotas, checkQuotas } from "../checks/quotas.tsx";
import { TenantSweep } from "../checks/sweep.tsx";
import { checkServices, checkTenantWork } from "../checks/work.tsx";
import { Chart, CHART_SPAN_MS } from "../parts/chart.tsx";
import { Table } from "../parts/table.tsx";
import { Card, Heading } from "../parts/text.tsx";
import { linkTo } from "../state/address.ts";
import { count } from "../state/format.ts";
import { type Get, type Loadable, usePolled } from "../state/polling.ts";
import { useSamples } from "../state/samples.ts";
import { useSession } from "../state/session.ts";
import { Attention, CHECK_MS } from "./attention.tsx";
import { ActivityCharts } from "./charts.tsx";
import { TENANT_COLUMNS } from "./tenants.tsx";

const BUSIEST_ROWS = 5;

function useCheck<Result extends CheckResult>(
  check: (get: Get, nowMs: () => number) => Promise<Result>,
): Loadable<Result> {
  const { api } = useSession();
  return usePolled((get) => check(get, () => api.now()), [], CHECK_MS);
}

/** Each check is polled on its own, so that one which hangs in an outage does not hold back the one that explains it. */
export function StatusView(): JSX.Element {
  const [sweep] = useState(() => new TenantSweep());
  const cluster = usePolled(async (get) => checkCluster(await get<ClusterStatus>("cluster")));
  const quotas = useCheck(checkQuotas);
  const interference = useCheck(checkInterference);
  const services = useCheck(checkServices);
  const work = useCheck((get, nowMs) => sweep.check(get, nowMs));
  const history = usePolled((get) => get<ActivityHistory>("activity/history"));
  return (
    <>
      <Heading title="Status" />
      <Attention
        checks={{
          "The cluster": cluster,
          "Tenants' quotas": quotas,
          Interference: interference,
          Services: services,
          "Tenants' work": work,
        }}
      />
      <Card title="The last five minutes">
        <ActivityCharts of={history}>
          <LagChart of={{ services, tenants: work }} />
        </ActivityCharts>
      </Card>
      {quotas.value && <Busiest of={quotas.value.busiest} isStale={quotas.error !== undefined} />}
    </>
  );
}

function Busiest({ of: { tenants, total, absent }, isStale }: { of: Ranking; isStale: boolean }): JSX.Element {
  const rows = tenants.filter(({ activity }) => activity !== undefined).slice(0, BUSIEST_ROWS);
  const none = (
    <>
      No tenants yet. <a href={linkTo("tenants")}>Create the first one</a>.
    </>
  );
  const empty = total + absent.length === 0 ? none : "No tenant is active now.";
  return (
    <Card title="Busiest tenants">
      <div class={isStale ? "stale" : undefined}>
        <Table label="Busiest tenants" columns={TENANT_COLUMNS} rows={rows} keyOf={({ name }) => name} empty={empty} />
      </div>
    </Card>
  );
}

/** A tenant's checks, without those that the token may not make. */
export function useTenantChecks(tenant: string): Record<string, Loadable<CheckResult>> {
  const { may } = useSession();
  const [seesUsage, seesWork] = [may.toAll("inspect"), may.seeWork];
  const nothing = Promise.resolve({ checked: "", findings: [] });
  const inReach = (result: CheckResult): CheckResult =>
    seesUsage && seesWork ? result : { ...result, gap: "forbidden" };
  const quotas = useCheck((get) => (seesUsage ? checkOwnQuotas(get, tenant).then(inReach) : nothing));
  const work = useCheck((get, nowMs) =>
    seesWork ? checkTenantWork(get, nowMs, tenant, false).then(inReach) : nothing,
  );
  return { ...(seesUsage && { Quotas: quotas }), ...(seesWork && { Work: work }) };
}

export function LagChart({ of }: { of: Record<string, Loadable<CheckResult>> }): JSX.Element {
  const checks = Object.values(of);
  const lags = useMemo(
    () => checks.map(({ value, error }) => (error === undefined ? value?.lag : undefined)),
    checks.flatMap(({ value, error }) => [value, error]),
  );
  const samples = useSamples(lags, (each) => ({ lags: each }), CHART_SPAN_MS);
  const lines = Object.keys(of).map((name, index) => ({
    name,
    of: (sample: (typeof samples)[number]) => sample.lags[index],
  }));
  return <Chart title="Lag" points={samples} format={count} lines={lines} />;
}
