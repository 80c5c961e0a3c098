import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../../../packages/sdk/index.ts";
import { startServer } from "../../../testbed/server.ts";
import { until } from "../../../testbed/until.ts";
import { collect, dataOf, range } from "../../client/records.ts";
import * as programs from "../programs.ts";

const { AGES_MS, caughtUp, HOUR_MS } = programs;
const never = () => new Promise(() => {});

async function fill(tenant, name, records) {
  await tenant.book(name).create();
  await tenant.book(name).append(records);
}

const marked = (tenant, book, tag) => tenant.book(book).readPrev({ tag });

/** Each leaves a library's work unfinished in a tenant of its own, and gives what the tests need to know. */
const BEGINNINGS = {
  async group(tenant) {
    await fill(
      tenant,
      "orders",
      range(12).map((n) => ({ key: `customer:${n % 6}`, data: n })),
    );
    // 2 never ends, and 8 waits behind it for their key.
    const group = programs.billing(tenant);
    await group.create();
    group.consume(({ data }) => (data === 2 ? never() : undefined)).subscribe();
    const { last } = await tenant.book("orders").tail();
    await until("all but two records to be committed", async () => {
      const marks = (await dataOf(tenant.book("orders/$group/billing").read())).flatMap(({ marks }) => marks ?? []);
      const places = new Map(marks.map(([partition, through, note]) => [partition, note ?? { through, pending: [] }]));
      const done = [...places.values()].filter(({ through }) => through >= last);
      return done.length === 2 && done.flatMap(({ pending }) => pending).length === 2;
    });
  },

  async processor(tenant) {
    const { handle, running } = programs.totals(tenant);
    const pay = (keys, data) =>
      fill(
        tenant,
        "payments",
        range(keys).map((n) => ({ key: `account:${n}`, data })),
      );
    await pay(40, 1);
    const worker = running.subscribe();
    for (const partition of [0, 1]) {
      const state = `payments/$processor/totals/$state/${partition}`;
      await until("a snapshot", () => marked(tenant, state, "snapshot").catch(programs.ifMissing));
    }
    await pay(4, 10);
    await caughtUp(handle);
    worker.unsubscribe();
    await handle.close();
    await pay(2, 100);
  },

  async eventTime(tenant) {
    await fill(tenant, "fuel", [{ key: "van", data: { at: 145, litres: 40 } }]);
    await fill(tenant, "trips", [
      { key: "van", data: { at: 10, km: 1 } },
      { key: "van", data: { at: 130, km: 2 } },
      { key: "bus", data: { at: 140, km: 4 } },
    ]);
    await Promise.all(programs.startEventTime(tenant).map(caughtUp));
  },

  async queue(tenant) {
    const mail = programs.mail(tenant);
    const take = async (data, options) => {
      await mail.push(data, options);
      return mail.pop({ waitMs: 10_000 });
    };
    await (await take("dead")).nack({ reason: "no mailbox" });
    await (await mail.pop({ waitMs: 10_000 })).nack({ reason: "still no mailbox" });
    await take("in flight", { key: "ada" });
    await mail.push("behind its key", { key: "ada" });
    await mail.push("delayed", { delayMs: HOUR_MS });
    await Promise.all(range(100).map(() => mail.push("done")));
    for (let n = 0; n < 100; n++) await (await mail.pop({ waitMs: 10_000 })).ack();
    await until("a snapshot", () => marked(tenant, "mail/$queue", "base"));
    await (await take("nacked")).nack({ delayMs: HOUR_MS });
    await mail.push("ready");
    assert.deepEqual(await mail.depth(), { ready: 2, delayed: 2, inFlight: 1, dead: 1 });
  },

  async store(tenant) {
    const stock = programs.stock(tenant);
    for (const n of range(5)) for (const key of ["tea", "milk", "gone"]) await stock.set(key, { n });
    await stock.delete("gone");
    await stock.set("copied", "old");
    await stock.compact();
    assert.ok((await marked(tenant, "stock/$store", "copied")).headers.version);
    await stock.transaction(async (tx) => {
      tx.set("tea", { n: (await tx.get("tea")).n + 1 });
      tx.delete("milk");
    });
  },

  async functions(tenant) {
    const app = programs.app(tenant);
    const keys = {};
    await programs.stock(tenant).set("tea", 5);
    await programs.serveApp(tenant, (name, key) => {
      keys[name] = key;
      return name === "pay" || name === "holder count" ? never() : "then";
    });
    await app.invoke("sleeper", 1, { id: "succeeded" });
    await assert.rejects(app.invoke("failer", null, { id: "failed" }));
    await app.start("sleeper", HOUR_MS, { id: "due" });
    await app.start("sleeper", AGES_MS, { id: "asleep" });
    await app.start("order", "tea", { id: "parent" });
    await app.start("locker", null, { id: "holder" });
    await until("two steps to be under way", () => keys.pay && keys["holder count"]);
    await app.start("locker", null, { id: "waiter" });
    await until("the sleepers and the parent to be suspended", async () => {
      const journals = await collect(tenant.book("app/$functions").read());
      const suspended = journals.filter(({ data }) => data.type === "suspend").map(({ data }) => data.id);
      return ["due", "asleep", "parent"].every((id) => suspended.includes(id));
    });
    return keys;
  },

  async streams(_tenant, server) {
    async function send(...request) {
      const response = await programs.streamRequest(server, ...request);
      assert.ok(response.ok, await response.text());
      return response.headers.get("stream-next-offset");
    }
    await send("PUT", "produced");
    const offset = await send("POST", "produced", programs.asProducer(1, 0), ["a", "b"]);
    await send("POST", "produced", { ...programs.asProducer(1, 1), "stream-seq": "5" }, "c");
    await send("PUT", "closed", {}, "first");
    await send("POST", "closed", { "stream-closed": "true" }, "last");
    await send("PUT", "lasting", { "stream-ttl": AGES_MS / 1000 }, "kept");
    await send("PUT", "unused", { "stream-ttl": 3600 }, "lost");
    await send("PUT", "dated", { "stream-expires-at": new Date(Date.now() + HOUR_MS).toISOString() }, "lost");
    return { offset };
  },
};

/** The server stops under the running workers, so none hands over or releases what it holds. */
export async function makeLibraries(folder: string) {
  const env = { WEFTLOG_ADMIN_TOKEN: "the-admin-token-of-a-sample" };
  const server = await startServer({ data: join(folder, "data"), env });
  const client = await connect({ url: server.url, token: server.token, retryMs: Infinity });
  const expected = {};
  for (const [name, begin] of Object.entries(BEGINNINGS)) {
    await client.tenant(name).create();
    expected[name] = await begin(client.tenant(name), server);
  }
  await server.stop();
  writeFileSync(join(folder, "expected.json"), JSON.stringify(expected));
}
