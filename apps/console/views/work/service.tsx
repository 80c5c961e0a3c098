/** One service: its workers, and the tenants that it is behind on or has set aside. */
import type { JSX } from "preact";
import type {
  ServiceDescription,
  TenantLag,
  TenantSetAside,
} from "../../../../packages/sdk/libraries/streams/index.ts";
import { Loaded } from "../../parts/loaded.tsx";
import { Table, type TableColumn } from "../../parts/table.tsx";
import { Card, Heading, Message, Name } from "../../parts/text.tsx";
import { Tiles } from "../../parts/tiles.tsx";
import { linkTo, useAddress } from "../../state/address.ts";
import {
  groupLink,
  SERVICE_FIELDS,
  type ServiceAddress,
  serviceLink,
  serviceName,
  serviceRoute,
} from "../../state/consumers.ts";
import { age, count } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { ActivityCharts, type TenantHistory } from "../charts.tsx";
import { Age, HealthBadge, LagCharts, Members, progressTiles } from "./health.tsx";
import { Rewind } from "./rewind.tsx";
import { Scope } from "./services.tsx";

type TenantRow = { tenant: string; function?: string };

const LISTED_TENANTS = 50;

export function ServiceView({ kind, name }: { kind: string; name: string }): JSX.Element {
  const { query } = useAddress();
  const fields = Object.fromEntries(SERVICE_FIELDS.map((field) => [field, query.get(field) ?? undefined]));
  const service = { ...fields, kind, name };
  return <Service key={serviceLink(service)} of={service} />;
}

function Service({ of: service }: { of: ServiceAddress }): JSX.Element {
  const { api } = useSession();
  const { kind, name } = service;
  const polled = usePolled((get) => get<ServiceDescription>(serviceRoute(service, "", { limit: LISTED_TENANTS })));
  const history = usePolled((get) => get<TenantHistory>("activity/history"));
  const tenant: TableColumn<TenantRow> = {
    title: "Tenant",
    cell: (row) => (
      <a href={linkInTenant(service, row.tenant)}>
        <Name of={row.tenant} />
      </a>
    ),
  };
  const behind: TableColumn<TenantLag>[] = [
    tenant,
    { title: "State", cell: ({ health }) => <HealthBadge of={health} /> },
    { title: "Lag", kind: "figure", cell: ({ lag }) => count(lag) },
    { title: "Behind for", kind: "figure", cell: ({ since }) => <Age since={since} /> },
  ];
  const setAside: TableColumn<TenantSetAside>[] = [
    tenant,
    {
      title: "Error",
      kind: "wide",
      cell: ({ error }) => <Message of={`${error.code ?? error.name}: ${error.message}`} />,
    },
    { title: "Failures", kind: "figure", cell: ({ failures }) => count(failures) },
    { title: "Next try in", kind: "figure", cell: ({ retryAt }) => age(Date.parse(retryAt) - api.now()) },
  ];
  const rewind = kind === "group" && polled.value && <Rewind name={name} route={serviceRoute(service, "/rewind")} />;
  return (
    <>
      <Heading title={serviceName(service)} actions={rewind}>
        <Scope of={service} />. Open a tenant to see{kind === "group" && ", or rewind,"} its part alone.
      </Heading>
      <Loaded from={polled}>
        {(of) => (
          <>
            <Card title="Progress">
              <Tiles
                of={[
                  ...progressTiles(of, true),
                  { title: "Tenants behind", figure: count(of.behindCount) },
                  { title: "Set aside", figure: count(of.setAsideCount) },
                ]}
              />
              <LagCharts of={of} unit={kind === "queue" ? "jobs" : kind === "function" ? "invocations" : "records"} />
            </Card>
            {of.setAsideCount > 0 && (
              <Tenants title="Set aside" columns={setAside} rows={of.setAside} total={of.setAsideCount} />
            )}
            <div class="pair uneven">
              <Tenants title="Furthest behind" columns={behind} rows={of.behind} total={of.behindCount} />
              <Card title="Workers">
                <Members label="Workers" of={of.members} empty="No worker is running." />
              </Card>
            </div>
            <Card title="All tenants">
              <ActivityCharts of={history} />
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}

type TenantsProps<Row> = { title: string; columns: TableColumn<Row>[]; rows: Row[]; total: number };

function Tenants<Row extends TenantRow>({ title, columns, rows, total }: TenantsProps<Row>): JSX.Element {
  const keyOf = (row: Row): string => JSON.stringify([row.tenant, row.function]);
  const empty = total === 0 ? "No tenant is behind." : "Their lag could not be counted.";
  return (
    <Card title={title}>
      <Table label={title} columns={columns} rows={rows} keyOf={keyOf} empty={empty} />
      {total > rows.length && <p class="hint">And {count(total - rows.length)} more.</p>}
    </Card>
  );
}

/** In each tenant, a service is that tenant's own group, processor, queue or app of the same name. */
function linkInTenant({ kind, name, book, bookPrefix }: ServiceAddress, tenant: string): string {
  if (kind === "group" || kind === "processor") return groupLink({ tenant, kind, name, book, bookPrefix });
  return linkTo("tenants", tenant, `${kind}s`, name);
}
