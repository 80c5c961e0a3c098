/** A tenant's apps, and the invocations of one. */
import type { JSX } from "preact";
import { INVOCATION_STATES } from "../../../../packages/sdk/libraries/functions/core/states.ts";
import type { AppInfo, Status } from "../../../../packages/sdk/libraries/functions/index.ts";
import { APP_SUFFIX } from "../../../../packages/wire/names.ts";
import { type AppAddress, InvocationLink, InvocationState, Waits } from "../../parts/invocation-state.tsx";
import { getPage, PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, Heading, Message, Name, NameLink } from "../../parts/text.tsx";
import { useParam } from "../../state/address.ts";
import { path } from "../../state/api.ts";
import { dateTime, milliseconds, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { Schedules } from "./schedules.tsx";

export function AppsView({ tenant }: { tenant: string }): JSX.Element {
  const paging = usePaging();
  const { query } = paging;
  const list = usePolled((get) => getPage<AppInfo>(get, path`tenants/${tenant}/functions`, "apps", query), [query]);
  const to = (app: string): string[] => ["tenants", tenant, "functions", app];
  const columns: TableColumn<AppInfo>[] = [
    { title: "App", cell: ({ name }) => <NameLink of={name} to={to(name)} /> },
    {
      title: "Functions",
      kind: "wide",
      cell: ({ name, functions }) => (
        <span class="chips">
          {functions.map((each) => (
            <NameLink of={each} to={to(name)} query={{ function: each }} />
          ))}
        </span>
      ),
    },
  ];
  const empty = "No app has been served or called yet.";
  return (
    <Card title="Apps">
      <PagedTable label="Apps" from={list} paging={paging} columns={columns} keyOf={({ name }) => name} empty={empty} />
    </Card>
  );
}

export function AppView({ tenant, app }: AppAddress): JSX.Element {
  const paging = usePaging();
  const [state, setState] = useParam("state");
  const [name, setName] = useParam("function", "replace");
  const [id, setId] = useParam("id", "replace");
  const query = { ...paging.query, ...(state === "stuck" ? { stuck: "true" } : { state }), function: name, id };
  const route = (): string => path`tenants/${tenant}/functions/${app}/invocations`;
  const list = usePolled((get) => getPage<Status>(get, route(), "invocations", query), [query]);
  const columns: TableColumn<Status>[] = [
    { title: "Id", cell: (row) => <InvocationLink tenant={tenant} app={app} id={row.id} /> },
    { title: "Function", cell: (row) => <Name of={row.function} /> },
    { title: "State", cell: (row) => <InvocationState of={row} /> },
    { title: "Detail", kind: "wide", cell: (row) => <Detail tenant={tenant} app={app} of={row} /> },
    { title: "Started", kind: "unbroken", cell: ({ startedAt }) => dateTime(startedAt) },
    { title: "Took", kind: "figure", cell: tookText },
  ];
  const empty = list.value?.next
    ? "None on this page. Next looks further back."
    : state || name || id
      ? "No invocation matches. A function and an id must be given whole."
      : "No invocations are kept.";
  return (
    <>
      <Heading title={app}>An app's invocations, newest first.</Heading>
      <Card title="Invocations">
        <div class="fields">
          <label class="field">
            State
            <select value={state} onChange={(event) => setState(event.currentTarget.value)}>
              <option value="">any</option>
              {[...INVOCATION_STATES, "stuck"].map((each) => (
                <option>{each}</option>
              ))}
            </select>
          </label>
          <label class="field">
            Function
            <input type="search" value={name} onInput={(event) => setName(event.currentTarget.value)} />
          </label>
          <label class="field">
            Id
            <input type="search" value={id} onInput={(event) => setId(event.currentTarget.value)} />
          </label>
        </div>
        <PagedTable
          label="Invocations"
          from={list}
          paging={paging}
          columns={columns}
          keyOf={(row) => row.id}
          empty={empty}
        />
      </Card>
      <Schedules route={() => path`tenants/${tenant}/functions/${app}`} book={app + APP_SUFFIX} />
    </>
  );
}

export function tookText({ startedAt, finishedAt }: Pick<Status, "startedAt" | "finishedAt">): string {
  return finishedAt === undefined ? NONE : milliseconds(Math.max(Date.parse(finishedAt) - Date.parse(startedAt), 0));
}

/** A message may be pages long, and the invocation's own view has all of it. */
const SHOWN_MESSAGE_LENGTH = 120;

function Detail({ of: { state, waitingFor, error }, ...address }: AppAddress & { of: Status }): JSX.Element | null {
  if (waitingFor !== undefined) return <Waits {...address} of={waitingFor} />;
  if (state !== "failed") return null;
  const text = `${error!.name}: ${error!.message}`;
  return <Message of={text.length > SHOWN_MESSAGE_LENGTH ? `${text.slice(0, SHOWN_MESSAGE_LENGTH)}…` : text} />;
}
