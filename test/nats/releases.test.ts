/** Processes of two releases on one NATS. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pack } from "msgpackr";
import { expect, test } from "vitest";
import { FORMAT } from "../../packages/log/entry.ts";
import { BUS_VERSION } from "../../packages/log/messages.ts";
import { defer } from "../../testbed/cleanup.ts";
import { Cluster } from "../../testbed/cluster.ts";
import { startNats } from "../../testbed/nats.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { operator } from "./peer.ts";

/** Sends a leader's heartbeats, and returns the way to stop. */
async function leadAs(busVersion, { nats }) {
  const connection = await operator(nats.urls);
  const heartbeat = pack([busVersion, { type: "orderer-heartbeat", from: "other", name: "other", position: 0 }]);
  const timer = setInterval(() => connection.publish("weftlog.control.whole.0.all", heartbeat), 20);
  defer(() => clearInterval(timer));
  return () => clearInterval(timer);
}

const formatOf = (data) => JSON.parse(readFileSync(join(data, "weftlog.json"), "utf8")).format;

test("a role that joins a cluster of another release is refused, and its directory keeps its format till then", async () => {
  const cluster = new Cluster(await startNats(), {});
  const stopLeading = await leadAs(BUS_VERSION - 1, cluster);
  const members = [];
  for (const kind of ["gateway", "storage", "orderer"]) {
    const data = scratchDir();
    writeFileSync(join(data, "weftlog.json"), JSON.stringify({ format: FORMAT - 1, kind, id: "0123456789abcdef" }));
    members.push(await cluster.add(kind, { data }));
  }
  for (const member of members) {
    expect((await member.child.exited).code).toBe(1);
    expect(member.output()).toContain(`a release with bus version ${BUS_VERSION - 1}, and this one has ${BUS_VERSION}`);
    expect(formatOf(member.data)).toBe(FORMAT - 1);
  }

  stopLeading();
  for (const member of members) await member.restart();
  await until("the directories to be marked", () => members.every(({ data }) => formatOf(data) === FORMAT));
  const [gateway] = members;
  await until("a leader", async () => /no shard yet/.test((await gateway.readiness()).text));

  await leadAs(BUS_VERSION + 1, cluster);
  await until("a report", () => gateway.events("a process of another release is ignored").length > 0);
  expect(members.map(({ isUp }) => isUp)).toEqual([true, true, true]);
});
