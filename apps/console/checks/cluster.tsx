/** What is wrong with a cluster's logs, shards and servers. */
import type { ClusterStatus, LogStatus, ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import { Name, type Tone } from "../parts/text.tsx";
import { linkTo } from "../state/address.ts";
import { withQuery } from "../state/api.ts";
import { bytes, plural } from "../state/format.ts";
import type { CheckResult, Finding } from "./finding.ts";

export type Condition = [tone: Tone, words: string];

const LOW_ROOM_BYTES = 512 * 1024 * 1024;
const ROLES = { gateway: "Gateway", storage: "Storage server", orderer: "Orderer" };

export function shardCondition({ liveCopies, copies, repairing }: ShardStatus): Condition {
  if (liveCopies === 0) return ["bad", "no live copy"];
  if (liveCopies < copies) return ["warn", "short of copies"];
  return repairing > 0 ? ["warn", "repairing"] : ["good", "healthy"];
}

export function serverCondition({ state, roomBytes = Infinity }: ServerStatus): Condition {
  if (state === "down" || state === "full") return ["bad", state];
  if (roomBytes < LOW_ROOM_BYTES) return ["warn", "nearly full"];
  return [["spare", "standby", "draining", "drained"].includes(state) ? "plain" : "good", state];
}

export function logCondition({ leader, trouble, retentionPaused }: LogStatus): Condition {
  if (leader === undefined) return ["bad", "no leader"];
  if (trouble !== undefined) return ["bad", "takes no appends"];
  return retentionPaused ? ["warn", "retention paused"] : ["good", "healthy"];
}

export function serverLink(...names: string[]): string {
  return withQuery(linkTo("cluster"), { server: names });
}

/** A server that came back with an empty disk is listed twice under one name, so a live one counts. */
export function deadServersOf(shard: ShardStatus, servers: ServerStatus[]): string[] {
  const isLive = (name: string): boolean =>
    servers.some((each) => each.role === "storage" && each.name === name && each.state !== "down");
  return shard.servers.filter((name) => !isLive(name));
}

export function checkCluster(status: ClusterStatus): CheckResult {
  const { logs, shards, servers } = status;
  const findings: Finding[] = [];
  const add = (
    [tone, badge]: Condition,
    noun: string,
    id: string,
    name: string,
    detail: string,
    pointed: string[],
  ): void => {
    if (tone !== "bad" && tone !== "warn") return;
    const fix = { link: serverLink(...pointed), label: pointed.length > 0 ? "Open server" : "Open cluster" };
    findings.push({
      key: `${noun} ${id}`,
      tone,
      badge,
      title: (
        <>
          {noun} <Name of={name} />
        </>
      ),
      detail,
      fix,
    });
  };
  for (const log of logs) add(logCondition(log), "Log", log.name, log.name, aboutLog(log), []);
  for (const server of servers) {
    const { role, id, name } = server;
    add(serverCondition(server), ROLES[role], id, name, aboutServer(server, status), [name]);
  }
  for (const shard of shards) {
    const { log, name, liveCopies, copies, repairing } = shard;
    const dead = deadServersOf(shard, servers);
    const cause = dead.length > 0 ? `Down: ${dead.join(", ")}.` : `Copying ${plural(repairing, "segment")}.`;
    const detail = `It has ${liveCopies} of its ${copies} copies in the log ${log}. ${cause}`;
    add(shardCondition(shard), "Shard", JSON.stringify([log, name]), name, detail, dead);
  }
  const checked = `${plural(logs.length, "log")}, ${plural(shards.length, "shard")} and ${plural(servers.length, "server")}, with their disks`;
  return { checked, findings };
}

function aboutLog({ leader, trouble }: LogStatus): string {
  if (leader === undefined)
    return `No orderer answered, so its shards and servers are unknown.${trouble ? ` The gateway says: ${trouble}` : ""}`;
  return trouble ?? "The clock leapt ahead. Check it, and run: weftlog clock confirm";
}

function aboutServer({ role, name, state, roomBytes = 0 }: ServerStatus, { shards, servers }: ClusterStatus): string {
  if (state === "full")
    return "Its disk is full, and its shards refuse appends. Trim or delete books, or enlarge the disk.";
  if (state !== "down") return `Its disk has room for ${bytes(roomBytes)} more.`;
  const live = servers.filter((each) => each.role === role && each.state !== "down");
  const remedy = "Start it again, or remove it if it is gone for good.";
  if (role === "gateway") return `${plural(live.length, "gateway")} still up. ${remedy}`;
  if (role === "orderer")
    return `${live.length < 2 ? "No standby is" : `${plural(live.length - 1, "standby")}`} left. ${remedy}`;
  const held = new Set(shards.filter((shard) => shard.servers.includes(name)).map((shard) => shard.name));
  if (held.size > 0) return `It holds copies of ${[...held].join(", ")}. Start it again.`;
  const spares = live.filter((each) => each.state === "spare").length;
  return `It was a spare, or has been replaced. ${spares === 0 ? "No spare is" : plural(spares, "spare")} left. ${remedy}`;
}
