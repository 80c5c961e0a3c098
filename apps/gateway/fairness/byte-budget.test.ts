import fc from "fast-check";
import { expect, test } from "vitest";
import { ByteBudget, BudgetChain } from "./byte-budget.ts";

const MIB = 1024 * 1024;
const never = new AbortController().signal;
const settled = () => new Promise(setImmediate);

test("a key that has used up its own part waits, and others do not", async () => {
  const budget = new ByteBudget(8 * MIB, 2 * MIB);
  const order: string[] = [];
  new BudgetChain(budget, "noisy").take(2 * MIB);
  for (const key of ["noisy", "quiet"])
    void Promise.resolve(new BudgetChain(budget, key).reserve(MIB, never)).then(() => order.push(key));
  await settled();
  expect(order).toEqual(["quiet"]);
  new BudgetChain(budget, "noisy").give(MIB);
  await settled();
  expect(order).toEqual(["quiet", "noisy"]);
});

test("while others hold the total, a key that holds little has room, until they hold twice as much", () => {
  const budget = new ByteBudget(4 * MIB, 4 * MIB);
  for (const key of ["a", "b"]) new BudgetChain(budget, key).take(2 * MIB);
  expect([new BudgetChain(budget, "a").hasRoom, new BudgetChain(budget, "quiet").hasRoom]).toEqual([false, true]);
  new BudgetChain(budget, "c").take(4 * MIB);
  expect(new BudgetChain(budget, "quiet").hasRoom).toBe(false);
});

test("whatever is asked and aborted, the limits hold, every other asker is served, and all comes back", async () => {
  const ask = fc.record({
    tenant: fc.nat(7),
    token: fc.nat(1),
    mib: fc.integer({ min: 1, max: 3 }),
    aborts: fc.boolean(),
  });
  const property = fc.asyncProperty(fc.array(ask, { maxLength: 60, size: "max" }), async (asks) => {
    const [tokens, tenants] = [new ByteBudget(Infinity, 2 * MIB), new ByteBudget(8 * MIB, 3 * MIB)];
    const outcomes = asks.map(async ({ tenant, token, mib, aborts }) => {
      const share = new BudgetChain(tokens, `${tenant}.${token}`, new BudgetChain(tenants, `${tenant}`));
      const controller = new AbortController();
      if (aborts) setImmediate(() => controller.abort());
      await share.reserve(mib * MIB, controller.signal);
      expect(tenants.heldBytes).toBeLessThan((2 * 8 + 3) * MIB);
      await settled();
      share.give(mib * MIB);
    });
    for (const [at, outcome] of (await Promise.allSettled(outcomes)).entries()) {
      if (outcome.status === "rejected") expect([asks[at].aborts, outcome.reason.code]).toEqual([true, "unavailable"]);
    }
    expect([tokens.heldBytes, tenants.heldBytes]).toEqual([0, 0]);
  });
  await fc.assert(property, { seed: 16, numRuns: 200 });
});
