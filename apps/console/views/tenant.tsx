import type { ComponentChildren, JSX } from "preact";
import type { Quota, TenantInfo, Usage } from "../../../packages/wire/calls.ts";
import type { ActivityFigures } from "../../../packages/wire/interference.ts";
import { DEFAULT_TOKENS } from "../../../packages/wire/limits.ts";
import { isRate, shareOf, usedOf } from "../../../packages/wire/quota-use.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Card, Heading, Name } from "../parts/text.tsx";
import { Tiles } from "../parts/tiles.tsx";
import { path } from "../state/api.ts";
import { dateTime, NONE } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { QUOTAS } from "../state/quotas.ts";
import { useSession } from "../state/session.ts";
import { TenantContext, useTenant } from "../state/tenant.ts";
import { OwnAccess } from "./access/limits.tsx";
import { Attention } from "./attention.tsx";
import { BooksView } from "./books/books.tsx";
import { ActivityCharts, useTenantHistory } from "./charts.tsx";
import { Gauge, RATES } from "./rates.tsx";
import { LagChart, useTenantChecks } from "./status.tsx";
import { EditQuota, SettingsCard } from "./tenant-settings.tsx";

/** What surrounds each of a tenant's tabs. */
export function TenantPage({ tenant, children }: { tenant: string; children: ComponentChildren }): JSX.Element {
  const info = usePolled((get) => get<TenantInfo>(path`tenants/${tenant}`));
  return (
    <>
      <Heading title={tenant}>{info.value && <About of={info.value} />}</Heading>
      <Loaded from={info}>
        {(value) => <TenantContext.Provider value={value}>{children}</TenantContext.Provider>}
      </Loaded>
    </>
  );
}

export function TenantOverview({ tenant }: { tenant: string }): JSX.Element {
  const { may } = useSession();
  const info = useTenant();
  const seesAll = may.toAll("inspect");
  const checks = useTenantChecks(tenant);
  const lag = checks.Work && <LagChart of={{ "records and jobs": checks.Work }} />;
  return (
    <>
      {Object.keys(checks).length > 0 && <Attention checks={checks} />}
      {seesAll ? <Figures tenant={tenant} lag={lag} /> : <OwnAccess />}
      {seesAll && <SettingsCard of={info} />}
      {may.to("inspect") && <BooksView tenant={tenant} />}
    </>
  );
}

function About({ of: { log, weight = 1, createdAt } }: { of: TenantInfo }): JSX.Element {
  return (
    <>
      A tenant of weight {weight} on the log <Name of={log} />, created {dateTime(createdAt)}.
    </>
  );
}

function Figures({ tenant, lag }: { tenant: string; lag: ComponentChildren }): JSX.Element {
  const usage = usePolled((get) => get<Usage>(path`tenants/${tenant}/usage`));
  const history = useTenantHistory(tenant);
  const now = history.value?.points.at(-1);
  return (
    <>
      <Card title="The last five minutes">
        <ActivityCharts of={history}>{lag}</ActivityCharts>
      </Card>
      <div class="pair">
        <Card title="Activity">
          <Loaded from={history}>
            {() => <Tiles of={RATES.map(({ title, text }) => ({ title, figure: text(now!) }))} />}
          </Loaded>
        </Card>
        <Card title="Quota">
          <Loaded from={usage}>{(value) => <Uses of={value} now={now} />}</Loaded>
        </Card>
      </div>
    </>
  );
}

/** `now` is absent while the rates are not known. */
function Uses({ of: usage, now }: { of: Usage; now: ActivityFigures | undefined }): JSX.Element {
  const { may } = useSession();
  const info = useTenant();
  const quota = { tokens: DEFAULT_TOKENS, ...usage.quota };
  const tiles = (Object.keys(QUOTAS) as (keyof Quota)[]).map((field) => {
    const { title, format } = QUOTAS[field];
    const [used, limit] = [usedOf(field, usage, now), quota[field]];
    return {
      title,
      figure: isRate(field) && now === undefined ? NONE : format(used),
      detail:
        limit === undefined ? (
          <span class="gauge">no limit</span>
        ) : (
          <Gauge percent={100 * shareOf({ used, limit })} caption={`of ${format(limit)}`} />
        ),
      action: may.isAdmin && <EditQuota of={info} field={field} title={title} />,
    };
  });
  return <Tiles of={tiles} />;
}
