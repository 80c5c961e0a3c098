import type { JSX } from "preact";
import type { GroupDescription, GroupInfo } from "../../../packages/sdk/libraries/streams/index.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Pager, usePaging } from "../parts/paging.tsx";
import { type TableColumn, Table } from "../parts/table.tsx";
import { Badge, Card, Chips, Name, NameLink } from "../parts/text.tsx";
import { type Api, hasCode, path, type QueryParams } from "../state/api.ts";
import { count } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";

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
  const { api } = useSession();
  const paging = usePaging();
  const list = usePolled((signal) => loadPage(api, tenant, kind, paging.query, signal), [paging.query]);
  const { title, empty } = WORDS[kind];
  const columns: TableColumn<GroupRow>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name} /> },
    { title: "Reads", cell: (row) => <Source tenant={tenant} of={row} /> },
    { title: "State", cell: (row) => <StateBadge of={row} /> },
    { title: "Members", kind: "figure", cell: ({ members }) => count(members.length) },
    { title: "Partitions", kind: "figure", cell: ({ partitions }) => count(partitions.length) },
    { title: "Lag, records", kind: "figure", cell: ({ lag, lagCapped }) => `${lagCapped ? "over " : ""}${count(lag)}` },
  ];
  return (
    <Card title={title}>
      <Loaded from={list}>
        {({ rows }) => (
          <Table label={title} columns={columns} rows={rows} keyOf={(row) => row.controlBook} empty={empty} />
        )}
      </Loaded>
      <Pager paging={paging} next={list.value?.next} />
    </Card>
  );
}

/** Lag is counted on request, so the groups are asked about one after another. */
async function loadPage(
  api: Api,
  tenant: string,
  kind: GroupKind,
  query: QueryParams,
  signal: AbortSignal,
): Promise<{ rows: GroupRow[]; next: string | undefined }> {
  const list = await api.get<Record<GroupKind, GroupInfo[]> & { next?: string }>(
    path`tenants/${tenant}/${kind}`,
    signal,
    query,
  );
  const rows: GroupRow[] = [];
  for (const { name, book, bookPrefix, controlBook } of list[kind]) {
    const source = book === undefined ? path`tenants/${tenant}` : path`tenants/${tenant}/books/${book}`;
    try {
      const description = await api.get<GroupDescription>(source + path`/${kind}/${name}`, signal, { bookPrefix });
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
