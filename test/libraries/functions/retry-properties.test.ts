import fc from "fast-check";
import { expect, test } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const PROGRAMS = Number(process.env.PROGRAMS ?? 30);

/** A step fails so many times. The other nodes combine their parts, and all let a failure through in the end. */
const { node: PROGRAM } = fc.letrec((tie) => ({
  node: fc.oneof(
    { maxDepth: 3, depthSize: "large" },
    fc.record({ failures: fc.constantFrom(0, 0, 1, 2), ticks: fc.nat(2) }),
    { weight: 3, arbitrary: tie("parent") },
  ),
  parent: fc.record({
    how: fc.constantFrom("sequence", "settled", "collected", "compensated", "locked"),
    parts: fc.array(tie("node"), { minLength: 1, maxLength: 3 }),
  }),
}));

const namesOf = ({ parts }, name) => parts?.map((part, at) => namesOf(part, name + at)) ?? name;

async function settled(promises) {
  const outcomes = await Promise.allSettled(promises);
  for (const { reason } of outcomes) if (reason) throw reason;
  return outcomes.map(({ value }) => value);
}

test(`any function whose steps have unique names is retried to its end, and repeats no step (SEED=${SEED})`, async () => {
  const client = await open({ data: scratchDir() });
  defer(() => client.close());
  await client.tenant("t").create();
  const app = functions(client.tenant("t"), "app");
  const [tries, finished] = [new Map(), []];

  function step(call, name, { failures = 0, ticks = 0 } = {}) {
    return call.step(name, async () => {
      const key = `${call.id} ${name}`;
      tries.set(key, (tries.get(key) ?? 0) + 1);
      await new Promise((resolve) => setTimeout(resolve, 3 * ticks));
      if (tries.get(key) <= failures) throw new Error("down");
      finished.push(key);
      return name;
    });
  }

  async function run(call, node, name, isLocked) {
    const { how, parts } = node;
    if (how === undefined) return step(call, name, node);
    const start = (part, at) => run(call, part, name + at, isLocked || how === "locked");
    const inTurn = async (goesOn) => {
      const started = [];
      for (const [at, part] of parts.entries())
        await (started[at] = start(part, at)).catch((error) => goesOn || Promise.reject(error));
      return settled(started);
    };
    if (how === "settled") return settled(parts.map(start));
    if (how === "locked" && !isLocked) return call.lock(call.id, { ttlMs: 3_600_000 }, () => inTurn(false));
    if (how !== "compensated") return inTurn(how === "collected");
    return inTurn(false).catch((cause) =>
      step(call, `undo ${name}`).then(() => Promise.reject(new Error("undone", { cause }))),
    );
  }

  await app.serve({ f: (program, call) => run(call, program, "s", false) }, { retry: { attempts: 1 } });
  const check = async (program, n) => {
    const { id } = await app.start("f", program, { id: `${n}` });
    const title = JSON.stringify(program);
    let status = await app.status(id, { waitMs: 60_000 });
    // Each retry makes at least one failed step try again.
    for (let left = 2 * [namesOf(program, "s")].flat(3).length; status.state === "failed" && left > 0; left--) {
      await app.retry(id);
      status = await app.status(id, { waitMs: 60_000 });
    }
    expect(status, title).toMatchObject({ state: "succeeded", result: namesOf(program, "s") });
  };
  await Promise.all(fc.sample(PROGRAM, { seed: SEED, numRuns: PROGRAMS }).map(check));
  expect(finished).toEqual([...new Set(finished)]);
});
