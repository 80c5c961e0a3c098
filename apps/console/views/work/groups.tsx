import type { JSX } from "preact";
import { PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, Chips, Name, NameLink } from "../../parts/text.tsx";
import { type GroupAddress, type GroupKind, groupLink, type GroupRow, loadGroups } from "../../state/consumers.ts";
import { count } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { progressColumns } from "./health.tsx";

const WORDS = {
  group: { title: "Groups", empty: "No consumer groups yet. One appears when its first member starts." },
  processor: { title: "Processors", empty: "No processors yet. One appears when its first member starts." },
};

const COLUMNS: TableColumn<GroupRow>[] = [
  {
    title: "Name",
    cell: (row) => (
      <a href={groupLink(row)}>
        <Name of={row.name} />
      </a>
    ),
  },
  ...progressColumns<GroupRow>(false),
  { title: "Partitions", kind: "figure", cell: ({ partitions }) => count(partitions) },
  { title: "Reads", cell: (row) => <Source of={row} tags={row.tags} /> },
];

export function GroupsView({ tenant }: { tenant: string }): JSX.Element {
  return (
    <>
      <GroupsOfKind tenant={tenant} kind="group" />
      <GroupsOfKind tenant={tenant} kind="processor" />
    </>
  );
}

function GroupsOfKind({ tenant, kind }: { tenant: string; kind: GroupKind }): JSX.Element {
  const paging = usePaging(`${kind}s`);
  const { after, limit } = paging.query;
  const list = usePolled((get) => loadGroups(get, tenant, kind, { after, limit }), [after]);
  const { title, empty } = WORDS[kind];
  const keyOf = (row: GroupRow): string => row.controlBook;
  return (
    <Card title={title}>
      <PagedTable label={title} from={list} paging={paging} columns={COLUMNS} keyOf={keyOf} empty={empty} />
    </Card>
  );
}

export function Source({
  of: { tenant, book, bookPrefix },
  tags,
}: {
  of: GroupAddress;
  tags: string[] | undefined;
}): JSX.Element {
  return (
    <>
      {book !== undefined && <NameLink of={book} to={["tenants", tenant, "books", book]} />}
      {book === undefined && (bookPrefix ? "books starting with " : "all books")}
      {bookPrefix && <Name of={bookPrefix} />} {tags && <Chips of={tags} />}
    </>
  );
}
