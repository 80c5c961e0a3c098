import { expect, test } from "vitest";
import { andThen, awaited, eagerly } from "./maybe-promise.ts";

function* sum(...terms) {
  let total = 0;
  for (const term of terms) total += yield* awaited(term);
  return total;
}

test("steps that wait for nothing give their result at once", () => {
  expect(eagerly(sum(1, 2))).toBe(3);
  expect(andThen(1, (one) => one + 1)).toBe(2);
});

test("one promise among the steps makes the result a promise", async () => {
  await expect(eagerly(sum(1, Promise.resolve(2), 3))).resolves.toBe(6);
  await expect(andThen(Promise.resolve(1), (one) => one + 1)).resolves.toBe(2);
});

test("a throw before the first wait is a rejection", async () => {
  await expect(eagerly(sum(1, 2n))).rejects.toThrow(TypeError);
});

test("a rejection is thrown where the steps wait, so they can catch it", async () => {
  function* steps() {
    try {
      return yield* sum(Promise.reject(new Error("no")));
    } catch (error) {
      return error.message;
    }
  }
  await expect(eagerly(steps())).resolves.toBe("no");
});
