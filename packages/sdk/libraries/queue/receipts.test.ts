import { expect, test } from "vitest";
import { Random } from "../../../../testbed/random.ts";
import { deliveryOf, receiptOf } from "./receipts.ts";

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const PIECES = ["", "0", "7", "9".repeat(20), ".", "-", "e3", " ", "\n", "z", "٣", "\ud800"];

test("a receipt reads back, but not for another queue or once it is changed", () => {
  const random = new Random(SEED);
  for (let round = 0; round < 3000; round++) {
    const [id, claim] = [random.integer(1, 2 ** random.integer(1, 52)), random.integer(1, 1e6)];
    const delivery = { id, claim, visibilityMs: random.integer(1, 2 ** 31 - 1) };
    const receipt = receiptOf("queue", delivery);
    const at = random.integer(0, receipt.length);
    const changed = receipt.slice(0, at) + random.pick(PIECES) + receipt.slice(at + random.integer(0, 3));
    const read = [deliveryOf("queue", receipt), deliveryOf("other", receipt), deliveryOf("queue", changed)];
    expect(read, `SEED=${SEED}`).toEqual([delivery, undefined, changed === receipt ? delivery : undefined]);
  }
});

test("no receipt names the claim 0, which every message has that is not given out", () => {
  expect(deliveryOf("queue", receiptOf("queue", { id: 1, claim: 0, visibilityMs: 1 }))).toBeUndefined();
});
