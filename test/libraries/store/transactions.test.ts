import { EventEmitter, on } from "node:events";
import { expect, test, vi } from "vitest";
import { WeftlogError } from "../../../packages/sdk/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { Random } from "../../../testbed/random.ts";
import { recordsIn, sharedLog } from "./storing.ts";

const newTenant = sharedLog();
const range = (length) => Array.from({ length }, (_, index) => index);
const failsWith = (promise, code) => expect(promise).rejects.toMatchObject({ code });

async function storeWith(values) {
  const objects = store(await newTenant(), "s");
  await Promise.all(Object.entries(values).map(([key, value]) => objects.set(key, value)));
  return objects;
}

/** Runs a transaction whose body can let others act during its first run. */
async function interrupted(objects, others, body, options?) {
  let runs = 0;
  const pause = async () => runs === 1 && others();
  const result = await objects.transaction((tx) => (runs++, body(tx, pause)), options);
  return { runs, result };
}

test("a body reads its snapshot under its own writes", async () => {
  const objects = await storeWith({ a: 1, b: 1, c: 1 });
  const others = () => Promise.all([objects.set("b", 2), objects.delete("c"), objects.set("d", 2)]);
  const body = async (tx, pause) => {
    await tx.get("a");
    await pause();
    tx.delete("a");
    tx.set("e", [0]);
    (await tx.get("e")).push(1);
    return tx.getMany(["a", "b", "c", "d", "e"]);
  };
  const outcome = await interrupted(objects, others, body, { isolation: "snapshot" });
  expect(outcome).toEqual({ runs: 1, result: [undefined, 1, 1, undefined, [0]] });
});

test("50 increments at once all count, from a store that does not exist yet", async () => {
  const objects = await storeWith({});
  const increment = async (tx) => tx.set("n", ((await tx.get("n")) ?? 0) + 1);
  await Promise.all(range(50).map(() => objects.transaction(increment)));
  expect(await objects.get("n")).toBe(50);
});

test("a retry that waits for another on the same key does not hold it up for ever", async () => {
  const objects = await storeWith({ n: 0 });
  const add = async (tx, pause) => {
    const n = await tx.get("n");
    await pause();
    tx.set("n", n + 1);
  };
  const inner = () => interrupted(objects, () => objects.set("n", 20), add);
  const steps = [() => objects.set("n", 10), inner];
  await objects.transaction((tx) => add(tx, () => steps.shift()?.()));
  expect(await objects.get("n")).toBe(22);
});

test.each([
  ["serializable", [true, false]],
  ["snapshot", [false, false]],
])("two who each leave if the other stays, when %s, end as %j", async (isolation, expected) => {
  const objects = await storeWith({ a: true, b: true });
  const leave = (me, other) => async (tx, pause?) => {
    const isCovered = await tx.get(other);
    await pause?.();
    if (isCovered) tx.set(me, false);
  };
  await interrupted(objects, () => objects.transaction(leave("b", "a"), { isolation }), leave("a", "b"), { isolation });
  expect(await objects.getMany(["a", "b"])).toEqual(expected);
});

const CHANGES = [
  ["a write", "a", (objects) => objects.set("a", 2), 2, 2],
  ["a delete", "a", (objects) => objects.delete("a"), 2, undefined],
  ["the making of an absent key", "z", (objects) => objects.set("z", 2), 2, 2],
  ["another key's write", "a", (objects) => objects.set("b", 2), 1, 1],
  ["another key's write, beside an absent one", "z", (objects) => objects.set("b", 2), 1, undefined],
];

test.each(CHANGES)("%s conflicts or not, alike with and without compaction", async (_, key, change, runs, result) => {
  for (const isolation of ["serializable", "snapshot"]) {
    for (const compacts of [false, true]) {
      const objects = await storeWith({ a: 1 });
      const others = () => change(objects).then(() => compacts && objects.compact());
      const body = async (tx, pause) => {
        const value = await tx.get(key);
        await pause();
        tx.set(key, "mine");
        return value;
      };
      expect(await interrupted(objects, others, body, { isolation })).toEqual({ runs, result });
    }
  }
});

test("a trimmed snapshot is never read as absent, even by a body that catches errors", async () => {
  const objects = await storeWith({ a: 1, b: 1, cold: 1 });
  const others = () => Promise.all([objects.set("a", 2), objects.delete("b")]).then(() => objects.compact());
  const seen = [];
  const outcome = await interrupted(objects, others, async (tx, pause) => {
    const a = await tx.get("a");
    await pause();
    seen.push([a, await tx.get("cold"), await tx.get("b").catch(() => "failed")]);
  });
  expect(outcome.runs).toBe(2);
  expect(seen).toEqual([
    [1, 1, "failed"],
    [2, 1, undefined],
  ]);
});

test("a reader whose snapshot is trimmed in every run still ends", async () => {
  const objects = await storeWith({ a: 0, b: 0 });
  let n = 0;
  const result = await objects.transaction(async (tx) => {
    const a = await tx.get("a");
    await Promise.all([objects.set("a", ++n), objects.set("b", n)]);
    await objects.compact();
    return [a, await tx.get("b")];
  });
  expect(result).toEqual([1, 1]);
});

test("nothing is written by a body that only reads, throws, is stopped or misuses tx", async () => {
  const objects = await storeWith({ a: 1 });
  const writing = (rest, options?) => objects.transaction((tx) => (tx.set("b", 1), rest(tx)), options);
  const ended = await objects.transaction(async (tx) => (await tx.get("a"), tx));
  expect(() => ended.set("a", 2)).toThrow(/after its transaction ended/);
  await failsWith(ended.get("a"), "invalid");
  await expect(writing(() => Promise.reject(new Error("mine")))).rejects.toThrow("mine");
  await expect(writing((tx) => void tx.get("a"))).rejects.toThrow(/await every get/);
  await expect(writing(() => {}, { readOnly: true })).rejects.toThrow(/readOnly/);
  const stop = new AbortController();
  await expect(writing(() => stop.abort(new Error("stop")), { signal: stop.signal })).rejects.toThrow("stop");
  expect(await recordsIn(objects.tenant, "s")).toBe(1);
});

test("any number of keys may be read, but a commit guards 1,024", async () => {
  const objects = await storeWith({});
  const keys = range(2500).map(String);
  await objects.transaction((tx) => keys.forEach((key) => tx.set(key, key)));
  expect(await objects.getMany(keys)).toEqual(keys);
  const counting = (some) => async (tx) => tx.set("count", (await tx.getMany(some)).length);
  await expect(objects.transaction(counting(keys))).rejects.toThrow(/may read 1024 keys, not 2500/);
  await objects.transaction(counting(keys.slice(0, 1024)));
  await objects.transaction(counting(keys), { isolation: "snapshot" });
  expect(await objects.get("count")).toBe(2500);
});

test("a commit spans stores and books, and the caller's own condition fails it", async () => {
  const objects = await storeWith({ a: 1 });
  const other = store(objects.tenant, "other");
  const audit = objects.tenant.book("audit");
  await audit.create();
  const body = async (tx, pause?) => {
    const sum = (await tx.get("a")) + ((await tx.of(other).get("a")) ?? 0);
    await pause?.();
    tx.set("a", sum);
    tx.append({ book: "audit", data: sum }, { unless: [{ book: "audit", after: 0 }] });
  };
  const onCommit = vi.fn();
  expect((await interrupted(objects, () => other.set("a", 5), body, { onCommit })).runs).toBe(2);
  await failsWith(objects.transaction(body), "condition_failed");
  expect(await objects.get("a")).toBe(6);
  expect((await audit.page()).records).toMatchObject([{ data: 6, seq: onCommit.mock.calls[0][0].last }]);
  const foreign = await storeWith({});
  await failsWith(
    objects.transaction((tx) => tx.of(foreign)),
    "invalid",
  );
});

test("a commit whose outcome is unknown is not run again", async () => {
  const objects = await storeWith({ n: 0 });
  const { tenant } = objects;
  vi.spyOn(tenant, "append").mockImplementationOnce(async (records, options) => {
    await tenant.append(records, options);
    throw new WeftlogError("outcome_unknown", "the answer was lost");
  });
  await failsWith(
    objects.transaction(async (tx) => tx.set("n", (await tx.get("n")) + 1)),
    "outcome_unknown",
  );
  expect(await objects.get("n")).toBe(1);
});

test("random transactions under constant compaction equal their serial run", async () => {
  const seed = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
  const tenant = await newTenant();
  const keys = range(12).map((n) => `${n % 2}:${n}`);
  const commits = [];
  const views = [];
  async function work(worker) {
    const random = new Random(seed + worker);
    const below = (count) => random.integer(0, count - 1);
    const stores = [store(tenant, "0"), store(tenant, "1")];
    const pick = () => random.pick(keys);
    for (const round of range(25)) {
      const reads = range(1 + below(4)).map(pick);
      const writes = range(below(3)).map(() => [pick(), below(3) ? `${worker}.${round}` : undefined]);
      let seen;
      const body = async (tx) => {
        views.push((seen = []));
        for (const key of reads) {
          seen.push([key, await tx.of(stores[key[0]]).get(key)]);
          // Stretches the run over others' commits and trims.
          if (below(4) === 0) await stores[below(2)].compact();
        }
        for (const [key, value] of writes) {
          if (value === undefined) tx.of(stores[key[0]]).delete(key);
          else tx.of(stores[key[0]]).set(key, value);
        }
      };
      await stores[0].transaction(body, { onCommit: ({ last }) => commits.push({ last, seen, writes }) });
    }
  }
  await Promise.all(range(6).map(work));

  const states = [new Map()];
  const fits = (seen, state) => seen.every(([key, value]) => state.get(key) === value);
  for (const { seen, writes } of commits.toSorted((a, b) => a.last - b.last)) {
    expect(fits(seen, states.at(-1)), `a commit read stale values, with SEED=${seed}`).toBe(true);
    states.push(new Map([...states.at(-1), ...writes]));
  }
  const torn = views.filter((seen) => !states.some((state) => fits(seen, state)));
  expect(torn, `SEED=${seed}`).toEqual([]);
  const final = await Promise.all(keys.map((key) => store(tenant, key[0]).get(key)));
  expect(final, `SEED=${seed}`).toEqual(keys.map((key) => states.at(-1).get(key)));
  expect(views.length).toBeGreaterThan(6 * 25);
});

test.each([
  ["sets", (objects) => objects.set("count", Math.random())],
  ["commits to", (objects) => objects.transaction(async (tx) => tx.set("count", (await tx.get("count")) + 1))],
])("a body whose helper %s the same key fails after a few runs, and names the key", async (_, helper) => {
  const tenant = await newTenant();
  await store(tenant, "s").set("count", 0);
  let runs = 0;
  const body = async (tx) => {
    runs++;
    tx.set("total", await tx.get("count"));
    await helper(store(tenant, "s"));
  };
  await expect(store(tenant, "s").transaction(body)).rejects.toThrow(/its own body writes the key "count"/);
  expect(runs).toBe(6);
});

test("a body that loses to others many times, while its helper writes another key, gets through", async () => {
  const objects = store(await newTenant(), "s");
  const requests = new EventEmitter();
  const rival = (async () => {
    for await (const [done] of on(requests, "write", { close: ["end"] })) await objects.set("count", 1).then(done);
  })();
  let runs = 0;
  await objects.transaction(async (tx) => {
    tx.set("total", (await tx.get("count")) ?? 0);
    await objects.set("audit", runs);
    if (++runs < 9) await new Promise((done) => requests.emit("write", done));
  });
  requests.emit("end");
  await rival;
  expect(runs).toBe(9);
});
