import type { JSX } from "preact";
import type { ClusterStatus, LogStatus, ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import { Loaded } from "../parts/loaded.tsx";
import { Table, type TableColumn } from "../parts/table.tsx";
import { Badge, Card, Chips, Heading, Name, type Tone } from "../parts/text.tsx";
import { count, NONE } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";

type Health = [tone: Tone, words: string];

const SHARDS: TableColumn<ShardStatus>[] = [
  { title: "Shard", cell: ({ name }) => <Name of={name} /> },
  { title: "Health", cell: (shard) => badge(shardHealth(shard)) },
  { title: "Log", cell: ({ log }) => <Name of={log} /> },
  { title: "State", cell: ({ state }) => state },
  { title: "Policy", cell: ({ policy }) => policy },
  { title: "Servers", cell: ({ servers }) => <Chips of={servers} /> },
  { title: "Live copies", kind: "figure", cell: ({ liveCopies, copies }) => `${liveCopies} of ${copies}` },
  { title: "Records", kind: "figure", cell: ({ records }) => count(records) },
];

const SERVERS: TableColumn<ServerStatus>[] = [
  { title: "Server", cell: ({ name }) => <Name of={name} /> },
  { title: "State", cell: (server) => badge(serverHealth(server)) },
  { title: "Role", cell: ({ role }) => role },
  { title: "Zone", cell: ({ zone }) => <Name of={zone ?? NONE} /> },
  { title: "Lag, entries", kind: "figure", cell: ({ state, lag }) => (state === "down" ? NONE : count(lag)) },
];

const LOGS: TableColumn<LogStatus>[] = [
  { title: "Log", cell: ({ name }) => <Name of={name} /> },
  { title: "Health", cell: (log) => badge(logHealth(log)) },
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
            <Summary of={status} />
            <Card title="Shards">
              <Table label="Shards" columns={SHARDS} rows={status.shards} keyOf={shardKey} empty={NO_LEADER} />
            </Card>
            <Card title="Servers">
              <Table label="Servers" columns={SERVERS} rows={status.servers} keyOf={({ id }) => id} empty={NO_LEADER} />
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
  const all = [...logs.map(logHealth), ...shards.map(shardHealth), ...servers.map(serverHealth)];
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

function badge([tone, words]: Health): JSX.Element {
  return <Badge tone={tone}>{words}</Badge>;
}

function shardHealth({ liveCopies, copies, repairing }: ShardStatus): Health {
  if (liveCopies === 0) return ["bad", "no live copy"];
  if (liveCopies < copies) return ["warn", "short of copies"];
  return repairing > 0 ? ["warn", "repairing"] : ["good", "healthy"];
}

function serverHealth({ state }: ServerStatus): Health {
  if (state === "down" || state === "full") return ["bad", state];
  return [["spare", "standby", "draining", "drained"].includes(state) ? "plain" : "good", state];
}

function logHealth({ leader, trouble, retentionPaused }: LogStatus): Health {
  if (leader === undefined) return ["bad", "no leader"];
  if (trouble !== undefined) return ["bad", "takes no appends"];
  return retentionPaused ? ["warn", "retention paused"] : ["good", "healthy"];
}
