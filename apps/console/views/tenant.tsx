import type { JSX } from "preact";
import type { TenantInfo, Usage } from "../../../packages/wire/calls.ts";
import type { Activity, TenantActivity } from "../../../packages/wire/interference.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Card, Heading, Links, Name } from "../parts/text.tsx";
import { path } from "../state/api.ts";
import { count, dateTime } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { BooksView } from "./books.tsx";
import { GroupsView } from "./groups.tsx";
import { Gauge, percentOf, type QuotaUse, quotaUsesOf, RATES, useActivity } from "./rates.tsx";
import { TokensView } from "./tokens.tsx";

const SECTIONS = {
  books: { label: "Books", View: BooksView },
  groups: { label: "Groups and processors", View: GroupsView },
  tokens: { label: "Tokens", View: TokensView },
};

/** The most tenants that the server lists in its report of activity. */
const MAX_ACTIVE_TENANTS = 1000;

type Section = keyof typeof SECTIONS;

export function isSection(name: string): name is Section {
  return Object.hasOwn(SECTIONS, name);
}

export function TenantView({ tenant, section }: { tenant: string; section: Section }): JSX.Element {
  const info = usePolled((get) => get<TenantInfo>(path`tenants/${tenant}`));
  const { View } = SECTIONS[section];
  const sections = Object.entries(SECTIONS);
  return (
    <>
      <Heading title={tenant}>{info.value && <About of={info.value} />}</Heading>
      <Loaded from={info}>
        {() => (
          <>
            <Figures tenant={tenant} />
            <Links label="Parts of the tenant" views={sections} current={section} under={["tenants", tenant]} />
            <View tenant={tenant} />
          </>
        )}
      </Loaded>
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

function Figures({ tenant }: { tenant: string }): JSX.Element {
  const usage = usePolled((get) => get<Usage>(path`tenants/${tenant}/usage`));
  const activity = useActivity();
  const own = activity.value?.tenants.find((each) => each.tenant === tenant);
  return (
    <div class="pair">
      <Card title="Activity">
        <Loaded from={activity}>{(all) => (own ? <Rates of={own} /> : <p class="empty">{whyAbsent(all)}</p>)}</Loaded>
      </Card>
      <Card title="Quota">
        <Loaded from={usage}>{(value) => <Uses of={quotaUsesOf(value, own)} />}</Loaded>
      </Card>
    </div>
  );
}

function whyAbsent({ seconds, tenants }: Activity): string {
  if (tenants.length >= MAX_ACTIVE_TENANTS)
    return `It is not among the ${count(MAX_ACTIVE_TENANTS)} busiest tenants, which are all that is reported.`;
  return `Nothing was appended or read in the last ${Math.round(seconds)} s.`;
}

function Rates({ of }: { of: TenantActivity }): JSX.Element {
  return <Tiles of={RATES.map(({ title, text }) => ({ title, figure: text(of) }))} />;
}

function Uses({ of }: { of: QuotaUse[] }): JSX.Element {
  return <Tiles of={of.map((use) => ({ title: use.title, figure: use.format(use.used), gauge: gaugeOf(use) }))} />;
}

function gaugeOf(use: QuotaUse): JSX.Element {
  if (use.limit === undefined) return <span class="gauge">no limit</span>;
  return <Gauge percent={percentOf(use)} caption={`of ${use.format(use.limit)}`} />;
}

function Tiles({ of }: { of: { title: string; figure: string; gauge?: JSX.Element }[] }): JSX.Element {
  return (
    <dl class="tiles">
      {of.map(({ title, figure, gauge }) => (
        <div>
          <dt>{title}</dt>
          <dd>
            <b>{figure}</b>
            {gauge}
          </dd>
        </div>
      ))}
    </dl>
  );
}
