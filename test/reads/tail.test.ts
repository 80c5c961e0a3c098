import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import { BudgetChain, ByteBudget } from "../../apps/gateway/fairness/byte-budget.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { PageSender } from "../../apps/gateway/socket/page-sender.ts";
import { decodeAll, decoderOf } from "../../packages/sdk/read/decoding.ts";
import { pageCost } from "../../packages/wire/socket.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";

let server;
let client;
let tenants = 0;
beforeAll(async () => {
  server = await startSingleProcess({ data: scratchDir() });
  client = await localClient(server.service, server.adminToken);
});
afterAll(() => client.close().then(() => server.close()));

const recordsOf = (page) => decodeAll(decoderOf(page, {} as never) as never).map((record) => ({ ...record }));

async function setUp(grant = {}) {
  const tenant = client.tenant(`tenant-${++tenants}`);
  await tenant.create();
  const book = tenant.book("orders");
  await book.create();
  const { id, token } = await tenant.tokens.create(grant);
  return { tenant, book, id, token, request: { tenant: tenant.name, book: "orders" } };
}

/** A subscriber who has had one record, and so is on the book's tail. `reads` counts the reads of the usual way. */
async function onTail(grant = {}) {
  const given = await setUp(grant);
  const seen = { reads: 0, tails: 0, data: [] as unknown[], bytes: 0, isDeaf: false, unsent: [] as (() => void)[] };
  const service = Object.create(server.service);
  service.read = (...values) => (seen.reads++, server.service.read(...values));
  service.tail = (...values) => (seen.tails++, server.service.tail(...values));
  const budget = new ByteBudget(1024 * 1024);
  const replies = new BudgetChain(budget, "subscriber");
  const ended = new AbortController();
  onTestFinished(() => ended.abort());
  const source = { service, token: given.token, replies, signal: ended.signal };
  const sender = new PageSender(source, given.request, (page, sent) => {
    seen.data.push(...recordsOf(page).map(({ data }) => data));
    seen.bytes += pageCost(page);
    if (seen.isDeaf) seen.unsent.push(sent);
    else sent();
  });
  const creditBytes = 4000;
  sender.credit(creditBytes);
  const failure = sender.subscribe().catch((error) => error);
  await given.book.append({ data: 0 });
  await until("the tail", () => seen.tails);
  return { ...given, seen, sender, creditBytes, budget, replies, failure };
}

/** Several turns of the server, in which it would have sent whatever it was going to. */
async function roundTrips(book) {
  for (let trip = 0; trip < 3; trip++) await book.update({ metadata: { trip } });
}

test("a tail gives what a read gives, or nothing", async () => {
  const step = fc.oneof(
    { weight: 4, arbitrary: fc.record({ count: fc.constantFrom(1, 1, 2, 40), size: fc.constantFrom(1, 300) }) },
    fc.record({ trimBack: fc.nat(2), tag: fc.constantFrom(undefined, undefined, "t") }),
  );
  const answers = { given: 0, declined: 0 };
  const property = fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 6 }), async (steps) => {
    const { book, token, request } = await setUp();
    const tail = server.service.tail(token, request, () => {});
    const seqs = [(await book.append({ data: "first" })).last];
    for (const each of steps) {
      if ("trimBack" in each) await book.trim({ through: seqs.at(-1 - each.trimBack) ?? seqs[0], tag: each.tag });
      else {
        const records = range(each.count).map((at) => ({ data: `${at}`.padEnd(each.size), tags: at ? [] : ["t"] }));
        seqs.push((await book.append(records)).last);
      }
      for (const after of seqs) {
        for (const [limit, maxBytes] of [
          [1, 9000],
          [99, 400],
          [99, 9000],
        ]) {
          const page = tail.read(after, limit, maxBytes);
          answers[page ? "given" : "declined"]++;
          if (page === undefined) continue;
          const read = await server.service.read(token, { ...request, after, limit, maxBytes });
          expect({ ...page, records: recordsOf(page) }).toEqual({ ...read, records: recordsOf(read) });
        }
      }
    }
    tail.close();
  });
  await fc.assert(property, { seed: 7, numRuns: 15 });
  expect(Math.min(answers.given, answers.declined)).toBeGreaterThan(100);
});

test("only an unfiltered read of a book that the token may read has a tail", async () => {
  const { tenant, token, request } = await setUp();
  const filters = [{ tags: ["t"] }, { partition: { index: 0, of: 2 } }, { shards: ["s"] }, { since: 0 }, { before: 9 }];
  for (const change of [...filters, { aux: "a" }, { book: undefined }, { book: "missing" }, { tenant: "other" }]) {
    expect(server.service.tail(token, { ...request, ...change }, () => {})).toBeUndefined();
  }
  for (const grant of [{ scopes: ["append"] }, { bookPrefix: "other" }]) {
    expect(server.service.tail((await tenant.tokens.create(grant)).token, request, () => {})).toBeUndefined();
  }
});

test("a subscriber stays on the tail through commands, has its reads counted, and stops at its credit", async () => {
  const { tenant, book, seen, sender, creditBytes, budget } = await onTail();
  const { reads } = seen;
  const { readBytes } = await tenant.usage();
  await roundTrips(book);
  let data = 1;
  for (; seen.bytes < creditBytes; data++) {
    await book.append({ data });
    await until("the record", () => seen.data.length > data, undefined, 1);
  }
  expect([seen.reads, budget.heldBytes]).toEqual([reads, 0]);
  expect((await tenant.usage()).readBytes).toBeGreaterThan(readBytes + data);
  await book.append({ data });
  await roundTrips(book);
  expect(seen.data).toEqual(range(data));
  sender.credit(creditBytes);
  await until("the last record", () => seen.data.length > data);
  expect(seen.data).toEqual(range(data + 1));
});

test("a tail waits for its last page to leave, and for room in the budget", async () => {
  const { book, seen, replies, budget } = await onTail();
  seen.isDeaf = true;
  await book.append({ data: 1 });
  await until("a page", () => seen.unsent.length);
  await book.append({ data: 2 });
  await roundTrips(book);
  expect(budget.heldBytes).toBeGreaterThan(0);
  replies.take(1024 * 1024);
  seen.unsent.pop()!();
  await roundTrips(book);
  expect(seen.data).toEqual([0, 1]);
  replies.give(1024 * 1024);
  await until("the last record", () => seen.data.length === 3);
});

test.each([
  ["unauthenticated", "its token is revoked", ({ tenant, id }) => tenant.tokens.delete(id)],
  ["unauthenticated", "its tenant is deleted", ({ tenant }) => tenant.delete()],
  ["not_found", "its book is deleted", ({ book }) => book.delete()],
  ["quota_exceeded", "it may read nothing", ({ tenant }) => tenant.update({ quota: { readBytesPerSecond: 0 } })],
])("a subscriber on a tail fails at once with %s when %s", async (code, _name, change) => {
  const subscriber = await onTail();
  await change(subscriber);
  await roundTrips((await setUp()).book);
  expect(await Promise.race([subscriber.failure, Promise.resolve("still open")])).toMatchObject({ code });
});

test("a subscriber on a tail gets no record once its token has expired", async () => {
  const { book, seen, failure } = await onTail({ expiresAt: new Date(Date.now() + 60_000).toISOString() });
  const { now } = Date;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + 61_000);
  onTestFinished(() => clock.mockRestore());
  await book.append({ data: 1 });
  expect(await failure).toMatchObject({ code: "unauthenticated" });
  expect(seen.data).toEqual([0]);
});
