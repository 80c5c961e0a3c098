/** What the views of groups, processors and services share: their health, their lag and their members. */
import type { ComponentChildren, JSX } from "preact";
import type { Health, MemberInfo } from "../../../../packages/sdk/libraries/streams/index.ts";
import { Chart, CHART_SPAN_MS } from "../../parts/chart.tsx";
import { Table, type TableColumn } from "../../parts/table.tsx";
import { Badge, Name, type Tone } from "../../parts/text.tsx";
import type { Tile } from "../../parts/tiles.tsx";
import { healthWords } from "../../state/consumers.ts";
import { age, count, NONE } from "../../state/format.ts";
import { useSamples } from "../../state/samples.ts";
import { useSession } from "../../state/session.ts";

/** The description of a group, a processor or a service. */
export interface Progress {
  health: Health;
  lag: number;
  lagCapped: boolean;
  since?: string;
  members: MemberInfo[];
}

const HEALTH_TONES: Record<Health, Tone> = {
  caught_up: "good",
  working: "good",
  failing: "bad",
  stalled: "bad",
  missed_records: "bad",
};

function lagText({ lag, lagCapped }: Pick<Progress, "lag" | "lagCapped">): string {
  return `${lagCapped ? "over " : ""}${count(lag)}`;
}

export function HealthBadge({ of }: { of: Health }): JSX.Element {
  return <Badge tone={HEALTH_TONES[of]}>{healthWords(of)}</Badge>;
}

/** Having nothing to do does not make it healthy if nobody would do it. */
function StateBadge({ of, isService }: { of: Progress; isService: boolean }): JSX.Element {
  if (of.members.length > 0 || of.health !== "caught_up") return <HealthBadge of={of.health} />;
  return isService ? <Badge tone="warn">no workers</Badge> : <Badge tone="plain">no members</Badge>;
}

/** How long ago it was, by the server's clock. */
export function Age({ since }: { since: string | undefined }): JSX.Element {
  const { api } = useSession();
  return <>{since === undefined ? NONE : age(api.now() - Date.parse(since))}</>;
}

/** A service knows since when a tenant has had lag, and not the time of its oldest record. */
function ageTitle(isService: boolean): string {
  return isService ? "Behind for" : "Age of the lag";
}

/** The columns of a list of groups, processors or services. */
export function progressColumns<Row extends { description?: Progress }>(isService: boolean): TableColumn<Row>[] {
  const figure = (title: string, cell: (of: Progress) => ComponentChildren): TableColumn<Row> => ({
    title,
    kind: "figure",
    cell: ({ description }) => (description === undefined ? NONE : cell(description)),
  });
  const state = ({ description }: Row): JSX.Element =>
    description ? <StateBadge of={description} isService={isService} /> : <Badge tone="warn">unknown</Badge>;
  return [
    { title: "State", cell: state },
    figure(isService ? "Lag" : "Lag, records", lagText),
    figure(ageTitle(isService), ({ since }) => <Age since={since} />),
    figure(isService ? "Workers" : "Members", ({ members }) => count(members.length)),
  ];
}

export function progressTiles(of: Progress, isService: boolean): Tile[] {
  return progressColumns(isService).map(({ title, cell }) => ({ title, figure: cell({ description: of }) }));
}

export function LagCharts({ of, unit }: { of: Progress; unit: string }): JSX.Element {
  const samples = useSamples(
    of,
    ({ lag, since }, nowMs) => ({ lag, ageMs: since === undefined ? 0 : Math.max(nowMs - Date.parse(since), 0) }),
    CHART_SPAN_MS,
  );
  return (
    <div class="charts">
      <Chart title="Lag" points={samples} format={count} lines={[{ name: unit, of: ({ lag }) => lag }]} />
      <Chart
        title={ageTitle("behind" in of)}
        points={samples}
        format={age}
        lines={[{ name: "at most", of: ({ ageMs }) => ageMs }]}
      />
    </div>
  );
}

export function Members({
  label,
  of,
  empty,
}: {
  label: string;
  of: MemberInfo[];
  empty: ComponentChildren;
}): JSX.Element {
  const columns: TableColumn<MemberInfo>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name} /> },
    { title: "Partitions", kind: "figure", cell: ({ partitions }) => count(partitions.length) },
    { title: "Lease", kind: "figure", cell: ({ leaseMs }) => `${count(leaseMs / 1000)} s` },
    {
      title: "Last heard",
      kind: "figure",
      cell: ({ seenAt }) => (
        <>
          <Age since={seenAt} /> ago
        </>
      ),
    },
  ];
  if (of[0]?.function !== undefined)
    columns.unshift({ title: "Function", cell: (each) => <Name of={each.function!} /> });
  return (
    <Table label={label} columns={columns} rows={of} keyOf={(each) => `${each.id} ${each.function}`} empty={empty} />
  );
}
