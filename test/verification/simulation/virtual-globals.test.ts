import { expect, test } from "vitest";
import { microtasksDone } from "../../../packages/log/runtime/running.ts";
import { Scenario } from "./scenario.ts";

/** Starts a loop of promises, ticks and timers in a gateway. It notes the time on that machine's clock every 10 ms. */
async function startLoop() {
  const scenario = await Scenario.start();
  const machine = scenario.all("gateway")[0]!;
  const timesMs: number[] = [];
  const loop = async () => {
    for (;;) {
      await microtasksDone();
      timesMs.push(Date.now());
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  };
  machine.process!.after(0, () => void loop());
  await scenario.clock.runFor(25);
  return { scenario, machine, timesMs };
}

test("a gateway's promises and timers run on its machine's virtual clock, and the real globals come back", async () => {
  const real = [setTimeout, setImmediate, Date.now];
  const { scenario, machine, timesMs } = await startLoop();
  machine.wallOffsetMs = 1000;
  await scenario.clock.runFor(10);
  expect(timesMs.map((ms) => ms - timesMs[0]!)).toEqual([0, 10, 20, 1030]);
  expect([setTimeout, setImmediate, Date.now]).toEqual(real);
});

test("a paused gateway does nothing until it resumes, and a crashed one nothing at all", async () => {
  const { scenario, machine, timesMs } = await startLoop();
  machine.process!.pause();
  await scenario.clock.runFor(100);
  expect(timesMs).toHaveLength(3);
  machine.process!.resume();
  await scenario.clock.runFor(5);
  expect(timesMs).toHaveLength(4);
  machine.crash();
  machine.start();
  await scenario.clock.runFor(100);
  expect(timesMs).toHaveLength(4);
});
