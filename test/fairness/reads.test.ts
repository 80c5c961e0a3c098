import { expect, test } from "vitest";
import { FairCache, IDLE_MS } from "../../packages/vlog/cache/fair-cache.ts";
import { FetchQueue } from "../../packages/vlog/cache/fetch-queue.ts";
import { GOLD, NOISY, QUIET, sharing } from "./shares.ts";

const MIB = 2 ** 20;

/** It has room for a hundred values. */
function cacheOf(isFair = true) {
  const { host, weights } = sharing(isFair);
  const cache = new FairCache<object>(host, weights, 100.5 * MIB);
  const keys = new Map<number, string[]>();
  const add = (tenant: number, count: number) => {
    const own = keys.get(tenant) ?? [];
    keys.set(tenant, own);
    for (let left = count; left > 0; left--) cache.set(tenant, own[own.push(`${tenant}/${own.length}`) - 1]!, {}, MIB);
  };
  return { host, add, held: (tenant: number) => keys.get(tenant)!.filter((key) => cache.has(key)).length };
}

test.each([
  { isFair: true, kept: 3 },
  { isFair: false, kept: 0 },
])("a scan leaves twenty other tenants $kept of 3 cached values if fairness is $isFair", ({ isFair, kept }) => {
  const { add, held } = cacheOf(isFair);
  const others = Array.from({ length: 20 }, (_, index) => 10 + index);
  for (const tenant of others) add(tenant, 3);
  add(NOISY, 1000);
  expect(others.map(held)).toEqual(others.map(() => kept));
  expect(held(NOISY)).toBe(100 - 20 * kept);
});

test("a lone tenant has the whole cache, and gives it up by weight", () => {
  const { add, held } = cacheOf();
  add(NOISY, 200);
  expect(held(NOISY)).toBe(100);
  add(GOLD, 200);
  expect([held(GOLD), held(NOISY)]).toEqual([75, 25]);
});

test("a tenant that has gone idle keeps no share of the cache", () => {
  const { host, add, held } = cacheOf();
  add(QUIET, 10);
  host.monotonic += IDLE_MS + 1;
  add(NOISY, 200);
  expect([held(QUIET), held(NOISY)]).toEqual([0, 100]);
});

function storage() {
  const { host, weights } = sharing();
  const queue = new FetchQueue(host, weights);
  const started: { tenant: number; done: () => void }[] = [];
  const add = (tenant: number, count: number) => {
    weights.saw(tenant);
    const start = (done: () => void) => void started.push({ tenant, done });
    for (let left = count; left > 0; left--) queue.add({ tenant, bytes: MIB / 4, start });
  };
  return { host, add, started };
}

test("a lone tenant's fetches all start at once", () => {
  const { add, started } = storage();
  add(NOISY, 100);
  expect(started).toHaveLength(100);
});

test("a scan starts one fetch a turn, within a window that another tenant's fetch may pass", () => {
  const { host, add, started } = storage();
  add(QUIET, 0);
  add(NOISY, 100);
  expect(started).toHaveLength(1);
  host.drain();
  expect(started).toHaveLength(8);
  add(QUIET, 1);
  expect(started.slice(8).map(({ tenant }) => tenant)).toEqual([QUIET]);
});

test("two scans share storage by weight", () => {
  const { host, add, started } = storage();
  add(QUIET, 0);
  add(NOISY, 200);
  add(GOLD, 200);
  for (let next = 0; started.length < 200; host.drain()) started[next++]!.done();
  expect(started.slice(0, 200).filter(({ tenant }) => tenant === GOLD).length).toBeCloseTo(150, -1);
});
