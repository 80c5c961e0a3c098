import { expect, test } from "vitest";
import { flatten } from "./flatten.ts";

async function* plainly(lists) {
  for await (const items of lists) yield* items;
}

function* itemsOf(list) {
  for (const item of list) {
    if (item === "bad item") throw new Error(item);
    yield item;
  }
}

/** Makes the calls, and gives their answers and what the source did. */
async function traceOf(join, lists, calls, isAtOnce) {
  const events = [];
  async function* source() {
    try {
      for (const list of lists) {
        events.push("list");
        if (list === "bad list") throw new Error(list);
        yield itemsOf(list);
      }
    } finally {
      events.push("ended");
    }
  }
  const joined = join(source());
  const answers = [];
  for (const call of calls) {
    answers.push(joined[call](call === "throw" ? new Error("thrown") : undefined).catch(({ message }) => message));
    if (!isAtOnce) await answers.at(-1);
  }
  return { answers: await Promise.all(answers), events };
}

test.each([
  { lists: [[1, 2], [], [3]] },
  { lists: [[1, "bad item", 2], [3]] },
  { lists: [["bad item"], [1]] },
  { lists: [[1, 2], "bad list"] },
])("any five calls on $lists go as on a generator, awaited or not", async ({ lists }) => {
  for (let number = 0; number < 3 ** 5; number++) {
    const calls = Array.from(number.toString(3).padStart(5, "0"), (digit) => ["next", "return", "throw"][digit]);
    for (const isAtOnce of [false, true]) {
      const expected = await traceOf(plainly, lists, calls, isAtOnce);
      expect(await traceOf(flatten, lists, calls, isAtOnce), calls.join()).toEqual(expected);
    }
  }
});
