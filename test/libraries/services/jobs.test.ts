import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import type { Tenant } from "../../../packages/sdk/index.ts";
import { functions, type Handler } from "../../../packages/sdk/libraries/functions/index.ts";
import { queue, type Worker } from "../../../packages/sdk/libraries/queue/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { until } from "../../../testbed/until.ts";
import { ascending, gate, range } from "../streams/grouping.ts";
import { hiddenBooks, peaks, servingTenants } from "./serving.ts";

const setUp = servingTenants();

function push(tenant: Tenant, numbers: number[]) {
  const mail = queue<number>(tenant, "mail");
  return Promise.all(numbers.map((n) => mail.push(n)));
}

function closing(worker: Worker) {
  defer(() => worker.close());
  return worker;
}

describe("a queue across tenants", () => {
  test("runs every tenant's jobs once, under one limit, with more tenants than stay open", async () => {
    const { all, tenants, add } = await setUp(800);
    const empty = await add("empty");
    await Promise.all(tenants.map((tenant) => push(tenant, [1, 2])));
    const { peak, during } = peaks();
    const done: string[] = [];
    const mail = queue<number>(all, "mail");
    closing(
      mail.work((n, { tenant }) => during(tenant, () => sleep(1).then(() => done.push(`${tenant} ${n}`))), {
        concurrency: 50,
      }),
    );
    await until("every job", () => done.length >= 1600);
    await mail.close();
    expect([done.length, new Set(done).size]).toEqual([1600, 1600]);
    expect(peak.all).toBeLessThanOrEqual(50);
    expect(await queue(tenants[0]!, "mail").depth()).toEqual({ ready: 0, delayed: 0, inFlight: 0, dead: 0 });
    expect(await hiddenBooks(empty)).toEqual([]);
  });

  test("starts a small tenant's job ahead of another's backlog, and reports that backlog", async () => {
    const { all, tenants } = await setUp(2);
    const [large, small] = tenants as [Tenant, Tenant];
    await push(large, range(5000));
    const started: string[] = [];
    const mail = queue(all, "mail");
    closing(mail.work((_n, { tenant }) => (started.push(tenant), sleep(50)), { concurrency: 4 }));
    await until("the backlog's start", () => started.length > 8);
    await push(small, [1]);
    await until("the small tenant's job", () => started.includes(small.name));
    const { behind, members } = await mail.describe({ limit: 1 });
    expect(members).toHaveLength(1);
    expect(behind).toEqual([
      { tenant: large.name, health: "working", lag: expect.toSatisfy((lag) => lag > 2500), since: expect.any(String) },
    ]);
  });

  test("wakes a tenant that nobody has open for a delayed job, a retry and a visibility that ran out", async () => {
    const { all, tenants } = await setUp(3);
    const [delayed, retried, abandoned] = tenants as [Tenant, Tenant, Tenant];
    await queue(delayed, "mail").push(1, { delayMs: 3000 });
    await Promise.all([push(retried, [1]), push(abandoned, [1])]);
    await queue(abandoned, "mail").pop({ visibilityMs: 3000 });
    const attempts: string[] = [];
    const handler = (_n: unknown, { tenant, attempt }: { tenant: string; attempt: number }) => {
      attempts.push(`${tenant} ${attempt}`);
      if (tenant === retried.name && attempt === 1) throw new Error("not yet");
    };
    const first = closing(queue(all, "mail").work(handler, { backoffMs: 3000 }));
    await until("the first attempt", () => attempts.length > 0);
    await first.close();
    closing(queue(all, "mail").work(handler));
    await until("all that was due", () => attempts.length === 4);
    expect(attempts.toSorted()).toEqual([
      `${delayed.name} 1`,
      `${retried.name} 1`,
      `${retried.name} 2`,
      `${abandoned.name} 2`,
    ]);
  });

  test("gives back jobs that it claimed ahead of a slow one, and follows a queue that is compacted or made again", async () => {
    const { all, tenants } = await setUp(1);
    const [tenant] = tenants as [Tenant];
    const { opened, open } = gate();
    const done: [number, number][] = [];
    const handler = async (n: number, { attempt }: { attempt: number }) => {
      if (n === 300) await opened;
      done.push([n, attempt]);
    };
    const start = () => closing(queue<number>(all, "mail").work(handler, { concurrency: 1 }));
    const first = start();
    await push(tenant, range(300));
    await until("the quick jobs", () => done.length === 300);
    await push(tenant, range(20, 300));
    const mail = queue(tenant, "mail");
    await until("all but the slow job back", async () => {
      const { ready, inFlight } = await mail.depth();
      return inFlight === 1 && ready === 320 - done.length - 1;
    });
    open();
    await until("the rest", () => done.length === 320);
    await first.close();
    expect((await tenant.book("mail/$queue").get({ linearizable: true })).floor).toBeGreaterThan(0);
    start();
    await push(tenant, [320]);
    await until("a job after the snapshot", async () => done.length === 321 && (await mail.depth()).inFlight === 0);
    await mail.delete();
    await push(tenant, [321]);
    await until("the new queue's job", async () =>
      Object.values(await queue(tenant, "mail").depth()).every((count) => count === 0),
    );
    expect(done.toSorted(([a], [b]) => a - b)).toEqual(range(322).map((n) => [n, 1]));
  });

  test("spreads one busy tenant over every worker, but not past a limit on the tenant", async () => {
    for (const limits of [{}, { tenantConcurrency: 2 }]) {
      const { all, tenants } = await setUp(1);
      const { peak, during } = peaks();
      const isLimited = "tenantConcurrency" in limits;
      const done = range(3).map((): number[] => []);
      const pauseMs = () => (isLimited ? 2 : done.every(({ length }) => length > 0) ? 0 : 20);
      const mail = queue<number>(all, "mail");
      const options = { concurrency: 4, ...limits };
      for (const own of done)
        closing(mail.work((n, { tenant }) => during(tenant, () => sleep(pauseMs(), own.push(n))), options));
      await until("three shares", async () => {
        const { members = [] } = (await mail.describe().catch(() => undefined)) ?? {};
        return members.filter(({ partitions }) => partitions.length > 20).length === 3;
      });
      const count = isLimited ? 200 : 2000;
      await push(tenants[0]!, range(count));
      await until("every job", () => done.flat().length >= count);
      await mail.close();
      expect(ascending(done.flat())).toEqual(range(count));
      expect(done.filter(({ length }) => length > 0)).toHaveLength(isLimited ? 1 : 3);
      if (isLimited) expect(peak.tenant).toBe(2);
    }
  });

  test("holds a tenant to its rate, and goes on beside tenants that hang, fail or are deleted", async () => {
    const { all, tenants } = await setUp(5);
    const [limited, hanging, failing, deleted, other] = tenants as [Tenant, Tenant, Tenant, Tenant, Tenant];
    const { opened, open } = gate();
    await Promise.all([
      push(limited, range(1000)),
      push(hanging, range(50)),
      push(failing, [1]),
      push(deleted, range(1000)),
    ]);
    const started = new Map<string, number>();
    const startedAtMs = performance.now();
    const worker = queue(all, "mail", { maxAttempts: 2 }).work(
      async (_n, { tenant }) => {
        started.set(tenant, (started.get(tenant) ?? 0) + 1);
        if (tenant === hanging.name) await opened;
        if (tenant === failing.name) throw new Error("always");
      },
      { concurrency: 4, tenantRate: 20, backoffMs: 0 },
    );
    await until("the hang", () => started.get(hanging.name) === 3 && started.has(deleted.name));
    await deleted.delete();
    await push(other, range(10));
    await until("the others", () => started.get(other.name) === 10 && started.get(failing.name) === 2);
    expect(started.get(limited.name)).toBeLessThanOrEqual(2 + (20 * (performance.now() - startedAtMs)) / 1000);
    await until("the dead letter", async () => (await queue(failing, "mail").depth()).dead === 1);
    expect((await queue(all, "mail").describe()).setAside).toEqual([]);
    open();
    await worker.close();
    await worker.closed;
  });
});

describe("functions across tenants", () => {
  test("run in the caller's tenant, with steps, children and sleeps, on workers that serve different ones", async () => {
    const { all, tenants } = await setUp(10);
    const { peak, during } = peaks();
    const orders = functions(all, "orders");
    const parents = await orders.serve(
      {
        async order(n: number, call) {
          await call.step("charge", () => during(call.tenant, () => sleep(5)));
          await call.sleep(n === 0 ? 1500 : 1);
          await call.append({ data: n });
          return [call.tenant, await call.invoke("double", n)];
        },
      },
      { concurrency: 3 },
    );
    closing(parents);
    closing(await orders.serve({ double: (n: number) => 2 * n }));
    const results = await Promise.all(tenants.map((tenant, n) => functions(tenant, "orders").invoke("order", n)));
    expect(results).toEqual(tenants.map(({ name }, n) => [name, 2 * n]));
    expect(peak.all).toBeLessThanOrEqual(3);
    expect(await tenants[4]!.book("orders").readNext()).toMatchObject({ data: 4 });
    expect((await orders.describe()).members.map((member) => member.function)).toEqual(["double", "order"]);
  });

  test("set a tenant aside that is at its quota, and go on without repeating a step once it has room", async () => {
    const { all, tenants } = await setUp(1, "big");
    const [tenant] = tenants as [Tenant];
    const { id } = await functions(tenant, "big").start("write");
    await tenant.update({ quota: { storedBytes: 1 } });
    let steps = 0;
    const big = functions(all, "big");
    const write: Handler = async (_input, call) => {
      await call.step("count", () => ++steps);
      await call.append({ data: 1 });
    };
    closing(await big.serve({ write }));
    const [aside] = await until("the report", async () => {
      const { setAside } = await big.describe();
      return setAside.length > 0 ? setAside : undefined;
    });
    expect(aside).toMatchObject({ tenant: tenant.name, function: "write", error: { code: "quota_exceeded" } });
    await tenant.update({ quota: null });
    await functions(tenant, "big").result(id);
    await until("none set aside", async () => (await big.describe()).setAsideCount === 0);
    expect(steps).toBe(1);
  });

  test("wake a sleeper after a restart, and sweep a tenant that has fallen idle", async () => {
    const { all, tenants } = await setUp(1);
    const app = functions(tenants[0]!, "naps");
    let steps = 0;
    const serve = () =>
      functions(all, "naps", { keepSeconds: 2 }).serve({
        async nap(_input, call) {
          await call.step("before", () => ++steps);
          await call.sleep(2000);
          return "rested";
        },
      });
    const first = closing(await serve());
    const { id } = await app.start("nap");
    await until("the first step", () => steps === 1);
    await first.close();
    closing(await serve());
    expect([await app.result(id), steps]).toEqual(["rested", 1]);
    await until("the sweep", async () => (await app.status(id)) === undefined);
  });
});
