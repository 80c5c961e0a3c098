import { beforeAll, expect, test } from "vitest";
import { connect, type Tenant } from "../../../packages/sdk/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { WORKER_HOME } from "../../../testbed/checkout.ts";
import { run } from "../../../testbed/child.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { type Server, startServer } from "../../../testbed/server.ts";
import { collect } from "../../client/records.ts";
import { underTurmoil } from "../../support/turmoil.ts";
import { range } from "../streams/grouping.ts";

const PRELUDE = `
  import { connect } from "weftlog";
  import { queue } from "weftlog/queue";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const acme = client.tenant("acme");`;

let server: Server;
let acme: Tenant;

beforeAll(async () => {
  server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  acme = client.tenant("acme");
  await acme.create();
});

function program(source: string, token = server.token) {
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: token };
  return run(process.execPath, ["--input-type=module", "--eval", PRELUDE + source], { cwd: WORKER_HOME, env });
}

test("a message that kills its worker every time ends in the dead letters, and its key goes on", async () => {
  const jobs = queue<string>(acme, "poisoned", { maxAttempts: 2 });
  await Promise.all([jobs.push("poison", { key: "k" }), jobs.push("next", { key: "k" })]);
  const source = `
    import { writeSync } from "node:fs";
    const message = await queue(acme, "poisoned").pop({ waitMs: Infinity, visibilityMs: 100 });
    writeSync(1, message.data + message.attempt);
    process.kill(process.pid, "SIGKILL");`;
  expect(await program(source)).toMatchObject({ stdout: "poison1", signal: "SIGKILL" });
  expect(await program(source)).toMatchObject({ stdout: "poison2", signal: "SIGKILL" });
  expect(await jobs.pop({ waitMs: Infinity })).toMatchObject({ data: "next", attempt: 1 });
  expect(await collect(jobs.deadLetters())).toMatchObject([{ data: "poison", attempts: 2 }]);
});

test("under a token with a prefix, closing the client finishes handlers and pushes, and the program ends", async () => {
  const { token } = await acme.tokens.create({ bookPrefix: "mail" });
  const source = `
    const jobs = queue(acme, "mail");
    await jobs.push(1);
    await new Promise((started) => jobs.work(() => new Promise((done) => { started(); acme.closing.onabort = done; })));
    void queue(acme, "mail").push(2, { delayMs: 3600000 });
    await client.close();`;
  expect(await program(source, token)).toMatchObject({ code: 0, stderr: "" });
  expect(await queue(acme, "mail").depth()).toEqual({ ready: 0, delayed: 1, inFlight: 0, dead: 0 });
});

test("under turmoil every message is acknowledged or dead-lettered, in its key's order", async () => {
  const [ROUNDS, EACH, KEYS] = [3, 150, 30];
  const jobs = queue<number>(acme, "work", { maxAttempts: 4, visibilityMs: 400, partitions: 4 });
  const seen = acme.book<number>("seen");
  await Promise.all([seen.create(), jobs.depth()]);
  // The condition stands for a handler's own guard against an attempt that wakes long after it was replaced.
  const script = `${PRELUDE}
    const seen = acme.book("seen");
    queue(acme, "work").work(async (n, { key, attempt }) => {
      if (n % 50 === 0 || (n % 7 === 0 && attempt === 1)) throw new Error("refused");
      await seen.append({ data: n, tags: ["n" + n], key }, { unless: [{ tag: "n" + n, after: 0 }] }).catch((error) => {
        if (error.code !== "condition_failed") throw error;
      });
    }, { concurrency: 4, backoffMs: 1 });`;
  await underTurmoil({
    server,
    script,
    workers: 2,
    rounds: ROUNDS,
    beforeRound: (round) => Promise.all(range(EACH, round * EACH).map((n) => jobs.push(n, { key: `k${n % KEYS}` }))),
    progress: async () => (await seen.count()).count,
    isDone: () => jobs.depth().then(({ ready, delayed, inFlight }) => ready + delayed + inFlight === 0),
  });
  const dead = new Set((await collect(jobs.deadLetters())).map(({ data }) => data));
  const done = (await collect(seen.read())).map(({ data }) => data).filter((n) => !dead.has(n));
  const alive = range(ROUNDS * EACH).filter((n) => !dead.has(n));
  const byKey = (numbers: number[]) => range(KEYS).map((key) => numbers.filter((n) => n % KEYS === key));
  expect(byKey(done)).toEqual(byKey(alive));
  expect(alive.filter((n) => n % 50 === 0)).toEqual([]);
  expect(dead.size).toBeLessThan(EACH);
});
