import { describe, expect, test } from "vitest";
import { POLICIES } from "../../packages/wire/status.ts";
import { until } from "../../testbed/until.ts";
import { request } from "../faults/orders.ts";
import { Load, loadedCluster, watchedCluster } from "./load.ts";

const SHORT = { detectMs: 600, absenceMs: 1200 };

const activeShard = ({ shards }) => shards.find(({ state }) => state === "active");
const serverNamed = ({ servers }, name) => servers.find((server) => server.name === name);
const storageBut = (cluster, kept) => cluster.all("storage").filter((server) => server !== kept);

/** The active shard, one of its servers, and the spare if there is one. */
async function survey(cluster) {
  const status = await cluster.until("a shard", (each) => activeShard(each) && each);
  const shard = activeShard(status);
  const [name] = shard.servers;
  const spare = cluster.all("storage").find((server) => !shard.servers.includes(server.name));
  return { shard, victim: cluster.member(name), victimId: serverNamed(status, name).id, spare };
}

/** A server is forgotten only once it has no seat and holds nothing. */
async function replaced(cluster, id) {
  await cluster.until("the server to be forgotten", ({ servers }) => {
    return servers.length > 0 && servers.every((server) => server.id !== id);
  });
  await cluster.repaired();
}

describe.each(POLICIES)("under %s", (policy) => {
  const copies = policy === "mask" ? 3 : 2;

  async function expectPolicyFollowed(cluster, { name }) {
    const shards = await cluster.until("shards", (status) => status.shards.length > 0 && status.shards);
    if (policy !== "finalize") return expect(shards).toMatchObject([{ name, state: "active", copies }]);
    const successor = expect.any(String);
    expect(shards.find((shard) => shard.name === name)).toMatchObject({ state: "finalized", successor });
    expect(shards.filter(({ state }) => state === "active")).toMatchObject([{ policy, copies }]);
  }

  test.each(["kill", "freeze"])("a spare gets all that a server held: %s", async (fault) => {
    const { cluster, load } = await loadedCluster({ ...SHORT, policy, storage: copies + 1 });
    const { shard, victim, victimId, spare } = await survey(cluster);
    await victim[fault]();
    await load.progress();
    await replaced(cluster, victimId);
    await expectPolicyFollowed(cluster, shard);
    await load.finishAndVerify();
    await cluster.repaired();
    await load.verifyWithout(storageBut(cluster, spare));
  });

  test("a server that comes back with an empty disk is filled again", async () => {
    const { cluster, load } = await loadedCluster({ ...SHORT, policy });
    const { shard, victim, victimId } = await survey(cluster);
    await victim.wipe();
    await victim.restart();
    await load.progress();
    await replaced(cluster, victimId);
    await expectPolicyFollowed(cluster, shard);
    await load.finishAndVerify();
    await cluster.repaired();
    await load.verifyWithout(storageBut(cluster, victim));
  });
});

test("under mask a server that was away for a short time catches up", async () => {
  const { cluster, load } = await loadedCluster({ absenceMs: 600_000 });
  const { victim } = await survey(cluster);
  await victim.kill();
  await load.progress();
  await cluster.until("a missing copy", (status) => activeShard(status)?.liveCopies === 2);
  await victim.restart();
  await cluster.repaired();
  await load.finishAndVerify();
  await cluster.repaired();
  await load.verifyWithout(storageBut(cluster, victim));
});

test("a server that was cut off and replaced returns as a spare, and can take a seat again", async () => {
  const { cluster, load } = await loadedCluster({ ...SHORT, policy: "replace", storage: 3, proxied: true });
  const { victim, victimId, spare } = await survey(cluster);
  victim.isolate();
  await replaced(cluster, victimId);
  victim.rejoin();
  const spareId = await cluster.until("the server to return", (status) => {
    return serverNamed(status, victim.name) && serverNamed(status, spare.name)?.id;
  });
  await spare.kill();
  await replaced(cluster, spareId);
  await load.finishAndVerify();
  await cluster.repaired();
  await load.verifyWithout(storageBut(cluster, victim));
});

test("with too few servers appends are `unavailable` and the gateway is not ready, until they return", async () => {
  const { cluster, load } = await loadedCluster({ policy: "replace" });
  const [gateway] = cluster.all("gateway");
  const { victim } = await survey(cluster);
  const post = (book) =>
    request({ url: gateway.url, token: cluster.token }, "POST", `/v1/tenants/${book}/records`, {
      records: [{ data: "over HTTP" }],
    });
  const other = (await cluster.connect()).tenant("other");
  await other.create();
  await other.book("book").create();

  await victim.kill();
  await until("/readyz to give the reason", async () => {
    const { status, text } = await gateway.readiness();
    return status === 503 && text.includes("no shard has enough live storage servers");
  });
  expect(await post("other/books/book")).toMatchObject({ status: 503, body: { code: "unavailable" } });
  expect(activeShard(await cluster.status())).toMatchObject({ copies: 2, liveCopies: 1 });

  await victim.restart();
  await gateway.ready();
  await load.finishAndVerify();
  expect(await other.book("book").tail({ linearizable: true })).toMatchObject({ last: 0 });
  expect(await post("other/books/book")).toMatchObject({ status: 200 });
});

test("a shard's servers sit in different zones, also after one is replaced", async () => {
  const cluster = await watchedCluster({ policy: "replace", storage: 0, absenceMs: 600_000 });
  for (const name of ["a1", "a2", "b1", "b2"]) await cluster.add("storage", { name, args: ["--zone", name[0]] });
  await cluster.ready();
  const load = await Load.start(cluster);
  const zonesOf = ({ servers }) => servers.map((name) => name[0]).sort();
  const { shard } = await survey(cluster);
  expect(zonesOf(shard)).toEqual(["a", "b"]);

  const lost = shard.servers.find((name) => name.startsWith("b"));
  await cluster.member(lost).kill();
  await cluster.until("a new server", (status) => activeShard(status)?.servers.includes(lost) === false);
  expect(zonesOf((await survey(cluster)).shard)).toEqual(["a", "b"]);
  await load.finishAndVerify();
});

test("a server is drained for good, but only if another can take its place", async () => {
  const { cluster, load } = await loadedCluster({ policy: "replace" });
  const client = await cluster.connect();
  const { victim } = await survey(cluster);
  await expect(client.servers.drain(victim.name)).rejects.toMatchObject({ code: "invalid" });

  const heir = await cluster.add("storage");
  await cluster.ready();
  await client.servers.drain(victim.name);
  await cluster.until("the drain to end", (status) => serverNamed(status, victim.name)?.state === "drained");
  await victim.wipe();
  await load.finishAndVerify();
  await cluster.repaired();
  await load.verifyWithout(storageBut(cluster, heir));
});
