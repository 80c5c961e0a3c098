import { readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Cluster } from "../../testbed/cluster.ts";
import { natsFlags, startNats } from "../../testbed/nats.ts";
import { startS3, startS3Gate } from "../../testbed/s3.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, range } from "../client/records.ts";
import { backedUp } from "../forgetting/backups.ts";
import { ask, clientOf, filesWith, flipWhere, logFiles, makeBook, NO_SERVER } from "../forgetting/disk.ts";
import { Load, watchedCluster } from "./load.ts";

const TWO_COPIES = { policy: "replace", absenceMs: 2000 } as const;
const at = (cluster) => ({ url: cluster.urls[0], token: cluster.token });

test("under load, reclaim erases a tenant from every process, one that was down too, and empty disks start from checkpoints", async () => {
  const cluster = await watchedCluster({ gateways: 2, orderers: 2, absenceMs: 60_000 });
  const client = await cluster.connect();
  const doomed = await makeBook(client, "doomed", "SECRET book", { retention: { seconds: 9000 } });
  const load = await Load.start(cluster);
  for (const n of range(10)) await doomed.append({ data: "SECRET data", tags: [`SECRET ${n}`] });
  await client.reclaim();
  await cluster.repaired();
  const absent = cluster.member("storage-3");
  await absent.kill();
  await client.tenant("doomed").delete();
  expect(await client.reclaim()).toEqual({ absent: ["storage-3"] });
  const holding = () =>
    cluster.members.filter(({ data }) => filesWith(data, "SECRET").length > 0).map(({ name }) => name);
  expect(holding()).toEqual(["storage-3"]);
  await absent.restart();
  await until("the returned server to erase", () => holding().length === 0);
  for (const member of [...cluster.all("orderer"), cluster.member("gateway-2")]) {
    await member.wipe();
    await member.restart();
    await load.progress();
  }
  await cluster.ready();
  await load.finishAndVerify();
  expect(cluster.member("gateway-2").events("index loaded from a checkpoint")).toHaveLength(1);
  expect(cluster.member("orderer-1").events("leapt to a checkpoint's entry").length).toBeGreaterThan(0);
});

test("a replica's flipped bit, and its truncated or missing file, are repaired unasked", async () => {
  const cluster = await watchedCluster({ absenceMs: 60_000 });
  const book = await makeBook(await cluster.connect(), "acme", "book");
  for (const n of range(20)) await book.append({ data: `record ${n}. ${"x".repeat(5000)}` });
  const records = await collect(book.read());
  const harms = [
    (path) => flipWhere([path], "record 7."),
    (path) => truncateSync(path, readFileSync(path).length / 2),
    (path) => rmSync(path),
  ];
  for (const [index, member] of cluster.all("storage").entries()) {
    await cluster.repaired();
    await member.stop();
    for (const path of logFiles(member.data)) harms[index]!(path);
    await member.restart();
    await until(`${member.name} to have every record`, () =>
      records.every(({ data }) => filesWith(join(member.data, "log"), data).length > 0),
    );
  }
  const cold = await cluster.add("gateway");
  await cold.ready();
  expect(await collect((await cluster.connect({ url: cold.url })).tenant("acme").read())).toEqual(records);
});

test("a single process's backup becomes a cluster with full copies, and a cluster's a single process", async () => {
  const single = await startServer();
  const small = await clientOf(single);
  const book = await makeBook(small, "acme", "book");
  await book.append(range(500).map((data) => ({ data })));
  await small.reclaim();
  const [outbound, inbound, seed] = [scratchDir(), scratchDir(), scratchDir()];
  await ask(single, "backup", outbound);
  const cluster = new Cluster(await startNats(), TWO_COPIES);
  await ask(NO_SERVER, "restore", outbound, "--data", seed, ...natsFlags(cluster.nats), "--policy", "replace");
  const first = await cluster.add("storage", { data: seed });
  for (const role of ["orderer", "storage", "gateway"] as const) await cluster.add(role);
  await cluster.ready();
  await cluster.repaired();
  const grown = (await cluster.connect()).tenant("acme").book("book");
  await grown.append({ data: "in the cluster" });
  await first.kill();
  const records = await collect(grown.read());
  expect(records.slice(0, -1)).toEqual(await collect(book.read()));
  await ask(at(cluster), "backup", inbound);
  const data = scratchDir();
  await ask(NO_SERVER, "restore", inbound, "--data", data);
  const back = await clientOf(await startServer({ data }));
  await back.tenant("acme").book("book").append({ data: "alone again" });
  expect((await collect(back.tenant("acme").read())).slice(0, -1)).toEqual(records);
  const again = ask(NO_SERVER, "restore", outbound, "--data", scratchDir(), ...natsFlags(cluster.nats));
  await expect(again).rejects.toThrow(/already has another metalog/);
});

test("lost JetStream streams are rebuilt from an orderer's copy, and a tenant moves between their logs", async () => {
  const old = await watchedCluster(TWO_COPIES);
  const client = await old.connect();
  const book = await makeBook(client, "acme", "book");
  await client.logs.add("second");
  await book.append(range(50).map((data) => ({ data })));
  await client.reclaim();
  await book.append({ data: "after the checkpoints" });
  const file = join(scratchDir(), "acme.jsonl");
  await ask(at(old), "tenant", "export", "acme", file);
  await ask(at(old), "tenant", "import", file, "--name", "moved", "--log", "second");
  const records = await collect(book.read());
  await client.close();
  for (const role of ["gateway", "storage", "orderer"] as const)
    for (const member of old.all(role)) await member.stop();
  const cluster = new Cluster(await startNats(), TWO_COPIES);
  await ask(NO_SERVER, "rebuild-metalog", "--data", old.member("orderer-1").data, ...natsFlags(cluster.nats));
  for (const { role, name, data } of old.members) await cluster.add(role, { name, data });
  await cluster.ready();
  const again = await cluster.connect();
  for (const tenant of [again.tenant("acme"), again.tenant("moved")]) {
    expect(await collect(tenant.read())).toEqual(records);
    await tenant.book("book").append({ data: "more" });
  }
});

test("when the gateway that backs up dies another goes on, and the backup restores a moved tenant, with its tokens suspended", async () => {
  const s3 = await startS3("s3rver");
  const location = s3.newLocation();
  const args = { gateway: ["--backup-to", location, "--erase-within", "12s"] };
  const old = await watchedCluster({ ...TWO_COPIES, args, env: (await startS3Gate(s3)).env });
  const first = await old.connect();
  await first.logs.add("second");
  await first.tenant("acme").create({ log: "main" });
  const book = await makeBook(first, "acme", "book");
  await book.append({ data: 1 });
  const tokens = [await book.tenant.tokens.create(), await first.tokens.create({})];
  await backedUp(first);
  const standby = await old.add("gateway");
  await standby.ready();
  await old.member("gateway-1").kill();
  const client = await old.connect({ url: standby.url });
  await client.tenant("acme").move({ log: "second" });
  await client.tenant("acme").book("book").append({ data: 2 });
  await backedUp(client);
  const records = await collect(client.tenant("acme").read());
  await standby.stop();
  await Promise.all(old.members.map((member) => member.wipe()));
  const [cluster, data] = [new Cluster(await startNats(), TWO_COPIES), scratchDir()];
  await ask(NO_SERVER, "restore", location, "--data", data, ...natsFlags(cluster.nats), "--policy", "replace");
  await cluster.add("storage", { data });
  for (const role of ["orderer", "storage", "gateway"] as const) await cluster.add(role);
  await cluster.ready();
  const admin = await cluster.connect();
  const tenant = admin.tenant("acme");
  expect([(await tenant.get()).log, await collect(tenant.read())]).toEqual(["second", records]);
  // A log that is younger than the restore revives no token.
  await admin.logs.add("third");
  await tenant.move({ log: "third" });
  const use = async ({ token }) => (await cluster.connect({ token })).tenant("acme").book("book").get();
  for (const token of tokens) await expect(use(token)).rejects.toThrow("suspended");
  await admin.tokens.resume();
  await Promise.all(tokens.map(use));
  await tenant.book("book").append({ data: 3 });
  expect(await collect(tenant.read({ after: records[0].seq }))).toMatchObject([{ data: 2 }, { data: 3 }]);
});
