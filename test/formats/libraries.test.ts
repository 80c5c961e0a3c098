/** Carries the work that `makers/libraries.ts` left unfinished to its end. */
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { clientOf } from "../forgetting/disk.ts";
import * as programs from "./programs.ts";
import { expectedIn, FORMATS, unpackSample } from "./sample.ts";

const { caughtUp } = programs;

describe.each(FORMATS)("the libraries' work in format %i", (format) => {
  let server, expected;
  beforeAll(async () => {
    const sample = unpackSample(format, "libraries");
    expected = expectedIn(sample);
    server = await startServer({ data: join(sample, "data") });
  });
  const tenantOf = async (name) => (await clientOf(server)).tenant(name);

  test("a group handles its pending records, and none that were done", async () => {
    const tenant = await tenantOf("group");
    const [group, handled] = [programs.billing(tenant), []];
    await tenant.book("orders").append({ key: "customer:2", data: 12 });
    group.consume(({ data }) => handled.push(data)).subscribe();
    await caughtUp(group);
    expect(handled).toEqual([2, 8, 12]);
  });

  test("a processor goes on from its snapshots and the changes after them", async () => {
    const tenant = await tenantOf("processor");
    const { handle, running } = programs.totals(tenant);
    await tenant.book("payments").append(range(40).map((n) => ({ key: `account:${n}`, data: 1000 })));
    running.subscribe();
    await caughtUp(handle);
    const outputs = await collect(tenant.book("totals").read());
    const totalsOf = (n) => outputs.filter(({ key }) => key === `account:${n}`).map(({ data }) => data);
    expect(range(40).map(totalsOf)).toEqual(
      range(40).map((n) => (n < 2 ? [1, 11, 111, 1111] : n < 4 ? [1, 11, 1011] : [1, 1001])),
    );
  });

  test("open windows, timers and joins take more records and close, once each", async () => {
    const tenant = await tenantOf("eventTime");
    await tenant.book("trips").append([
      { key: "van", data: { at: 160, km: 8 } },
      { key: "van", data: { at: 20, km: 16 } },
    ]);
    await tenant.book("fuel").append({ key: "bus", data: { at: 150, litres: 70 } });
    await tenant.book("trips").append({ key: "last", data: { at: 1000, km: 0 } });
    await Promise.all(programs.startEventTime(tenant).map(caughtUp));
    const outputs = async (book) =>
      (await dataOf(tenant.book(book).read())).map((data): string => data.join(" ")).sort();
    expect(await outputs("tumbling")).toEqual(["bus 100 200 4", "van 0 100 1", "van 100 200 10"]);
    expect(await outputs("sliding")).toEqual([
      "bus 0 200 4",
      "bus 100 300 4",
      "van -100 100 1",
      "van 0 200 11",
      "van 100 300 10",
    ]);
    expect(await outputs("sessions")).toEqual(["bus 140 190 4", "van 10 60 1", "van 130 210 10"]);
    expect(await outputs("timers")).toEqual(["bus 200", "van 220", "van 70"]);
    expect(await outputs("pairs")).toEqual(["2 40", "4 70", "8 40"]);
    expect(await outputs("lookups")).toEqual(["0 0", "1 40", "16 40", "2 40", "4 0", "8 40"]);
    expect(await dataOf(tenant.book("late").read())).toEqual(range(5).map(() => ({ at: 20, km: 16 })));
  });

  test("a queue delivers what was ready, delayed and in flight, and keeps its dead letter", async () => {
    const mail = programs.mail(await tenantOf("queue"));
    expect(await collect(mail.deadLetters())).toMatchObject([
      { data: "dead", attempts: 2, reason: "still no mailbox" },
    ]);
    expect(await mail.redrive()).toBe(1);
    const attempts = new Map();
    while (attempts.size < 6) {
      const message = await mail.pop({ waitMs: Infinity });
      attempts.set(message.data, message.attempt);
      expect(await message.ack()).toBe(true);
    }
    expect(Object.fromEntries(attempts)).toEqual({
      dead: 1,
      "in flight": 2,
      "behind its key": 1,
      delayed: 1,
      nacked: 2,
      ready: 1,
    });
    expect([...attempts.keys()].filter((data) => /flight|key/.test(data))).toEqual(["in flight", "behind its key"]);
    expect(await mail.depth()).toEqual({ ready: 0, delayed: 0, inFlight: 0, dead: 0 });
  });

  test("a compacted store has its values, commits, and compacts again", async () => {
    const stock = programs.stock(await tenantOf("store"));
    const keys = ["copied", "tea", "milk", "gone"];
    expect(await stock.getMany(keys)).toEqual(["old", { n: 5 }, undefined, undefined]);
    await stock.transaction(async (tx) => tx.set("milk", await tx.get("copied")));
    await stock.compact();
    expect(await stock.getMany(keys)).toEqual(["old", { n: 5 }, "old", undefined]);
    expect(await collect(stock.keys())).toEqual(["copied", "milk", "tea"]);
  });

  test("functions wake, repeat only the steps that were under way, and pass on an expired lock", async () => {
    const tenant = await tenantOf("functions");
    const [app, keys] = [programs.app(tenant), {}];
    const listed = async (state) => (await collect(app.list({ state }))).map(({ id }) => id);
    expect(await listed("pending")).toEqual(expect.arrayContaining(["due", "asleep", "parent", "holder", "waiter"]));
    expect((await app.status("asleep")).waitingFor).toMatchObject([{ kind: "sleep" }]);
    expect(await app.history("succeeded")).toMatchObject([{ result: "then" }, { kind: "sleep" }, { result: "then" }]);
    await programs.serveApp(tenant, (name, key) => {
      keys[name] = key;
      return "now";
    });
    expect(await app.result("succeeded")).toEqual(["then", "then"]);
    await expect(app.result("failed")).rejects.toThrow("declined");
    const { finishedAt } = await app.status("failed");
    await app.retry("failed");
    await expect(app.result("failed")).rejects.toThrow("declined");
    expect((await app.status("failed")).finishedAt).not.toBe(finishedAt);
    expect(await app.result("due")).toEqual(["then", "now"]);
    expect(await app.result("parent")).toEqual([4, "declined", [400, "now"]]);
    const [holder, waiter] = [await app.result("holder"), await app.result("waiter")];
    expect([holder, waiter]).toMatchObject([
      { hasExpired: true, counted: "now" },
      { hasExpired: false, counted: "now" },
    ]);
    expect(waiter.token).toBeGreaterThan(holder.token);
    expect(keys).toEqual({
      pay: expected.functions.pay,
      "holder count": expected.functions["holder count"],
      "waiter count": expect.any(String),
      "due after": expect.any(String),
    });
    expect(await app.start("sleeper", programs.AGES_MS, { id: "asleep" })).toMatchObject({ created: false });
    expect(await app.status("asleep")).toMatchObject({ state: "pending" });
    expect(await programs.stock(tenant).get("tea")).toBe(4);
    expect(await dataOf(tenant.book("app").read())).toEqual(["sold tea"]);
  });

  test("Durable Streams keep their offsets, producers, ends and expiry", async () => {
    const send = (...request) => programs.streamRequest(server, ...request);
    const status = async (...request) => (await send(...request)).status;
    expect(await status("POST", "produced", programs.asProducer(1, 1), "c")).toBe(204);
    expect(await status("POST", "produced", programs.asProducer(0, 0), "fenced")).toBe(403);
    expect(await status("POST", "produced", { "stream-seq": "4" }, "behind")).toBe(409);
    expect(await status("POST", "produced", programs.asProducer(1, 2), "d")).toBe(200);
    expect(await (await send("GET", `produced?offset=${expected.streams.offset}`)).json()).toEqual(["c", "d"]);

    const closed = await send("GET", "closed?offset=-1");
    expect([closed.headers.get("stream-closed"), await closed.json()]).toEqual(["true", ["first", "last"]]);
    expect(await status("POST", "closed", {}, "more")).toBe(409);
    expect(await (await send("GET", "lasting?offset=-1")).json()).toEqual(["kept"]);
    expect([await status("HEAD", "unused"), await status("HEAD", "dated")]).toEqual([404, 404]);

    // The years since the sample was made count as a leap of the clock, which holds deletions back until now.
    const client = await clientOf(server);
    await client.confirmClock();
    const names = async () => (await collect(client.tenant("streams").books())).map(({ name }) => name);
    await until("the expired streams to be deleted", async () => (await names()).length === 3);
    expect(await names()).toEqual(["closed", "lasting", "produced"]);
  });
});
