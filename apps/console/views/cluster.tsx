import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { ClusterStatus, LogStatus, ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import {
  type Condition,
  deadServersOf,
  logCondition,
  serverCondition,
  serverLink,
  shardCondition,
} from "../checks/cluster.tsx";
import { Action } from "../parts/action.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Table, type TableColumn } from "../parts/table.tsx";
import { Badge, Card, Heading, Name } from "../parts/text.tsx";
import { useAddress } from "../state/address.ts";
import { path } from "../state/api.ts";
import { bytes, count, NONE } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";

const shardColumns = (servers: ServerStatus[]): TableColumn<ShardStatus>[] => [
  { title: "Shard", cell: ({ name }) => <Name of={name} /> },
  { title: "Health", cell: (shard) => badge(shardCondition(shard)) },
  { title: "Log", cell: ({ log }) => <Name of={log} /> },
  { title: "State", cell: ({ state }) => state },
  { title: "Policy", cell: ({ policy }) => policy },
  { title: "Servers", cell: (shard) => <ShardServers of={shard} servers={servers} /> },
  { title: "Live copies", kind: "figure", cell: ({ liveCopies, copies }) => `${liveCopies} of ${copies}` },
  { title: "Records", kind: "figure", cell: ({ records }) => count(records) },
];

const SERVERS: TableColumn<ServerStatus>[] = [
  { title: "Server", cell: ({ name }) => <ServerName of={name} /> },
  { title: "State", cell: (server) => badge(serverCondition(server)) },
  { title: "Role", cell: ({ role }) => role },
  { title: "Zone", cell: ({ zone }) => <Name of={zone ?? NONE} /> },
  { title: "Lag, entries", kind: "figure", cell: ({ state, lag }) => (state === "down" ? NONE : count(lag)) },
  { title: "Disk room", kind: "figure", cell: ({ roomBytes }) => (roomBytes === undefined ? NONE : bytes(roomBytes)) },
];
const ACTIONS: TableColumn<ServerStatus> = {
  title: "Actions",
  kind: "buttons",
  cell: (server) => server.state === "down" && <Remove of={server} />,
};

const LOGS: TableColumn<LogStatus>[] = [
  { title: "Log", cell: ({ name }) => <Name of={name} /> },
  { title: "Health", cell: (log) => badge(logCondition(log)) },
  { title: "Leader", cell: ({ leader }) => <Name of={leader ?? NONE} /> },
  { title: "Position", kind: "figure", cell: ({ position }) => position },
  { title: "Entries kept", kind: "figure", cell: ({ keptEntries }) => count(keptEntries) },
];

const NO_LEADER = "None can be listed while no leader answers.";

export function ClusterView(): JSX.Element {
  const polled = usePolled((get) => get<ClusterStatus>("cluster"));
  return (
    <>
      <Heading title="Cluster">Shards, servers and logs, as each log's leader sees them.</Heading>
      <Loaded from={polled}>
        {(status) => (
          <>
            {polled.error === undefined && <Summary of={status} />}
            <Card title="Shards">
              <Table
                label="Shards"
                columns={shardColumns(status.servers)}
                rows={status.shards}
                keyOf={shardKey}
                empty={NO_LEADER}
              />
            </Card>
            <Card title="Servers">
              <Table
                label="Servers"
                columns={status.servers.some(({ state }) => state === "down") ? [...SERVERS, ACTIONS] : SERVERS}
                rows={status.servers}
                keyOf={({ id }) => id}
                empty={NO_LEADER}
              />
            </Card>
            <Card title="Logs">
              <Table label="Logs" columns={LOGS} rows={status.logs} keyOf={({ name }) => name} empty="No logs yet." />
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}

function Summary({ of: { mode, logs, shards, servers } }: { of: ClusterStatus }): JSX.Element {
  const all = [...logs.map(logCondition), ...shards.map(shardCondition), ...servers.map(serverCondition)];
  const faults = all.filter(([tone]) => tone === "bad" || tone === "warn");
  const worst = faults.some(([tone]) => tone === "bad") ? "bad" : faults.length > 0 ? "warn" : "good";
  const down = servers.filter(({ state }) => state === "down").map(({ name }) => name);
  return (
    <p role="status" class={`notice ${worst}`}>
      {faults.length === 0 ? "All is healthy." : `Needs attention: ${faults.length} marked below.`}
      {down.length > 0 && ` Down: ${down.join(", ")}.`}
      {logs.map(({ name, trouble }) => trouble && ` Log ${name}: ${trouble.replace(/\.$/, "")}.`)}
      {mode === "embedded" && " This is a single process, which keeps one copy of the data."}
    </p>
  );
}

function shardKey({ log, name }: ShardStatus): string {
  return JSON.stringify([log, name]);
}

function badge([tone, words]: Condition): JSX.Element {
  return <Badge tone={tone}>{words}</Badge>;
}

/** Each of a shard's servers that is down says so, and links to its row. */
function ShardServers({ of, servers }: { of: ShardStatus; servers: ServerStatus[] }): JSX.Element {
  const dead = deadServersOf(of, servers);
  return (
    <span class="chips">
      {of.servers.map((name) =>
        dead.includes(name) ? (
          <a class="down" href={serverLink(name)}>
            <Name of={`${name} (down)`} />
          </a>
        ) : (
          <Name of={name} />
        ),
      )}
    </span>
  );
}

/** The address may point at servers. Their rows are marked, and scrolled into view. */
function ServerName({ of }: { of: string }): JSX.Element {
  const isPointed = useAddress().query.getAll("server").includes(of);
  const cell = useRef<HTMLElement>(null);
  useEffect(() => {
    if (isPointed) cell.current!.scrollIntoView({ block: "center" });
  }, [isPointed]);
  return (
    <span ref={cell} class={isPointed ? "pointed" : undefined}>
      <Name of={of} />
    </span>
  );
}

function Remove({ of: { id, name } }: { of: ServerStatus }): JSX.Element {
  const { api } = useSession();
  async function run(): Promise<JSX.Element> {
    await api.send("DELETE", path`servers/${id}`);
    return (
      <>
        <Name of={name} /> was removed from the list.
      </>
    );
  }
  return (
    <Action
      label="Remove"
      subject={name}
      run={run}
      ask={{
        title: (
          <>
            Remove the server <Name of={name} />?
          </>
        ),
        confirm: "Remove server",
        isDestructive: true,
      }}
    >
      <p>Do this only if it is gone for good. It is no longer reported as down, and is listed again if it returns.</p>
    </Action>
  );
}
