import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startNats } from "../../../testbed/nats.ts";
import { collect } from "../../client/records.ts";
import { makeBook } from "../../forgetting/disk.ts";
import { startSampleCluster } from "../cluster-shape.ts";
import { saveStreams } from "../metalog-streams.ts";
import { contentsOf } from "../sample.ts";

const TENANTS = {
  acme: { log: "main", weight: 3, quota: { books: 2 } },
  globex: { log: "eu", retention: { seconds: 86_400 }, quota: { storedBytes: 100_000, tags: 50 } },
  initech: { log: "eu", quota: { appendRecordsPerSecond: 5000 } },
  idle: { log: "main" },
};

/** Two logs, each with entries after its checkpoints, and tenants with quotas, retention and tokens. */
export async function makeCluster(folder: string) {
  const nats = await startNats();
  const cluster = await startSampleCluster(nats, folder);
  const client = await cluster.connect();
  await client.logs.add("eu");
  await client.updateDefaults({ quota: { books: 100 } });
  for (const [name, settings] of Object.entries(TENANTS)) await client.tenant(name).create(settings);
  const books = [
    await makeBook(client, "acme", "orders", { placement: { by: "key" } }),
    await makeBook(client, "globex", "orders"),
    await makeBook(client, "globex", "ledger", { retention: { bytes: 1_000_000 } }),
    await makeBook(client, "initech", "orders", { metadata: { owner: "sales" } }),
  ];
  await makeBook(client, "acme", "empty", { retention: {} });
  const tokens = [];
  async function work(round: number) {
    for (const book of books) {
      for (let n = 0; n < 3; n++) await book.append({ data: { round, n }, key: `customer:${n}`, tags: [`order:${n}`] });
      await book.append({ data: "once" }, { idempotencyKey: `${book.name}-${round}` });
    }
    for (const tenant of ["acme", "globex"]) {
      const create = (settings) => client.tenant(tenant).tokens.create({ scopes: ["read"], ...settings });
      const revoked = await create({});
      await client.tenant(tenant).tokens.delete(revoked.id);
      const expired = await create({ expiresAt: new Date(Date.now() + 3_600_000).toISOString() });
      const valid = [await create({ bookPrefix: "orders" }), await create({ expiresAt: "2999-01-01T00:00:00Z" })];
      tokens.push({ tenant, valid, ended: [revoked, expired] });
    }
  }

  await work(1);
  for (const log of ["main", "eu"]) {
    await client.tenant(`erased-${log}`).create({ log });
    await (await makeBook(client, `erased-${log}`, "book")).append({ data: "erased" });
    await client.tenant(`erased-${log}`).delete();
  }
  await books[0].trim({ through: (await books[0].readNext()).seq });
  await client.reclaim();
  await work(2);
  await books[3].trim({ through: (await books[3].tail()).last, tag: "order:1" });

  const usage = {};
  for (const name of Object.keys(TENANTS)) {
    const { quota, appendedRecords, appendedBytes, storedBytes, books, tags } = await client.tenant(name).usage();
    usage[name] = { quota, appendedRecords, appendedBytes, storedBytes, books, tags };
  }
  const expected = { tokens, usage, tenants: await collect(client.tenants()), contents: await contentsOf(client) };
  writeFileSync(join(folder, "expected.json"), JSON.stringify(expected));
  await client.close();
  for (const role of ["gateway", "orderer", "storage"]) await Promise.all(cluster.all(role).map((each) => each.stop()));
  writeFileSync(join(folder, "streams.json"), JSON.stringify(await saveStreams(nats)));
}
