import type { JSX } from "preact";
import { getPage, PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Badge, Card, NameLink } from "../../parts/text.tsx";
import { path } from "../../state/api.ts";
import { age, count, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { isSlow, isUnserved, type QueueDepth } from "../../state/queue-depth.ts";

export const QUEUE_FIGURES: { title: string; text: (queue: QueueDepth) => string }[] = [
  { title: "Ready", text: ({ ready }) => count(ready) },
  { title: "Delayed", text: ({ delayed }) => count(delayed) },
  { title: "In flight", text: ({ inFlight }) => count(inFlight) },
  { title: "Dead", text: ({ dead }) => count(dead) },
  { title: "Oldest", text: ({ oldestAgeMs }) => (oldestAgeMs === undefined ? NONE : age(oldestAgeMs)) },
];

export function QueuesView({ tenant }: { tenant: string }): JSX.Element {
  const paging = usePaging();
  const { after, limit } = paging.query;
  const list = usePolled(
    (get) => getPage<QueueDepth>(get, path`tenants/${tenant}/queues`, "queues", { after, limit }),
    [after],
  );
  const columns: TableColumn<QueueDepth>[] = [
    { title: "Name", cell: ({ name }) => <NameLink of={name} to={["tenants", tenant, "queues", name]} /> },
    { title: "State", cell: (queue) => <QueueState of={queue} /> },
    ...QUEUE_FIGURES.map(({ title, text }): TableColumn<QueueDepth> => ({
      title,
      kind: "figure",
      cell: (queue) => (queue.error === undefined ? text(queue) : NONE),
    })),
  ];
  const empty = "No queues yet. One appears with its first push.";
  return (
    <Card title="Queues">
      <PagedTable
        label="Queues"
        from={list}
        paging={paging}
        columns={columns}
        keyOf={({ name }) => name}
        empty={empty}
      />
    </Card>
  );
}

export function QueueState({ of: queue }: { of: QueueDepth }): JSX.Element {
  const { ready, delayed, inFlight, dead, error } = queue;
  if (error !== undefined) return <Badge tone="bad">unreadable</Badge>;
  if (isUnserved(queue)) return <Badge tone="warn">not served</Badge>;
  if (isSlow(queue)) return <Badge tone="warn">slow</Badge>;
  if (dead > 0) return <Badge tone="warn">dead letters</Badge>;
  if (inFlight > 0) return <Badge tone="good">working</Badge>;
  return ready + delayed > 0 ? <Badge tone="plain">waiting</Badge> : <Badge tone="good">empty</Badge>;
}
