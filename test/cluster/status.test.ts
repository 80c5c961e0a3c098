/** What an operator is told when something is wrong. */
import { jetstreamManager } from "@nats-io/jetstream";
import { expect, test } from "vitest";
import { Cluster, startCluster } from "../../testbed/cluster.ts";
import { startNats } from "../../testbed/nats.ts";
import { until } from "../../testbed/until.ts";
import { all } from "../access/clients.ts";
import { cliOf, words } from "../cli/user.ts";
import { makeBook } from "../forgetting/disk.ts";
import { operator } from "../nats/peer.ts";

const FULL = "JetStream's storage is full";

test("a full JetStream is named in the log, `/readyz` and `status`, and appends resume once it has room", async () => {
  const cluster = new Cluster(await startNats({ storeLimit: "1MB" }), { policy: "replace", copies: 1 });
  const [orderer, , gateway] = [
    await cluster.add("orderer"),
    await cluster.add("storage"),
    await cluster.add("gateway"),
  ];
  await cluster.ready();
  const book = await makeBook(await cluster.connect(), "acme", "orders");
  const manager = await jetstreamManager(await operator(cluster.nats.urls));
  await manager.streams.add({ name: "filler", subjects: ["filler"] });
  const fill = (bytes) => manager.jetstream().publish("filler", new Uint8Array(bytes));
  for (let bytes = 65_536; bytes >= 1;) await fill(bytes).catch(() => (bytes /= 4));

  const appending = book.append({ data: "held up" });
  await until("the reason", async () => (await gateway.readiness()).text.includes(FULL));
  expect(orderer.events("appends are stopped")).toMatchObject([{ reason: expect.stringContaining(FULL) }]);
  const printed = await cliOf({ url: gateway.url, token: cluster.token }).ok(["status"]);
  expect(printed).toContain(`Log main takes no appends: the metalog takes no entries: ${FULL}`);

  await orderer.restart();
  await until("the reason why none leads", async () =>
    /no orderer leads.*is full/.test((await gateway.readiness()).text),
  );

  await manager.streams.delete("filler");
  await appending;
  await cluster.until("the trouble to end", ({ logs }) => logs[0].leader && !logs[0].trouble);
});

test("a killed gateway is listed as down until it is removed, and one that is stopped leaves the list", async () => {
  const cluster = await startCluster({ policy: "replace", copies: 1, gateways: 3 });
  const client = await cluster.connect();
  await client.logs.add("eu");
  const [first, killed, stopped] = cluster.all("gateway");
  const untilListed = (wanted) =>
    cluster.until(wanted, ({ servers }) => {
      const gateways = servers.filter(({ role }) => role === "gateway");
      return (
        gateways
          .map(({ name, state }) => `${name} ${state}`)
          .sort()
          .join(", ") === wanted
      );
    });
  await untilListed("gateway-1 up, gateway-2 up, gateway-3 up");
  await Promise.all([killed.kill(), stopped.stop()]);
  await untilListed("gateway-1 up, gateway-2 down");

  await expect(client.servers.remove(first.name)).rejects.toMatchObject({ code: "invalid" });
  const cli = cliOf({ url: first.url, token: cluster.token });
  expect(await cli.ok(words("server remove gateway-2"))).toContain("Removed");
  await untilListed("gateway-1 up");
  await expect(client.servers.remove(killed.name)).rejects.toMatchObject({ code: "not_found" });
  // The new log has an event too, but only if it had heard from the gateway.
  const removals = (await all(client.audit())).filter(({ action }) => action === "server.remove");
  expect(removals.filter(({ details }) => details.log === "main")).toMatchObject([
    { actor: { id: "admin" }, target: "gateway-2" },
  ]);
});

test("a gateway that NATS no longer lets in says so in `/readyz`", async () => {
  const nats = await startNats();
  const gateway = await new Cluster(nats, {}).add("gateway");
  await until("it to connect", () => gateway.events("started").length > 0);
  nats.configure({ config: "authorization { token: another }" });
  await nats.restart(0);
  await until("the reason", async () => (await gateway.readiness()).text.includes("NATS refused the credentials"));
});
