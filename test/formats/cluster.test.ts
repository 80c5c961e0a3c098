import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startNats } from "../../testbed/nats.ts";
import { until } from "../../testbed/until.ts";
import { collect } from "../client/records.ts";
import { filesWith } from "../forgetting/disk.ts";
import { startSampleCluster } from "./cluster-shape.ts";
import { loadStreams } from "./metalog-streams.ts";
import { contentsOf, expectedIn, FORMATS, unpackSample } from "./sample.ts";

test.each(FORMATS)("a cluster of format %i opens whole, and goes on", async (format) => {
  const sample = unpackSample(format, "cluster");
  const { tokens, usage, tenants, contents } = expectedIn(sample);
  const streams = JSON.parse(readFileSync(join(sample, "streams.json"), "utf8"));
  expect(streams.map(({ first }) => first > 1)).toEqual([true, true]);
  const nats = await startNats();
  await loadStreams(nats, streams);
  // One gateway goes on from its index, and the other from the checkpoints.
  rmSync(join(sample, "gateway-2"), { recursive: true });
  const cluster = await startSampleCluster(nats, sample);

  for (const url of cluster.urls) {
    const client = await cluster.connect({ url });
    expect(await collect(client.tenants())).toMatchObject(tenants);
    expect(await contentsOf(client)).toMatchObject(contents);
    for (const { name } of tenants) expect(await client.tenant(name).usage()).toMatchObject(usage[name]);
    for (const { tenant, valid, ended } of tokens) {
      for (const { token, scopes, bookPrefix } of valid) {
        const holder = await cluster.connect({ url, token });
        expect(await holder.tenant(tenant).access()).toEqual({ scopes, bookPrefix });
      }
      for (const { token } of ended) {
        await expect(cluster.connect({ url, token })).rejects.toMatchObject({ code: "unauthenticated" });
      }
    }
  }
  expect(cluster.member("gateway-1").events("index loaded from a checkpoint")).toHaveLength(0);
  expect(cluster.member("gateway-2").events("index loaded from a checkpoint")).toHaveLength(2);

  const client = await cluster.connect();
  await expect(client.tenant("acme").book("third").create()).rejects.toMatchObject({ code: "quota_exceeded" });
  for (const tenant of ["acme", "initech"]) {
    const orders = client.tenant(tenant).book("orders");
    const once = (await collect(orders.read())).filter(({ data }) => data === "once");
    for (const [index, { seq }] of once.entries()) {
      expect((await orders.append({ data: "once" }, { idempotencyKey: `orders-${index + 1}` })).last).toBe(seq);
    }
    expect((await orders.append({ data: "new" })).last).toBeGreaterThan(once[1].seq);
  }

  // The years since the sample was made count as a leap of the clock, which holds retention back until now.
  await client.confirmClock();
  const globex = client.tenant("globex");
  await until("retention to empty the book", async () => (await globex.book("orders").count()).count === 0);
  expect((await globex.book("ledger").count()).count).toBe(8);

  const traces = () => cluster.members.flatMap(({ data }) => filesWith(data, "sales"));
  expect(traces()).not.toEqual([]);
  await client.tenant("initech").delete();
  await client.reclaim();
  expect(traces()).toEqual([]);
  await cluster.repaired();
});
