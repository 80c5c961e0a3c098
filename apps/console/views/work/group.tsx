/** One group or processor of a tenant. */
import type { JSX } from "preact";
import type { GroupDescription, PartitionInfo } from "../../../../packages/sdk/libraries/streams/index.ts";
import { Loaded } from "../../parts/loaded.tsx";
import { PAGE_ROWS, PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, Heading, Name, NameLink } from "../../parts/text.tsx";
import { Tiles } from "../../parts/tiles.tsx";
import { useAddress } from "../../state/address.ts";
import { type GroupAddress, type GroupKind, groupLink, groupRoute } from "../../state/consumers.ts";
import { count, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { ActivityCharts, useTenantHistory } from "../charts.tsx";
import { Source } from "./groups.tsx";
import { Age, LagCharts, Members, progressTiles } from "./health.tsx";
import { Rewind } from "./rewind.tsx";

export function GroupView({ tenant, kind, name }: { tenant: string; kind: string; name: string }): JSX.Element {
  const { query } = useAddress();
  const [book, bookPrefix] = [query.get("book") ?? undefined, query.get("bookPrefix") ?? undefined];
  const group = { tenant, kind: kind as GroupKind, name, book, bookPrefix };
  return <Group key={groupLink(group)} of={group} />;
}

function Group({ of: group }: { of: GroupAddress }): JSX.Element {
  const { may } = useSession();
  const { tenant, kind, name } = group;
  const polled = usePolled((get) => get<GroupDescription>(groupRoute(group)));
  const mayRewind = kind === "group" && polled.value !== undefined && may.to("append", controlBookOf(polled.value));
  return (
    <>
      <Heading
        title={name}
        actions={mayRewind && <Rewind name={name} tenant={tenant} route={groupRoute(group, "/rewind")} />}
      >
        A {kind} that reads <Source of={group} tags={polled.value?.tags} />
      </Heading>
      <Loaded from={polled}>
        {(description) => (
          <>
            <Advice of={description} kind={kind} />
            <Card title="Progress">
              <Tiles of={progressTiles(description, false)} />
              <LagCharts of={description} unit="records" />
            </Card>
            <div class="pair uneven">
              <Card title="Members">
                <Members label="Members" of={description.members} empty="No member is running." />
              </Card>
              <Partitions tenant={tenant} of={description} />
            </div>
            {may.toAll("inspect") && <TenantRates tenant={tenant} />}
          </>
        )}
      </Loaded>
    </>
  );
}

/** Near enough to its name for the token's rights, which go by its start and its kind. */
function controlBookOf({ book, bookPrefix = "" }: GroupDescription): string {
  return `${book ?? bookPrefix}/$group/`;
}

function Advice({ of: { health, members }, kind }: { of: GroupDescription; kind: GroupKind }): JSX.Element | null {
  if (health !== "stalled" && health !== "missed_records") return null;
  const isGroup = kind === "group";
  const stalled =
    members.length === 0
      ? "Records wait, and no member is running. Start one. If a service runs it, see whether that has set the tenant aside."
      : `A handler has not finished the oldest record. Restart its member, or set timeoutMs and deadLetter${isGroup ? ", or rewind past the record" : ""}.`;
  const missed = `A trim removed records before they were handled. To go on without them, ${isGroup ? "rewind it to the start, or " : ""}run it with onTrimmed: "skip".`;
  return (
    <p role="status" class="notice bad">
      {health === "stalled" ? stalled : missed}
    </p>
  );
}

function Partitions({
  tenant,
  of: { book, partitions, members },
}: {
  tenant: string;
  of: GroupDescription;
}): JSX.Element {
  const paging = usePaging();
  const start = Number(paging.query.after) || 0;
  const end = start + PAGE_ROWS;
  const oldestFirst = partitions.toSorted((a, b) => (a.since ?? "none").localeCompare(b.since ?? "none"));
  const value = { rows: oldestFirst.slice(start, end), next: end < partitions.length ? String(end) : undefined };
  // A record that holds its partition up is the first one after the cursor.
  const cursorOf = ({ cursor, lag }: PartitionInfo): JSX.Element =>
    book === undefined || lag === 0 ? (
      <>{cursor}</>
    ) : (
      <NameLink
        of={`${cursor}`}
        to={["tenants", tenant, "books", book]}
        query={{ from: cursor + 1, order: "oldest" }}
      />
    );
  const columns: TableColumn<PartitionInfo>[] = [
    { title: "Partition", cell: ({ partition }) => partition },
    { title: "Lag", kind: "figure", cell: ({ lag }) => count(lag) },
    { title: "Age", kind: "figure", cell: ({ since }) => <Age since={since} /> },
    { title: "Cursor", kind: "figure", cell: cursorOf },
    { title: "Owner", cell: ({ owner }) => <Name of={members.find(({ id }) => id === owner)?.name ?? NONE} /> },
  ];
  return (
    <Card title="Partitions, oldest lag first">
      <PagedTable
        label="Partitions"
        from={{ value }}
        paging={paging}
        columns={columns}
        keyOf={({ partition }) => partition}
        empty="There are no more partitions."
      />
    </Card>
  );
}

function TenantRates({ tenant }: { tenant: string }): JSX.Element {
  return (
    <Card title="The whole tenant">
      <ActivityCharts of={useTenantHistory(tenant)} />
    </Card>
  );
}
