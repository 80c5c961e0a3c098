import { afterEach, expect, test, vi } from "vitest";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { Writer } from "../../packages/vlog/write/writer.ts";
import { PRODUCER_WINDOW } from "../../packages/wire/limits.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { frameOf } from "../http/raw-socket.ts";

afterEach(() => void vi.restoreAllMocks());

async function setUp() {
  const server = await startSingleProcess({ data: scratchDir() });
  defer(() => server.close());
  async function connect(token: string) {
    const client = await localClient(server.service, token);
    defer(() => client.close());
    return client;
  }
  const admin = await connect(server.adminToken);
  async function newBook(name: string) {
    await admin.tenant(name).create();
    await admin.tenant(name).book("orders").create();
    return admin.tenant(name).book("orders");
  }
  return { server, admin, connect, newBook };
}

async function dataOf(book) {
  const all = [];
  for await (const { data } of book.read()) all.push(data);
  return all;
}

test("a thousand tenants' frames pass as light ones while another floods, and each keeps its order", async () => {
  const { newBook } = await setUp();
  const [flooded, ...books] = await Promise.all(Array.from({ length: 1001 }, (_, n) => newBook(`tenant-${n}`)));
  await Promise.all([flooded, ...books].map((book) => book.append({ data: 0 })));
  const submit = vi.spyOn(Writer.prototype, "submit");
  const flood = [];
  for (let n = 0; n < 300; n++) {
    flood.push(flooded.append({ data: `${n}`.padEnd(n % 3 === 0 ? 9000 : 3000) }));
    await Promise.resolve();
  }
  await Promise.all(books.map(async (book) => [await book.append({ data: 1 }), await book.append({ data: 2 })]));
  await Promise.all(flood);

  const frames = submit.mock.calls.map(([frame]) => frame).filter(({ isData }) => isData);
  const small = frames.filter(({ body }) => body.length < 100);
  expect([small.length, small.every(({ isLight }) => isLight)]).toEqual([2000, true]);
  expect(frames.filter(({ isLight }) => !isLight).length).toBeGreaterThan(10);
  expect((await dataOf(flooded)).slice(1).map(Number)).toEqual(flood.map((_, n) => n));
  expect(await Promise.all(books.map(dataOf))).toEqual(books.map(() => [0, 1, 2]));
});

test("a connection that has been appending is refused as soon as its token is revoked, or expires", async () => {
  const { admin, connect, newBook } = await setUp();
  await newBook("acme");
  const { tokens } = admin.tenant("acme");
  const expiresAt = new Date(Date.now() + 3_600_000);
  const made = [await tokens.create({}), await tokens.create({ expiresAt })];
  const [revoked, expiring] = await Promise.all(
    made.map(async ({ token }) => (await connect(token)).tenant("acme").book("orders")),
  );
  await revoked.append({ data: 1 });
  await tokens.delete(made[0].id);
  await expect(revoked.append({ data: 2 })).rejects.toMatchObject({ code: "unauthenticated" });
  await expiring.append({ data: 3 });
  vi.spyOn(Date, "now").mockReturnValue(expiresAt.getTime());
  await expect(expiring.append({ data: 4 })).rejects.toMatchObject({ code: "unauthenticated" });
  expect(await dataOf(admin.tenant("acme").book("orders"))).toEqual([1, 3]);
});

test("it cannot name another tenant either", async () => {
  const { admin, connect, newBook } = await setUp();
  const books = [await newBook("acme"), await newBook("other")];
  const client = await connect((await admin.tenant("acme").tokens.create({})).token);
  await client.tenant("acme").book("orders").append({ data: 1 });
  await expect(client.tenant("other").book("orders").append({ data: 2 })).rejects.toMatchObject({ code: "forbidden" });
  expect(await Promise.all(books.map(dataOf))).toEqual([[1], []]);
});

test("a new quota, and a new tenant of the same name, count from the next frame on", async () => {
  const { admin, newBook } = await setUp();
  const book = await newBook("acme");
  await book.append({ data: 1 });
  await book.append({ data: 2 });
  await admin.tenant("acme").update({ quota: { appendRecordsPerSecond: 0 } });
  await expect(book.append({ data: 3 })).rejects.toMatchObject({ code: "quota_exceeded" });
  await admin.tenant("acme").delete();
  await newBook("acme");
  await book.append({ data: 4 });
  expect(await dataOf(book)).toEqual([4]);
});

test("the index keeps the verdicts that a producer has not seen, and only those", async () => {
  const { server, newBook } = await setUp();
  const book = await newBook("acme");
  const send = (mark: number, number: number, unanswered?: number) => {
    const producer = { id: new Uint8Array(16).fill(mark), number, unanswered };
    return server.service.append(server.adminToken, { tenant: "acme", producer, frame: frameOf(`${number}`) });
  };
  const firsts = [];
  for (const [number, unanswered] of [0, 0, 1, 2].entries()) firsts.push((await send(1, number, unanswered)).first);
  for (const number of [1, 2, 3]) expect((await send(1, number, 0)).first).toBe(firsts[number]);
  await expect(send(1, 0, 0)).rejects.toMatchObject({ code: "outcome_unknown" });
  expect(await dataOf(book)).toEqual([0, 1, 2, 3]);

  // A producer that does not say has a whole window kept, and one that says too much gets no more.
  for (const [mark, unanswered] of [[2], [3, 200]]) {
    for (let number = 0; number <= PRODUCER_WINDOW; number++) await send(mark, number, unanswered);
    expect(await send(mark, 1)).toMatchObject({ outcome: "judged" });
    await expect(send(mark, 0)).rejects.toMatchObject({ code: "outcome_unknown" });
  }
});

test("the admin's append to a missing book is tried once", async () => {
  const { server, admin, newBook } = await setUp();
  await (await newBook("acme")).append({ data: 1 });
  const retry = vi.spyOn(server.service, "append");
  const appended = admin.tenant("acme").book("missing").append({ data: 1 }, { idempotencyKey: "k" });
  await expect(appended).rejects.toMatchObject({ code: "not_found" });
  expect(retry).not.toHaveBeenCalled();
});
