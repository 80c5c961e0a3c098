import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startServer } from "../../../testbed/server.ts";
import { underTurmoil } from "../../support/turmoil.ts";

/** Each step notes in the book `ran` that its body began, and `mend` fails until the book `mended` names the order. */
const WORKER = `
  import { connect } from "weftlog";
  import { functions } from "weftlog/functions";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const shop = client.tenant("shop");
  const step = (call, name, body) =>
    call.step(name, async ({ key }) => {
      const { position } = await shop.book("ran").tail();
      await new Promise((resolve) => setTimeout(resolve, 20 * Math.random()));
      await shop.book("ran").append({ data: { key, position } });
      return body?.();
    });
  await functions(shop, "orders").serve({
    pack: (_, call) => step(call, "pack"),
    async order(_, call) {
      try {
        await step(call, "reserve");
        const [approval] = await Promise.all([call.waitFor("approve"), call.invoke("pack")]);
        await step(call, "mend", async () => {
          if (!(await shop.book("mended").readPrev({ tag: call.id, linearizable: true }))) throw new Error("broken");
        });
        await call.append({ tags: [call.id], data: "shipped" });
        return approval;
      } catch (error) {
        if (error.name === "CancelledError") await call.append({ tags: [call.id], data: "undone" });
        throw error;
      }
    },
  }, { leaseMs: 500, concurrency: 8, maxCrashes: 1000, retry: { attempts: 1 } });
`;

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const DELAY = fc.nat(250);
const PLAN = fc.record({
  signals: fc.tuple(DELAY, DELAY),
  cancel: fc.option(DELAY, { freq: 2 }),
  isBroken: fc.boolean(),
});

test(`cancels, signals and retries race with completion and with killed workers (SEED=${SEED})`, async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const shop = client.tenant("shop");
  await shop.create();
  await Promise.all(["ran", "mended"].map((name) => shop.book(name).create()));
  const app = functions(shop, "orders");
  const orders = new Map();
  let ended = 0;

  const unlessTooLate = (request) => request.catch((error) => expect(error.code).toBe("condition_failed"));
  async function operate(id, { signals, cancel, isBroken }) {
    const mend = () => shop.book("mended").append({ tags: [id], data: 0 });
    if (!isBroken) await mend();
    await app.start("order", null, { id });
    const requests = signals.map((ms, n) => sleep(ms).then(() => unlessTooLate(app.signal(id, "approve", n))));
    if (cancel !== null) requests.push(sleep(cancel).then(() => app.cancel(id)));
    while ((await app.status(id, { waitMs: 600_000 })).state === "failed") {
      await mend();
      await Promise.all([unlessTooLate(app.retry(id)), unlessTooLate(app.retry(id)), cancel % 2 && app.cancel(id)]);
    }
    await Promise.all(requests);
  }
  await underTurmoil({
    server,
    script: WORKER,
    workers: 2,
    rounds: 3,
    seed: SEED,
    async beforeRound(round) {
      for (const [n, plan] of fc.sample(PLAN, { seed: SEED + round, numRuns: 20 }).entries()) {
        const operated = operate(`${round}-${n}`, plan).finally(() => ended++);
        orders.set(`${round}-${n}`, { plan, outcome: Promise.allSettled([operated]) });
      }
    },
    progress: async () => (await shop.book("ran").count()).count,
    isDone: async () => ended === orders.size && (await app.page({ state: "pending" })).invocations.length === 0,
  });

  const read = async (book, tag) => (await shop.book(book).page({ tag, limit: 10_000 })).records;
  const journals = await read("orders/$functions");
  for (const [id, { plan, outcome }] of orders) {
    expect(await outcome).toEqual([{ status: "fulfilled", value: undefined }]);
    const { state, result } = await app.status(id);
    const own = journals.filter(({ data }) => data.id === id).map(({ data }) => data);
    const types = own.map(({ type }) => type);
    expect(types.filter((type) => type === "end" || type === "retry").join(), id).toMatch(/^(end,retry,)*end$/);
    const effects = (await read("orders", id)).map(({ data }) => data);
    if (state === "succeeded")
      expect([effects, result], id).toEqual([["shipped"], own.find(({ type }) => type === "signal").value]);
    else expect([state, effects], id).toEqual(["cancelled", types.includes("interrupt") ? ["undone"] : []]);
    if (plan.cancel === null) expect(state, id).toBe("succeeded");
  }

  // A body may be under way twice after a lease has run out, but none begins once its worker could see the result.
  const finished = new Map(
    journals
      .filter(({ data }) => data.type === "result" && !data.error)
      .map(({ data, seq }) => [`${data.run}-${data.n}`, seq]),
  );
  const takeovers = journals.filter(({ data }) => data.type === "resume" && data.crashed).map(({ data }) => data.run);
  const runs = (await read("ran")).map(({ data }) => data).filter(({ key }) => finished.has(key));
  expect(runs.length).toBeGreaterThan(orders.size / 2);
  const late = runs.filter(({ key, position }) => position > finished.get(key));
  // A frozen worker wakes inside a body that it had begun, so each takeover excuses one.
  for (const { key } of late)
    expect(takeovers.splice(takeovers.indexOf(key.split("-")[0]) >>> 0, 1), key).toHaveLength(1);
});
