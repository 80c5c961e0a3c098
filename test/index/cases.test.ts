import fc from "fast-check";
import { expect, test } from "vitest";
import { commandPart } from "../../packages/vlog/index/frame-header.ts";
import { FLUSH_LIMITS } from "../../packages/vlog/index/log-index.ts";
import { PRODUCER_WINDOW } from "../../packages/wire/limits.ts";
import type { Page } from "../../packages/wire/page.ts";
import { Pair, recordsOf } from "./pair.ts";
import { Rig, TINY } from "./rig.ts";

const HOUR_MS = 3_600_000;

function one(book: string, tags: string[] = [], data = "1") {
  return { tenant: 1, appends: [{ records: [{ book, tags, data }] }] };
}

test("streams that span many blocks and runs read the same from any seq, either way", async () => {
  const pair = new Pair(new Rig(FLUSH_LIMITS, 50_000)).open(1, "a", "b");
  for (let round = 0; round < 10; round++) {
    const records = Array.from({ length: 1800 }, (_, index) => ({
      book: index % 5 === 0 ? "b" : "a",
      tags: index === 7 ? ["rare"] : [`t${index % 2}`],
      key: `k${index}`,
      data: String(index),
    }));
    pair.append([{ tenant: 1, appends: [{ records }] }]);
    if (round < 9) await pair.rig.flush();
  }
  await expect.poll(() => pair.rig.mergedLevels.size, { timeout: 30_000 }).toBe(1);
  for (const direction of ["forward", "backward"] as const) {
    await pair.read({ tenant: 1, book: "a", direction, limit: 5000 });
    await pair.read({ tenant: 1, direction, partition: { index: 3, of: 1000 } });
    await pair.read({ tenant: 1, direction, tags: ["rare"], limit: 3 });
    for (let seq = 1; seq < pair.model.position; seq += 1499) {
      await pair.read({ tenant: 1, book: "a", tags: ["t1", "rare"], direction, after: seq, before: seq + 1600 }, 1);
    }
  }
});

test("tenants whose ids differ in only one byte share no book, tag or usage", async () => {
  const tenants = [1, 1 + 2 ** 8, 1 + 2 ** 16, 1 + 2 ** 24];
  const pair = new Pair();
  for (const tenant of tenants) pair.open(tenant, "a").append([{ ...one("a", ["t"], String(tenant)), tenant }]);
  pair.command(tenants[0]!, { type: "trim", book: "a", through: 100 });
  for (const flushes of [false, true]) {
    if (flushes) await pair.rig.flush();
    for (const tenant of tenants) {
      for (const query of [{}, { book: "a" }, { book: "a", tags: ["t"] }]) await pair.read({ tenant, ...query });
      await pair.usage(tenant);
    }
  }
});

test("a tenant-wide page that starts among records of a trimmed tag still moves on", async () => {
  const pair = new Pair().open(1, "a", "b");
  pair.append([one("a", ["t"]), one("b"), one("b")]);
  pair.command(1, { type: "trim", book: "a", tag: "t", through: 100 });
  await pair.read({ tenant: 1, limit: 1 });
});

test("a tag's trim that lands while a page is being fetched leaves no silent gap", async () => {
  const pair = new Pair().open(1, "a");
  const seqs = pair.append([one("a", ["t"]), one("a", ["t"]), one("a", ["t"])]).map(({ first }) => first!);
  pair.command(1, { type: "trim", book: "a", tag: "t", through: seqs[0]! });
  const reading = pair.rig.read({ tenant: 1, book: "a", tags: ["t"], after: seqs[0] });
  pair.command(1, { type: "trim", book: "a", tag: "t", through: seqs[1]! });
  expect(recordsOf((await reading) as Page).map(({ seq }) => seq)).toEqual(seqs.slice(1));
});

test("a producer's last verdicts are kept over a restart, and no more than those", async () => {
  const pair = new Pair().open(1, "a");
  const numbered = (number: number) => ({ ...one("a"), producer: { id: 1, number, digest: 0 } });
  const verdicts = pair.append(Array.from({ length: PRODUCER_WINDOW + 1 }, (_, number) => numbered(number)));
  await pair.rig.restart();
  expect(pair.append([numbered(0), numbered(1)])).toEqual([{ code: "outcome_unknown" }, verdicts[1]]);
});

test("a producer outlives a leap of the clock, but not a day of idleness", async () => {
  const pair = new Pair().open(1, "a");
  const numbered = (number: number) => ({ ...one("a"), producer: { id: 1, number, digest: 0 } });
  const first = pair.append([numbered(0)]);
  pair.wait(100_000 * HOUR_MS);
  for (let hour = 1; hour < 24; hour++) pair.wait(HOUR_MS);
  expect(pair.append([numbered(0)])).toEqual(first);
  pair.wait(1);
  expect(pair.append([numbered(1)])[0]!.outcome).toBe("forgotten");
  await pair.rig.restart();
  pair.rig.index.catalog.producers.scan("", "", () => expect.unreachable("its row was not swept"));
});

test.each([2 ** 32 - 20, 2 ** 52])("seqs from %d on keep their order in keys and blocks", async (start) => {
  const pair = new Pair().open(1, "a");
  pair.append([one("a", ["t"])]);
  pair.rig.write([{ slots: start, header: new Uint8Array(0), body: new Uint8Array(0) }], 2);
  pair.model.position += start;
  for (let round = 0; round < 20; round++) {
    pair.wait(1);
    pair.append([one("a", ["t"]), one("a")]);
    await pair.rig.flush();
  }
  pair.command(1, { type: "trim", book: "a", tag: "t", through: start + 25 });
  await pair.rig.restart();
  pair.tail(1, "a", "t");
  for (const direction of ["forward", "backward"] as const) {
    await pair.read({ tenant: 1, book: "a", direction, limit: 7 }, 10);
    await pair.read({ tenant: 1, tags: ["t"], direction, after: start + 10, before: start + 40 });
    await pair.read({ tenant: 1, direction, since: pair.rig.time - 5, partition: { index: 1, of: 2 } });
  }
});

test("the cache holds no more bytes than it is given, and readers of one body share a fetch", async () => {
  const pair = new Pair(new Rig(TINY, 20_000)).open(1, "a");
  const { rig } = pair;
  const seqs = Array.from({ length: 20 }, () => pair.append([one("a", [], `"${"x".repeat(4000)}"`)])[0]!.first!);
  const read = (seq: number) => pair.read({ tenant: 1, book: "a", after: seq - 1, before: seq + 1 });
  for (const seq of seqs) await Promise.all([read(seq), read(seq)]);
  expect(rig.fetches).toBe(20);
  for (const seq of seqs.slice(-4)) await read(seq);
  expect(rig.fetches).toBe(20);
  await read(seqs.at(-5)!);
  expect(rig.fetches).toBe(21);
});

test("of copies of the service tokens that arrive in any order, the one that was read last stays", async () => {
  const sets = fc.array(fc.subarray(["a", "b", "c"]), { minLength: 1, maxLength: 4 });
  const copies = sets.chain((all) => fc.shuffledSubarray([...all.entries(), ...all.entries()], { minLength: 1 }));
  const rig = new Rig(FLUSH_LIMITS);
  const held = () => rig.index.catalog.serviceTokens().map(({ id }) => id);
  const property = fc.property(copies, (arriving) => {
    const base = 10 * (rig.index.position + 1);
    for (const [at, ids] of arriving) {
      const tokens = ids.map((id) => ({ id, hash: id, scopes: [], tenantPrefix: "", createdAt: 0 }));
      rig.write([commandPart(0, { type: "copyServiceTokens", tokens, changedAt: base + at, readAt: base + at })]);
    }
    expect(held()).toEqual(arriving.toSorted(([a], [b]) => b - a)[0][1]);
  });
  fc.assert(property, { seed: 20, numRuns: 50 });
  const before = held();
  await rig.flush();
  await rig.restart();
  expect(held()).toEqual(before);
});
