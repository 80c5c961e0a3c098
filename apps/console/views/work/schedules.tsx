/** The schedules of a queue or an app. */
import type { JSX } from "preact";
import type { ScheduleState } from "../../../../packages/sdk/libraries/queue/index.ts";
import { Action } from "../../parts/action.tsx";
import { getPage, PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Badge, Card, Message, Name } from "../../parts/text.tsx";
import { path } from "../../state/api.ts";
import { dateTime, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { troubleOfSchedule } from "../../state/schedule-trouble.ts";
import { useSession } from "../../state/session.ts";

type Schedule = ScheduleState & { function?: string };

interface SchedulesProps {
  /** Gives the route of the queue or the app. It is a function since it throws for a name that a URL cannot hold. */
  route: () => string;
  /** The hidden book of the queue or the app. */
  book: string;
}

export function Schedules({ route, book }: SchedulesProps): JSX.Element {
  const { may } = useSession();
  const paging = usePaging("schedules");
  const { after, limit } = paging.query;
  const list = usePolled(
    (get) => getPage<Schedule>(get, `${route()}/schedules`, "schedules", { after, limit }),
    [book, after],
  );
  const columns: TableColumn<Schedule>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name} /> },
    { title: "When", cell: ({ cron, timeZone }) => <Name of={`${cron} (${timeZone})`} /> },
    { title: "Next", kind: "unbroken", cell: ({ nextAt }) => dateTime(nextAt) },
    { title: "Last", kind: "unbroken", cell: ({ lastAt }) => (lastAt ? dateTime(lastAt) : NONE) },
    { title: "State", kind: "wide", cell: (row) => <ScheduleHealth of={row} /> },
  ];
  if (list.value?.rows.some((row) => row.function !== undefined))
    columns.splice(1, 0, { title: "Function", cell: (row) => <Name of={row.function!} /> });
  if (may.to("append", book))
    columns.push({ title: "Actions", kind: "buttons", cell: ({ name }) => <Remove route={route} name={name} /> });
  return (
    <Card title="Schedules">
      <PagedTable
        label="Schedules"
        from={list}
        paging={paging}
        columns={columns}
        keyOf={({ name }) => name}
        empty="No schedules."
      />
    </Card>
  );
}

function ScheduleHealth({ of }: { of: Schedule }): JSX.Element {
  const trouble = troubleOfSchedule(of, useSession().api.now());
  if (trouble === undefined) return <Badge tone="good">on time</Badge>;
  return (
    <>
      <Badge tone={trouble.tone}>{trouble.badge}</Badge> <Message of={trouble.detail} />
    </>
  );
}

function Remove({ route, name }: Pick<SchedulesProps, "route"> & { name: string }): JSX.Element {
  const { api } = useSession();

  async function remove(): Promise<JSX.Element> {
    await api.send("DELETE", route() + path`/schedules/${name}`);
    return (
      <>
        The schedule <Name of={name} /> was removed.
      </>
    );
  }

  const title = (
    <>
      Remove the schedule <Name of={name} />?
    </>
  );
  return (
    <Action label="Remove" subject={name} ask={{ title, confirm: "Remove schedule", isDestructive: true }} run={remove}>
      <p>It fires no more, unless a program schedules it again as it starts. What it has fired goes on.</p>
    </Action>
  );
}
