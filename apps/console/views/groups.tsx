import type { JSX } from "preact";
import type { GroupDescription, GroupInfo } from "../../../packages/sdk/libraries/streams/index.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import { getPage, PagedTable, type TablePage, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Badge, Card, Chips, Name, NameLink } from "../parts/text.tsx";
import { path, type QueryParams } from "../state/api.ts";
import { count } from "../state/format.ts";
import { type Get, usePolled } from "../state/polling.ts";

type GroupKind = "groups" | "processors";
type GroupRow = GroupDescription & { controlBook: string };

const WORDS = {
  groups: { title: "Groups", empty: "No consumer groups yet. One appears when its first member starts." },
  processors: { title: "Processors", empty: "No processors yet. One appears when its first member starts." },
};

export function GroupsView({ tenant }: { tenant: string }): JSX.Element {
  return (
    <>
      <GroupsOfKind tenant={tenant} kind="groups" />
      <GroupsOfKind tenant={tenant} kind="processors" />
    </>
  );
}

function GroupsOfKind({ tenant, kind }: { tenant: string; kind: GroupKind }): JSX.Element {
  const paging = usePaging();
  const list = usePolled((get) => loadPage(get, tenant, kind, paging.query), [paging.query]);
  const { title, empty } = WORDS[kind];
  const columns: TableColumn<GroupRow>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name} /> },
    { title: "Reads", cell: (row) => <Source tenant={tenant} of={row} /> },
    { title: "State", cell: (row) => <StateBadge of={row} /> },
    { title: "Members", kind: "figure", cell: ({ members }) => count(members.length) },
    { title: "Partitions", kind: "figure", cell: ({ partitions }) => count(partitions.length) },
    { title: "Lag, records", kind: "figure", cell: ({ lag, lagCapped }) => `${lagCapped ? "over " : ""}${count(lag)}` },
  ];
  const keyOf = (row: GroupRow): string => row.controlBook;
  return (
    <Card title={title}>
      <PagedTable label={title} from={list} paging={paging} columns={columns} keyOf={keyOf} empty={empty} />
    </Card>
  );
}

/** The server computes a group's lag on request, so the groups are fetched one at a time, to limit the load. */
async function loadPage(get: Get, tenant: string, kind: GroupKind, query: QueryParams): Promise<TablePage<GroupRow>> {
  const list = await getPage<GroupInfo>(get, path`tenants/${tenant}/${kind}`, kind, query);
  const rows: GroupRow[] = [];
  for (const { name, book, bookPrefix, controlBook } of list.rows) {
    const source = book === undefined ? path`tenants/${tenant}` : path`tenants/${tenant}/books/${book}`;
    try {
      const description = await get<GroupDescription>(source + path`/${kind}/${name}`, { bookPrefix });
      rows.push({ ...description, controlBook });
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  }
  return { rows, next: list.next };
}

function Source({ tenant, of: { book, bookPrefix, tags } }: { tenant: string; of: GroupRow }): JSX.Element {
  return (
    <>
      {book !== undefined && <NameLink of={book} to={["tenants", tenant, "books", book]} />}
      {book === undefined && (bookPrefix ? "books starting with " : "all books")}
      {bookPrefix && <Name of={bookPrefix} />} {tags && <Chips of={tags} />}
    </>
  );
}

function StateBadge({ of: { members, lag } }: { of: GroupRow }): JSX.Element {
  if (members.length === 0) return <Badge tone={lag > 0 ? "warn" : "plain"}>no members</Badge>;
  return <Badge tone="good">{lag > 0 ? "working" : "caught up"}</Badge>;
}
