import { expect, test } from "vitest";
import { Random } from "../../../../../testbed/random.ts";
import { compareTimers, TimerQueue } from "./timer-queue.ts";

const show = ({ key, name, at }) => `${key} ${name} ${at}`;

test.each([1, 2])("the queue and its lanes agree with a sorted list, seed %i", (seed) => {
  const random = new Random(seed);
  const queue = new TimerQueue((name) => name[0]!);
  let model = [];
  for (let turn = 0; turn < 1000; turn++) {
    const action = random.weighted({ set: 6, delete: 1, fire: 2 });
    const drawn = { key: random.pick(["a", "ab", "__proto__"]), name: random.pick(["l", "r"]) + random.integer(0, 30) };
    const { key, name } = action === "fire" ? (model[0] ?? drawn) : drawn;
    const at = random.integer(-50, 50);
    model = model.filter((timer) => timer.key !== key || timer.name !== name);
    if (action === "set") {
      queue.set({ partition: 0, key, name, at });
      model = [...model, { key, name, at }].toSorted(compareTimers);
    } else queue.delete(key, name);

    expect(queue.first && show(queue.first)).toBe(model[0] && show(model[0]));
    const near = model.filter((timer) => timer.key === key && timer.name[0] === "l" && Math.abs(timer.at - at) <= 20);
    expect(queue.range(key, "l", at - 20, (timer) => timer.at <= at + 20).map(show)).toEqual(near.map(show));
  }
});
