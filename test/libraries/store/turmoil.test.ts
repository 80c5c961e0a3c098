import { expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startServer } from "../../../testbed/server.ts";
import { underTurmoil } from "../../support/turmoil.ts";

const ACCOUNTS = ["0", "1", "2", "3", "4", "5"];
const LANES = ["0", "1", "2"];

/**
 * Accounts come in pairs, and one may be overdrawn while its pair is not. The payer's partner is read and not written,
 * so write skew would overdraw a pair.
 */
const WORKER = `
  import { setTimeout as sleep } from "node:timers/promises";
  import { connect } from "weftlog";
  import { store } from "weftlog/store";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN, retryMs: Infinity });
  const bank = store(client.tenant("bank"), "accounts");
  async function transfer(tx, lane) {
    const [goal, done] = await tx.getMany(["goal", "done" + lane]);
    if (done >= goal) return undefined;
    const from = (done + lane) % 6;
    const to = (from + 2 + (done % 3)) % 6;
    const [own, partner, payee] = [await tx.get(\`\${from}\`), await tx.get(\`\${from ^ 1}\`), await tx.get(\`\${to}\`)];
    if (own + partner < 0) throw new Error("a pair is overdrawn");
    const amount = Math.ceil((own + partner) * 0.7);
    tx.set(\`\${from}\`, own - amount);
    tx.set(\`\${to}\`, payee + amount);
    tx.set("done" + lane, done + 1);
    tx.append({ book: "transfers", data: { from, to, amount } });
    return done;
  }
  async function work(lane) {
    for (;;) {
      const done = await bank.transaction((tx) => transfer(tx, lane));
      if (done === undefined) await sleep(20);
      else if (done % 5 === 0) await bank.compact();
    }
  }
  for (const lane of [0, 1, 2]) void work(lane);
`;

test("with workers killed and frozen, transfers conserve the total and never overdraw a pair", async () => {
  const server = await startServer();
  const admin = await connect({ url: server.url, token: server.token, retryMs: Infinity });
  defer(() => admin.close());
  const tenant = admin.tenant("bank");
  await tenant.create();
  await tenant.book("transfers").create();
  const bank = store<number>(tenant, "accounts");
  const counters = LANES.map((lane) => `done${lane}`);
  await Promise.all([
    ...ACCOUNTS.map((key) => bank.set(key, 100)),
    ...[...counters, "goal"].map((key) => bank.set(key, 0)),
  ]);
  const sumOf = async (keys) => (await bank.getMany(keys)).reduce((sum, value) => sum + value);
  let goal = 0;

  await underTurmoil({
    server,
    script: WORKER,
    rounds: 3,
    beforeRound: () => bank.set("goal", (goal += 8)),
    async progress() {
      expect(await sumOf(ACCOUNTS)).toBe(600);
      return sumOf(counters);
    },
    isDone: async () => (await sumOf(counters)) === goal * LANES.length,
  });

  const balances = ACCOUNTS.map(() => 100);
  let transfers = 0;
  for await (const { data } of tenant.book("transfers").read()) {
    balances[data.from] -= data.amount;
    balances[data.to] += data.amount;
    expect(balances[data.from] + balances[data.from ^ 1]).toBeGreaterThanOrEqual(0);
    transfers++;
  }
  expect(transfers).toBe(goal * LANES.length);
  expect(await bank.getMany(ACCOUNTS)).toEqual(balances);
});

test("a tenant's token for the store's name is enough, and one that only reads sees the writes", async () => {
  const server = await startServer();
  const admin = await connect({ url: server.url, token: server.token });
  defer(() => admin.close());
  await admin.tenant("acme").create({ retention: { seconds: 60 } });
  const clients = [];
  async function storeUnder(settings) {
    const { token } = await admin.tenant("acme").tokens.create({ bookPrefix: "accounts", ...settings });
    const client = await connect({ url: server.url, token });
    defer(() => client.close());
    clients.push(client);
    return store(client.tenant("acme"), "accounts");
  }
  const [writer, reader] = [await storeUnder({}), await storeUnder({ scopes: ["read"] })];
  expect(await reader.get("a")).toBeUndefined();
  await writer.transaction(async (tx) => tx.set("a", ((await tx.get("a")) ?? 0) - 5));
  await writer.compact();
  expect(await reader.get("a")).toBe(-5);
  await expect(reader.set("a", 1)).rejects.toMatchObject({ code: "forbidden" });
  const lastWrites = [writer.set("b", 1), store(writer.tenant, "accounts").set("c", 2)];
  await clients[0].close();
  await Promise.all(lastWrites);
  expect(await reader.getMany(["b", "c"])).toEqual([1, 2]);
  expect((await admin.tenant("acme").book("accounts/$store").get()).retention).toEqual({});
});
