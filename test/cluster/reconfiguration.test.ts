import { expect, test } from "vitest";
import { defer } from "../../testbed/cleanup.ts";
import { collect, range } from "../client/records.ts";
import { request } from "../faults/orders.ts";
import { loadedCluster, STEADY_RECORDS_PER_SECOND } from "./load.ts";

const shardNamed = ({ shards }, name) => shards.find((shard) => shard.name === name);
const aggregatorsOf = ({ servers }) => servers.filter(({ state }) => state === "aggregator");

/** Appends over HTTP and never retries, since the SDK's retries would hide a failure. Returns the way to finish. */
async function startPlainWriter(cluster, client) {
  const book = client.tenant("plain").book("book");
  await client.tenant("plain").create();
  await book.create();
  const gateway = { url: cluster.urls[0], token: cluster.token };
  const replies = [];
  const stop = new AbortController();
  defer(() => stop.abort());
  async function write() {
    while (!stop.signal.aborted) {
      const records = [{ data: replies.length }];
      replies.push(await request(gateway, "POST", "/v1/tenants/plain/books/book/records", { records }));
    }
  }
  const writing = write();
  return async () => {
    stop.abort();
    await writing;
    expect(replies.filter(({ status }) => status !== 200)).toEqual([]);
    const stored = await collect(book.read({ linearizable: true }));
    expect(stored).toMatchObject(replies.map(({ body }, data) => ({ seq: body.last, data })));
  };
}

test("adding shards, and finalizing them with a grace period or at once, fails no append", async () => {
  const { cluster, load } = await loadedCluster({ storage: 4, gateways: 2 });
  const client = await cluster.connect();
  const finishPlainWriter = await startPlainWriter(cluster, client);
  let old = "s1";
  for (const [shard, graceSeconds] of [
    ["second", 600],
    ["third", 0],
    ["fourth", 0.05],
  ]) {
    expect(await client.shards.add({ shard })).toMatchObject({ name: shard, state: "active", created: true });
    await cluster.until("records on the new shard", (status) => shardNamed(status, shard)?.records > 0);
    const answer = await client.shards.finalize(old, { graceSeconds });
    expect(answer).toMatchObject({ state: graceSeconds > 0 ? "finalizing" : "finalized", successor: shard });
    const finalized = (status) => shardNamed(status, old)?.state === "finalized" && shardNamed(status, old);
    const { records } = await cluster.until("the writers to leave", finalized);
    await load.progress();
    expect(await cluster.until("the shard", finalized)).toMatchObject({ records });
    old = shard;
  }
  await finishPlainWriter();
  await expect(client.shards.finalize(old)).rejects.toMatchObject({ code: "invalid" });
  await load.finishAndVerify();
});

test("reports climb two levels of aggregators, and the loss of one stops nothing", async () => {
  const args = { orderer: ["--fan-in", "2"] };
  const { cluster, load } = await loadedCluster({ policy: "replace", orderers: 4, detectMs: 4000, args });
  const client = await cluster.connect();
  const shards = range(4).map((number) => `more-${number}`);
  for (const shard of shards) await client.shards.add({ shard });
  const book = client.tenant("probe").book("book");
  await client.tenant("probe").create();
  await book.create();
  const wholeTree = (status) => aggregatorsOf(status).length === 3 && aggregatorsOf(status);
  const before = await cluster.until("three aggregators", wholeTree);
  const leader = await cluster.leader();
  const lower = before.find(({ parent }) => parent !== leader.name);
  expect(before.find(({ name }) => name === lower.parent)).toMatchObject({ parent: leader.name });

  // Each of these is a report of its own. Heartbeats alone would give the aggregators next to nothing to pass on.
  load.recordsPerSecond = 0;
  const earlier = await cluster.until("three aggregators", wholeTree);
  for (const data of range(120)) await book.append({ data }, { shard: shards[data % shards.length] });
  const gain = ({ name, relayed }) => relayed - earlier.find((each) => each.name === name).relayed;
  await cluster.until("the reports to be counted", (status) => {
    const top = aggregatorsOf(status).filter(({ parent }) => parent === leader.name);
    return top.reduce((sum, each) => sum + gain(each), 0) >= 90;
  });
  load.recordsPerSecond = STEADY_RECORDS_PER_SECOND;
  await cluster.until(
    "every aggregator to relay",
    (status) => wholeTree(status) && aggregatorsOf(status).every((each) => gain(each) >= 20),
  );

  await cluster.member(lower.parent).kill();
  await load.progress();
  await cluster.until("a smaller tree", (status) => {
    return aggregatorsOf(status).length === 2 && aggregatorsOf(status).every(({ parent }) => parent !== lower.parent);
  });
  await load.finishAndVerify();
});

test("a load that rises and falls gives one automatic add and one finalize, each with its reason", async () => {
  const args = { orderer: ["--auto-high", "1000", "--auto-low", "500", "--auto-sustain-ms", "1000"] };
  const { cluster, load } = await loadedCluster({ policy: "replace", copies: 1, storage: 3, detectMs: 5000, args });
  const leader = await cluster.leader();
  const holdForTwoSustains = () => load.progress(2 * load.recordsPerSecond);

  load.recordsPerSecond = 1500;
  await cluster.until("a second shard", ({ shards }) => shards.length > 1);
  await holdForTwoSustains();
  expect((await cluster.status()).shards).toMatchObject([{ state: "active" }, { state: "active" }]);

  load.recordsPerSecond = STEADY_RECORDS_PER_SECOND;
  await cluster.until("it to be finalized", ({ shards }) => shards[1]?.state === "finalized");
  await holdForTwoSustains();
  await load.finishAndVerify();

  const { shards } = await cluster.status();
  expect(shards).toMatchObject([{ state: "active" }, { state: "finalized" }]);
  expect(shards[1].records).toBeGreaterThan(0);
  const why = { shard: shards[1].name, recordsPerSecond: expect.any(Number), forMs: 1000 };
  expect(leader.events("shard is added for load")).toMatchObject([{ ...why, above: 1000 }]);
  expect(leader.events("shard is finalized as idle")).toMatchObject([{ ...why, below: 500 }]);
});
