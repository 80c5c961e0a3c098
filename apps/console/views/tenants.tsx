import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Result, TenantInfo, Usage } from "../../../packages/wire/calls.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import type { Activity, TenantActivity } from "../../../packages/wire/interference.ts";
import { Created, Form, type FormFields, NumberField, TextField } from "../parts/form.tsx";
import { getPage, PagedTable, type Paging, Search, type TablePage, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Card, Heading, TenantLink } from "../parts/text.tsx";
import { path } from "../state/api.ts";
import { bytes, NONE } from "../state/format.ts";
import { type Get, usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";
import { Gauge, percentOf, quotaUsesOf, rateColumns } from "./rates.tsx";

interface TenantRow {
  name: string;
  activity: TenantActivity | undefined;
  /** `undefined` while the tenant's log is unavailable, which must not hide the tenants of other logs. */
  usage: Usage | undefined;
}

const MIB = 1024 * 1024;
const nameOf = ({ name }: { name: string }): string => name;

const COLUMNS: TableColumn<TenantRow>[] = [
  { title: "Tenant", cell: ({ name }) => <TenantLink tenant={name} /> },
  ...rateColumns<TenantRow>(({ activity }) => activity),
  { title: "Stored", kind: "figure", cell: ({ usage }) => (usage ? bytes(usage.storedBytes) : NONE) },
  { title: "Fullest quota", kind: "unbroken", cell: (row) => <FullestQuota of={row} /> },
];

export function TenantsView(): JSX.Element {
  const { api } = useSession();
  const paging = usePaging();
  const [isActiveOnly, setIsActiveOnly] = useState(false);
  const list = usePolled((get) => loadPage(get, paging, isActiveOnly), [paging.query, isActiveOnly]);
  const none = isActiveOnly ? "No tenant is active now." : "No tenants yet. Create the first one below.";
  const empty = paging.query.prefix ? "No tenant here has a name that starts that way." : none;

  async function create(fields: FormFields): Promise<JSX.Element> {
    const quota = { appendBytesPerSecond: fields.whole("rate", MIB), storedBytes: fields.whole("stored", MIB) };
    const weight = fields.text("weight");
    const tenant = await api.send<Result<"tenant.create">>("PUT", path`tenants/${fields.text("name")!}`, {
      weight: weight && Number(weight),
      quota: Object.values(quota).some((limit) => limit !== undefined) ? quota : undefined,
    });
    list.refresh();
    return <Created {...tenant} />;
  }

  function toggle(): void {
    setIsActiveOnly(!isActiveOnly);
    paging.go([]);
  }

  return (
    <>
      <Heading title="Tenants">Rates and latency over the last seconds, and how near each is to its quota.</Heading>
      <div class="card">
        <div class="fields" role="search">
          <Search paging={paging} />
          <label class="choice">
            <input type="checkbox" checked={isActiveOnly} onChange={toggle} />
            Only active ones, busiest first
          </label>
        </div>
        <PagedTable label="Tenants" from={list} paging={paging} columns={COLUMNS} keyOf={nameOf} empty={empty} />
      </div>
      <Card title="New tenant">
        <Form action="Create tenant" submit={create}>
          <TextField label="Name" name="name" required />
          <NumberField label="Weight" name="weight" placeholder="1" />
          <NumberField label="Append quota, MiB/s" name="rate" placeholder="the default" />
          <NumberField label="Storage quota, MiB" name="stored" placeholder="the default" />
        </Form>
      </Card>
    </>
  );
}

/** Fetches usage only for the tenants on this page. */
async function loadPage(get: Get, { query }: Paging, isActiveOnly: boolean): Promise<TablePage<TenantRow>> {
  const { tenants: active } = await get<Activity>("activity");
  const { rows: names, next } = isActiveOnly ? activeNames(active, query) : await listedNames(get, query);
  const rows = names.map(async (name) => ({
    name,
    activity: active.find(({ tenant }) => tenant === name),
    usage: await get<Usage>(path`tenants/${name}/usage`).catch((error: unknown) => {
      if (!hasCode(error, "not_found", "unavailable")) throw error;
      return undefined;
    }),
  }));
  return { rows: await Promise.all(rows), next };
}

async function listedNames(get: Get, query: Paging["query"]): Promise<TablePage<string>> {
  const { rows, next } = await getPage<TenantInfo>(get, "tenants", "tenants", query);
  return { rows: rows.map(nameOf), next };
}

/** The ranking keeps changing, so here `after` is a rank and not a name. */
function activeNames(active: TenantActivity[], { prefix, after = "0", limit }: Paging["query"]): TablePage<string> {
  const names = active.map(({ tenant }) => tenant).filter((name) => name.startsWith(prefix));
  const end = Number(after) + limit;
  return { rows: names.slice(Number(after), end), next: end < names.length ? String(end) : undefined };
}

function FullestQuota({ of: { usage, activity } }: { of: TenantRow }): JSX.Element {
  const limited = usage === undefined ? [] : quotaUsesOf(usage, activity).filter(({ limit }) => limit !== undefined);
  const [fullest] = limited.sort((a, b) => percentOf(b) - percentOf(a));
  if (fullest === undefined) return <>{NONE}</>;
  const percent = percentOf(fullest);
  return <Gauge percent={percent} caption={`${fullest.title}: ${Math.round(percent)}%`} />;
}
