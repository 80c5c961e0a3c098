/** Libraries free their own room: under a quota, and with a token that may only read and append. */
import { firstValueFrom } from "rxjs";
import { beforeAll, expect, test, vi } from "vitest";
import { Book } from "../../packages/sdk/handles/book.ts";
import { connect, WeftlogError } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
import { processor } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { clientOf } from "../forgetting/disk.ts";
import { caughtUp, gate, range, watch } from "./streams/grouping.ts";

const FULL = { code: "quota_exceeded", details: { field: "storedBytes" } };
const MB = 1_000_000;
let server, admin;
let tenants = 0;

beforeAll(async () => {
  server = await startServer();
  admin = await clientOf(server);
});

/** The owner makes the libraries' books. The tenant that is given back has the narrow token. */
async function setUp(quota, scopes = ["read", "append"]) {
  const owner = admin.tenant(`t${tenants++}`);
  await owner.create({ quota });
  await Promise.all([queue(owner, "jobs").depth(), store(owner, "s").set("made", true)]);
  const { token } = await owner.tokens.create({ scopes });
  const warnings = [];
  const client = await connect({ url: server.url, token, onWarning: ({ message }) => warnings.push(message) });
  defer(() => client.close());
  const storedBytes = async () => (await owner.usage()).storedBytes;
  return { owner, tenant: client.tenant(owner.name), warnings, storedBytes };
}

async function untilFull(write) {
  for (let count = 0; ; count++) {
    const refusal = await write(count).then(
      () => undefined,
      (error) => error,
    );
    if (refusal === undefined) continue;
    expect(refusal).toMatchObject(FULL);
    return count;
  }
}

test.each([
  [50 * MB, 14_000],
  [MB, 1000],
])("a queue with 400 KB alive under a quota of %i bytes takes %i messages of 4 KB", async (quota, count) => {
  const { tenant, warnings, storedBytes } = await setUp({ storedBytes: quota });
  const [jobs, data] = [queue(tenant, "jobs"), new Uint8Array(4000)];
  const pop = () => jobs.pop({ waitMs: Infinity }).then((message) => message.ack());
  for (let pushed = 0; pushed < count; pushed += 100) {
    await Promise.all(range(100).map(() => jobs.push(data)));
    await Promise.all(range(100).map(pop));
  }
  await until("the last trim", async () => (await storedBytes()) < 20_000);
  expect(warnings).toEqual([]);
});

test("a queue that is full drains, keeps its dead letter, and takes pushes again", async () => {
  const { tenant, warnings } = await setUp({ storedBytes: MB / 10 });
  const [jobs, data] = [queue(tenant, "jobs", { maxAttempts: 1 }), "x".repeat(1000)];
  await jobs.push("dead");
  const count = await untilFull(() => jobs.push(data));
  const worker = jobs.work((given) => given === data || Promise.reject(new Error("no")));
  await until("the drain", async () => (await jobs.depth()).ready === 0);
  await worker.close();
  expect(await untilFull(() => queue(tenant, "jobs").push(data))).toBeGreaterThan(0.9 * count);
  expect(await jobs.depth()).toMatchObject({ dead: 1 });
  expect(warnings).toEqual([]);
});

test("a compaction that stopped before its trim is finished by the next push that is refused", async () => {
  const { tenant } = await setUp({ storedBytes: MB / 10 });
  const [jobs, data] = [queue(tenant, "jobs"), "x".repeat(10_000)];
  const count = await untilFull(() => jobs.push(data));
  await expect(jobs.push(data)).rejects.toThrow(/makes room as its messages are acknowledged/);
  for (let n = 0; n < count; n++) await (await jobs.pop()).ack();
  const trim = vi.spyOn(Book.prototype, "trim").mockRejectedValue(new Error("died"));
  await expect(jobs.compact()).rejects.toThrow("died");
  await jobs.close();
  trim.mockRestore();
  expect(await untilFull(() => queue(tenant, "jobs").push(data))).toBe(count);
});

test("a consumer that closes at once trims what it has finished", async () => {
  const { tenant, storedBytes } = await setUp({});
  const jobs = queue(tenant, "jobs");
  await tenant.append(await jobs.prepare("x".repeat(MB / 10)));
  await (await jobs.pop()).ack();
  await jobs.close();
  expect(await storedBytes()).toBeLessThan(5000);
});

test("a store compacts when its quota refuses a write, and one that is full of live values can delete", async () => {
  const { tenant, warnings } = await setUp({ storedBytes: MB / 10 });
  const [objects, value] = [store(tenant, "s"), "x".repeat(5000)];
  for (const n of range(50)) await objects.set("hot", value + n);
  for (const n of range(50)) await objects.transaction((tx) => tx.set("hot", n + value));
  const count = await untilFull((n) => objects.set(`k${n}`, value));
  expect(count).toBeGreaterThan(15);
  await objects.delete("k0");
  await objects.transaction((tx) => tx.delete("k1"));
  expect(await untilFull((n) => objects.set(`again${n}`, value))).toBe(2);
  expect(await objects.getMany(["hot", "k0", "k2"])).toEqual([`49${value}`, undefined, value]);
  expect(warnings).toEqual([]);
});

test("a write that waited for room does not overtake a later one", async () => {
  const { tenant } = await setUp({ storedBytes: MB / 10 });
  const objects = store(tenant, "s");
  for (const n of range(3)) await objects.set("k", `${n}`.padEnd(30_000));
  const outcomes = await Promise.allSettled([objects.set("k", "x".repeat(30_000)), objects.set("k", "last")]);
  expect(outcomes).toMatchObject([{ reason: FULL }, { status: "fulfilled" }]);
  expect(await objects.get("k")).toBe("last");
});

test("an app that is full finishes its invocations, trims them around one that waits, and starts more", async () => {
  const { owner, tenant, warnings, storedBytes } = await setUp({ storedBytes: MB / 10 });
  const [app, input, finish] = [functions(tenant, "app", { keepSeconds: 1 }), "x".repeat(2000), gate()];
  const handlers = { f: (given, call) => call.step("s", () => given ?? finish.opened) };
  await (await functions(owner, "app").serve(handlers)).close();
  await app.start("f", undefined, { id: "waits" });
  const count = await untilFull((n) => app.start("f", input, { id: `${n}` }));
  const last = app.result(`${count - 1}`);
  await app.serve(handlers);
  expect(await last).toBe(input);
  await until("the trims", async () => (await storedBytes()) < 20_000);
  finish.open();
  await app.result("waits");
  expect(await app.invoke("f", input)).toBe(input);
  expect(warnings).toEqual([]);
});

test("a processor whose tenant is full goes on with its state, and trims its snapshots", async () => {
  const { owner, tenant } = await setUp({}, ["consume"]);
  const book = owner.book("in");
  await book.create();
  await book.append(range(100).map((n) => ({ key: "k", data: n })));
  await owner.update({ quota: { storedBytes: 1 } });
  const sums = processor(tenant.book("in"), "sums", { partitions: 1, snapshotBytes: 1 });
  await expect(firstValueFrom(sums.run(() => {}))).rejects.toMatchObject(FULL);
  await owner.update({ quota: null });
  await firstValueFrom(sums.run(({ data }, step) => step.state.set((step.state.get() ?? 0) + data)));
  await caughtUp(sums);
  await book.append({ key: "k", data: 50 });
  await owner.update({ quota: { storedBytes: 1 } });
  const { floor } = await owner.book("in/$processor/sums/$state/0").get();
  watch(sums.run(({ data }, step) => step.state.set(step.state.get() + data)));
  await until("a trim", async () => (await owner.book("in/$processor/sums/$state/0").get()).floor > floor);
  await caughtUp(sums);
  expect(await sums.get("k")).toBe(5000);
});

test("upkeep gives a token no other right, and an overdraft is bounded and only for hidden books", async () => {
  const { owner, tenant } = await setUp({});
  const names = ["jobs", "jobs/$group/g", "jobs/$group/g/$queue", "jobs/$stream", "jobs/$queued"];
  await Promise.all(names.map((name) => owner.book(name).create()));
  const FORBIDDEN = { code: "forbidden" };
  for (const name of names) await expect(tenant.book(name).trim({ through: 1 })).rejects.toMatchObject(FORBIDDEN);
  const book = tenant.book("jobs/$queue");
  await expect(book.delete()).rejects.toMatchObject(FORBIDDEN);
  await expect(book.update({ retention: { seconds: 1 } })).rejects.toMatchObject(FORBIDDEN);
  await expect(tenant.book("new/$queue").create()).rejects.toMatchObject(FORBIDDEN);
  for (const scope of ["read", "append", "consume"]) {
    const narrower = await setUp({}, [scope]);
    await expect(narrower.tenant.book("jobs/$queue").trim({ through: 1 })).rejects.toMatchObject(FORBIDDEN);
  }

  await owner.update({ quota: { storedBytes: 1 } });
  const both = ["jobs/$queue", "jobs"].map((name) => ({ book: name, data: 1 }));
  await expect(tenant.append(both, { overdraft: "upkeep" })).rejects.toMatchObject(FULL);
  await expect(book.append({ data: 1 })).rejects.toMatchObject(FULL);
  await expect(book.append({ data: 1 }, { overdraft: true })).rejects.toThrow(/overdraft must be/);
  const mebibytes = (overdraft) => untilFull(() => book.append({ data: new Uint8Array(2 ** 20) }, { overdraft }));
  expect([await mebibytes("drain"), await mebibytes("upkeep")]).toEqual([31, 32]);
});

test("upkeep that fails is reported, by every library", async () => {
  const { owner, tenant, warnings } = await setUp({});
  const trim = vi.spyOn(Book.prototype, "trim").mockRejectedValue(new WeftlogError("disk_full", "the disk is full"));
  defer(() => trim.mockRestore());
  await (await functions(owner, "app").serve({ f: () => 1 })).close();
  await functions(tenant, "app", { keepSeconds: 1 }).serve({ f: () => 1 });
  await functions(tenant, "app").invoke("f");
  await queue(tenant, "jobs").push(1);
  await (await queue(tenant, "jobs").pop()).ack();
  for (const n of range(4)) await store(tenant, "s").set("k", `${n}`.padEnd(MB));
  for (const title of ['queue "jobs"', 'store "s"', 'app "app"']) {
    const warning = `tenant "${tenant.name}": ${title} could not free its room, and will try again: the disk is full`;
    await until(`the warning of ${title}`, () => warnings.includes(warning));
  }
  expect(await store(tenant, "s").get("made")).toBe(true);
});
