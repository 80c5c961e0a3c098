import { beforeAll, beforeEach, expect, test } from "vitest";
import { connect, type Tenant } from "../../../packages/sdk/index.ts";
import { type Call, functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { WORKER_HOME } from "../../../testbed/checkout.ts";
import { Child } from "../../../testbed/child.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { type Server, startServer } from "../../../testbed/server.ts";
import { until } from "../../../testbed/until.ts";
import { underTurmoil } from "../../support/turmoil.ts";
import { ascending, range } from "../streams/grouping.ts";

const PREAMBLE = `
  import { connect } from "weftlog";
  import { functions } from "weftlog/functions";
  import { queue } from "weftlog/queue";
  import { store } from "weftlog/store";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const tenant = client.tenant(process.argv[1]);
  const app = functions(tenant, "app");
`;

let server: Server;
let tenant: Tenant;
let tenants = 0;

beforeAll(async () => void (server = await startServer()));

beforeEach(async () => {
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
});

function launch(script: string, token = server.token) {
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: token };
  const args = ["--input-type=module", "--eval", PREAMBLE + script, "--", tenant.name];
  return new Child(process.execPath, args, { cwd: WORKER_HOME, env });
}

/** Freezes itself in its first step. It prints what that step gave, and a line when it has given the invocation up. */
const ZOMBIE = `
  await app.serve({ async f(_, call) {
    call.signal.addEventListener("abort", () => console.log("gave up"));
    const who = await call.step("who", () => (console.log("freezing"), process.kill(process.pid, "SIGSTOP"), "zombie"));
    console.log("saw", who);
    await call.append({ data: who });
  } }, { leaseMs: 200 });
`;

test.each([
  ["goes on with the winner's result", 3600],
  ["repeats nothing after the invocation is trimmed", 1],
])("a frozen worker that wakes %s", async (_, keepSeconds) => {
  const app = functions(tenant, "app", { keepSeconds });
  const zombie = launch(ZOMBIE);
  await app.start("f", null, { id: "a" });
  await zombie.printed(/freezing/);
  const result = app.result("a");
  await app.serve({ f: async (_input, call) => call.append({ data: await call.step("who", () => "heir") }) });
  await result;
  const isTrimmed = keepSeconds === 1;
  if (isTrimmed) await until("the trim", async () => (await app.status("a")) === undefined);
  zombie.process.kill("SIGCONT");
  await zombie.printed(/gave up/);
  expect(zombie.stdout.match(/saw \w+/g)).toEqual(isTrimmed ? null : ["saw heir"]);
  expect((await tenant.book("app").page()).records.map(({ data }) => data)).toEqual(["heir"]);
});

test("an invocation that kills every worker fails in the end", async () => {
  const app = functions(tenant, "app");
  const script = `await app.serve({ f: () => process.kill(process.pid, "SIGKILL") }, { leaseMs: 1000, maxCrashes: 2 });`;
  await app.start("f", null, { id: "a" });
  for (const _ of range(2)) expect(await launch(script).exited).toMatchObject({ signal: "SIGKILL" });
  launch(script);
  await expect(app.result("a")).rejects.toMatchObject({ name: "CrashError", code: "too_many_crashes" });
});

test("under a token with a prefix, a closing client hands over at once and its program exits", async () => {
  const { token } = await tenant.tokens.create({ bookPrefix: "app" });
  const closer = launch(
    `const stall = ({ signal }) => new Promise((_, reject) => (signal.onabort = reject, client.close()));
     await app.serve({ f: (_, call) => call.step("s", stall) }, { leaseMs: 3_600_000 });
     await app.invoke("f", null, { id: "a" }).catch((error) => console.log(error.message));`,
    token,
  );
  expect(await closer.exited).toMatchObject({ code: 0 });
  expect(closer.output()).toMatch(/closed/);
  const app = functions(tenant, "app");
  const readBook = async (_: unknown, call: Call) => (await call.book.readPrev())?.data;
  await app.serve({ f: (_, call) => call.step("s", () => "heir"), readBook });
  expect(await app.result("a")).toBe("heir");
  await tenant.book("app").append({ data: "written before" });
  expect(await app.invoke("readBook")).toBe("written before");
});

test("a worker that may not manage serves what exists, and goes on when a trim is due", async () => {
  const { token } = await tenant.tokens.create({ scopes: ["read", "append"] });
  const client = await connect({ url: server.url, token });
  defer(() => client.close());
  const app = functions(client.tenant(tenant.name), "app", { keepSeconds: 1 });
  await (await functions(tenant, "app").serve({ f: () => 0 })).close();
  await expect(app.serve({ unknown: () => 0 })).rejects.toMatchObject({ code: "forbidden" });
  await app.serve({ f: (input) => input });
  expect(await app.invoke("f", 1)).toBe(1);
  const book = tenant.book<{ through: number }>("app/$functions");
  await until("a sweep", async () => Boolean((await book.readPrev({ tag: "sweep" }))?.data.through));
  expect([await app.invoke("f", 2), await app.invoke("f", 3)]).toEqual([2, 3]);
});

test("under turmoil each effect happens once", async () => {
  const app = functions(tenant, "app");
  const script = `${PREAMBLE}
    const counts = store(tenant, "counts");
    const jobs = queue(tenant, "jobs");
    const add = (call, key) => call.transaction(counts, async (tx) => tx.set(key, ((await tx.get(key)) ?? 0) + 1));
    await app.serve({
      async parent(n, call) {
        const drawn = await call.step("draw", () => Math.random());
        await Promise.all([add(call, "parent" + n), call.push(jobs, n), call.invoke("child", n), call.sleep(20)]);
        await call.append({ data: { n, drawn } });
        return drawn;
      },
      child: (n, call) => add(call, "child" + n),
    }, { leaseMs: 400, concurrency: 8, maxCrashes: 1000 });`;
  const results: Promise<number>[] = [];
  let done = 0;
  await underTurmoil({
    server,
    script,
    args: [tenant.name],
    workers: 2,
    rounds: 3,
    async beforeRound() {
      for (const n of range(25, results.length)) results.push(app.invoke<number>("parent", n).finally(() => done++));
    },
    progress: async () => done,
    isDone: async () => done === results.length,
  });
  const drawn = await Promise.all(results);
  const all = range(drawn.length);
  const { records: notes } = await tenant.book<{ n: number }>("app").page();
  expect(notes.map(({ data }) => data).sort((a, b) => a.n - b.n)).toEqual(all.map((n) => ({ n, drawn: drawn[n] })));
  const keys = all.flatMap((n) => [`parent${n}`, `child${n}`]);
  expect(await store(tenant, "counts").getMany(keys)).toEqual(keys.map(() => 1));
  const jobs = queue<number>(tenant, "jobs");
  expect(await jobs.depth()).toMatchObject({ ready: all.length });
  const popped = await Promise.all(all.map(() => jobs.pop({ waitMs: 60_000 })));
  expect(ascending(popped.map((message) => message!.data))).toEqual(all);
});
