import { afterAll, describe, expect, test, vi } from "vitest";
import { JsonText, type Tenant } from "../../../packages/sdk/index.ts";
import { type Call, functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { type Firing, type Queue, queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { until } from "../../../testbed/until.ts";
import { hiddenBooks, servingTenants } from "../services/serving.ts";
import { range } from "../streams/grouping.ts";

const setUp = servingTenants();
const realNow = Date.now;
const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const text = (ms: number) => new Date(ms).toISOString();

afterAll(() => void (Date.now = realNow));

/** Log time never goes back, so the tests of this file only move the clock on. */
function setClock(ms: number) {
  const offsetMs = ms - realNow();
  Date.now = () => realNow() + offsetMs;
}

/** A new tenant, just after a midnight in UTC. */
async function atMidnight(ms = (Math.floor(Date.now() / DAY_MS) + 1) * DAY_MS) {
  setClock(ms);
  const { tenants, ...rest } = await setUp(1);
  return { tenant: tenants[0]!, startMs: ms, ...rest };
}

/** Pops through several handles at once, until none gets a message. */
async function drain(...handles: Queue[]): Promise<Firing[]> {
  const firings: Firing[] = [];
  const popAll = async (jobs: Queue) => {
    for (let message; (message = await jobs.pop()); await message.ack()) firings.push(message.schedule!);
  };
  await Promise.all(handles.map(popAll));
  return firings.sort((a, b) => a.time.localeCompare(b.time));
}

function rivals(tenant: Tenant, name: string) {
  return range(3).map(() => queue(tenant, name));
}

describe("a queue's schedule", () => {
  test("fires each time once for rival consumers, across both changes of daylight saving", async () => {
    const crons = { early: "30 1 * * *", late: "30 2 * * *", hourly: "0 * * * *" };
    const days = [
      {
        midnight: "2041-03-10T05:00Z",
        early: ["06:30"],
        late: ["07:00"],
        hourly: ["06:00", "07:00", "08:00", "09:00"],
      },
      {
        midnight: "2041-11-03T04:00Z",
        early: ["05:30"],
        late: ["07:30"],
        hourly: ["05:00", "06:00", "07:00", "08:00"],
      },
    ];
    for (const { midnight, ...expected } of days) {
      const { tenant, startMs } = await atMidnight(Date.parse(midnight));
      const handles = rivals(tenant, "jobs");
      for (const [name, cron] of Object.entries(crons))
        await handles[0]!.schedule(name, { cron, timeZone: "America/New_York" });
      const fired: Record<string, string[]> = {};
      for (const halfHours of range(9)) {
        setClock(startMs + (halfHours * HOUR_MS) / 2 + 500);
        for (const { name, time } of await drain(...handles)) (fired[name] ??= []).push(time.slice(11, 16));
      }
      expect(fired).toEqual(expected);
    }
  });

  test("is no message until it is due, and then gives its data, key and time, also after a compaction", async () => {
    const { tenant, startMs } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    const made = await jobs.schedule("report", { cron: " 0  3 * * * ", data: { n: 1 }, key: "k" });
    const definition = { name: "report", cron: "0 3 * * *", timeZone: "UTC", missed: "once", data: { n: 1 }, key: "k" };
    const time = text(startMs + 3 * HOUR_MS);
    expect(made).toEqual({ ...definition, nextAt: time, created: true });
    expect(await jobs.pop()).toBeUndefined();
    expect(await jobs.depth()).toMatchObject({ ready: 0, delayed: 0, inFlight: 0 });
    await jobs.compact();
    setClock(startMs + 4 * HOUR_MS);
    await (await queue(tenant, "jobs").pop())!.release();
    await jobs.compact();
    const message = await queue(tenant, "jobs").pop();
    expect([message!.data, message!.key, message!.schedule]).toEqual([{ n: 1 }, "k", { name: "report", time }]);
    expect(await jobs.schedules()).toEqual([{ ...definition, lastAt: time, nextAt: text(startMs + 27 * HOUR_MS) }]);
  });

  test("keeps bytes and a codec's data", async () => {
    const { tenant, startMs } = await atMidnight();
    const codec = { encode: (n: number) => Uint8Array.of(n, 255), decode: (bytes: Uint8Array) => bytes[0]! };
    const jobs = queue(tenant, "jobs", { codec });
    expect((await jobs.schedule("s", { cron: "@hourly", data: 7 })).data).toBe(7);
    setClock(startMs + HOUR_MS);
    expect([...((await queue(tenant, "jobs").pop())!.data as Uint8Array)]).toEqual([7, 255]);
  });

  test("after months of outage fires once, all up to a bound, or not at all", async () => {
    const { tenant, startMs } = await atMidnight();
    const [once, all, skip] = ["once", "all", "skip"].map((name) => queue(tenant, name)) as [Queue, Queue, Queue];
    const { nextAt } = await once.schedule("s", { cron: "* * * * * *" });
    await all.schedule("s", { cron: "@hourly", missed: "all" });
    await skip.schedule("s", { cron: "@daily", missed: "skip" });
    // As if 970 of the 1,000 that may fire one by one had done so.
    const book = tenant.book<object>("all/$queue/$schedules");
    await book.append({ tags: ["s:s"], data: { ...(await book.readPrev())!.data, caughtUp: 970 } });
    const endMs = startMs + 200 * DAY_MS;
    setClock(endMs + 70_000);
    const { schedule } = (await once.pop())!;
    expect(schedule).toEqual({ name: "s", time: expect.toSatisfy((time) => time > text(endMs)), missedSince: nextAt });
    expect((await once.depth()).ready).toBe(0);
    expect(await drain(skip)).toEqual([]);
    expect(await skip.schedules()).toMatchObject([{ skippedAt: text(endMs), nextAt: text(endMs + DAY_MS) }]);

    const firings: Firing[] = [];
    for (let rounds = 0; firings.at(-1)?.time !== text(endMs); rounds++) {
      setClock(Date.now() + 100);
      const messages = (await Promise.all(range(10).map(() => all.pop()))).filter((each) => each !== undefined);
      firings.push(...messages.map((each) => each.schedule!));
      await Promise.all(messages.map((each) => each.ack()));
      expect(rounds).toBeLessThan(20);
    }
    expect(firings.sort((a, b) => a.time.localeCompare(b.time))).toEqual([
      ...range(30).map((n) => ({ name: "s", time: text(startMs + (n + 1) * HOUR_MS) })),
      { name: "s", time: text(endMs), missedSince: text(startMs + 31 * HOUR_MS) },
    ]);
  });

  test("is unchanged by the same definition, keeps a due time for new data, and starts anew for a new pattern", async () => {
    const { tenant, startMs } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    const made = await Promise.all(
      rivals(tenant, "jobs").map((each) => each.schedule("s", { cron: "@hourly", data: 1 })),
    );
    expect(made.filter(({ created }) => created)).toHaveLength(1);
    setClock(startMs + 1.5 * HOUR_MS);
    const before = await tenant.usage();
    await jobs.schedule("s", { cron: "@hourly", timeZone: "UTC", data: 1 });
    expect((await tenant.usage()).appendedRecords).toBe(before.appendedRecords);
    await jobs.schedule("s", { cron: "@hourly", data: 2 });
    expect(await jobs.pop()).toMatchObject({ data: 2, schedule: { time: text(startMs + HOUR_MS) } });
    expect((await jobs.schedule("s", { cron: "45 * * * *" })).nextAt).toBe(text(startMs + 1.75 * HOUR_MS));
    expect([await jobs.unschedule("s"), await jobs.unschedule("s"), await jobs.schedules()]).toEqual([true, false, []]);
    setClock(startMs + 9 * HOUR_MS);
    expect(await jobs.pop()).toMatchObject({ attempt: 2 });
    expect(await jobs.pop()).toBeUndefined();
  });

  test("goes with its queue, and an old handle schedules in the queue that is made next", async () => {
    const { tenant, startMs } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    expect([await jobs.schedules(), await jobs.unschedule("s"), await hiddenBooks(tenant)]).toEqual([[], false, []]);
    await jobs.schedule("old", { cron: "@hourly" });
    await jobs.push(1);
    await queue(tenant, "jobs").delete();
    expect(await hiddenBooks(tenant)).toEqual([]);
    await jobs.schedule("new", { cron: "@hourly" });
    setClock(startMs + HOUR_MS);
    expect(await drain(queue(tenant, "jobs"))).toEqual([{ name: "new", time: text(startMs + HOUR_MS) }]);
  });

  test("at a quota says why it waits, lets the queue drain, and then fires the time", async () => {
    const { tenant, startMs, warnings } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    await jobs.schedule("s", { cron: "@hourly" });
    await jobs.push("earlier");
    await tenant.update({ quota: { storedBytes: 1 } });
    setClock(startMs + HOUR_MS);
    const message = (await jobs.pop())!;
    expect([message.data, await message.ack(), await jobs.pop()]).toEqual(["earlier", true, undefined]);
    for (const _ of range(2)) {
      setClock(Date.now() + 31_000);
      expect(await jobs.pop()).toBeUndefined();
    }
    const nextAt = text(startMs + HOUR_MS);
    expect(await jobs.schedules()).toMatchObject([{ nextAt, error: { code: "quota_exceeded" } }]);
    expect(warnings.filter((each) => each.message.includes('schedule "s" of queue "jobs" could not'))).toHaveLength(1);
    await tenant.update({ quota: null });
    setClock(Date.now() + 31_000);
    expect(await drain(jobs)).toEqual([{ name: "s", time: nextAt }]);
    expect((await jobs.schedules())[0]).not.toHaveProperty("error");
  });

  test("fires beside one whose record is damaged", async () => {
    const { tenant, startMs, warnings } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    for (const name of ["bad", "good"]) await jobs.schedule(name, { cron: "@hourly" });
    await tenant.book("jobs/$queue/$schedules").append({ tags: ["s:bad"], data: "junk" });
    setClock(startMs + HOUR_MS);
    expect(await drain(jobs)).toMatchObject([{ name: "good" }]);
    expect(warnings.some(({ message }) => message.includes('schedule "bad"'))).toBe(true);
  });

  test("keeps its book small, and a quiet schedule's place, while another fires often", async () => {
    const { tenant, startMs } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    await jobs.schedule("quiet", { cron: "@hourly" });
    setClock(startMs + 1.5 * HOUR_MS);
    using _ = vi.spyOn(Math, "random").mockReturnValue(0);
    for (const data of range(8)) await jobs.schedule("busy", { cron: "@daily", data });
    expect((await tenant.book("jobs/$queue/$schedules").count()).count).toBe(2);
    expect(await drain(jobs)).toEqual([{ name: "quiet", time: text(startMs + HOUR_MS) }]);
  });

  test("is refused past the limit", async () => {
    const { tenant } = await atMidnight();
    const jobs = queue(tenant, "jobs");
    await jobs.schedule("first", { cron: "@daily" });
    const book = tenant.book<object>("jobs/$queue/$schedules");
    const { data } = (await book.readPrev())!;
    await book.append(range(999).map((n) => ({ tags: [`s:${n}`], data: { ...data, name: `${n}` } })));
    await expect(jobs.schedule("more", { cron: "@daily" })).rejects.toThrow("has 1000 schedules, which is the most");
    await jobs.unschedule("7");
    expect((await jobs.schedule("more", { cron: "@daily" })).created).toBe(true);
  });

  test("with a bad definition is refused, and makes nothing", async () => {
    const { tenant } = await atMidnight();
    const cases: [object, string][] = [
      [{ cron: undefined }, "cron must be a string"],
      [{ cron: "* * * *" }, "must have 5 fields"],
      [{ cron: "0 0 0 1 1 * 2050" }, "must have 5 fields"],
      [{ cron: "2050-01-01T00:00:00" }, "must have 5 fields"],
      [{ cron: "61 * * * *" }, "minute: 61"],
      [{ cron: "0 0 30 2 *" }, "never fires"],
      [{ cron: "0 0 1 * +MON#5" }, "never fires"],
      [{ cron: "* * 2 * 3 SUN#L", timeZone: "Europe/Paris" }, "skip all its times"],
      [{ cron: "0 0 1W,2W,3W,4W,5W * *" }, "at most 4 days with W"],
      [{ timeZone: "Mars/Olympus" }, '"Mars/Olympus" is not'],
      [{ timeZone: "" }, "timeZone must be an IANA zone"],
      [{ timezone: "UTC" }, "timezone is not known"],
      [{ missed: "some" }, "missed must be"],
      [{ data: "x".repeat(8192) }, "8192 bytes"],
      [{ data: new JsonText("{") }, "data must be JSON"],
    ];
    for (const [options, message] of cases) {
      await expect(queue(tenant, "jobs").schedule("s", { cron: "@daily", ...options })).rejects.toThrow(message);
    }
    await expect(functions(tenant, "app").schedule("s", { cron: "@daily" } as never)).rejects.toThrow("function must");
    await expect(queue(tenant, "app/$functions/f").schedule("s", { cron: "@daily" })).rejects.toThrow(
      "through its app",
    );
    expect(await hiddenBooks(tenant)).toEqual([]);
  });
});

describe("a function's schedule", () => {
  test("moves to another function with its due time, and does not repeat a start made by hand", async () => {
    const { tenant, startMs } = await atMidnight();
    const app = functions(tenant, "app");
    const time = text(startMs + HOUR_MS);
    await app.schedule("moved", { cron: "@hourly", function: "old" });
    await app.schedule("taken", { cron: "@hourly", function: "new", input: "by schedule" });
    await app.start("new", "by hand", { id: `taken@${time}` });
    setClock(startMs + HOUR_MS);
    await app.schedule("moved", { cron: "@hourly", function: "new", input: 5 });
    const ran: unknown[] = [];
    const worker = await app.serve({
      old: () => ran.push("old"),
      new: (input: unknown, call: Call) => ran.push([call.id, input, call.schedule]),
    });
    defer(() => worker.close());
    await until("both times", async () => (await app.schedules()).every(({ lastAt }) => lastAt === time));
    await Promise.all(["moved", "taken"].map((name) => app.result(`${name}@${time}`)));
    expect(new Set(ran)).toEqual(
      new Set([
        [`moved@${time}`, 5, { name: "moved", time }],
        [`taken@${time}`, "by hand", undefined],
      ]),
    );
  });
});

test("rival workers across tenants fire for tenants that they have left, past one at its quota", async () => {
  const { startMs } = await atMidnight();
  const { all, tenants, add } = await setUp(12);
  const full = await add("full");
  for (const tenant of [full, ...tenants]) {
    await queue(tenant, "jobs").schedule("s", { cron: "@hourly" });
    await functions(tenant, "app").schedule("s", { cron: "@hourly", function: "f" });
  }
  await full.update({ quota: { storedBytes: 1 } });
  const time = text(startMs + HOUR_MS);
  const fired: string[] = [];
  const options = { leaseMs: 2000 };
  for (const _ of range(2)) {
    const workers = [
      queue(all, "jobs").work((_data, { tenant, schedule }) => fired.push(`${tenant} ${schedule!.time}`), options),
      await functions(all, "app").serve(
        { f: (_input: unknown, call: Call) => fired.push(`${call.tenant} ${call.id}`) },
        options,
      ),
    ];
    for (const worker of workers) defer(() => worker.close());
  }
  // A visit sets the alarm by log time, and the tenant is listed as behind until that visit has ended.
  const isSet = async (tenant: Tenant) => (await tenant.book("jobs/$queue").count()).count > 1;
  await until("every first visit", async () => (await Promise.all(tenants.map(isSet))).every(Boolean));
  await until("the visits' ends", async () => {
    const services = await Promise.all([queue(all, "jobs").describe(), functions(all, "app").describe()]);
    return services.every(({ behindCount }) => behindCount === 0);
  });
  expect(fired).toEqual([]);
  setClock(startMs + HOUR_MS);
  const expected = (of: Tenant[]) => of.flatMap(({ name }) => [`${name} ${time}`, `${name} s@${time}`]).sort();
  await until("the sound tenants' jobs", () => fired.length >= 24);
  await until("the quota's error", async () => (await functions(full, "app").schedules())[0]!.error);
  expect(fired.toSorted()).toEqual(expected(tenants));
  await full.update({ quota: null });
  await until("the full tenant's jobs", () => fired.length >= 26);
  expect(fired.toSorted()).toEqual(expected([full, ...tenants]));
});
