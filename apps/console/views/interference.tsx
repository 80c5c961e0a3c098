import type { JSX } from "preact";
import type { Activity, Interference, InterferencePair, TenantActivity } from "../../../packages/wire/interference.ts";
import { Loaded } from "../parts/loaded.tsx";
import { PAGE_ROWS } from "../parts/paging.tsx";
import { Table, type TableColumn } from "../parts/table.tsx";
import { Card, Heading, TenantLink } from "../parts/text.tsx";
import { seconds } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { Flows, ResourceName } from "./flows.tsx";
import { rateColumns } from "./rates.tsx";

const NO_WAITS = "No tenant has slowed another in the last minute.";
const BUSIEST_ROWS = 10;

const PAIRS: TableColumn<InterferencePair>[] = [
  { title: "Culprit", cell: ({ culprit }) => <TenantLink tenant={culprit} /> },
  { title: "Victim", cell: ({ victim }) => <TenantLink tenant={victim} /> },
  { title: "Waited", kind: "figure", cell: (pair) => seconds(pair.seconds) },
  { title: "Resource", kind: "unbroken", cell: ({ resource }) => <ResourceName of={resource} /> },
];

const BUSIEST: TableColumn<TenantActivity>[] = [
  { title: "Tenant", cell: ({ tenant }) => <TenantLink tenant={tenant} /> },
  ...rateColumns<TenantActivity>((activity) => activity),
];

export function InterferenceView(): JSX.Element {
  const interference = usePolled((get) => get<Interference>("interference"));
  const activity = usePolled((get) => get<Activity>("activity"));
  return (
    <>
      <Heading title="Interference">
        Each wait of the last minute, charged to the other tenants that were served during it.
      </Heading>
      <Loaded from={interference}>
        {({ pairs }) => (pairs.length === 0 ? <p class="empty">{NO_WAITS}</p> : <Waits pairs={pairs} />)}
      </Loaded>
      <Card title="Busiest tenants">
        <Loaded from={activity}>
          {({ tenants }) => (
            <Table
              label="Busiest tenants"
              columns={BUSIEST}
              rows={tenants.slice(0, BUSIEST_ROWS)}
              keyOf={({ tenant }) => tenant}
              empty="No tenant is active now."
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Waits({ pairs }: { pairs: InterferencePair[] }): JSX.Element {
  return (
    <div class="pair">
      <Card title="Who slows whom">
        <Flows pairs={pairs} />
      </Card>
      <Card title="Waits, worst first">
        <Table label="Waits" columns={PAIRS} rows={pairs.slice(0, PAGE_ROWS)} keyOf={keyOf} empty={NO_WAITS} />
        {pairs.length > PAGE_ROWS && <p class="hint">And {pairs.length - PAGE_ROWS} shorter ones.</p>}
      </Card>
    </div>
  );
}

function keyOf({ culprit, victim, resource }: InterferencePair): string {
  return JSON.stringify([culprit, victim, resource]);
}
