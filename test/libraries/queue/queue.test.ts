import { beforeAll, beforeEach, expect, test, vi } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { Book } from "../../../packages/sdk/handles/book.ts";
import { Sequence } from "../../../packages/sdk/handles/readable.ts";
import { type Appended, type Client, type Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { QueueBook } from "../../../packages/sdk/libraries/queue/core/queue-book.ts";
import { QueueEngine } from "../../../packages/sdk/libraries/queue/engine/engine.ts";
import { EntryLog } from "../../../packages/sdk/libraries/queue/engine/entry-log.ts";
import { type Queue, queue, type QueueOptions } from "../../../packages/sdk/libraries/queue/index.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { collect } from "../../client/records.ts";
import { ascending, gate, range } from "../streams/grouping.ts";

const EMPTY = { ready: 0, delayed: 0, inFlight: 0, dead: 0 };
const HOUR = 3_600_000;
const WAIT = { waitMs: Infinity };

let client: Client;
let tenant: Tenant;
let book: Book;
let tenants = 0;

beforeAll(async () => {
  client = await open({ data: scratchDir() });
  defer(() => client.close());
});

beforeEach(async () => {
  tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
  book = tenant.book("jobs/$queue");
  defer(() => vi.restoreAllMocks());
});

function handle<Data = number>(options: QueueOptions<Data> = {}) {
  const jobs = queue<Data>(tenant, "jobs", { visibilityMs: HOUR, ...options });
  defer(() => jobs.close());
  return jobs;
}

async function take<Data>(jobs: Queue<Data>, visibilityMs?: number) {
  return (await jobs.pop({ ...WAIT, visibilityMs }))!;
}

async function drain(jobs: Queue<number>, count: number) {
  let left = count;
  const worker = jobs.work(() => left--, { concurrency: 512 });
  await until("the queue to drain", () => left === 0);
  await worker.close();
}

/** Has `change` stand in for the append of the next claim. */
function onNextClaim(change: (append: () => Promise<Appended>) => Promise<Appended>) {
  const { value: append } = Object.getOwnPropertyDescriptor(Book.prototype, "append")!;
  const spy = vi.spyOn(Book.prototype, "append").mockImplementation(function (this: Book, records, options) {
    const write = () => append.call(this, records, options);
    if ((records as { data: { type: string } }[])[0]?.data.type !== "claim") return write();
    spy.mockRestore();
    return change(write);
  });
}

test("a message is pushed, popped by one handle only, and acknowledged", async () => {
  const [jobs, other] = [handle(), handle()];
  expect(await jobs.pop()).toBeUndefined();
  const { id } = await other.push(7, { key: "__proto__" });
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 1 });
  const message = (await jobs.pop())!;
  expect(message).toMatchObject({ id, data: 7, key: "__proto__", attempt: 1 });
  expect(await other.pop({ waitMs: 10 })).toBeUndefined();
  expect(await other.depth()).toEqual({ ...EMPTY, inFlight: 1 });
  expect([await message.ack(), await message.ack()]).toEqual([true, false]);
  expect(await other.depth()).toEqual(EMPTY);
});

test("a waiting pop is woken by a push, and an idle handle withholds nothing", async () => {
  const [first, second] = [handle(), handle()];
  await first.pop();
  const waiting = take(first);
  await Promise.all(range(40).map((n) => second.push(n, { key: `k${n}` })));
  const seen = [(await waiting).data];
  for (let message; (message = await second.pop());) seen.push(message.data);
  expect(ascending(seen)).toEqual(range(40));
});

test("a waiting pop claims a push without reading its lane", async () => {
  const jobs = handle();
  const reads = vi.spyOn(Sequence.prototype, "page");
  for (const n of range(3)) {
    reads.mockClear();
    const popped = take(jobs);
    await until("the pop to wait", () => reads.mock.calls.some(([options]) => options?.waitMs));
    await handle().push(n, { key: `k${n}` });
    expect(await popped).toMatchObject({ data: n, key: `k${n}` });
    expect(reads.mock.calls.filter(([options]) => options?.tag)).toEqual([]);
  }
});

test.each([
  [1, 1],
  [0, 3],
  [0, 20],
])("a claim admits all of a lane in order, with %i pushes before a wait and %i in it", async (before, during) => {
  const jobs = handle({ partitions: 1 });
  const engine = await QueueEngine.start(new QueueBook(tenant, "jobs", { partitions: 1 }));
  defer(() => engine.halt(new Error("the test is over")));
  const { backlog, log } = engine;
  const pushed = await Promise.all(range(before).map((n) => jobs.push(n)));
  await backlog.refresh();
  pushed.push(...(await Promise.all(range(during).map((n) => jobs.push(n)))));
  await backlog.watch(log.signal);
  if (backlog.needsRefresh) await backlog.refresh();
  const { admissions } = await backlog.plan(1);
  expect(admissions.flatMap(({ arrivals }) => arrivals.map(([id]) => id))).toEqual(pushed.map(({ id }) => id));
});

test("concurrent pops and acks share appends, and racing handles get each message once", async () => {
  const handles = [handle(), handle(), handle()];
  await Promise.all(range(600).map((n) => handles[0]!.push(n)));
  const messages = await Promise.all(range(600).map((n) => take(handles[n % 3]!)));
  expect(ascending(messages.map(({ data }) => data))).toEqual(range(600));
  expect(await Promise.all(messages.map((message) => message.ack()))).not.toContain(false);
  expect((await book.count({ tag: "entry" })).count).toBeLessThan(40);
});

test("a key's next message waits through delays, nacks and timeouts, until the first is dead", async () => {
  const jobs = handle({ maxAttempts: 3, partitions: 1 });
  await Promise.all([jobs.push(1, { key: "a", delayMs: 30 }), jobs.push(2, { key: "a" })]);
  await (await take(jobs)).nack({ delayMs: 20 });
  expect(await take(jobs, 20)).toMatchObject({ data: 1, attempt: 2 });
  const last = await take(jobs);
  expect(last).toMatchObject({ data: 1, attempt: 3 });
  await jobs.push(3, { key: "b" });
  expect([(await jobs.pop())?.data, await jobs.pop()]).toEqual([3, undefined]);
  await last.nack({ reason: "no good" });
  const second = await take(jobs);
  expect(second.data).toBe(2);
  const failures = [
    { name: "Error", message: "it was refused with nack" },
    { name: "TimeoutError", message: "its visibility ran out" },
    { name: "Error", message: "no good" },
  ].map((error, index) => ({ attempt: index + 1, time: expect.stringMatching(/^\d{4}-.*Z$/), error }));
  expect(await collect(jobs.deadLetters())).toEqual([
    { id: last.id, key: "a", data: 1, attempts: 3, reason: "no good", failures },
  ]);
  expect(await jobs.redrive({ ids: [last.id, second.id] })).toBe(1);
  expect(await jobs.pop()).toBeUndefined();
  await second.ack();
  expect(await jobs.pop()).toMatchObject({ data: 1, attempt: 1 });
});

test("after a redelivery the earlier delivery can settle nothing, and before one it still can", async () => {
  const [jobs, other] = [handle(), handle()];
  await jobs.push(1);
  const stale = await take(jobs, 1);
  const fresh = await take(other, 1);
  expect(await Promise.all([stale.ack(), stale.extend(), stale.nack(), stale.release()])).not.toContain(true);
  await until("its visibility to end", async () => (await jobs.depth()).ready === 1);
  expect(await fresh.extend(HOUR)).toBe(true);
  expect(await jobs.pop()).toBeUndefined();
  expect(await fresh.ack()).toBe(true);
});

test("a delay runs on log time, whatever a handle believes, and holds up no other message", async () => {
  const jobs = handle({ partitions: 1 });
  await Promise.all([jobs.push(1, { delayMs: HOUR }), jobs.push(2, { delayMs: 100 })]);
  const message = await take(handle());
  const [push, claim] = [await book.readNext({ after: message.id - 1 }), await book.readPrev({ tag: "entry" })];
  expect(Date.parse(claim!.time) - Date.parse(push!.time)).toBeGreaterThanOrEqual(100);
  await jobs.push(3, { delayMs: HOUR });
  expect(await jobs.depth()).toEqual({ ...EMPTY, delayed: 2, inFlight: 1 });
  // A handle that believes the hour has passed only wastes a claim.
  onNextClaim((append) => append().then((done) => ({ ...done, time: new Date(Date.now() + 2 * HOUR).toISOString() })));
  expect(await jobs.pop()).toBeUndefined();
});

test.each(["an abort", "close", "a lost answer"])(
  "a pop that meets %s during its claim costs no attempt",
  async (fate) => {
    const jobs = handle();
    await jobs.push(1);
    const controller = new AbortController();
    onNextClaim(async (append) => {
      const appended = await append();
      if (fate === "a lost answer") throw new WeftlogError("outcome_unknown", "lost");
      if (fate === "close") void jobs.close();
      else controller.abort(new Error("enough"));
      return appended;
    });
    const ended = await jobs.pop({ signal: controller.signal }).catch((error: Error) => error.message);
    expect(ended).toBe({ "an abort": "enough", close: undefined, "a lost answer": "lost" }[fate]);
    expect(await take(handle())).toMatchObject({ data: 1, attempt: 1 });
  },
);

test("a prepared push is accepted or refused with the rest of its append", async () => {
  const jobs = handle();
  await tenant.book("orders").create();
  const order = async (n: number) =>
    tenant.append([{ book: "orders", data: n }, await jobs.prepare(n)], { unless: [{ book: "orders", after: 0 }] });
  await order(1);
  await expect(order(2)).rejects.toMatchObject({ code: "condition_failed" });
  expect([(await jobs.pop())?.data, await jobs.pop()]).toEqual([1, undefined]);
});

test("data is JSON or bytes up to the record limit, copied at the call, and fresh at each delivery", async () => {
  const jobs = handle<unknown>({ partitions: 1 });
  const job = { n: 1 };
  const pushed = [jobs.push(job), jobs.push(new Uint8Array(MAX_DATA_BYTES).fill(9)), jobs.push(null)];
  job.n = 2;
  await Promise.all(pushed);
  const first = await take(jobs);
  Object.assign(first.data!, { n: 3 });
  await first.release();
  expect(await take(jobs)).toMatchObject({ data: { n: 1 }, attempt: 1 });
  expect(Buffer.from((await take(jobs)).data as Uint8Array).equals(Buffer.alloc(MAX_DATA_BYTES, 9))).toBe(true);
  expect((await take(jobs)).data).toBeNull();
  await expect(jobs.push(new Uint8Array(MAX_DATA_BYTES + 1))).rejects.toMatchObject({ code: "too_large" });
});

test("a message that the codec refuses is a dead letter, and can be discarded", async () => {
  const decode = (bytes: Uint8Array) => bytes[0] || JSON.parse("!");
  const jobs = handle({ partitions: 1, codec: { encode: (n) => Uint8Array.of(n), decode } });
  await Promise.all([jobs.push(0), jobs.push(5)]);
  expect((await jobs.pop())?.data).toBe(5);
  expect(await collect(jobs.deadLetters())).toMatchObject([{ data: Uint8Array.of(0), attempts: 1 }]);
  expect(await jobs.discard()).toBe(1);
  expect(await jobs.depth()).toEqual({ ...EMPTY, inFlight: 1 });
});

test("a worker keeps to its concurrency, retries failures, and extends until its close", async () => {
  const jobs = handle({ maxAttempts: 2, partitions: 1 });
  await Promise.all(range(5).map((n) => jobs.push(n)));
  const { opened, open: finish } = gate();
  const seen: number[] = [];
  const handler = async (n: number) => {
    seen.push(n);
    await opened;
  };
  const worker = jobs.work(handler, { concurrency: 3, visibilityMs: 200 });
  await until("three visibilities of extensions", async () => (await book.count({ tag: "entry" })).count > 12);
  const closed = worker.close();
  finish();
  await closed;
  expect(seen).toEqual([0, 1, 2]);
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 2 });
  jobs.work((n) => n === 3 || Promise.reject(new Error(`not ${n}`)), { backoffMs: 1 });
  await until("a dead letter", async () => (await jobs.depth()).dead === 1);
  expect(await collect(jobs.deadLetters())).toMatchObject([{ data: 4, attempts: 2, reason: "not 4" }]);
});

test("a worker outlasts a full disk", async () => {
  const jobs = handle();
  await jobs.push(1);
  onNextClaim(() => Promise.reject(new WeftlogError("disk_full", "no room")));
  await drain(jobs, 1);
  expect(await jobs.depth()).toEqual(EMPTY);
});

test("a handle that has missed the making of a new queue of its name stops at that queue's first entry", async () => {
  const old = handle();
  await old.depth();
  const failed = take(old).catch((error: unknown) => error);
  await book.update({ metadata: { ...(await book.get()).metadata, id: "another" } });
  await book.append({ tags: ["entry"], data: { format: 1, queue: "another", type: "act", actions: [] } });
  expect(await failed).toMatchObject({ code: "not_found" });
});

test("a pusher reads nothing, and a pop reads little of a deep backlog", async () => {
  const [page, pages] = [vi.spyOn(Book.prototype, "page"), vi.spyOn(Book.prototype, "pages")];
  const jobs = handle();
  await Promise.all(range(5000).map((n) => jobs.push(n)));
  expect([page.mock.calls, pages.mock.calls]).toEqual([[], []]);
  await take(jobs);
  const read = await Promise.all(page.mock.results.map(({ value }) => value));
  expect(read.flatMap(({ records }) => records).length).toBeLessThan(200);
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 4999, inFlight: 1 });
});

test("finished messages are trimmed around old ones that are delayed, dead or stuck, and amid pushes", async () => {
  const jobs = handle({ maxAttempts: 1, partitions: 2 });
  await Promise.all([jobs.push(-1, { delayMs: HOUR }), jobs.push(-2), jobs.push(-3, { key: "k" })]);
  const old = [await take(jobs), await take(jobs)].sort((a, b) => b.data - a.data);
  await old[0]!.nack();
  await jobs.push(-4, { key: "k" });
  const drained = drain(jobs, 20_000);
  for (let round = 0; round < 20; round++) await Promise.all(range(1000).map((n) => jobs.push(n)));
  await drained;
  await until("the book to shrink", async () => (await collect(book.read({ limit: 200 }))).length < 200);

  const late = handle();
  expect(await late.depth()).toEqual({ ready: 1, delayed: 1, inFlight: 1, dead: 1 });
  expect(await collect(late.deadLetters())).toMatchObject([{ id: old[0]!.id, data: -2 }]);
  expect(await old[1]!.ack()).toBe(true);
  expect((await late.pop())?.data).toBe(-4);
});

test("a handle that trims overtake reloads, and its messages are still its own", async () => {
  const [jobs, sleeper] = [handle(), handle()];
  await jobs.push(-1);
  const { opened, open: wake } = gate();
  const { value: pages } = Object.getOwnPropertyDescriptor(Sequence.prototype, "pages")!;
  let isAsleep = false;
  const spy = vi.spyOn(Book.prototype, "pages").mockImplementation(async function* (this: Book, options = {}) {
    if (options.follow) spy.mockRestore();
    for await (const page of pages.call(this, options)) {
      if (!isAsleep) yield page;
      else return yield* await opened.then(() => pages.call(this, options));
    }
  });
  const held = await take(sleeper);
  isAsleep = true;
  const first = (await book.readNext({ tag: "entry" }))!;
  await until("the first entry to be trimmed", async () => {
    await Promise.all([drain(jobs, 5000), ...range(5000).map((n) => jobs.push(n))]);
    return (await book.readNext({ tag: "entry" }))!.seq > first.seq;
  });
  wake();
  expect(await sleeper.depth()).toEqual({ ...EMPTY, inFlight: 1 });
  expect(await held.ack()).toBe(true);
});

test("a new handle replays from a cached view, and gives the same with none", async () => {
  const jobs = handle({ maxAttempts: Infinity });
  await Promise.all([jobs.push(1, { key: "k" }), jobs.push(2, { key: "k" })]);
  for (let n = 0; n < 70; n++) await (await take(jobs)).nack();
  const viewed = await until("a view", () => book.readPrev({ aux: "queue-2", onlyAux: true }));
  const pages = vi.spyOn(Book.prototype, "pages");
  for (const after of [viewed.seq, 0]) {
    pages.mockClear();
    const message = await take(handle());
    expect(pages.mock.calls[0]![0]).toMatchObject({ tag: "entry", after });
    expect(message).toMatchObject({ data: 1, attempt: 71 });
    await message.release();
    await tenant.clearAux();
  }
});

test("deleting fails those who wait, and the name starts empty", async () => {
  const [jobs, other] = [handle(), handle()];
  await jobs.push(1);
  await take(other);
  const failed = expect(take(other)).rejects.toMatchObject({ code: "not_found", message: 'queue "jobs" was deleted' });
  await jobs.delete();
  await failed;
  await jobs.push(2);
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 1 });
  expect((await other.pop())?.data).toBe(2);
});

test("bad options, other partitions, a newer format and a closed handle are refused", async () => {
  const jobs = handle({ partitions: 2 });
  await jobs.push(1);
  expect(() => handle({ maxAttempts: 0 })).toThrow(/maxAttempts/);
  expect(() => jobs.work(() => {}, { concurency: 1 } as never)).toThrow(/concurency/);
  await expect(jobs.push(1, { delayMs: -1 })).rejects.toThrow(/delayMs/);
  await expect(jobs.pop({ waitMs: NaN })).rejects.toThrow(/waitMs/);
  await expect(handle({ partitions: 3 }).push(1)).rejects.toThrow(/was fixed as 2/);
  await book.append({ tags: ["entry"], data: { format: 3 } });
  await expect(jobs.pop()).rejects.toThrow(/upgrade/);
  await jobs.close();
  await expect(jobs.push(1)).rejects.toThrow(/is closed/);
});

test.each([
  ["depth", (jobs) => jobs.depth()],
  ["pop and ack", (jobs) => take(jobs).then((message) => message.ack())],
])("a new handle for each %s keeps no subscription, and the client keeps nothing of it", async (_, use) => {
  const pusher = handle();
  await Promise.all(range(20).map((n) => pusher.push(n)));
  const beforeClose = vi.spyOn(tenant, "beforeClose");
  let hooks = 0;
  beforeClose.mockImplementation(() => (hooks++, () => hooks--));
  for (let request = 0; request < 20; request++) await use(queue(tenant, "jobs"));
  await until("nothing to be kept", async () => hooks === 0 && (await tenant.usage()).subscriptions === 0);
  expect(beforeClose).toHaveBeenCalled();
});

test("depth needs no subscription even for a moment, and follows a queue that was made again", async () => {
  await tenant.update({ quota: { subscriptions: 0 } });
  const jobs = handle();
  await Promise.all([jobs.push(1), jobs.push(2, { delayMs: HOUR })]);
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 1, delayed: 1 });
  await handle().delete();
  await handle().push(3);
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 1 });
});

test.each([
  ["no key", () => undefined, 1],
  ["keys", (n) => `k${n}`, 18],
])("a ready message behind 20,000 delayed ones with %s takes few claims", async (_, keyOf, mostClaims) => {
  const jobs = handle({ partitions: 2 });
  await Promise.all(range(20_000).map((n) => jobs.push(n, { delayMs: HOUR, key: keyOf(n) })));
  await jobs.push(-1);
  const message = await take(jobs);
  expect(message.data).toBe(-1);
  expect((await book.count({ tag: "entry" })).count).toBeLessThanOrEqual(mostClaims);
  await message.ack();
  await jobs.push(-2, { delayMs: 1 });
  expect((await take(jobs)).data).toBe(-2);
});

test("an old handle's pushes are delivered after the queue is made again with fewer partitions", async () => {
  const old = handle({ partitions: 64 });
  await old.push(-1);
  await handle().delete();
  const jobs = handle({ partitions: 2 });
  expect(await jobs.pop()).toBeUndefined();
  await Promise.all(range(40).map((n) => old.push(n, { key: `k${n % 20}` })));
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 40 });
  const seen = [];
  jobs.work((n) => void seen.push(n));
  await until("the first pushes", () => seen.length === 40);
  await Promise.all(range(20, 40).map((n) => old.push(n, { key: `other${n}` })));
  await until("the later ones", () => seen.length === 60);
  expect(ascending(seen)).toEqual(range(60));
});

test("a job that succeeds after its last visibility ran out is no dead letter", async () => {
  const [jobs, other, finish] = [handle({ maxAttempts: 1 }), handle(), gate()];
  await jobs.push(1);
  // The worker's extensions stop, as if it were cut off.
  vi.spyOn(globalThis, "setInterval").mockReturnValueOnce(undefined);
  const worker = jobs.work(() => finish.opened, { visibilityMs: 20 });
  await until("the timeout", async () => (await other.depth()).dead === 1);
  finish.open();
  await worker.close();
  expect(await other.depth()).toEqual(EMPTY);
});

test("a push is repeated under its idempotency key by any handle, and the key is the queue's own", async () => {
  const idempotencyKey = `$${"é".repeat(127)}`;
  const pushed = await Promise.all(range(8).map(() => handle().push(1, { idempotencyKey })));
  expect(new Set(pushed.map(({ id }) => id)).size).toBe(1);
  const jobs = handle();
  await expect(jobs.push(2, { idempotencyKey })).rejects.toMatchObject({ code: "idempotency_mismatch" });
  await expect(jobs.prepare(1, { idempotencyKey })).rejects.toMatchObject({ details: { field: "idempotencyKey" } });
  await expect(jobs.push(1, { idempotencyKey: "" })).rejects.toMatchObject({ details: { field: "idempotencyKey" } });
  await queue(tenant, "other").push(2, { idempotencyKey });
  await tenant.book("plain").create();
  await tenant.book("plain").append({ data: 3 }, { idempotencyKey });
  expect(await jobs.depth()).toEqual({ ...EMPTY, ready: 1 });

  await jobs.delete();
  await Promise.all([jobs.push(1, { key: "k", idempotencyKey }), jobs.push(2, { key: "k" })]);
  const first = await take(jobs);
  expect([first.data, await first.ack()]).toEqual([1, true]);
  expect((await take(jobs)).data).toBe(2);
});

test("each attempt's error outlives compactions, outside the snapshot, and goes with its dead letter", async () => {
  const jobs = handle({ maxAttempts: 12, partitions: 1 });
  const errorOf = (data, attempt) =>
    new RangeError(`${data} failed at ${attempt}`, { cause: "x".repeat(attempt === 12 ? 100 : 0) });
  await Promise.all([jobs.push(1), jobs.push(2)]);
  for (let attempt = 1; attempt <= 12; attempt++) {
    const messages = await Promise.all([take(jobs), take(jobs)]);
    await Promise.all(messages.map((message) => message.nack({ error: errorOf(message.data, attempt) })));
    if (attempt % 4 === 0) await handle().compact();
  }
  await jobs.compact();
  const letters = await collect(handle().deadLetters());
  const stack = expect.stringContaining("queue.test.ts");
  const failuresOf = (data) =>
    range(10).map((n) => ({
      attempt: n + 3,
      error: { name: "RangeError", message: `${data} failed at ${n + 3}`, stack },
    }));
  expect(letters).toMatchObject([1, 2].map((data) => ({ reason: `${data} failed at 12`, failures: failuresOf(data) })));
  expect(letters[0]!.failures[9]!.error.cause).toMatchObject({ message: "x".repeat(100) });
  expect((await book.count({ tag: "failure" })).count).toBe(20);
  expect((await book.readPrev({ tag: "snapshot" }))!.raw.length).toBeLessThan(2000);

  await Promise.all([jobs.redrive({ ids: [letters[0]!.id] }), jobs.discard({ ids: [letters[1]!.id] })]);
  await jobs.compact();
  expect((await book.count({ tag: "failure" })).count).toBe(0);
});

test("a huge error is cut, and at a full quota a nack counts without its error", async () => {
  const jobs = handle({ maxAttempts: 3 });
  await jobs.push(1);
  const huge = "x".repeat(MAX_DATA_BYTES);
  await (await take(jobs)).nack({ error: new Error(huge, { cause: new Error(huge) }) });
  await tenant.update({ quota: { storedBytes: 1 } });
  for (const message of ["second", "third"])
    expect(await (await take(jobs)).nack({ error: new Error(message) })).toBe(true);
  const [letter] = await collect(jobs.deadLetters());
  expect(letter!.failures.map(({ error }) => error)).toEqual([
    { name: "Error", message: huge.slice(0, 8192), stack: expect.any(String) },
    { name: "Error", message: "its error was not kept" },
    { name: "Error", message: "third" },
  ]);
});

test("dead letters are paged by id, in whatever order they died", async () => {
  const jobs = handle({ maxAttempts: 1 });
  const pushed = await Promise.all(range(40).map((n) => jobs.push(n, { key: `k${n}` })));
  await Promise.all(pushed.map(async () => (await take(jobs)).nack()));
  const ids: number[] = [];
  for (let page = 0; page < 14; page++) {
    const letters = await collect(jobs.deadLetters({ after: ids.at(-1), limit: 3 }));
    ids.push(...letters.map(({ id }) => id));
  }
  expect(ids).toEqual(pushed.map(({ id }) => id));
});

test("the age is that of the oldest message that is due and not dead, whether it was claimed or not", async () => {
  const jobs = handle({ maxAttempts: 2, partitions: 1 });
  /** The log time from which the age counts. The handle's estimate of that time is frozen, so this is exact. */
  const nowMs = Date.now() + HOUR / 2;
  vi.spyOn(EntryLog.prototype, "nowMs", "get").mockReturnValue(nowMs);
  const oldest = async () => nowMs - (await jobs.describe()).oldestAgeMs!;
  const timeOf = async ({ id }) => Date.parse((await book.readNext({ after: id - 1 }))!.time);
  await jobs.push(0, { delayMs: HOUR, key: "late" });
  const settings = { name: "jobs", partitions: 1, maxAttempts: 2, visibilityMs: HOUR };
  expect(await jobs.describe()).toEqual({ ...settings, ...EMPTY, delayed: 1 });
  const delayedMs = (await timeOf(await jobs.push(1, { delayMs: HOUR / 4 }))) + HOUR / 4;
  expect(await oldest()).toBe(delayedMs);
  const pushedMs = await timeOf(await jobs.push(2));
  expect(await oldest()).toBe(pushedMs);
  await (await take(jobs)).nack();
  const last = await take(jobs);
  await jobs.compact();
  expect(nowMs - (await handle().describe()).oldestAgeMs!).toBe(pushedMs);
  await last.nack();
  expect(await oldest()).toBe(delayedMs);
  await jobs.redrive();
  expect(await oldest()).toBe(Date.parse((await book.readPrev({ tag: "entry" }))!.time));
});

test("a heavy dead letter is not copied, and leaves a new handle few entries to replay", async () => {
  const jobs = handle<string>({ maxAttempts: 1 });
  const data = "x".repeat(MAX_DATA_BYTES - 2);
  await jobs.push(data);
  await (await take(jobs)).nack({ reason: "no" });
  const { log, compactor } = await QueueEngine.start(new QueueBook(tenant, "jobs", {}));
  for (let round = 0; round < 2; round++) {
    await Promise.all(range(1600).map(() => log.tick()));
    await compactor.stop();
  }
  expect((await book.count({ tag: "entry" })).count).toBeLessThan(2300);
  expect((await book.count({ tag: "kept" })).count).toBe(0);
  expect(await collect(handle().deadLetters())).toMatchObject([{ data, failures: [{ error: { message: "no" } }] }]);
});
