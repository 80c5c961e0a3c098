import { expect, test } from "vitest";
import { type Order, Pool } from "../../benchmarks/workloads/appends/pool.ts";

const pool = new Pool(128);
const sent = Array.from({ length: 600 }, (_, nth) => pool.at(nth));

function verify(found: Buffer[], order: Order) {
  return pool.verify(sent.length, async (take) => found.forEach((data) => take(data)), order);
}

test.each<Order>(["in order", "in any order"])(
  "reading back %s finds a record lost, doubled or damaged",
  async (order) => {
    await verify(sent, order);
    await expect(verify(sent.slice(0, -1), order)).rejects.toThrow("should be 600");
    await expect(verify(sent.with(7, sent[8]!), order)).rejects.toThrow(/record 7|payloads 7/);
    await expect(verify(sent.with(7, Buffer.from(sent[7]!).fill(0, 127)), order)).rejects.toThrow("record 7");
  },
);

test("another order passes only where it is allowed", async () => {
  await verify(sent.toReversed(), "in any order");
  await expect(verify(sent.toReversed(), "in order")).rejects.toThrow("record 0");
});
