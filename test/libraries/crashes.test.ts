/** An item that kills or blocks its process, with real workers that are started again as a supervisor would. */
import { beforeAll, expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { WORKER_HOME } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf } from "../client/records.ts";
import { ascending, range } from "./streams/grouping.ts";

const POISON = 3;
const HEALTHY = range(10).filter((n) => n !== POISON);
/** A healthy item takes longer than the poison needs to kill, so it finishes only if it runs without it. */
const PRELUDE = `
  import { writeSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import { connect } from "weftlog";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const tenant = client.tenant(process.argv[1]);
  const options = { leaseMs: 500, deadLetter: "dead" };
  const die = () => process.kill(process.pid, "SIGKILL");
  async function work(n) {
    if (n === ${POISON}) die();
    await sleep(20);
    writeSync(1, n + " ");
    return n;
  }`;

let server, client;
let tenants = 0;

beforeAll(async () => {
  server = await startServer();
  client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
});

async function newTenant(suffix = tenants++) {
  const tenant = client.tenant(`t${suffix}`);
  await tenant.create();
  return tenant;
}

function launch(tenant, script) {
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token };
  return new Child(process.execPath, ["--input-type=module", "--eval", PRELUDE + script, "--", tenant.name], {
    cwd: WORKER_HOME,
    env,
  });
}

/** Keeps one worker running until the work is done. Gives how many died, and the distinct items that they finished. */
async function supervise(tenant, script, isDone) {
  const workers = [launch(tenant, script)];
  const restartIfDead = () => {
    const last = workers.at(-1);
    if (last.running) return;
    expect([last.process.signalCode, last.stderr]).toEqual(["SIGKILL", ""]);
    workers.push(launch(tenant, script));
  };
  await until("the work to be done", () => (restartIfDead(), isDone()), 100_000, 50);
  workers.at(-1).destroy();
  await workers.at(-1).exited;
  const finished = workers.flatMap(({ stdout }) => stdout.match(/\d+/g) ?? []).map(Number);
  return { crashes: workers.length - 1, finished: ascending(new Set(finished)) };
}

async function isDrained(jobs) {
  const { ready, delayed, inFlight } = await jobs.depth();
  return ready + delayed + inFlight === 0;
}

async function filledBook(tenant) {
  await tenant.book("in").create();
  await tenant.book("in").append(range(10).map((n) => ({ key: `k${n}`, data: n })));
  return tenant.book("in");
}

const hasNoLag = (consumer) => () =>
  consumer.describe().then(
    ({ lag }) => lag === 0,
    () => false,
  );

test("of ten jobs in two tenants' queues, only the one that kills its worker becomes a dead letter", async () => {
  const [tenant, neighbour] = [await newTenant(), await newTenant("-neighbour")];
  const queues = [tenant, neighbour].map((each) => queue(each, "jobs", { visibilityMs: 500 }));
  await Promise.all(range(10).map((n) => queues[n < 7 ? 0 : 1].push(n)));
  const script = `
    import { queue } from "weftlog/queue";
    for (const each of [client.tenant("t-neighbour"), tenant]) queue(each, "jobs").work((n) => sleep(5).then(() => work(n)));`;
  const isDone = async () => (await isDrained(queues[0])) && isDrained(queues[1]);
  expect((await supervise(tenant, script, isDone)).finished).toEqual(HEALTHY);
  expect(await collect(queues[0].deadLetters())).toMatchObject([{ data: POISON, attempts: 5 }]);
  expect(await collect(queues[1].deadLetters())).toEqual([]);
});

test("a program that pops ten at once gets their last attempts one at a time, also if the codec kills", async () => {
  const tenant = await newTenant();
  const jobs = queue(tenant, "jobs", { visibilityMs: 500, maxAttempts: 3 });
  await Promise.all(range(10).map((n) => jobs.push(n)));
  const script = `
    import { queue } from "weftlog/queue";
    const decode = (bytes) => (bytes[0] === 48 + ${POISON} ? die() : bytes[0] - 48);
    const jobs = queue(tenant, "jobs", { codec: { encode() {}, decode } });
    for (let lane = 0; lane < 10; lane++) (async () => {
      for (let message; (message = await jobs.pop({ waitMs: Infinity })); await message.ack()) await work(message.data);
    })();`;
  expect((await supervise(tenant, script, () => isDrained(jobs))).finished).toEqual(HEALTHY);
  expect(await collect(jobs.deadLetters())).toMatchObject([{ data: POISON, attempts: 3 }]);
});

test.each([
  ["consumeBatch", "consumeBatch((records) => Promise.all(records.map(({ data }) => work(data))))"],
  ["deliveries", "deliveries().pipe(mergeMap(({ record, ack }) => work(record.data).then(ack)))"],
])("a record that kills a group's member in %s is a dead letter after three crashes", async (_, call) => {
  const tenant = await newTenant();
  const group = consumerGroup(await filledBook(tenant), "g");
  const script = `
    import { mergeMap } from "rxjs";
    import { consumerGroup } from "weftlog/streams";
    consumerGroup(tenant.book("in"), "g", options).${call}.subscribe();`;
  expect(await supervise(tenant, script, hasNoLag(group))).toEqual({ crashes: 3, finished: HEALTHY });
  expect(await collect(tenant.book("dead").read())).toMatchObject([
    { data: POISON, headers: { "weftlog-attempts": "3", "weftlog-error": expect.stringMatching(/^CrashError/) } },
  ]);
});

test("two records of one partition that kill a member in consume are both dead letters", async () => {
  const tenant = await newTenant();
  const group = consumerGroup(await filledBook(tenant), "g");
  const script = `
    import { consumerGroup } from "weftlog/streams";
    const group = consumerGroup(tenant.book("in"), "g", { ...options, partitions: 1 });
    group.consume(({ data }) => (data === ${POISON + 1} ? die() : work(data))).subscribe();`;
  const finished = HEALTHY.filter((n) => n !== POISON + 1);
  expect(await supervise(tenant, script, hasNoLag(group))).toEqual({ crashes: 5, finished });
  expect(await dataOf(tenant.book("dead").read())).toEqual([POISON, POISON + 1]);
});

test("a record that blocks a processor's workers is a dead letter, and the others count once", async () => {
  const tenant = await newTenant();
  const copies = processor(await filledBook(tenant), "p");
  const script = `
    import { processor } from "weftlog/streams";
    processor(tenant.book("in"), "p", options).run(({ data }, step) => {
      if (data === ${POISON}) writeSync(1, "blocked"), Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
      step.emit({ book: "out", data });
    }).subscribe();`;
  for (let attempt = 0; attempt < 3; attempt++) await launch(tenant, script).printed(/blocked/);
  launch(tenant, script);
  await until("no lag", hasNoLag(copies));
  expect(await dataOf(tenant.book("out").read())).toEqual(HEALTHY);
  expect(await dataOf(tenant.book("dead").read())).toEqual([POISON]);
});

test("a window that kills its worker is a dead letter with its value, and the others close once", async () => {
  const tenant = await newTenant();
  const book = await filledBook(tenant);
  await book.append({ key: "last", data: 100 });
  const script = `
    import { tumbling, windows } from "weftlog/streams";
    windows(tenant.book("in"), "w", { ...options, window: tumbling(50), eventTime: { of: ({ data }) => data, late: "drop" } })
      .aggregate({ initial: () => 0, add: (_, { data }) => data }, async ({ value }, step) => {
        step.emit({ book: "out", data: await work(value) });
      })
      .subscribe();`;
  await supervise(tenant, script, hasNoLag(processor(book, "w")));
  expect(await dataOf(tenant.book("out").read())).toEqual(HEALTHY);
  expect(await dataOf(tenant.book("dead").read())).toMatchObject([{ key: `k${POISON}`, value: POISON }]);
});

test("of ten invocations, only the one that kills its worker fails", async () => {
  const tenant = await newTenant();
  const app = functions(tenant, "app");
  await Promise.all(range(10).map((n) => app.start("f", n, { id: `${n}` })));
  const script = `
    import { functions } from "weftlog/functions";
    await functions(tenant, "app").serve({ f: (n, call) => call.step("s", () => work(n)) }, { leaseMs: 1000, maxCrashes: 3 });`;
  let outcomes;
  void Promise.all(range(10).map((n) => app.result(`${n}`).catch(({ name }) => name))).then((all) => (outcomes = all));
  await supervise(tenant, script, () => outcomes);
  expect(outcomes).toEqual(range(10).map((n) => (n === POISON ? "CrashError" : n)));
});

test("closing the client aborts a job that outlasts it, and the job goes back with its attempt", async () => {
  const tenant = await newTenant();
  const jobs = queue(tenant, "jobs");
  await jobs.push(1);
  const script = `
    import { queue } from "weftlog/queue";
    await new Promise((started) => queue(tenant, "jobs").work((_, { signal }) => (started(), sleep(12_000, 0, { signal }))));
    await client.close();`;
  const closing = launch(tenant, script);
  expect([(await closing.exited).code, closing.stderr]).toEqual([0, ""]);
  expect(await jobs.pop()).toMatchObject({ data: 1, attempt: 1 });
});
