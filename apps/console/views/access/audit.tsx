/** The audit trail: all of it for the admin, and a tenant's own. */
import type { ComponentChildren, JSX } from "preact";
import type { AuditEvent, AuditPage } from "../../../../packages/wire/audit.ts";
import { PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, FoldedChips, Heading, Name, NameLink } from "../../parts/text.tsx";
import { Facts } from "../../parts/tiles.tsx";
import { useParam } from "../../state/address.ts";
import { path } from "../../state/api.ts";
import { dateTime } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { ActorName } from "./actor.tsx";

type EventRow = AuditEvent & { key: string };

const COLUMNS: TableColumn<EventRow>[] = [
  { title: "Time", kind: "unbroken", cell: ({ time }) => dateTime(time) },
  { title: "Actor", cell: ({ actor }) => <ActorName of={actor} /> },
  { title: "Action", kind: "unbroken", cell: ({ action }) => <code>{action}</code> },
  // It narrows the trail, since the tenant may have no page any more.
  { title: "Tenant", cell: ({ tenant }) => tenant && <NameLink of={tenant} to={["audit"]} query={{ tenant }} /> },
  { title: "Target", cell: ({ target }) => <Name of={target} /> },
  {
    title: "Details",
    kind: "wide",
    cell: ({ details }) => details && <Facts of={Object.fromEntries(factsOf(details))} />,
  },
];
const COLUMNS_IN_TENANT = COLUMNS.filter(({ title }) => title !== "Tenant");

export function AuditView(): JSX.Element {
  const [tenant, setTenant] = useParam("tenant", "replace");
  const empty = tenant ? "No events of a tenant with this name. It must be given whole." : "No events yet.";
  return (
    <>
      <Heading title="Audit trail">Who changed what, newest first.</Heading>
      <div class="card">
        <label class="field">
          Tenant, also a deleted one
          <input
            type="search"
            dir="auto"
            autocapitalize="off"
            placeholder="all"
            value={tenant}
            onInput={(event) => setTenant(event.currentTarget.value)}
          />
        </label>
        <Events tenant={tenant} columns={COLUMNS} empty={empty} />
      </div>
    </>
  );
}

export function TenantAuditView({ tenant }: { tenant: string }): JSX.Element {
  return (
    <Card title="Audit trail">
      <Events tenant={tenant} columns={COLUMNS_IN_TENANT} empty="No events are kept." />
    </Card>
  );
}

/** `tenant` is empty for all events. */
type EventsProps = { tenant: string; columns: TableColumn<EventRow>[]; empty: string };

function Events({ tenant, ...table }: EventsProps): JSX.Element {
  const paging = usePaging();
  const { after, limit } = paging.query;
  const list = usePolled(
    async (get) => {
      const { events, next } = await get<AuditPage>(tenant ? path`tenants/${tenant}/audit` : "audit", { after, limit });
      return { rows: withKeys(events), next };
    },
    [tenant, after],
  );
  return <PagedTable label="Audit trail" from={list} paging={paging} keyOf={({ key }) => key} {...table} />;
}

/** An event has no id. These keys stay the same as newer events push a row down, and differ between equal events. */
function withKeys(events: AuditEvent[]): EventRow[] {
  const texts = events.map((event) => JSON.stringify(event));
  return events.map((event, at) => ({ ...event, key: `${texts.lastIndexOf(texts[at]!) - at} ${texts[at]}` }));
}

/** Each setting under its path in the request, such as `quota.books`. */
function factsOf(settings: object, prefix: string = ""): [string, ComponentChildren][] {
  return Object.entries(settings).flatMap(([name, value]: [string, unknown]): [string, ComponentChildren][] => {
    const title = prefix + name;
    if (value === null) return [[title, <span class="hint">removed</span>]];
    if (name === "expiresAt") return [[title, dateTime(textOf(value))]];
    if (typeof value === "boolean") return [[title, value ? "yes" : "no"]];
    if (typeof value !== "object") return [[title, <Name of={textOf(value)} />]];
    if (Object.keys(value).length === 0) return [[title, <span class="hint">empty</span>]];
    return Array.isArray(value) ? [[title, <FoldedChips of={value.map(textOf)} />]] : factsOf(value, `${title}.`);
  });
}

function textOf(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}
