import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { functions, listApps } from "../../../packages/sdk/libraries/functions/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { gate, range } from "../streams/grouping.ts";

const HOUR_MS = 3_600_000;
const never = () => new Promise(() => {});
let client;
let tenants = 0;

beforeAll(async () => {
  client = await open({ data: scratchDir(), onWarning: () => {} });
  defer(() => client.close());
});

/** A tenant of its own with an app. `ran` lists the bodies of the steps that `step` made, in the order of their runs. */
async function setUp(options) {
  const tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
  const app = functions(tenant, "app", options);
  const ran = [];
  const broken = new Set();
  const serve = (handlers, more) => app.serve(handlers, { leaseMs: HOUR_MS, retry: { attempts: 1 }, ...more });
  const step = (call, name, body = () => name) =>
    call.step(name, (context) => {
      ran.push(name);
      if (broken.has(name)) throw new Error(`${name} is broken`);
      return body(context);
    });
  const waitsFor = (id, kind) =>
    until(`${id} to wait for ${kind}`, async () =>
      (await app.status(id))?.waitingFor?.find((wait) => wait.kind === kind),
    );
  const ended = (id) => app.status(id, { waitMs: HOUR_MS });
  return { tenant, app, ran, broken, serve, step, waitsFor, ended };
}

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

describe.concurrent("a status", () => {
  test("says what a pending invocation is waiting for", async () => {
    const { app, serve, waitsFor } = await setUp();
    const down = () => Promise.reject(new RangeError("down"));
    await serve({
      sleeps: (_, call) => call.sleep(HOUR_MS),
      listens: (_, call) => call.waitFor("approval"),
      hangs: (_, call) => call.lock("l", { ttlMs: HOUR_MS }, () => call.step("slow", never)),
      queues: (_, call) => call.lock("l", { ttlMs: HOUR_MS }, () => {}),
      retries: (_, call) => call.step("pay", down, { retry: { attempts: 2, backoffMs: HOUR_MS } }),
      delegates: (_, call) => call.invoke("misspelt"),
    });
    for (const name of ["sleeps", "listens", "hangs", "retries", "delegates"])
      await app.start(name, null, { id: name });
    const { until: wakesAt } = await waitsFor("sleeps", "sleep");
    expect(Date.parse(wakesAt)).toBeGreaterThan(Date.now() + HOUR_MS / 2);
    expect(await waitsFor("listens", "signal")).toEqual({ kind: "signal", name: "approval" });
    expect(await waitsFor("hangs", "step")).toEqual({ kind: "step", name: "slow" });
    await app.start("queues", null, { id: "queues" });
    expect(await waitsFor("queues", "lock")).toEqual({ kind: "lock", name: "l" });
    expect(await waitsFor("retries", "step")).toMatchObject({ attempt: 2, lastFailure: { name: "RangeError" } });
    const { id } = await waitsFor("delegates", "child");
    expect(await app.status(id)).toMatchObject({
      parent: "delegates",
      waitingFor: [{ kind: "worker", name: "misspelt" }],
    });
    await Promise.all(["queues", "hangs"].map((each) => app.cancel(each)));
  });

  test("tells a worker that is busy or gone from one that runs it, and from code that does not fit", async () => {
    const { app, serve, step, waitsFor, ended } = await setUp();
    const [entered, done] = [gate(), gate()];
    const f = (_, call) => step(call, "a", () => (entered.open(), done.opened)).then(() => call.waitFor("go"));
    const first = await serve({ f }, { concurrency: 1 });
    await app.start("f", null, { id: "running" });
    await entered.opened;
    await app.start("f", null, { id: "behind" });
    expect((await app.status("running")).waitingFor.map(({ kind }) => kind)).not.toContain("worker");
    expect((await app.status("behind")).waitingFor).toEqual([{ kind: "worker", name: "f" }]);
    done.open();
    await waitsFor("running", "signal");
    await first.close();
    await app.signal("running", "go");
    expect((await app.status("running")).waitingFor).toEqual([{ kind: "worker", name: "f" }]);

    await serve({ f: (_, call) => step(call, "b") });
    await waitsFor("running", "code");
    await app.cancel("running");
    expect(await ended("running")).toMatchObject({ state: "cancelled" });
  });
});

test("a status says that a worker is needed once the lease of a dead one has run out", async () => {
  const { app, serve, waitsFor } = await setUp();
  // Without its timer the worker extends no lease, and with its one slot taken it claims nothing.
  vi.useFakeTimers({ toFake: ["setInterval"] });
  const hang = ({ signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));
  await serve({ f: (_, call) => call.step("slow", hang) }, { leaseMs: 300, concurrency: 1 }).finally(vi.useRealTimers);
  await app.start("f", null, { id: "a" });
  await until("the step to be logged", async () => (await app.history("a")).length > 0);
  await waitsFor("a", "worker");
});

describe.concurrent("signals", () => {
  test("are kept if they come first, and are taken once each, in order, also on a replay", async () => {
    const { app, serve, waitsFor } = await setUp();
    await app.start("f", null, { id: "a" });
    await app.signal("a", "vote", 1, { idempotencyKey: "k" });
    await app.signal("a", "vote", 1, { idempotencyKey: "k" });
    await app.signal("a", "other", { x: [] }, { idempotencyKey: "k" });
    await serve({ f: (_, call) => Promise.all(range(3).map(() => call.waitFor("vote"))) });
    await waitsFor("a", "signal");
    await app.signal("a", "vote", 2);
    await app.signal("a", "vote", 3);
    expect(await app.result("a")).toEqual([1, 2, 3]);
    expect((await app.describe("a")).signals).toEqual([{ name: "other", value: { x: [] } }]);
    await expect(app.signal("a", "vote")).rejects.toMatchObject({ code: "condition_failed", message: /succeeded/ });
    await app.signal("a", "vote", 1, { idempotencyKey: "k" });
    await expect(app.signal("b", "vote")).rejects.toMatchObject({ code: "not_found" });
    await expect(app.signal("a", "")).rejects.toMatchObject({ details: { field: "name" } });
  });

  test("reach a run that is busy with a step, and a wait that has timed out takes none", async () => {
    const { app, serve, step, waitsFor } = await setUp();
    await serve({
      async f(_, call) {
        const early = await call.waitFor("go", { timeoutMs: 1 }).catch((error) => error.name);
        return [early, await Promise.race([step(call, "slow", never), call.waitFor("go", { timeoutMs: HOUR_MS })])];
      },
    });
    await app.start("f", null, { id: "a" });
    await waitsFor("a", "step");
    await app.signal("a", "go", "late");
    expect(await app.result("a")).toEqual(["TimeoutError", "late"]);
  });
});

describe.concurrent("cancel", () => {
  test.for([
    ["step", (call, step) => step(call, "slow", never)],
    ["sleep", (call) => call.sleep(HOUR_MS)],
    ["signal", (call) => call.waitFor("go")],
    ["child", (call) => call.invoke("unserved")],
    ["step", (call, step) => call.lock("l", { ttlMs: HOUR_MS }, () => step(call, "slow", never))],
  ])("makes a waiting %s throw, and the clean-up runs once", async ([kind, wait]) => {
    const { app, ran, serve, step, waitsFor, ended } = await setUp();
    await serve({
      async f(_, call) {
        await step(call, "first");
        try {
          await wait(call, step);
        } catch (error) {
          await call.lock("l", { ttlMs: HOUR_MS }, () =>
            step(call, `undo ${error.name}`, ({ signal }) => signal.aborted),
          );
          await call.waitFor("replay");
          return "cleaned";
        }
        return step(call, "last");
      },
    });
    await app.start("f", null, { id: "a" });
    await waitsFor("a", kind);
    expect(await app.cancel("a")).toMatchObject({ state: "pending", cancelling: true });
    await until("the clean-up", async () => (await app.status("a")).waitingFor[0]?.name === "replay");
    await app.cancel("a");
    await app.signal("a", "replay");
    expect(await ended("a")).toMatchObject({ state: "cancelled", error: { name: "CancelledError" } });
    await expect(app.result("a")).rejects.toMatchObject({ code: "cancelled" });
    expect(ran.filter((name) => name !== "slow")).toEqual(["first", "undo CancelledError"]);
    const history = await app.history("a");
    expect(history.filter(({ state }) => state === "cancelled")).toHaveLength(1);
    expect(history.find(({ name }) => name.startsWith("undo")).result).toBe(false);
    expect(await all(app.list({ state: "pending" }))).toEqual([]);
  });

  test("aborts the steps of children and grandchildren, which clean up too", async () => {
    const { app, ran, serve, step } = await setUp();
    const aborted = vi.fn();
    const hang = ({ signal }) => new Promise(() => signal.addEventListener("abort", () => aborted(signal.reason.name)));
    const tree = (depth, call) =>
      (depth === 0
        ? step(call, "leaf", hang)
        : Promise.all(range(2).map(() => call.invoke("tree", depth - 1)))
      ).finally(() => step(call, "undo"));
    await serve({ tree });
    await app.start("tree", 2, { id: "root" });
    await until("the leaves", () => ran.length === 4);
    await app.cancel("root");
    await until("all to end", async () => (await all(app.list({ state: "cancelled" }))).length === 7);
    expect(aborted.mock.calls).toEqual(range(4).map(() => ["CancelledError"]));
    expect(ran.slice(4)).toEqual(range(7).map(() => "undo"));
  });

  /** An invocation whose journal did not fit a worker's code. That worker has closed. */
  async function setUpUnfit() {
    const set = await setUp();
    const { app, serve, step, waitsFor } = set;
    const f = (_, call) =>
      step(call, "a")
        .then(() => call.waitFor("go"))
        .then(() => step(call, "b"))
        .finally(() => step(call, "undo"));
    const fit = await serve({ f });
    await app.start("f", null, { id: "a" });
    await waitsFor("a", "signal");
    await fit.close();
    await app.signal("a", "go");
    const unfit = await serve({ f: (_, call) => step(call, "other") });
    await waitsFor("a", "code");
    await unfit.close();
    return { ...set, f };
  }

  test("ends at once an invocation that is waiting for code that fits", async () => {
    const { app, ran } = await setUpUnfit();
    expect(await app.cancel("a")).toMatchObject({ state: "cancelled" });
    expect(ran).toEqual(["a"]);
  });

  test("still ends it at once after a worker has closed before its code could show whether it fits", async () => {
    const { app, serve } = await setUpUnfit();
    const trying = gate();
    const worker = await serve({ f: () => (trying.open(), never()) });
    await trying.opened;
    await worker.close();
    expect((await app.status("a")).waitingFor).toEqual([{ kind: "code", name: "f" }]);
    expect(await app.cancel("a")).toMatchObject({ state: "cancelled" });
  });

  test("still ends it at once after a second wake-up has raced the run whose code did not fit", async () => {
    const { tenant, app, serve, step, waitsFor } = await setUp();
    const fit = await serve({ f: (_, call) => call.waitFor("go") });
    await app.start("f", null, { id: "a" });
    await waitsFor("a", "signal");
    await fit.close();
    await app.signal("a", "one");
    await app.signal("a", "two");

    // Hold the first resume record until a second run has built its own. Hold that one until the first run has
    // logged its replay mismatch, so that it is out of date when it is appended.
    const [raced, setAside, trying] = [gate(), gate(), gate()];
    const append = tenant.append.bind(tenant);
    let resumes = 0;
    vi.spyOn(tenant, "append").mockImplementation(async (records, options) => {
      const type = records[0]?.data?.type;
      if (type === "resume") await (resumes++ === 0 ? raced.opened : (raced.open(), setAside.opened));
      const result = await append(records, options);
      if (type === "suspend") setAside.open();
      return result;
    });
    let runs = 0;
    const worker = await serve({ f: (_, call) => (runs++ === 0 ? step(call, "other") : (trying.open(), never())) });
    await trying.opened;
    await worker.close();
    expect((await app.status("a")).waitingFor).toEqual([{ kind: "code", name: "f" }]);
    expect(await app.cancel("a")).toMatchObject({ state: "cancelled" });
  });

  test.each([
    ["does not fit either", false, ["a"]],
    ["fits, and cleans up", true, ["a", "undo"]],
  ])("ends it too while a worker is trying code that %s", async (_, fits, steps) => {
    const { app, ran, serve, step, ended, f } = await setUpUnfit();
    const [trying, asked] = [gate(), gate()];
    const rest = fits ? f : (_input, call) => step(call, "other");
    await serve({ f: (input, call) => (trying.open(), asked.opened).then(() => rest(input, call)) });
    await trying.opened;
    expect(await app.cancel("a")).toMatchObject({ state: "pending", cancelling: true });
    asked.open();
    expect(await ended("a")).toMatchObject({ state: "cancelled" });
    expect(ran.filter((name) => name !== "b")).toEqual(steps);
  });

  test("ends an invocation that never began without a worker, and none runs it later", async () => {
    const { app, serve } = await setUp();
    await app.start("f", "cancelled", { id: "a" });
    const waiting = app.result("a").catch((error) => error.name);
    expect(await app.cancel("a")).toMatchObject({ state: "cancelled" });
    expect(await waiting).toBe("CancelledError");
    const f = vi.fn((input) => input);
    await serve({ f }, { concurrency: 1 });
    await app.invoke("f", "kept", { id: "b" });
    expect(await app.cancel("b")).toMatchObject({ state: "succeeded", result: "kept" });
    expect(f.mock.calls.map(([input]) => input)).toEqual(["kept"]);
    await expect(app.cancel("c")).rejects.toMatchObject({ code: "not_found" });
    await expect(app.retry("a")).rejects.toThrow(/was cancelled, and only a failed one/);
  });

  test("keeps one that never began from running after it has been trimmed", async () => {
    const { app, serve } = await setUp({ keepSeconds: 1 });
    await app.start("f", "cancelled", { id: "a" });
    await app.cancel("a");
    await serve({ other: () => {} });
    await until("the trim", async () => (await app.status("a")) === undefined);
    const f = vi.fn((input) => input);
    await serve({ f }, { concurrency: 1 });
    await app.invoke("f", "kept");
    expect(f.mock.calls.map(([input]) => input)).toEqual(["kept"]);
  });

  test("cuts short any number of calls, and frees the lock of a branch that the function left behind", async () => {
    const { tenant, app, serve, waitsFor, ended } = await setUp();
    const down = () => Promise.reject(new Error("x".repeat(300)));
    const retry = { attempts: 2, backoffMs: HOUR_MS };
    const locked = (call, body) => call.lock("l", { ttlMs: HOUR_MS }, body);
    await serve({
      rival: (_, call) => locked(call, () => "got it"),
      f: (_, call) =>
        Promise.all([
          call.waitFor("go"),
          locked(call, () => Promise.all(range(100).map(() => call.step("s", down, { retry })))),
        ]),
    });
    await app.start("f", null, { id: "a" });
    await waitsFor("a", "step");
    await app.cancel("a");
    expect(await ended("a")).toMatchObject({ state: "cancelled" });
    expect(await app.invoke("rival")).toBe("got it");
    const { records } = await tenant.book("app/$functions").page();
    const { calls, others } = records.find(({ data }) => data.type === "interrupt").data;
    expect([calls.length, others.length]).toEqual([32, 69]);
  });

  test("with force also ends a child that an earlier cancel left cleaning up", async () => {
    const { app, serve, waitsFor } = await setUp();
    const stubborn = (call, first) => first.finally(() => call.waitFor("never"));
    await serve({
      parent: (_, call) => stubborn(call, call.invoke("child")),
      child: (_, call) => stubborn(call, call.sleep(HOUR_MS)),
    });
    await app.start("parent", null, { id: "a" });
    const { id } = await waitsFor("a", "child");
    await waitsFor(id, "sleep");
    await app.cancel("a");
    await Promise.all(["a", id].map((each) => waitsFor(each, "signal")));
    await app.cancel("a", { force: true });
    expect(await all(app.list({ state: "cancelled" }))).toHaveLength(2);
  });

  test("with force ends a clean-up that hangs, and a parent learns of its child's cancellation", async () => {
    const { app, serve, step, waitsFor, ended } = await setUp();
    const stopped = gate();
    const hang = ({ signal }) => new Promise(() => signal.addEventListener("abort", stopped.open));
    await serve({
      parent: (_, call) => call.invoke("child"),
      child: (_, call) => call.sleep(HOUR_MS).finally(() => step(call, "undo", hang)),
    });
    await app.start("parent", null, { id: "a" });
    const { id } = await waitsFor("a", "child");
    await waitsFor(id, "sleep");
    await app.cancel(id);
    await waitsFor(id, "step");
    expect(await app.cancel(id, { force: true })).toMatchObject({ state: "cancelled" });
    await stopped.opened;
    expect(await ended("a")).toMatchObject({ state: "failed", error: { name: "CancelledError" } });
  });
});

describe.concurrent("retry", () => {
  test("goes on from the failed call, past a compensation, as often as it takes", async () => {
    const { app, ran, broken, serve, step } = await setUp();
    await serve({
      async f(_, call) {
        const optional = await step(call, "optional").catch(() => step(call, "fallback"));
        try {
          return [optional, await step(call, "charge"), await step(call, "ship")];
        } catch (cause) {
          await step(call, "alert");
          throw new Error("the order failed", { cause });
        }
      },
    });
    for (const name of ["optional", "charge", "ship"]) broken.add(name);
    await expect(app.invoke("f", null, { id: "a" })).rejects.toThrow("the order failed");
    broken.delete("optional");
    for (const fixed of ["nothing", "charge", "ship"]) {
      broken.delete(fixed);
      await app.retry("a");
      await app.result("a").catch(() => {});
    }
    expect(await app.result("a")).toEqual(["fallback", "charge", "ship"]);
    expect(ran.join(" ")).toBe("optional fallback charge alert charge charge ship ship");
    const charge = (await app.history("a")).find(({ name }) => name === "charge");
    expect(charge).toMatchObject({ state: "succeeded", attempts: 3, failures: [{ attempt: 1 }, { attempt: 2 }] });
    await expect(app.retry("a")).rejects.toMatchObject({ code: "condition_failed" });
    expect(await all(app.list())).toMatchObject([{ id: "a", state: "succeeded" }]);
  });

  const settle = async (promises) => {
    const outcomes = await Promise.allSettled(promises);
    for (const { reason } of outcomes) if (reason) throw reason;
    return outcomes.map(({ value }) => value);
  };
  /** Ways to run four items, which all go on after one has failed. */
  const SHAPES = {
    branches: (item) => settle(range(4).map(item)),
    batches: async (item) => {
      const first = [0, 1].map(item);
      await Promise.allSettled(first);
      return settle([...first, ...[2, 3].map(item)]);
    },
    loop: async (item) => {
      const items = [];
      for (const n of range(4)) await Promise.allSettled([(items[n] = item(n))]);
      return settle(items);
    },
    pool: async (item) => {
      const items = [];
      const lane = async () => {
        while (items.length < 4) await Promise.allSettled([(items[items.length] = item(items.length))]);
      };
      await Promise.all([lane(), lane()]);
      return settle(items);
    },
  };

  test.for(Object.keys(SHAPES))("in %s repeats no finished step, and stops where names cannot tell", async (shape) => {
    const { app, ran, broken, serve } = await setUp();
    const f = (isNamed, call) => {
      const failed = gate();
      const part = (name, n) =>
        call.step(isNamed ? name + n : name, async () => {
          if (broken.has(name + n)) throw new Error("no");
          if (broken.size > 0) await failed.opened;
          ran.push(name + n);
          return name + n;
        });
      const item = (n) =>
        part("a", n).then(
          async (a) => [a, await part("b", n)].join(),
          (error) => (failed.open(), part("undo", n)).then(() => Promise.reject(error)),
        );
      return SHAPES[shape](item);
    };
    await serve({ f });
    const whole = range(4).map((n) => `a${n},b${n}`);
    for (const isNamed of [true, false]) {
      const id = `${isNamed}`;
      ran.length = 0;
      broken.add("a0");
      await expect(app.invoke("f", isNamed, { id })).rejects.toThrow("no");
      broken.clear();
      await app.retry(id);
      if (isNamed) expect(await app.result(id)).toEqual(whole);
      else await expect(app.result(id)).rejects.toMatchObject({ name: "RetryError", message: /step "[ab]".*force/ });
      expect(ran).toEqual([...new Set(ran)]);
    }
    await app.retry("false", { force: true });
    expect(await app.result("false")).toEqual(whole);
  });

  test("goes on from the error that was thrown, whichever others look like it or were never given", async () => {
    const { app, ran, serve, step } = await setUp();
    let isDown = true;
    const slow = gate();
    const fetch = (call, name, before) =>
      step(call, name, async () => (await before, isDown ? Promise.reject(new Error("down")) : name));
    await serve({
      child: (n, call) => fetch(call, `child ${n}`, n > 0 && slow.opened),
      children: (_, call) => Promise.all([1, 0].map((n) => call.invoke("child", n))),
      async refunds(_, call) {
        await Promise.race([call.sleep(HOUR_MS), step(call, "quick")]);
        return fetch(call, "ship").catch((error) => fetch(call, "refund").finally(() => Promise.reject(error)));
      },
    });
    for (const id of ["refunds", "children"]) await expect(app.invoke(id, null, { id })).rejects.toThrow("down");
    slow.open();
    await until("the other child to fail", async () => (await all(app.list({ state: "failed" }))).length === 4);
    isDown = false;
    ran.length = 0;
    await app.retry("refunds");
    expect([await app.result("refunds"), ran]).toEqual(["ship", ["ship"]]);
    await app.retry("children");
    expect(await app.result("children")).toEqual(["child 1", "child 0"]);
  });

  test("lets two branches that failed under one lock take it in turn, twice over", async () => {
    const { app, ran, broken, serve, step } = await setUp();
    const branch = (call, name) =>
      call.lock("l", { ttlMs: HOUR_MS }, () => step(call, `read ${name}`).then(() => step(call, name)));
    await serve({ f: (_, call) => settle([branch(call, "a"), branch(call, "b")]) });
    broken.add("a").add("b");
    await expect(app.invoke("f", null, { id: "a" })).rejects.toThrow("a is broken");
    for (const name of ["a", "b"]) {
      broken.delete(name);
      await app.retry("a");
      await app.result("a").catch(() => {});
    }
    expect([await app.result("a"), ran.join()]).toEqual([["a", "b"], "read a,a,read b,b,a,b,b"]);
  });

  test("retries a failed child, takes a released lock again, and waits anew after a timeout", async () => {
    const { app, ran, broken, serve, step, waitsFor } = await setUp();
    const locked = (call, body) => call.lock("l", { ttlMs: HOUR_MS }, body);
    let timeoutMs = 1;
    await serve({
      parent: async (_, call) => [await call.invoke("child"), await call.waitFor("go", { timeoutMs })],
      child: (_, call) => locked(call, () => step(call, "read").then(() => step(call, "write"))),
      rival: (_, call) => locked(call, () => call.waitFor("release")),
    });
    broken.add("write");
    await expect(app.invoke("parent", null, { id: "a" })).rejects.toThrow("write is broken");
    broken.clear();
    await app.start("rival", null, { id: "rival" });
    await waitsFor("rival", "signal");
    await app.retry("a");
    await waitsFor((await waitsFor("a", "child")).id, "lock");
    expect(ran).toEqual(["read", "write"]);
    await app.signal("rival", "release");
    await expect(app.result("a")).rejects.toThrow(/no signal "go"/);
    timeoutMs = HOUR_MS;
    await app.retry("a");
    await waitsFor("a", "signal");
    await app.signal("a", "go", true);
    expect(await app.result("a")).toEqual(["write", true]);
    expect(ran).toEqual(["read", "write", "write"]);
    await app.start("rival", null, { id: "again" });
    await waitsFor("again", "signal");
  });

  test("runs mended code after a bug of the function's own, and only one of two retries counts", async () => {
    const { tenant, app, ran, serve, step } = await setUp();
    const order = (next) => (_, call) =>
      call
        .lock("l", { ttlMs: HOUR_MS }, () => step(call, "a").then((value) => next(value, call)))
        .catch((error) => step(call, "sorry").then(() => Promise.reject(error)));
    const buggy = await serve({ f: order((value) => value.no.such) });
    await expect(app.invoke("f", null, { id: "a" })).rejects.toThrow(/such/);
    await buggy.close();
    const outcomes = await Promise.allSettled([app.retry("a"), app.retry("a")]);
    expect(outcomes.map(({ status }) => status).toSorted()).toEqual(["fulfilled", "rejected"]);
    await serve({ f: order((_, call) => step(call, "b")) });
    expect(await app.result("a")).toBe("b");
    expect(ran).toEqual(["a", "sorry", "b"]);
    const journal = (await tenant.book("app/$functions").page({ tag: "l:l" })).records;
    expect(journal.map(({ data }) => data.untilMs > 0)).toEqual([true, false, true, false]);
  });

  test("finds the whole journal of an invocation that was older than keepSeconds when it failed", async () => {
    const { tenant, app, ran, broken, serve, step, waitsFor } = await setUp({ keepSeconds: 2 });
    await serve({
      quick: () => {},
      f: async (_, call) => [
        await step(call, "a"),
        await call.waitFor("1"),
        await step(call, "b"),
        await call.waitFor("2"),
      ],
    });
    const sweep = async () => {
      const { id } = await app.start("quick");
      await until("a sweep", async () => (await app.status(id)) === undefined);
    };
    broken.add("b");
    await app.start("f", null, { id: "a" });
    await waitsFor("a", "signal");
    await sleep(1900);
    await app.signal("a", "1", 1);
    await app.result("a").catch(() => {});
    const { position } = await tenant.book("app/$functions").tail();
    await tenant.book("app/$functions").readNext({ tag: "sweep", after: position, waitMs: 100_000, onTrimmed: "skip" });
    broken.clear();
    // On a starved machine the invocation may have expired by now, and then it must not go on.
    const isRetried = await app.retry("a").then(
      () => true,
      (error) => (expect(error.message).toMatch(/keepSeconds|trimmed/), false),
    );
    if (isRetried) {
      await sweep();
      expect((await app.status("a")).waitingFor).toEqual([{ kind: "signal", name: "2" }]);
      await app.signal("a", "2", 2);
      expect(await app.result("a")).toEqual(["a", 1, "b", 2]);
    }
    expect(ran).toEqual(isRetried ? ["a", "b", "b"] : ["a", "b"]);
  });
});

describe.concurrent("history and lists", () => {
  test("a history has each call with its times, tries, result and error", async () => {
    const { app, serve } = await setUp();
    const flaky = ({ attempt }) => (attempt < 7 ? Promise.reject(new Error(`try ${attempt}`)) : sleep(20, "paid"));
    await serve({
      child: () => Promise.reject(new TypeError("no stock")),
      async f(_, call) {
        await call.step("pay", flaky, { retry: { attempts: 9, backoffMs: 0 } });
        await Promise.race([call.sleep(HOUR_MS), call.invoke("child").catch(() => {})]);
      },
    });
    await app.invoke("f", { n: 1 }, { id: "a" });
    const { input, calls } = await app.describe("a");
    expect([input, calls]).toMatchObject([
      { n: 1 },
      [
        { kind: "step", name: "pay", state: "succeeded", attempts: 7, result: "paid" },
        { kind: "sleep", state: "abandoned", until: expect.any(String) },
        { kind: "invoke", name: "child", state: "failed", error: { name: "TypeError" } },
      ],
    ]);
    expect(calls[0].failures.map(({ message }) => message)).toEqual(["try 3", "try 4", "try 5", "try 6"]);
    expect(Date.parse(calls[0].finishedAt) - Date.parse(calls[0].startedAt)).toBeGreaterThanOrEqual(19);
    expect(await app.status(calls[2].id)).toMatchObject({ function: "child", parent: "a" });
    await expect(app.history("b")).rejects.toMatchObject({ code: "not_found" });
  });

  test("the stuck ones are found among many others, each once, until they go on", async () => {
    const { app, serve, step, broken, waitsFor, ended } = await setUp();
    const stuck = async (filter) => (await all(app.list({ ...filter, stuck: true }))).map(({ id }) => `${id}`).sort();
    expect(await stuck()).toEqual([]);
    const changed = (_, call) => call.waitFor("go");
    const old = await serve({ changed });
    const unfit = range(20).map((n) => `unfit ${10 + n}`);
    await Promise.all(unfit.map((id) => app.start("changed", null, { id }).then(() => waitsFor(id, "signal"))));
    await old.close();
    broken.add("pay");
    const pays = (_, call) => step(call, "pay");
    await serve({ pays, sound: changed }, { retry: { attempts: Infinity, backoffMs: 1, maxBackoffMs: 20 } });
    await app.start("pays", null, { id: "retrying" });
    const deployed = await serve({ changed: (_, call) => step(call, "new") });
    await Promise.all(unfit.map((id) => app.signal(id, "go").then(() => waitsFor(id, "code"))));
    // Its further tries would add records, until on a slow machine the list ended in an empty page.
    await deployed.close();
    await until("several reports", async () => (await waitsFor("retrying", "step")).attempt > 40);
    await Promise.all(range(50).map(() => app.start("sound")));

    expect(await stuck()).toEqual(["retrying", ...unfit]);
    expect(await stuck({ function: "pays" })).toEqual(["retrying"]);
    expect(await stuck({ state: "failed" })).toEqual([]);
    const paged = [];
    let after;
    do {
      const page = await app.page({ stuck: true, limit: 8, after });
      paged.push(page.invocations.map(({ id }) => id));
      after = page.next;
    } while (after !== undefined);
    expect([paged.map(({ length }) => length), paged.flat().map(String).sort()]).toEqual([
      [8, 8, 5],
      ["retrying", ...unfit],
    ]);
    await expect(app.page({ stuck: "yes" })).rejects.toMatchObject({ details: { field: "stuck" } });

    broken.clear();
    await serve({ changed });
    await Promise.all(["retrying", ...unfit].map(ended));
    expect(await stuck()).toEqual([]);
  });

  test("a list filters and pages, and gives each invocation once while they change", async () => {
    const { tenant, app, serve } = await setUp();
    expect(await all(app.list())).toEqual([]);
    await serve({ "a/$b": (n) => (n % 3 === 0 ? Promise.reject(new Error("no")) : n) });
    const ids = (items) => items.map(({ id }) => id);
    for (const n of range(5)) await app.start("later", null, { id: `p${n}` });
    await Promise.allSettled(range(300).map((n) => app.invoke("a/$b", n)));
    expect(await all(app.list({ state: "failed", function: "a/$b" }))).toHaveLength(100);
    expect(await all(app.list({ state: "succeeded", limit: 7 }))).toHaveLength(7);
    expect(await all(app.list({ state: "succeeded", function: "later" }))).toEqual([]);
    expect(ids(await all(app.list({ state: "pending" })))).toEqual(["p4", "p3", "p2", "p1", "p0"]);

    const first = await app.page({ function: "later", limit: 2 });
    await Promise.all(["p4", "p1"].map((id) => app.cancel(id)));
    const rest = await app.page({ function: "later", after: first.next });
    expect([ids(first.invocations), ids(rest.invocations), rest.next]).toEqual([
      ["p4", "p3"],
      ["p2", "p1", "p0"],
      undefined,
    ]);
    expect(rest.invocations[1].state).toBe("cancelled");
    expect(new Set(ids(await all(app.list()))).size).toBe(305);
    await expect(all(app.list({ state: "done" }))).rejects.toThrow(/state must be one of pending/);
    await expect(app.page({ after: "1-x" })).rejects.toMatchObject({ details: { field: "after" } });

    await functions(tenant, "app2").start("g");
    const apps = [
      { name: "app", functions: ["a/$b", "later"] },
      { name: "app2", functions: ["g"] },
    ];
    expect([await all(listApps(tenant)), await all(listApps(tenant, { after: "app" }))]).toEqual([apps, apps.slice(1)]);
  });
});

test("workers across tenants wake a tenant for a signal, a cancellation and a retry", async () => {
  const { tenant, app, broken, step, ran, waitsFor, ended } = await setUp();
  const f = (_, call) =>
    call.waitFor("go").then(
      () => step(call, "a"),
      () => step(call, "undo"),
    );
  await functions(client.allTenants({ prefix: tenant.name }), "app").serve({ f }, { retry: { attempts: 1 } });
  broken.add("a");
  for (const id of ["a", "b"]) await app.start("f", null, { id }).then(() => waitsFor(id, "signal"));
  await Promise.all([app.signal("a", "go"), app.cancel("b")]);
  expect(await Promise.all(["a", "b"].map(ended))).toMatchObject([{ state: "failed" }, { state: "cancelled" }]);
  broken.clear();
  await app.retry("a");
  expect(await app.result("a")).toBe("a");
  expect(ran.toSorted((a, b) => a.localeCompare(b))).toEqual(["a", "a", "undo"]);
});
