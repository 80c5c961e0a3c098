import type { JSX } from "preact";
import { type RankedTenant, type Ranking, type Result, TENANT_SORTS } from "../../../packages/wire/calls.ts";
import { shareOf } from "../../../packages/wire/quota-use.ts";
import { Created, Form, type FormFields, NumberField, TextField } from "../parts/form.tsx";
import { PagedTable, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Badge, Card, Chips, Heading, TenantLink } from "../parts/text.tsx";
import { linkWith, navigate, useParam } from "../state/address.ts";
import { path } from "../state/api.ts";
import { bytes, plural } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { QUOTAS } from "../state/quotas.ts";
import { useSession } from "../state/session.ts";
import { Gauge, rateColumns } from "./rates.tsx";

const MIB = 1024 * 1024;
const SORTS: Record<(typeof TENANT_SORTS)[number], string> = { name: "Name", load: "Load", quota: "Fullest quota" };

export const TENANT_COLUMNS: TableColumn<RankedTenant>[] = [
  { title: "Tenant", cell: ({ name }) => <TenantLink tenant={name} /> },
  { title: "State", cell: (row) => <State of={row} /> },
  { title: "Fullest quota", kind: "unbroken", cell: (row) => <FullestQuota of={row} /> },
  ...rateColumns<RankedTenant>(({ activity }) => activity),
  { title: "Stored", kind: "figure", cell: ({ storedBytes }) => bytes(storedBytes) },
];

export function TenantsView(): JSX.Element {
  const paging = usePaging();
  const [search, setSearch] = useParam("search", "replace");
  const [[askedSort], [active]] = [useParam("sort"), useParam("active")];
  const isActiveOnly = active !== "";
  const sort = isActiveOnly ? "load" : (TENANT_SORTS.find((each) => each === askedSort) ?? "name");
  const { after, limit } = paging.query;
  const list = usePolled(
    async (get) => {
      const { tenants, next, ...rest } = await get<Ranking>("usage", { search, sort, after, limit });
      // By load, the idle ones come last.
      const rows = tenants.filter(({ activity }) => !isActiveOnly || activity !== undefined);
      return { rows, next: rows.length === tenants.length ? next : undefined, ...rest };
    },
    [search, sort, after, isActiveOnly],
  );
  const { total, absent = [] } = list.value ?? {};
  const arrange = (changes: { sort?: string; active?: string }): void =>
    navigate(linkWith({ sort: undefined, active: undefined, after: undefined, ...changes }));

  function whyEmpty(): string {
    if (total !== 0) return isActiveOnly ? "No tenant is active now." : "There are no more tenants.";
    if (absent.length > 0) return "No tenant can be listed now.";
    return search.trim() === "" ? "No tenants yet. Create the first one below." : "No tenant has that in its name.";
  }

  return (
    <>
      <Heading title="Tenants">Rates and latency over the last seconds, and how near each is to its quota.</Heading>
      <div class="card">
        <div class="fields" role="search">
          <label class="field">
            Name starts with, or contains
            <input
              type="search"
              dir="auto"
              autocapitalize="off"
              value={search}
              onInput={(event) => setSearch(event.currentTarget.value)}
            />
          </label>
          <label class="field">
            Sort by
            <select value={sort} onChange={(event) => arrange({ sort: event.currentTarget.value })}>
              {TENANT_SORTS.map((each) => (
                <option value={each}>{SORTS[each]}</option>
              ))}
            </select>
          </label>
          <label class="choice">
            <input
              type="checkbox"
              checked={isActiveOnly}
              onChange={() => arrange(isActiveOnly ? {} : { active: "1" })}
            />
            Only active ones, busiest first
          </label>
          {total !== undefined && !isActiveOnly && <span class="choice hint total">{plural(total, "tenant")}</span>}
        </div>
        {absent.length > 0 && (
          <p role="alert" class="notice bad">
            These logs do not answer, so their tenants are left out: <Chips of={absent} />
          </p>
        )}
        <PagedTable
          label="Tenants"
          from={list}
          paging={paging}
          columns={TENANT_COLUMNS}
          keyOf={({ name }) => name}
          empty={whyEmpty()}
        />
      </div>
      <NewTenant />
    </>
  );
}

function NewTenant(): JSX.Element {
  const { api } = useSession();

  async function create(fields: FormFields): Promise<JSX.Element> {
    const quota = { appendBytesPerSecond: fields.whole("rate", MIB), storedBytes: fields.whole("stored", MIB) };
    const weight = fields.text("weight");
    const tenant = await api.send<Result<"tenant.create">>("PUT", path`tenants/${fields.name("name")}`, {
      weight: weight && Number(weight),
      quota: Object.values(quota).some((limit) => limit !== undefined) ? quota : undefined,
    });
    return <Created {...tenant} />;
  }

  return (
    <Card title="New tenant">
      <Form action="Create tenant" submit={create}>
        <TextField label="Name" name="name" required />
        <NumberField label="Weight" name="weight" placeholder="1" />
        <NumberField label="Append quota, MiB/s" name="rate" placeholder="the default" />
        <NumberField label="Storage quota, MiB" name="stored" placeholder="the default" />
      </Form>
    </Card>
  );
}

function State({ of: { activity } }: { of: RankedTenant }): JSX.Element {
  if (activity === undefined) return <span class="hint">idle</span>;
  if (activity.refusedBy !== undefined) return <Badge tone="bad">refused</Badge>;
  return activity.throttledSeconds > 0 ? <Badge tone="warn">throttled</Badge> : <>active</>;
}

function FullestQuota({ of: { fullest } }: { of: RankedTenant }): JSX.Element {
  if (fullest === undefined) return <span class="hint">no limit</span>;
  const percent = 100 * shareOf(fullest);
  return <Gauge percent={percent} caption={`${QUOTAS[fullest.quota].title}: ${Math.round(percent)}%`} />;
}
