import { expect, onTestFinished, test, vi } from "vitest";
import { MULTI_TENANT_MS } from "../../../packages/primitives/multi-tenant-mode.ts";
import { Scheduler } from "./event-loop-scheduler.ts";

/** On a clock that only tasks move, and only after an await, as a task's real work does. */
function gateway() {
  const clock = { ms: 0 };
  const scheduler = new Scheduler(true, () => clock.ms);
  const order: string[] = [];
  const work = async (tenant: string, weight: number, ms: number) => {
    await scheduler.take(tenant, weight);
    await Promise.resolve();
    clock.ms += ms;
    order.push(tenant);
  };
  return { clock, scheduler, order, work };
}

test("a tenant waits only while another is active, and never with fairness off", async () => {
  const { clock, scheduler } = gateway();
  expect(scheduler.take("a")).toBeUndefined();
  await expect(scheduler.take("b")).resolves.toBeUndefined();
  await new Promise(setImmediate);
  clock.ms += MULTI_TENANT_MS;
  expect(scheduler.take("b")).toBeUndefined();
  const unfair = new Scheduler(false);
  expect([unfair.take("a"), unfair.take("b")]).toEqual([undefined, undefined]);
});

test("time is shared by weight, whatever the size of the tasks", async () => {
  const { order, work } = gateway();
  await work("first", 1, 0);
  await Promise.all(Array.from({ length: 200 }, () => [work("gold", 3, 1), work("plain", 1, 2)]).flat());
  expect(order.slice(1, 141).filter((tenant) => tenant === "gold")).toHaveLength(120);
});

test("the loop turns between a backlog's tasks, and a newcomer goes next", async () => {
  const { order, work } = gateway();
  await work("quiet", 1, 0);
  const backlog = Array.from({ length: 50 }, () => work("noisy", 1, 1));
  await new Promise(setImmediate);
  const before = order.length;
  await Promise.all([work("quiet", 1, 0), ...backlog]);
  expect(before).toBeLessThan(5);
  expect(order[before]).toBe("quiet");
});

test("after a long task its tenant rests, and others go on meanwhile", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const { order, work } = gateway();
  await work("quiet", 1, 0);
  const [first, second] = [work("noisy", 1, 50), work("noisy", 1, 50)];
  await first;
  for (let step = 0; step < 3; step++) await work("quiet", 1, 1);
  vi.runAllTimers();
  await second;
  expect(order).toEqual(["quiet", "noisy", "quiet", "quiet", "quiet", "noisy"]);
});

test("a thousand light tenants never queue, and one that has used its slice does until its queue is empty", async () => {
  const { clock, scheduler } = gateway();
  const small = (tenant: string, ms: number) => {
    const turn = scheduler.take(tenant, 1, true);
    if (turn === undefined) clock.ms += ms;
    return turn;
  };
  expect(Array.from({ length: 1000 }, (_, n) => small(`light-${n}`, 0.01)).filter(Boolean)).toEqual([]);
  const turns = Array.from({ length: 10 }, () => small("heavy", 0.1));
  expect(turns.findIndex(Boolean)).toBe(3);
  expect(turns.slice(3).every(Boolean)).toBe(true);
  expect([scheduler.hasQueued("heavy"), small("light-1", 0.01)]).toEqual([true, undefined]);
  await turns.at(-1);
  await new Promise(setImmediate);
  expect([scheduler.hasQueued("heavy"), small("heavy", 0.1)]).toEqual([false, undefined]);
});
