import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, beforeEach, expect, test, vi } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import type { Client, Tenant } from "../../../packages/sdk/index.ts";
import {
  type Call,
  FunctionError,
  type Functions,
  functions,
} from "../../../packages/sdk/libraries/functions/index.ts";
import type { Handlers, ServeOptions } from "../../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { gate, range } from "../streams/grouping.ts";

const HOUR_MS = 3_600_000;
let client: Client;
let tenant: Tenant;
let app: Functions;
let tenants = 0;
const warnings: string[] = [];

beforeAll(async () => {
  client = await open({ data: scratchDir(), onWarning: ({ message }) => warnings.push(message) });
  defer(() => client.close());
});

beforeEach(async () => {
  tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
  app = functions(tenant, "app");
});

async function serve(handlers: Handlers, options: ServeOptions = {}) {
  const worker = await app.serve(handlers, { leaseMs: HOUR_MS, retry: { backoffMs: 1 }, ...options });
  defer(() => worker.close());
  return worker;
}

async function journal() {
  const { records } = await tenant.book<{ type: string; id?: string }>("app/$functions").page();
  return records.map(({ data }) => data);
}

/** Runs `first` up to its `stall`, closes that worker, and gives the result of a replay by `second`. */
async function replayed(
  first: (call: Call, stall: () => Promise<unknown>) => Promise<unknown>,
  second: typeof first = first,
) {
  const stalled = gate();
  const worker = await serve({ f: (_, call) => first(call, () => new Promise(() => stalled.open())) });
  const { id } = await app.start("f");
  await stalled.opened;
  await worker.close();
  await serve({ f: (_, call) => second(call, async () => {}) });
  return app.result(id);
}

test("an invocation waits for a worker that has its function, and runs once for its id", async () => {
  await serve({ other: () => "other" });
  expect(await app.status("a")).toBeUndefined();
  await expect(app.result("a")).rejects.toMatchObject({ code: "not_found" });
  expect(await app.start("sum", { x: 1, y: 2 }, { id: "a" })).toEqual({ id: "a", created: true });
  expect(await app.invoke("other")).toBe("other");
  expect(await app.status("a", { waitMs: 5 })).toMatchObject({ function: "sum", state: "pending" });

  const waiting = [app.invoke("sum", { y: 2, x: 1 }, { id: "a" }), app.result("a")];
  const status = app.status("a", { waitMs: HOUR_MS });
  const sum = vi.fn<(input: { x: number; y: number }) => number>(({ x, y }) => x + y);
  await serve({ sum });
  expect(await Promise.all(waiting)).toEqual([3, 3]);
  expect(await status).toMatchObject({ state: "succeeded", result: 3 });
  expect(await app.invoke("sum", { x: 1, y: 2 }, { id: "a" })).toBe(3);
  expect(sum).toHaveBeenCalledOnce();
  const mismatch = { code: "idempotency_mismatch" };
  await expect(app.start("sum", { x: 2, y: 1 }, { id: "a" })).rejects.toMatchObject(mismatch);
  await expect(app.start("other", { x: 1, y: 2 }, { id: "a" })).rejects.toMatchObject(mismatch);
});

test("bad input is refused by name, and a result that cannot be logged fails its invocation", async () => {
  await expect(app.start("f", 1n)).rejects.toMatchObject({ details: { field: "input" } });
  await expect(app.invoke("f", 1, { id: "" })).rejects.toMatchObject({ details: { field: "id" } });
  await expect(app.start("f", 1, { book: "x/$queue" })).rejects.toMatchObject({ details: { field: "book" } });
  await expect(app.serve({ f: () => 1 }, { lease: 1 } as never)).rejects.toThrow(/lease is not known/);
  await serve({
    map: () => new Map(),
    deep: () => range(128).reduce<unknown>((inner) => [inner], 0),
    huge: (_, call) => call.step("s", () => "x".repeat(2 ** 20)),
    nested: (_, call) => call.step("outer", () => call.step("inner", () => 1)),
    lost: (_, call) =>
      Promise.all([
        call.append({ book: "none", data: 1 }).catch((error: FunctionError) => error.code),
        call.append({ data: 2 }).then(() => "kept"),
      ]),
    echo: (input) => input,
  });
  await expect(app.invoke("map")).rejects.toThrow(/result cannot be written as JSON/);
  await expect(app.invoke("huge")).rejects.toMatchObject({ code: "too_large" });
  await expect(app.invoke("deep")).rejects.toThrow(/128/);
  await expect(app.invoke("nested")).rejects.toThrow(/inside a step/);
  expect(await app.invoke("lost")).toEqual(["not_found", "kept"]);
  expect(await app.invoke("echo", "é".repeat(400_000))).toHaveLength(400_000);
});

test("a first run and a replay see the same values and errors, and a step is tried as configured", async () => {
  const seen: unknown[] = [];
  const keys: string[] = [];
  await replayed(async (call, stall) => {
    const failing = call.step("fails", ({ key, attempt }) => {
      keys.push(key);
      throw Object.assign(new RangeError(`try ${attempt}`), { code: "E_NO" });
    });
    const error = (await failing.catch((thrown: unknown) => thrown)) as FunctionError;
    const values = [await call.step("date", () => new Date(0)), await call.step("nothing", () => undefined)];
    seen.push([error instanceof FunctionError, error.name, error.message, error.code, ...values]);
    await stall();
  });
  const expected = [true, "RangeError", "try 3", "E_NO", "1970-01-01T00:00:00.000Z", undefined];
  expect(seen).toStrictEqual([expected, expected]);
  expect(keys).toEqual([keys[0], keys[0], keys[0]]);
});

test("concurrent branches and races replay as they first went", async () => {
  const orders: string[][] = [];
  const fastDone = gate();
  let bodies = 0;
  const result = await replayed(async (call, stall) => {
    const order: string[] = [];
    const step = async (value: string, before?: Promise<void>) => {
      order.push(await call.step("same", async () => (bodies++, await before, value)));
      return value;
    };
    const slow = step("slow 1", fastDone.opened).then(() => step("slow 2"));
    const fast = step("fast 1").then(() => step("fast 2").finally(fastDone.open));
    const winner = await Promise.race([slow, fast, call.sleep(HOUR_MS)]);
    await slow;
    orders.push(order);
    await stall();
    return winner;
  });
  expect(result).toBe("fast 2");
  expect(orders).toEqual(range(2).map(() => ["fast 1", "fast 2", "slow 1", "slow 2"]));
  expect(bodies).toBe(4);
});

test.each([
  ["another name", (call: Call) => call.step("b", () => 1).catch(() => "caught"), /was step "a".*asked for step "b"/],
  ["another kind", (call: Call) => call.sleep(1), /was step "a".*asked for sleep/],
  ["an early end", async () => "early", /was step "a", and now it ended/],
])("a replay with %s stays pending, shows why, and goes on after a rollback", async (_, changed, message) => {
  const charge = vi.fn<() => string>(() => "charged");
  const old = (wait) => ({ f: (_input, call) => call.step("a", charge).then(wait) });
  const before = await serve(old(() => new Promise(() => {})));
  const ids = await Promise.all(range(5).map(async () => (await app.start("f")).id));
  await until("the charges", async () => (await journal()).filter(({ type }) => type === "result").length === 5);
  await before.close();
  const bad = await serve({ f: (_input, call) => changed(call) });
  for (const id of ids) {
    await until("the reason", async () => (await app.status(id)).error);
    expect(await app.status(id)).toMatchObject({
      state: "pending",
      error: { name: "ReplayError", message: expect.stringMatching(message) },
    });
    expect(warnings).toContainEqual(expect.stringContaining(id));
  }
  await bad.close();
  await serve(old((result) => result));
  expect(await Promise.all(ids.map((id) => app.result(id)))).toEqual(ids.map(() => "charged"));
  expect(charge).toHaveBeenCalledTimes(5);
});

test("sleeping invocations outlast a deploy that adds a step, and is rolled back", async () => {
  const fitting = (ship) => ({
    order: (_input, call) =>
      call
        .step("charge", () => 1)
        .then(() => call.sleep(1100))
        .then(ship),
  });
  const before = await serve(fitting(() => new Promise(() => {})));
  const ids = await Promise.all(range(5).map(async () => (await app.start("order")).id));
  await until("the sleeps", async () => (await journal()).filter(({ type }) => type === "begin").length === 5);
  await before.close();
  const check = vi.fn<() => void>();
  const bad = await serve({
    order: (_input, call) => call.step("charge", () => 1).then(() => call.step("check", check)),
  });
  for (const id of ids) await until("the reason", async () => (await app.status(id)).error);
  await bad.close();
  await serve(fitting(() => "shipped"));
  expect(await Promise.all(ids.map((id) => app.result(id)))).toEqual(ids.map(() => "shipped"));
  expect(check).not.toHaveBeenCalled();
});

test("a function may return what Promise.all and Promise.allSettled of its steps gave", async () => {
  const steps = (call, ...bodies) => bodies.map((body) => call.step("send", body, { retry: { attempts: 1 } }));
  const send = async () => {};
  await serve({
    all: (_, call) => Promise.all(steps(call, send, send)),
    settled: (_, call) => Promise.allSettled(steps(call, send, () => Promise.reject(new Error("no mailbox")))),
  });
  expect(await app.invoke("all")).toEqual([null, null]);
  expect(await app.invoke("settled")).toMatchObject([{ status: "fulfilled" }, { reason: { message: "no mailbox" } }]);
});

test("a call from a body is refused on the first run, also after an await, and one from another branch is not", async () => {
  const [inner, outerBegun] = [vi.fn<() => void>(), gate()];
  const nest = (call) => vi.fn(() => sleep(1).then(() => call.step("inner", inner)));
  let outer;
  await serve({
    step: (_, call) => call.step("outer", (outer = nest(call))),
    transaction: (_, call) => call.transaction(store(tenant, "s"), nest(call)),
    branches: (_, call) =>
      Promise.all([
        call.step("a", () =>
          sleep(1)
            .then(outerBegun.open)
            .then(() => sleep(5, "a")),
        ),
        outerBegun.opened.then(() => call.step("b", () => "b")),
      ]),
  });
  await expect(app.invoke("step")).rejects.toThrow(/inside a step.*move it out/);
  await expect(app.invoke("transaction")).rejects.toThrow(/inside a step/);
  expect([outer.mock.calls.length, inner.mock.calls.length]).toEqual([1, 0]);
  expect(await app.invoke("branches")).toEqual(["a", "b"]);
});

test("an error keeps its class's name, plain fields, cause and stack, within bounds", async () => {
  class CardDeclined extends Error {
    status = 402;
    card = { last4: "4242" };
    socket = new Map();
    body = "x".repeat(1_000_000);
    deep = range(200).reduce((inner) => [inner], 0);
  }
  function decline() {
    const error = new CardDeclined("declined", { cause: new RangeError("no funds") });
    error.cause.cause = error;
    throw error;
  }
  const caught = [];
  const result = replayed(async (call, stall) => {
    caught.push(await call.step("pay", decline).catch((error) => error));
    await stall();
    throw caught.at(-1);
  });
  caught.push(await result.catch((error) => error));
  expect(caught).toHaveLength(3);
  for (const error of caught) {
    expect([error.name, error.status, error.card]).toEqual(["CardDeclined", 402, { last4: "4242" }]);
    expect([error.cause.name, error.cause.message]).toEqual(["RangeError", "no funds"]);
    expect(error.stack).toMatch(/at .*decline/);
    expect([error.socket, error.body, error.deep]).toEqual([undefined, undefined, undefined]);
    expect(JSON.stringify(error).length).toBeLessThan(30_000);
  }
});

test("a replay repeats no child, transaction, push or append", async () => {
  const counts = store<number>(tenant, "counts");
  const jobs = queue<string>(tenant, "jobs");
  const child = vi.fn<() => string>(() => "child");
  await serve({ child });
  const result = await replayed(async (call, stall) => {
    const add = () =>
      call.transaction(counts, async (tx) => {
        const count = ((await tx.get("n")) ?? 0) + 1;
        tx.set("n", count);
        return count;
      });
    const refused = call.transaction(counts, (tx) => {
      tx.set("n", 100);
      throw new Error("refused");
    });
    const all = [call.invoke("child"), add(), add(), call.push(jobs, "job"), call.append({ data: "note" })];
    const [name, a, b] = await Promise.all(all);
    const reason = await refused.catch((error: Error) => error.message);
    await stall();
    return [name, Number(a) + Number(b), reason];
  });
  expect(result).toEqual(["child", 3, "refused"]);
  expect(child).toHaveBeenCalledOnce();
  expect(await counts.get("n")).toBe(2);
  expect(await jobs.depth()).toMatchObject({ ready: 1 });
  expect(await tenant.book("app").count()).toMatchObject({ count: 1 });
});

test("recursion, sleeps and locks deeper than the concurrency do not deadlock, and keep to it", async () => {
  let [running, most] = [0, 0];
  const leaf = async () => {
    most = Math.max(most, ++running);
    await sleep(1);
    running--;
    return 1;
  };
  const tree = async (depth: number, call: Call): Promise<number> => {
    if (depth === 0) return call.step("leaf", leaf);
    await call.lock("one", { ttlMs: HOUR_MS }, () => call.sleep(1));
    const [left, right] = await Promise.all(range(2).map(() => call.invoke<number>("tree", depth - 1)));
    return left! + right!;
  };
  await serve({ tree }, { concurrency: 1 });
  expect(await app.invoke("tree", 3)).toBe(8);
  expect(most).toBe(1);
});

test("a long sleep leaves the worker, and a child's end or failure wakes its suspended parent", async () => {
  let runs = 0;
  await serve({
    parent: (_, call) => call.invoke("child", null, { book: "trips" }).catch((error: Error) => error.message),
    async child(_, call) {
      runs++;
      const fromMs = await call.step("now", () => Date.now());
      await call.sleep(1500);
      throw new Error(`${call.book.name} ${Date.now() - fromMs >= 1500}`);
    },
  });
  expect(await app.invoke("parent")).toBe("trips true");
  // On a starved machine most of the sleep may have passed before it is looked at.
  expect(runs).toBe(1 + (await journal()).filter(({ type, id }) => type === "suspend" && id!.includes("-")).length);
  await serve({ long: (_, call) => call.sleep(1000 * HOUR_MS) });
  await app.start("long", null, { id: "long" });
  await until("a suspension", async () =>
    (await journal()).some(({ type, id }) => type === "suspend" && id === "long"),
  );
});

test("a lock excludes across workers with rising tokens, and expires", async () => {
  const tokens: number[] = [];
  let holders = 0;
  const hold = (token: number) => sleep(2).then(() => (tokens.push(token), holders--));
  const expired = gate();
  const handlers: Handlers = {
    f: (_, call) => call.lock("l", { ttlMs: HOUR_MS }, ({ token }) => call.step("s", () => (holders++, hold(token)))),
    hog: (_, call) =>
      call.lock("l", { ttlMs: 50 }, ({ signal }) => {
        void until("expiry", () => signal.aborted).then(expired.open);
        return call.sleep(HOUR_MS);
      }),
  };
  await Promise.all(range(2).map(() => serve(handlers, { concurrency: 2 })));
  await app.start("hog");
  await expired.opened;
  expect(await Promise.all(range(12).map(() => app.invoke("f")))).toEqual(range(12).map(() => 1));
  expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
});

test("of two workers in one invocation the first result wins, and the one taken over begins no more", async () => {
  const [entered, taken, late] = [gate(), gate(), gate()];
  const ran: string[] = [];
  const handlers = (who: string, onEntry: () => void, wait: Promise<void>): Handlers => ({
    async f(_, call) {
      const first = await call.step("first", () => (onEntry(), wait.then(() => who)));
      return call.step("second", () => (ran.push(who), first));
    },
  });
  // Without its timer the first worker extends no lease.
  vi.useFakeTimers({ toFake: ["setInterval"] });
  await serve(handlers("old", entered.open, taken.opened), { leaseMs: 300, concurrency: 1 }).finally(vi.useRealTimers);
  const result = app.invoke("f");
  await entered.opened;
  await serve(handlers("new", taken.open, late.opened));
  await until("the old worker's result", async () => (await journal()).some(({ type }) => type === "result"));
  late.open();
  expect(await result).toBe("old");
  expect(ran).toEqual(["new"]);
});

test("a step that outlasts several leases keeps its invocation", async () => {
  const body = vi.fn<() => Promise<string>>(() => sleep(2500, "done"));
  await Promise.all(range(2).map(() => serve({ f: (_, call) => call.step("long", body) }, { leaseMs: 1200 })));
  expect(await app.invoke("f")).toBe("done");
  expect(body).toHaveBeenCalledOnce();
});

test("finished invocations are trimmed while an old one waits, and it replays whole and keeps its lock", async () => {
  app = functions(tenant, "app", { keepSeconds: 1 });
  let bodies = 0;
  await serve({
    quick: (input) => input,
    rival: (_, call) => call.lock("l", { ttlMs: HOUR_MS }, () => bodies),
    old: (_, call) =>
      call.lock("l", { ttlMs: HOUR_MS }, async () => {
        const parts = [await call.step("before", () => ++bodies), await call.invoke("late")];
        return [...parts, await call.step("after", () => ++bodies)];
      }),
  });
  await app.start("old", null, { id: "old" });
  await until("the first step", () => bodies === 1);
  const rival = app.invoke("rival");
  await app.invoke("quick", 1, { id: "quick" });
  await until("the trim", async () => (await app.status("quick")) === undefined);
  expect((await journal()).filter(({ id }) => id === "quick")).toEqual([]);
  expect(await app.invoke("quick", 2, { id: "quick" })).toBe(2);
  const old = app.result("old");
  await serve({ late: () => "late" });
  expect(await old).toEqual([1, "late", 2]);
  expect(await rival).toBe(2);
});

test("a record of a newer format is refused", async () => {
  await app.start("f", null, { id: "a" });
  await tenant.book("app/$functions").append({ tags: ["i:a"], data: { format: 3 } });
  await expect(app.status("a")).rejects.toThrow(/format 3.*upgrade/);
});
