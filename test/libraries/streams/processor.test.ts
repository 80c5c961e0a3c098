import { setImmediate as turn } from "node:timers/promises";
import { lastValueFrom } from "rxjs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { type Client, JsonText, partitionOf } from "../../../packages/sdk/index.ts";
import { processor, type Step } from "../../../packages/sdk/libraries/streams/index.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { dataOf, recordsOf, results, sum } from "./processing.ts";

let client: Client;
let tenants = 0;
beforeAll(async () => void (client = await open({ data: scratchDir() })));
afterAll(() => client.close());

async function setUp(values: number[] = [], keyOf = (_value: number): string | undefined => "k") {
  const tenant = client.tenant(`t${tenants++}`);
  await tenant.create({ retention: { seconds: 3600 } });
  const input = tenant.book<number>("input");
  await input.create();
  const add = (more: number[]) => input.append(more.map((data) => ({ key: keyOf(data), data })));
  if (values.length > 0) await add(values);
  return { tenant, input, add, out: tenant.book<number>("out"), state: tenant.book("input/$processor/p/$state/0") };
}

const range = (count: number) => Array.from({ length: count }, (_, index) => index + 1);
const ONCE = { retry: { attempts: 1 } };

describe("state and outputs", () => {
  test("go on from the last commit, and a result is committed when it is emitted", async () => {
    const { input, add, out } = await setUp([1, 2, 3], (value) => (value % 2 ? "__proto__" : "even"));
    const first = processor(input, "p");
    expect(await results(first.run(sum), 3)).toEqual([1, 2, 4]);
    expect(await dataOf(out)).toEqual([1, 2, 4]);
    await first.close();
    await add([4, 5]);
    const second = processor(input, "p");
    expect(await results(second.run(sum), 2)).toEqual([6, 9]);
    expect(await dataOf(out)).toEqual([1, 2, 4, 6, 9]);
    expect(await Promise.all(["__proto__", "even", "none"].map((key) => second.get(key)))).toEqual([9, 6, undefined]);
    expect((await second.describe()).lag).toBe(0);
  });

  test("are copied at the call, and a deleted key stays deleted", async () => {
    const { input, out } = await setUp([1, 2, 3], (value) => (value === 1 ? "kept" : "gone"));
    const copying = processor(input, "p");
    const running = copying.run((record, step) => {
      const [value, bytes, tags] = [[1], Buffer.from([1]), ["a"]];
      step.state.set(value);
      step.emit({ book: "out", data: bytes, tags });
      [value[0], bytes[0], tags[0]] = [2, 2, "b"];
      step.state.get().push(3);
      if (record.data === 3) step.state.delete();
      return step.state.get();
    });
    expect(await results(running, 3)).toEqual([[1], [1], undefined]);
    expect((await recordsOf(out))[0]).toMatchObject({ data: new Uint8Array([1]), tags: ["a"] });
    expect([await copying.get("kept"), await copying.get("gone")]).toEqual([[1], undefined]);
  });

  test("pass the limits of an append in several commits", async () => {
    const { input, out } = await setUp(range(12), String);
    const running = processor(input, "p").run(({ data }, step) => {
      if (data > 3) step.state.set("é".repeat(500_000));
      else for (let count = 0; count < 5000; count++) step.emit({ book: "out", data });
    });
    await results(running, 12);
    expect((await out.count()).count).toBe(15_000);
    expect(await processor(input, "p").get("12")).toHaveLength(500_000);
  });

  test("commit while a later handler still waits", async () => {
    const { input, out } = await setUp([1, 2]);
    const running = processor(input, "p").run(async (record, step) => {
      if (record.data === 2) await out.readNext({ waitMs: 60_000 });
      sum(record, step);
      return record.data === 2 ? dataOf(out) : undefined;
    });
    expect(await results(running, 2)).toEqual([undefined, [1]]);
  });
});

describe("a step that fails", () => {
  test("leaves nothing behind, and is tried again", async () => {
    const { input, out } = await setUp([1, 2]);
    let tries = 0;
    const running = processor(input, "p", { retry: { backoffMs: 1 } }).run(async (record, step) => {
      const total = sum(record, step);
      if (record.data === 2 && ++tries < 3) throw new Error("not yet");
      return total;
    });
    expect(await results(running, 2)).toEqual([1, 3]);
    expect([tries, await dataOf(out)]).toEqual([3, [1, 3]]);
  });

  test.each([1, 4])("stops the processor after the steps before it, at concurrency %i", async (concurrency) => {
    const { input, out } = await setUp([1, 2, 3], String);
    const failing = processor(input, "p", { ...ONCE, concurrency }).run((record, step) => {
      sum(record, step);
      if (record.data === 2) throw new Error("poison");
    });
    await expect(lastValueFrom(failing)).rejects.toThrow("poison");
    expect(await dataOf(out)).toEqual([1]);
    expect(await results(processor(input, "p").run(sum), 2)).toEqual([2, 3]);
  });

  const deep = JSON.parse("[".repeat(129) + "]".repeat(129));
  const FAULTS: [(step: Step) => void, string][] = [
    [(step) => step.emit({ book: "out", data: undefined }), "data cannot be written as JSON"],
    [(step) => step.emit({ book: "out", data: new JsonText("{") }), "data"],
    [(step) => step.emit({ book: "out", data: deep }), "128"],
    [(step) => step.emit({ book: "out", data: "x".repeat(2 ** 20) }), "data is over the limit"],
    [(step) => step.emit({ book: "out", key: "", data: 1 }), "key must not be empty"],
    [(step) => step.emit({ book: "out", tags: ["a\n"], data: 1 }), "tags must not contain control"],
    [(step) => step.emit({ book: "$out", data: 1 }), "book must not start"],
    [(step) => step.emit({ book: "input/$processor/p", data: 1 }), "marks bookkeeping"],
    [(step) => step.emit({ book: "out", value: 1 } as never), "value is not known"],
    [(step) => range(8001).forEach((data) => step.emit({ book: "out", data })), "one step is over the limit of 8000"],
    [(step) => range(7).forEach(() => step.emit({ book: "out", data: new Uint8Array(2 ** 20) })), "one step is over"],
    [(step) => step.state.set(new Map()), "state cannot be written as JSON"],
    [(step) => step.state.set("é".repeat(2 ** 19)), "state is over the limit"],
  ];

  test("by a bad output or value goes to the dead letters alone", async () => {
    const { tenant, input, out } = await setUp(range(FAULTS.length + 1));
    const running = processor(input, "p", { ...ONCE, deadLetter: "dead" }).run((record, step) => {
      const total = sum(record, step);
      FAULTS[record.data - 1]?.[0](step);
      return total;
    });
    expect(await results(running, 1)).toEqual([FAULTS.length + 1]);
    expect(await dataOf(out)).toEqual([FAULTS.length + 1]);
    const dead = await recordsOf(tenant.book("dead"));
    expect(dead.map((letter) => [letter.data, JSON.stringify(letter.headers)])).toEqual(
      FAULTS.map(([, message], index) => [index + 1, expect.stringContaining(message)]),
    );
  });

  test("in the book's codec goes to the dead letters alone", async () => {
    const { tenant } = await setUp([1, -2, 3]);
    const decode = (bytes: Uint8Array) => BigInt(Buffer.from(bytes).toString().replace("-", "?"));
    const input = tenant.book("input", { codec: { encode: (data: bigint) => Buffer.from(`${data}`), decode } });
    const running = processor(input, "p", { ...ONCE, deadLetter: "dead" }).run(({ data }) => data);
    expect(await results(running, 2)).toEqual([1n, 3n]);
    expect(await dataOf(tenant.book("dead"))).toEqual([-2]);
  });

  test("says that a record with no key has no state", async () => {
    const { input } = await setUp([1], () => undefined);
    await expect(lastValueFrom(processor(input, "p", ONCE).run(sum))).rejects.toThrow("this record has none");
  });
});

test("a step cannot be used after its handler", async () => {
  const { input } = await setUp([1]);
  const [step] = await results(
    processor(input, "p").run((_record, given) => given),
    1,
  );
  expect(() => step!.emit({ book: "out", data: 1 })).toThrow("after its handler had ended");
  expect(() => step!.state.set(1)).toThrow("after its handler had ended");
});

test("different keys run at once, and give the outputs of one at a time", async () => {
  const { input, out } = await setUp(range(200), (value) => `k${value % 7}`);
  const running = new Set<string>();
  let most = 0;
  const concurrent = processor(input, "p", { ...ONCE, concurrency: 5 }).run(async (record, step) => {
    expect(running).not.toContain(record.key);
    most = Math.max(most, running.add(record.key!).size);
    for (let turns = (record.data * 7) % 4; turns >= 0; turns--) await turn();
    running.delete(record.key!);
    return sum(record, step);
  });
  await results(concurrent, 200);
  const totals = new Map<number, number>();
  const expected = range(200).map((n) => totals.set(n % 7, (totals.get(n % 7) ?? 0) + n).get(n % 7));
  expect([most, await dataOf(out)]).toEqual([5, expected]);
});

test("a tenant-wide processor skips its own outputs and dead letters, and another sees them", async () => {
  const { tenant, add } = await setUp([1, 2]);
  const wide = processor(tenant, "wide", { ...ONCE, deadLetter: "dead" });
  const seen: unknown[] = [];
  const running = wide.run(({ data }, step) => {
    if (data === 2) throw new Error("poison");
    if (data === 1) step.emit({ book: "out", data: 10 });
    return data;
  });
  running.subscribe((data) => seen.push(data));
  await until("the first result", () => seen.length > 0);
  // It passes on the headers, the mark of origin among them.
  const copier = processor(tenant.book<number>("out"), "copy");
  await results(
    copier.run(({ data, headers }, step) => step.emit({ book: "copies", headers, data: data + 1 })),
    1,
  );
  await add([3]);
  await until("the last record", () => seen.includes(3));
  expect(seen).toEqual([1, 11, 3]);
  await until("no lag", async () => (await wide.describe()).lag === 0);
  await wide.close();
  const other = processor(tenant, "other").run(({ book }) => book);
  expect((await results(other, 6)).sort()).toEqual(["copies", "dead", "input", "input", "input", "out"]);
});

test("processors chain, which re-keys", async () => {
  const { tenant, input, out } = await setUp(range(100), String);
  const rekeyed = tenant.book<number>("rekeyed");
  await rekeyed.create();
  const rekey = processor(input, "p").run(({ data }, step) => step.emit({ book: "rekeyed", key: `${data % 2}`, data }));
  await Promise.all([results(rekey, 100), results(processor(rekeyed, "p").run(sum), 100)]);
  expect((await dataOf(out)).slice(-2)).toEqual([2500, 2550]);
});

test("state follows its partitions as members come and go", async () => {
  const { input, add, out } = await setUp([], (value) => `k${value}`);
  const members = [];
  for (let round = 1; round <= 5; round++) {
    if (round <= 3) members.push(processor(input, "p", { snapshotBytes: 1 }));
    if (round <= 3) members.at(-1)!.run(sum).subscribe();
    else await members.shift()!.close();
    await add(range(50));
    const isSettled = async () => {
      const { lag, members: present } = await processor(input, "p").describe();
      return lag === 0 && present.filter(({ partitions }) => partitions.length > 0).length === members.length;
    };
    await until("the round", () => isSettled().catch(() => false));
  }
  await members[0]!.close();
  const outputs = await recordsOf(out);
  for (const n of range(50)) {
    expect(outputs.filter(({ key }) => key === `k${n}`).map(({ data }) => data)).toEqual(range(5).map((r) => r * n));
  }
});

test("snapshots and trims bound the state book", async () => {
  const { input, add, state } = await setUp();
  const counting = processor(input, "p", { snapshotBytes: 500, partitions: 1 });
  let total = 0;
  counting.run(sum).subscribe((result) => (total = result));
  for (const round of range(24)) {
    await add([1]);
    await until("the commit", () => total === round);
  }
  await until("the trim", async () => (await state.count()).count <= 6);
  await counting.close();
  await add([1]);
  expect(await results(processor(input, "p").run(sum), 1)).toEqual([25]);
});

test("a trim of the state book by another hand is an error, never a wrong total", async () => {
  const { input, add, state } = await setUp([1]);
  await results(processor(input, "p", { partitions: 1 }).run(sum), 1);
  await state.trim({ through: (await add([1])).last });
  await expect(lastValueFrom(processor(input, "p").run(sum))).rejects.toMatchObject({ code: "trimmed" });
});

test("its books are made on first use, are hidden and have no retention, and delete starts it afresh", async () => {
  const { tenant, input, out } = await setUp([1, 2]);
  const state = tenant.book(`input/$processor/p/$state/${partitionOf({ key: "k", seq: 0 }, 16)}`);
  const names = async (hidden: boolean) => {
    const found = [];
    for await (const { name } of tenant.books({ hidden })) found.push(name);
    return found;
  };
  const totals = processor(input, "p");
  await results(totals.run(sum), 2);
  await totals.close();
  expect(await names(false)).toEqual(["input", "out"]);
  expect(await names(true)).toEqual(["input", "input/$processor/p", state.name, "out"]);
  for (const book of [state, out]) expect((await book.get()).retention?.seconds).toBeUndefined();
  await processor(input, "p").delete();
  expect(await names(true)).toEqual(["input", "out"]);
  await expect(processor(input, "p").get("k")).rejects.toMatchObject({ code: "not_found" });
  expect(await results(processor(input, "p").run(sum), 2)).toEqual([1, 3]);
});

test("bad options are refused", async () => {
  const { input } = await setUp();
  expect(() => processor(input, "p", { lease: 1 } as never)).toThrow("lease is not known");
  expect(() => processor(input, "p", { concurrency: 0 })).toThrow("concurrency must be");
  expect(() => processor(input, "p", { deadLetter: "a/$b" })).toThrow("deadLetter must");
  await expect(lastValueFrom(processor(input, "p").run(undefined as never))).rejects.toThrow("must be a function");
});

test("a million keys work, and recover from snapshots", async () => {
  const { input, state } = await setUp();
  const KEYS = 1_000_000;
  const appendAll = async (step: number) => {
    for (let first = 0; first < KEYS; first += 10_000 * step) {
      const records = [];
      for (let n = first; n < Math.min(first + 10_000 * step, KEYS); n += step) records.push({ key: `k${n}`, data: n });
      await input.append(records);
    }
  };
  const options = { partitions: 2, snapshotBytes: 1 };
  const writer = processor(input, "p", options);
  let handled = 0;
  writer.run((record, step) => step.state.set(record.data)).subscribe(() => handled++);
  await appendAll(1);
  await until("a million commits", () => handled === KEYS, 110_000);
  await until("a snapshot of several appends", async () => (await state.count({ tag: "snapshot" })).count > 1);
  await writer.close();
  await expect(state.page({ after: 1 })).rejects.toMatchObject({ code: "trimmed" });

  await appendAll(10);
  const reader = processor(input, "p", options).run((record, step) => step.state.get() === record.data);
  expect((await results(reader, KEYS / 10)).filter((isRight) => !isRight)).toEqual([]);
});
