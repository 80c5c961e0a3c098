import { describe, expect, test } from "vitest";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { until } from "../../../testbed/until.ts";
import { recordsIn, sharedLog, spyOnStore } from "./storing.ts";

const newTenant = sharedLog();
const range = (length) => Array.from({ length }, (_, index) => index);
const failsWith = (promise, code) => expect(promise).rejects.toMatchObject({ code });

async function keysOf(objects, options?) {
  const keys = [];
  for await (const key of objects.keys(options)) keys.push(key);
  return keys;
}

describe("objects", () => {
  test("are set, read, listed and deleted, under any key", async () => {
    const objects = store(await newTenant(), "s");
    expect(await objects.get("a")).toBeUndefined();
    expect(await keysOf(objects)).toEqual([]);
    const keys = ["$x", "__proto__", "a:1", "a:2", "k".repeat(255)];
    const values = [null, { a: [1] }, 0, "", false];
    await Promise.all(keys.map((key, index) => objects.set(key, values[index])));
    expect(await objects.getMany([...keys, "none"])).toEqual([...values, undefined]);
    expect(await keysOf(objects)).toEqual(keys);
    await objects.delete("a:1");
    expect(await objects.get("a:1")).toBeUndefined();
    expect(await keysOf(objects, { prefix: "a:" })).toEqual(["a:2"]);
  });

  test("take writes in call order, and are copied both ways", async () => {
    const objects = store(await newTenant(), "s");
    const value = { n: 0 };
    const { signal } = new AbortController();
    const writes = range(20).map((n) => objects.set("a", Object.assign(value, { n }), n % 2 ? {} : { signal }));
    value.n = -1;
    await Promise.all(writes);
    const [one, other] = await Promise.all([objects.get("a"), objects.get("a")]);
    one.n++;
    expect(other).toEqual({ n: 19 });
  });

  test("refuse bad input, and a format from the future", async () => {
    const tenant = await newTenant();
    const objects = store(tenant, "s");
    for (const key of ["", "a\n", 5]) await failsWith(objects.get(key), "invalid");
    for (const value of [undefined, NaN, new Map()]) await failsWith(objects.set("a", value), "invalid");
    await failsWith(objects.set("k".repeat(256), 1), "too_large");
    await failsWith(objects.set("a", "é".repeat(2 ** 19)), "too_large");
    await failsWith(objects.get("a", { fresh: true }), "invalid");
    await failsWith(
      objects.transaction(() => {}, { isolation: "none" }),
      "invalid",
    );
    await objects.set("a", 1);
    await tenant.book("s/$store").append({ tags: ["a"], data: { format: 2 } });
    await expect(objects.get("a")).rejects.toThrow(/upgrade/);
    await tenant.delete();
    await failsWith(objects.get("a"), "not_found");
  });

  test("of the largest size are read together, and compacted", async () => {
    const objects = store(await newTenant(), "s");
    const keys = range(12).map(String);
    const value = "x".repeat(2 ** 20 - 66);
    await Promise.all(keys.map((key) => objects.set(key, value)));
    await objects.compact();
    expect((await objects.getMany(keys)).filter((found) => found === value).length).toBe(12);
  });

  test("go with their store, which any handle's write makes anew", async () => {
    const tenant = await newTenant();
    const [one, other] = [store(tenant, "s"), store(tenant, "s")];
    await other.set("a", 1);
    await one.destroy();
    expect(await other.get("a")).toBeUndefined();
    await other.set("b", 1);
    await one.destroy();
    await other.transaction(async (tx) => tx.set("c", (await tx.get("b")) ?? "gone"));
    expect(await one.getMany(["a", "b", "c"])).toEqual([undefined, undefined, "gone"]);
  });

  test("are observed from the present value on, and compaction is no change", async () => {
    const objects = store(await newTenant(), "s");
    const seen = [];
    const subscription = objects.observe("a").subscribe((value) => seen.push(value));
    const steps = [
      () => objects.set("a", 1),
      () => objects.set("a", 1),
      () => objects.delete("a"),
      () => objects.set("a", 2),
    ];
    for (const [index, step] of steps.entries()) {
      await until("the last change", () => seen.length > index);
      await objects.compact();
      await step();
    }
    await until("the last change", () => seen.at(-1) === 2);
    subscription.unsubscribe();
    expect(seen).toEqual([undefined, 1, 1, undefined, 2]);
  });

  test("are still observed when compaction overtakes the subscription", async () => {
    const tenant = await newTenant();
    const objects = store(tenant, "s");
    await objects.set("a", 1);
    const latest = spyOnStore(tenant, "latest");
    latest.mockImplementationOnce(async function (options) {
      const reply = await this.latest(options);
      await objects.delete("a");
      await objects.compact();
      return reply;
    });
    const seen = [];
    const subscription = objects.observe("a").subscribe((value) => seen.push(value));
    await until("the delete", () => seen.length === 2);
    await objects.set("a", 2);
    await until("the write", () => seen.length === 3);
    subscription.unsubscribe();
    expect(seen).toEqual([1, undefined, 2]);
  });
});

describe("cost and space", () => {
  test("a read after 30,000 updates is one record in one request, and the book stays small", async () => {
    const tenant = await newTenant();
    const objects = store(tenant, "s");
    await objects.set("cold", "kept");
    for (const round of range(60)) await Promise.all(range(500).map((n) => objects.set("hot", round * 500 + n)));
    await until("compaction", async () => (await recordsIn(tenant, "s")) < 12_000);
    const [latest, read] = [spyOnStore(tenant, "latest"), spyOnStore(tenant, "read")];
    const fresh = store(tenant, "s");
    expect(await Promise.all([fresh.get("hot"), fresh.get("cold")])).toEqual([29_999, "kept"]);
    expect([latest.mock.calls.length, read.mock.calls.length]).toEqual([1, 0]);
    const { records } = await latest.mock.results[0].value;
    expect(records.map(({ raw }) => raw.length)).toEqual([26, 27]);
    await objects.compact();
    expect(await recordsIn(tenant, "s")).toBe(2);
  });

  test("handles that write once compact too, after a sweep has died", async () => {
    const tenant = await newTenant();
    const trim = spyOnStore(tenant, "trim").mockRejectedValueOnce(new Error("died"));
    await store(tenant, "s").set("cold", "kept");
    for (const n of range(60)) await store(tenant, "s").set("hot", `${n}`.padEnd(200_000));
    await until("compaction", async () => (await recordsIn(tenant, "s")) < 30);
    expect(trim.mock.calls.length).toBeGreaterThan(1);
    expect(await store(tenant, "s").get("cold")).toBe("kept");
  });

  test("a copy does not overwrite a write that came after its check", async () => {
    const tenant = await newTenant();
    const objects = store(tenant, "s");
    await Promise.all(["a", "b", "c"].map((key) => objects.set(key, "old")));
    const tail = spyOnStore(tenant, "tail");
    spyOnStore(tenant, "page").mockImplementationOnce(function (options) {
      tail.mockImplementationOnce(async (asked) => {
        const reply = await this.tail(asked);
        await Promise.all([objects.set("a", "new"), objects.delete("b")]);
        return reply;
      });
      return this.page(options);
    });
    await objects.compact();
    expect(await objects.getMany(["a", "b", "c"])).toEqual(["new", undefined, "old"]);
  });
});
