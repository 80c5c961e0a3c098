import { setTimeout as sleep } from "node:timers/promises";
import { bufferCount, bufferTime, concatMap } from "rxjs";
import { describe, expect, test } from "vitest";
import { partitionOf, type Tenant } from "../../../packages/sdk/index.ts";
import {
  consumerGroup,
  join,
  joinTable,
  listServices,
  processor,
  timedProcessor,
  tumbling,
  windows,
} from "../../../packages/sdk/libraries/streams/index.ts";
import { until } from "../../../testbed/until.ts";
import { ascending, caughtUp, fill, gate, range, watch } from "../streams/grouping.ts";
import { dataOf, sum } from "../streams/processing.ts";
import { hiddenBooks, left, peaks, servingTenants, sharedText } from "./serving.ts";

const setUp = servingTenants();
const usage = (tenant: Tenant) => tenant.book<number>("usage");
const sorted = <Item>(items: Item[]) =>
  items.toSorted((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b), "en", { numeric: true }));
const ONCE = { retry: { attempts: 1 } };

describe("a group across tenants", () => {
  test("handles old and new tenants in each key's order, under one limit, and keeps each one's cursor in its books", async () => {
    const { all, tenants, add, client } = await setUp(30, "usage");
    const outsider = client.tenant("outsider");
    await outsider.create();
    await usage(outsider).create();
    await Promise.all([...tenants, outsider].map((tenant) => fill(usage(tenant), range(12), 3)));
    const { peak, during } = peaks();
    const seen = new Map<string, number[]>();
    const billing = consumerGroup(all.book<number>("usage"), "billing", { concurrency: 5, tenantConcurrency: 2 });
    const run = watch(
      billing.consume(async ({ tenant, key, data }) => {
        await during(tenant, () => sleep(2));
        seen.set(`${tenant} ${key}`, [...(seen.get(`${tenant} ${key}`) ?? []), data]);
      }),
    );
    await until("the old tenants", () => run.seen.length === 360);
    const late = await add("late");
    await fill(usage(late), range(12), 3);
    await until("the new tenant", () => run.seen.length === 372);
    expect(seen.size).toBe(31 * 3);
    for (const [name, values] of seen) expect(values).toEqual(range(4).map((n) => 3 * n + Number(name.at(-1))));
    expect(peak.all).toBe(5);
    expect(peak.tenant).toBeLessThanOrEqual(2);
    await caughtUp(consumerGroup(usage(late), "billing"));
    expect(await hiddenBooks(late)).toEqual(["usage/$group/billing"]);
    expect(await hiddenBooks(outsider)).toEqual([]);
  });

  test("goes on from a tenant's own group, and a restart visits only the tenants that moved", async () => {
    const { all, tenants } = await setUp(3, "usage");
    const [moved, idle] = tenants as [Tenant, Tenant];
    await Promise.all(tenants.map((tenant) => fill(usage(tenant), [1])));
    const own = consumerGroup(usage(moved), "billing", { partitions: 3 });
    const before = watch(own.consume(({ data }) => data));
    await until("the tenant's own member", () => before.seen.length === 1);
    await own.close();
    const billing = consumerGroup(all.book<number>("usage"), "billing");
    const first = watch(billing.consume(({ tenant }) => tenant));
    await until("the others", () => first.seen.length === 2);
    await left(consumerGroup(usage(idle), "billing"));
    await billing.close();
    const control = idle.book("usage/$group/billing");
    const { last } = await control.tail({ linearizable: true });
    await fill(usage(moved), [2]);
    expect(await billing.describe()).toMatchObject({ members: [], behind: [{ tenant: moved.name, lag: 1 }], lag: 1 });
    const second = watch(billing.consume(({ tenant, data }) => [tenant, data]));
    await until("the new record", () => second.seen.length === 1);
    await billing.close();
    expect([first.seen.includes(moved.name), second.seen]).toEqual([false, [[moved.name, 2]]]);
    expect((await control.tail({ linearizable: true })).last).toBe(last);
  });

  test("sets aside a tenant that fails, is at its quota or was overtaken, says why, and tries it again", async () => {
    const { all, add, client, prefix, warnings } = await setUp(0, "usage");
    const [good, bad, trimmed] = [await add("good"), await add("bad"), await add("trimmed")];
    const full = await add("full", { quota: { books: 1 } });
    await fill(usage(trimmed), [0]);
    await consumerGroup(usage(trimmed), "billing").create();
    await usage(trimmed).trim({ through: (await fill(usage(trimmed), [0])).last });
    await Promise.all([good, bad, full].map((tenant) => fill(usage(tenant), [1])));
    let isBroken = true;
    const billing = consumerGroup(all.book<number>("usage"), "billing", ONCE);
    const run = watch(
      billing.consume(({ tenant }) => {
        if (isBroken && tenant === bad.name) throw new RangeError("card 4242-SECRET was declined");
        return tenant;
      }),
    );
    const { setAside, behind } = await until("three set aside", async () => {
      const found = await billing.describe().catch(() => undefined);
      return found?.setAsideCount === 3 && run.seen.length === 1 ? found : undefined;
    });
    expect(Object.fromEntries(setAside.map(({ tenant, error }) => [tenant, error]))).toEqual({
      [bad.name]: { name: "RangeError", message: "card 4242-SECRET was declined" },
      [trimmed.name]: expect.objectContaining({ code: "trimmed", message: expect.stringContaining("onTrimmed") }),
      [full.name]: expect.objectContaining({ code: "quota_exceeded" }),
    });
    expect(behind).toContainEqual({ tenant: bad.name, health: "failing", lag: 1, since: expect.any(String) });
    expect(warnings.map(({ message }) => message)).toContainEqual(
      expect.stringMatching(/-bad".*set this tenant aside/),
    );
    const shared = await sharedText(client, prefix);
    expect(shared).toContain("quota_exceeded");
    expect(shared).not.toMatch(new RegExp(`SECRET|${prefix}`));

    isBroken = false;
    await full.update({ quota: null });
    await trimmed.delete();
    await until("both, once mended", () => run.seen.length === 3);
    await until("none set aside", async () => (await billing.describe()).setAsideCount === 0);
    expect(run.seen.toSorted()).toEqual([bad.name, full.name, good.name]);
  });

  test("leaves slots for the others beside a tenant that hangs, from its first record or later", async () => {
    for (const hangsFrom of [0, 20]) {
      const { all, tenants } = await setUp(2, "usage");
      const [hanging, other] = tenants as [Tenant, Tenant];
      const { opened } = gate();
      let hung = 0;
      const run = watch(
        consumerGroup(all.book<number>("usage"), "billing", { concurrency: 4 }).consume(async ({ tenant, data }) => {
          if (tenant === hanging.name && data >= hangsFrom) await (hung++, opened);
          return tenant;
        }),
      );
      await fill(usage(hanging), range(50));
      await until("the hang", () => hung >= 3);
      await fill(usage(other), range(10));
      await until("the other tenant", () => run.seen.filter((name) => name === other.name).length === 10);
      expect(hung).toBe(hangsFrom === 0 ? 3 : 4);
    }
  });

  test("shares its handlers between backlogs by the tenants' weights", async () => {
    const { all, add } = await setUp(0, "usage");
    const [heavy, light] = [await add("heavy", { weight: 4 }), await add("light")];
    await Promise.all([fill(usage(heavy), range(1000)), fill(usage(light), range(1000))]);
    const billing = consumerGroup(all.book("usage"), "billing", { concurrency: 4 });
    const { seen } = watch(billing.consume(({ tenant }) => sleep(10, tenant)));
    const both = await until("both tenants", () => new Set(seen).size === 2 && seen.length);
    await until("many turns", () => seen.length > both + 500);
    const turns = seen.slice(both + 100, both + 500);
    expect(turns.filter((name) => name === heavy.name).length / turns.length).toBeCloseTo(0.8, 0.5);
  });

  test("spreads one busy tenant over every worker, and handles each record once", async () => {
    const { all, tenants } = await setUp(1, "usage");
    const billing = consumerGroup(all.book<number>("usage"), "billing", { concurrency: 2 });
    let isSpread = false;
    const handle = async ({ data }: { data: number }) => (isSpread || (await sleep(20)), data);
    const runs = range(3).map(() => watch(billing.consume(handle)));
    await until("three workers", async () => (await billing.describe().catch(() => undefined))?.members.length === 3);
    await fill(usage(tenants[0]!), range(5000), 500);
    isSpread = await until("every worker's share", () => runs.every(({ seen }) => seen.length > 0));
    await left(consumerGroup(usage(tenants[0]!), "billing"));
    expect(ascending(runs.flatMap(({ seen }) => seen))).toEqual(range(5000));
  });

  test("wakes for a rewind, of one tenant or of all, and is deleted from every tenant", async () => {
    const { all, tenants } = await setUp(2, "usage");
    await Promise.all(tenants.map((tenant) => fill(usage(tenant), [1])));
    const billing = consumerGroup(all.book<number>("usage"), "billing");
    const run = watch(billing.consume(({ tenant }) => tenant));
    const own = consumerGroup(usage(tenants[0]!), "billing");
    await left(own);
    await own.rewind({ after: 0 });
    await until("the one tenant again", () => run.seen.length === 3);
    await caughtUp(billing);
    expect(await billing.rewind({ since: 0 })).toEqual({ tenants: 2 });
    await until("both again", () => run.seen.length === 5);
    expect(run.seen.filter((name) => name === tenants[0]!.name)).toHaveLength(3);
    expect(await listServices(all).next()).toMatchObject({ value: { kind: "group", name: "billing", book: "usage" } });
    await billing.delete();
    expect([await hiddenBooks(tenants[1]!), (await listServices(all).next()).done]).toEqual([[], true]);
    await expect(billing.describe()).rejects.toMatchObject({ code: "not_found" });
  });

  test("uses one of a tenant's producers, however often it visits", async () => {
    const { all, add } = await setUp(0, "usage");
    const tenant = await add("limited", { quota: { producers: 1 } });
    for (const round of [1, 2, 3]) {
      await fill(usage(tenant), [round]);
      const billing = consumerGroup(all.book<number>("usage"), "billing");
      const run = watch(billing.consume(({ data }) => data));
      await until("its record", () => run.seen.length === 1);
      await billing.close();
      expect(run.seen).toEqual([round]);
    }
    expect((await tenant.usage()).producers).toBe(1);
  });

  test("takes a tenant that was deleted and made again for a new one", async () => {
    const { all, add } = await setUp(0, "usage");
    const run = watch(consumerGroup(all.book<number>("usage"), "billing").consume(({ data }) => data));
    for (const round of [1, 2, 3]) {
      const tenant = await add("again");
      await fill(usage(tenant), [round]);
      await until("its record", () => run.seen.length === round);
      await tenant.delete();
    }
    expect(run.seen).toEqual([1, 2, 3]);
  });

  test("gives batches of one tenant, deliveries of many, dead letters, and every book of a tenant", async () => {
    const { all, tenants } = await setUp(3, "usage", "other");
    await Promise.all(tenants.flatMap((tenant) => [fill(usage(tenant), range(4)), fill(tenant.book("other"), [9])]));
    const batches = watch(
      consumerGroup(all.book("usage"), "batches").consumeBatch((batch) => batch.map(({ tenant }) => tenant)),
    );
    const deliveries = consumerGroup(all.book("usage"), "piped").deliveries();
    const piped = watch(
      deliveries.pipe(
        bufferTime(20),
        concatMap((some) => some.map(({ ack, record }) => (ack(), record.tenant))),
      ),
    );
    const whole = consumerGroup<number>(all, "whole", { ...ONCE, deadLetter: "dead" });
    const run = watch(whole.consume(({ data }) => (data === 9 ? Promise.reject(new Error("nine")) : data)));
    await until("all three", () => batches.seen.length === 3 && piped.seen.length === 12 && run.seen.length === 12);
    expect(sorted(batches.seen)).toEqual(tenants.map(({ name }) => range(4).map(() => name)));
    for (const tenant of tenants) {
      await until("its dead letter", async () => (await dataOf(tenant.book("dead")).catch(() => [])).join() === "9");
    }
  });

  test("fills a buffer that needs nearly all of maxUnacked from one tenant", async () => {
    const { all, tenants } = await setUp(1, "usage");
    await fill(usage(tenants[0]!), range(9));
    const run = watch(consumerGroup(all.book("usage"), "piped").deliveries({ maxUnacked: 10 }).pipe(bufferCount(9)));
    const [buffer] = await until("the buffer", () => (run.seen.length > 0 ? run.seen : undefined));
    expect(buffer!.map(({ ack, record }) => (ack(), record.data))).toEqual(range(9));
  });

  test("refuses what cannot hold across tenants, and limits on tenants where there is one", async () => {
    const { all, tenants } = await setUp(1, "usage");
    const eventTime = { of: () => 0, late: "drop", endsAt: 5 } as const;
    expect(() => consumerGroup(usage(tenants[0]!), "g", { tenantRate: 1 })).toThrow(
      /tenantRate is only for work across/,
    );
    expect(() => consumerGroup(all.book("usage"), "g", { tenantRate: 0 })).toThrow(/above 0/);
    expect(() => timedProcessor(all.book("usage"), "p", { eventTime })).toThrow(/endsAt/);
    expect(() => joinTable(all.book("usage"), usage(tenants[0]!) as never, "j")).toThrow(/same allTenants/);
    await expect(processor(all.book("usage"), "p").get("k")).rejects.toThrow(/one tenant's book/);
    await consumerGroup(all.book("usage"), "g", { tag: "a" }).create();
    const other = watch(consumerGroup(all.book("usage"), "g", { tag: "b" }).consume(() => {}));
    expect(await other.ended).toMatchObject({ code: "invalid", message: expect.stringContaining("was fixed") });
  });
});

describe("processors across tenants", () => {
  test("keep each tenant's state and outputs in its own books, exactly once, while workers come and go", async () => {
    const { all, tenants } = await setUp(40, "usage");
    const start = () => {
      const totals = processor(all.book<number>("usage"), "totals");
      watch(totals.run(sum));
      return totals;
    };
    const workers = [start(), start()];
    for (const round of range(5, 1)) {
      await Promise.all(tenants.map((tenant, n) => usage(tenant).append({ key: "k", data: n * round })));
      workers.push(start());
      await workers.shift()!.close();
    }
    await caughtUp(workers[0]!);
    for (const [n, tenant] of tenants.entries()) {
      expect(await dataOf(tenant.book("out"))).toEqual([1, 3, 6, 10, 15].map((total) => n * total));
      expect(await processor(usage(tenant), "totals").get("k")).toBe(15 * n);
    }
    expect(await hiddenBooks(tenants[1]!)).toHaveLength(2);
  });

  test("keep small states in one book, and move one that grows to its own, whole", async () => {
    const { all, tenants } = await setUp(1, "usage");
    const [tenant] = tenants as [Tenant];
    const own = processor<number, string>(usage(tenant), "notes");
    async function visit(records: { key: string; data: number }[]) {
      await usage(tenant).append(records);
      const notes = processor<number, string>(all.book<number>("usage"), "notes", { partitions: 2 });
      const run = watch(
        notes.run(({ data }, { state }) =>
          data === 0 ? state.delete() : state.set((state.get() ?? "") + "x".repeat(data)),
        ),
      );
      await until("the steps", () => run.seen.length === records.length);
      await notes.close();
    }
    const keys = range(20).map((n) => `k${n}`);
    await visit(keys.map((key) => ({ key, data: 1 })));
    expect(await hiddenBooks(tenant)).toEqual(["usage/$processor/notes", "usage/$processor/notes/$state/small"]);
    await visit([
      { key: "k0", data: 20_000 },
      { key: "k1", data: 0 },
    ]);
    await visit(keys.map((key) => ({ key, data: 1 })));
    const moved = partitionOf({ key: "k0", seq: 0 }, 2);
    expect(await hiddenBooks(tenant)).toContain(`usage/$processor/notes/$state/${moved}`);
    const lengths = await Promise.all(keys.map(async (key) => (await own.get(key))?.length));
    expect(lengths).toEqual([20_002, 1, ...range(18).map(() => 2)]);
    const small = tenant.book("usage/$processor/notes/$state/small");
    await until("the trim", async () => (await small.readNext({ tag: `changes:${moved}` })) === undefined);
  });

  test("go on after a state that has become empty leaves the shared book", async () => {
    const { all, tenants } = await setUp(1, "usage");
    for (const data of [100, 0, 1]) {
      await fill(usage(tenants[0]!), [data], 1);
      const notes = processor<number, string>(all.book<number>("usage"), "notes", { snapshotBytes: 200 });
      const run = watch(notes.run((_record, { state }) => (data === 0 ? state.delete() : state.set("x".repeat(data)))));
      await until("the step", () => run.seen.length === 1);
      await notes.close();
    }
    expect(await processor(usage(tenants[0]!), "notes").get("k0")).toBe("x");
  });

  test("give each tenant its own watermark, and close the windows of a tenant that nobody has open", async () => {
    const { all, tenants } = await setUp(2, "usage");
    const [behind, ahead] = tenants as [Tenant, Tenant];
    const eventTime = { of: ({ data }: { data: number }) => data, late: { book: "late" }, idleMs: 500 };
    const options = { window: tumbling(5000), eventTime };
    const start = () => {
      const counts = windows(all.book<number>("usage"), "counts", options);
      const count = { initial: () => 0, add: (value: number) => value + 1 };
      return {
        counts,
        ...watch(counts.aggregate(count, ({ tenant, start: from, value }, step) => [tenant, step.tenant, from, value])),
      };
    };
    const first = start();
    await fill(usage(ahead), [1_000_000_000, 1_000_005_000], 1);
    await until("the first window", () => first.seen.length === 1);
    await fill(usage(behind), [0, 1], 1);
    await caughtUp(first.counts);
    await first.counts.close();
    const second = start();
    await until("the idle windows", () => first.seen.length + second.seen.length === 3);
    expect(sorted([...first.seen, ...second.seen])).toEqual([
      [behind.name, behind.name, 0, 2],
      [ahead.name, ahead.name, 1_000_000_000, 1],
      [ahead.name, ahead.name, 1_000_005_000, 1],
    ]);
  });

  test("fire timers, and join within a tenant, which may have only one of the books so far", async () => {
    const { all, tenants } = await setUp(2, "paid");
    const [orders, paid] = [all.book<number>("orders"), all.book<number>("paid")];
    const eventTime = { of: ({ data }: { data: number }) => data, late: "drop" } as const;
    const pairs = watch(
      join(orders, paid, "pairs", { withinMs: 10, eventTime }).run((a, b) => [a.tenant, b.tenant, a.data, b.data]),
    );
    const rows = joinTable(orders, paid, "rows");
    const joined = watch(rows.run(({ tenant }, row) => [tenant, row?.data]));
    const timers = timedProcessor(orders, "timers", { eventTime });
    const fired = watch(
      timers.run({ onRecord: (_record, step) => step.setTimer(step.time), onTimer: ({ tenant }) => tenant }),
    );
    await Promise.all(tenants.map((tenant, n) => tenant.book("paid").append({ key: "k", data: n })));
    await Promise.all(tenants.map((tenant) => left(processor(tenant.book("orders"), "rows"))));
    for (const tenant of tenants) {
      await tenant.book("orders").create();
      await tenant.book("orders").append({ key: "k", data: 5 });
    }
    await until("the results", () => pairs.seen.length === 2 && joined.seen.length === 2 && fired.seen.length === 4);
    expect(sorted(pairs.seen)).toEqual(tenants.map(({ name }, n) => [name, name, 5, n]));
    expect(sorted(joined.seen)).toEqual(tenants.map(({ name }, n) => [name, n]));
    expect(sorted(fired.seen.filter(Boolean))).toEqual(tenants.map(({ name }) => name));
  });
});
