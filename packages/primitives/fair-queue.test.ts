import fc from "fast-check";
import { expect, test } from "vitest";
import { FairQueue } from "./fair-queue.ts";

interface Item {
  key: number;
  number: number;
  cost: number;
}

const key = fc.integer({ min: 0, max: 5 });
const step = fc.oneof(
  {
    weight: 5,
    arbitrary: fc.record({ push: key, cost: fc.nat(1000), weight: fc.constantFrom(1e-300, 1, 3, 2 ** 53) }),
  },
  { weight: 3, arbitrary: fc.record({ takeBut: key }) },
  fc.record({ charge: key, cost: fc.nat(1000) }),
  fc.record({ removeEvery: fc.integer({ min: 1, max: 5 }) }),
);

test("every item leaves once, a key's in order, and none waits while it may go", () => {
  fc.assert(
    fc.property(fc.array(step, { size: "large" }), (steps) => {
      const queue = new FairQueue<number, Item>();
      let waiting: Item[] = [];
      steps.forEach((next, number) => {
        if ("push" in next) {
          waiting.push({ key: next.push, number, cost: next.cost });
          queue.push(next.push, waiting.at(-1)!, next.cost, next.weight);
        } else if ("takeBut" in next) {
          const item = queue.take((each) => each.key !== next.takeBut);
          expect(item).toBe(waiting.find((each) => each.key !== next.takeBut && each.key === (item ?? each).key));
          waiting = waiting.filter((each) => each !== item);
        } else if ("charge" in next) queue.charge(next.charge, next.cost);
        else {
          const isRemoved = (item: Item) => item.number % next.removeEvery === 0;
          expect(queue.remove(isRemoved)).toEqual(waiting.filter(isRemoved));
          waiting = waiting.filter((item) => !isRemoved(item));
        }
        expect([queue.size, queue.cost]).toEqual([waiting.length, waiting.reduce((sum, { cost }) => sum + cost, 0)]);
      });
    }),
  );
});

test("keys that keep items waiting are served by weight, to within one item, also when charged afterwards", () => {
  const flow = fc.record({
    weight: fc.integer({ min: 1, max: 10 }),
    costs: fc.array(fc.integer({ min: 1, max: 100 }), { minLength: 1 }),
  });
  fc.assert(
    fc.property(fc.array(flow, { minLength: 2, maxLength: 20 }), fc.boolean(), (flows, isChargedAfter) => {
      const queue = new FairQueue<number, Item>();
      const served = flows.map(() => 0);
      const push = (at: number, number: number) => {
        const { costs, weight } = flows[at]!;
        const cost = costs[number % costs.length]!;
        queue.push(at, { key: at, number, cost }, isChargedAfter ? 0 : cost, weight);
      };
      for (const number of [0, 1]) flows.forEach((_, at) => push(at, number));
      let widest = 0;
      for (let taken = 0; taken < 500; taken++) {
        const item = queue.take()!;
        if (isChargedAfter) queue.charge(item.key, item.cost);
        served[item.key]! += item.cost / flows[item.key]!.weight;
        push(item.key, item.number + 2);
        widest = Math.max(widest, Math.max(...served) - Math.min(...served));
      }
      expect(widest).toBeLessThan(Math.max(...flows.map(({ costs, weight }) => Math.max(...costs) / weight)) + 1e-6);
    }),
  );
});

test("a key that comes late passes a backlog, and has saved nothing up", () => {
  const queue = new FairQueue<string, string>();
  for (let count = 0; count < 100; count++) queue.push("old", "old", 10);
  for (let count = 0; count < 50; count++) queue.take();
  for (let count = 0; count < 50; count++) queue.push("new", "new", 10);
  expect(Array.from({ length: 5 }, () => queue.take())).toEqual(["new", "old", "new", "old", "new"]);
});

test("idle keys are forgotten", () => {
  const queue = new FairQueue<number, number>();
  for (let each = 0; each < 20_000; each++) {
    queue.push(each, each, 1);
    queue.take();
  }
  expect(queue["flows"].size).toBeLessThanOrEqual(1024);
});

test("items leave in order of arrival until the queue has had to choose, and a key's own order holds across that", () => {
  const queue = new FairQueue<string, string>();
  for (const item of ["a1", "a2", "a3", "b1"]) queue.push(item[0], item, 1);
  expect([queue.takeUncontended(() => true), queue.takeUncontended(() => false)]).toEqual(["a1", undefined]);
  expect(queue.take()).toBe("a2");
  queue.push("a", "a4", 1);
  expect(queue.takeUncontended(() => true)).toBeUndefined();
  expect([queue.take(), queue.take(), queue.take(), queue.size, queue.cost]).toEqual(["b1", "a3", "a4", 0, 0]);
});
