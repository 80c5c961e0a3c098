import type { JSX } from "preact";
import { PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Heading, Name } from "../../parts/text.tsx";
import { loadServices, type ServiceAddress, serviceLink, serviceName, type ServiceRow } from "../../state/consumers.ts";
import { count, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { progressColumns } from "./health.tsx";

const EMPTY = "No services yet. One appears when a worker starts on client.allTenants().";

const COLUMNS: TableColumn<ServiceRow>[] = [
  {
    title: "Service",
    cell: (row) => (
      <a href={serviceLink(row)}>
        <Name of={serviceName(row)} />
      </a>
    ),
  },
  ...progressColumns<ServiceRow>(true),
  { title: "Tenants behind", kind: "figure", cell: ({ description: of }) => (of ? count(of.behindCount) : NONE) },
  { title: "Set aside", kind: "figure", cell: ({ description: of }) => (of ? count(of.setAsideCount) : NONE) },
  { title: "What it is", cell: (row) => <Scope of={row} /> },
];

export function ServicesView(): JSX.Element {
  const paging = usePaging();
  const { after, limit } = paging.query;
  const list = usePolled((get) => loadServices(get, { after, limit }), [after]);
  const keyOf = (row: ServiceRow): string => row.controlBook;
  return (
    <>
      <Heading title="Services">Groups, processors, queues and functions that run across tenants.</Heading>
      <div class="card">
        <PagedTable label="Services" from={list} paging={paging} columns={COLUMNS} keyOf={keyOf} empty={EMPTY} />
      </div>
    </>
  );
}

export function Scope({ of: { kind, book, bookPrefix, tenantPrefix, log } }: { of: ServiceAddress }): JSX.Element {
  return (
    <>
      A {kind}
      {book !== undefined && (
        <>
          {" "}
          on the book <Name of={book} />
        </>
      )}
      {bookPrefix && (
        <>
          {" "}
          on books starting with <Name of={bookPrefix} />
        </>
      )}
      {tenantPrefix ? (
        <>
          , for tenants starting with <Name of={tenantPrefix} />
        </>
      ) : (
        ", for all tenants"
      )}
      {log !== undefined && (
        <>
          {" "}
          of the log <Name of={log} />
        </>
      )}
    </>
  );
}
