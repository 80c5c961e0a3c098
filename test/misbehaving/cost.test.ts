/** Requests that are cheap to send, and what each may make the server spend. */
import { once } from "node:events";
import { connect as connectTcp } from "node:net";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { REPLY_BYTES } from "../../apps/gateway/fairness/request-cost.ts";
import { LocalLog } from "../../apps/gateway/routing/local-log.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { PostingScan } from "../../packages/vlog/read/posting-scan.ts";
import { FrameBuilder, NO_OP_FRAME } from "../../packages/wire/frame.ts";
import { MAX_APPEND_TAGS, MAX_LIST_BYTES } from "../../packages/wire/limits.ts";
import { unpackRefusals } from "../../packages/wire/refusals.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, range } from "../client/records.ts";
import { clientOf, makeBook } from "../forgetting/disk.ts";
import { EVENTS, expectProblem, fill, type Gateway, MIB, startGateway } from "../http/gateway.ts";
import { dial, frameOf, problemIn } from "../http/raw-socket.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

async function noisy(settings?: object) {
  const tenant = await gateway.tenant();
  const { token } = await tenant.token(settings);
  const client = await localClient(gateway.service, gateway.admin);
  defer(() => client.close());
  const head = (line: string, ...headers: string[]) => gateway.head(line, ...headers).replace(gateway.admin, token);
  return { ...tenant, token, head, sdk: client.tenant(tenant.name), socket: await dial(gateway.url, token) };
}

/** Counts the steps that reads and counts take through the index. */
function countSteps() {
  // A spy would keep every step's postings.
  const real = Object.getOwnPropertyDescriptor(PostingScan.prototype, "step")!.value;
  let steps = 0;
  PostingScan.prototype.step = function (...values) {
    steps++;
    return real.apply(this, values);
  };
  defer(() => void (PostingScan.prototype.step = real));
  return () => steps;
}

test.each([
  [4_000_000, { code: "invalid", field: "message" }],
  [90_000, { code: "too_large", field: "tags" }],
  [1000, { code: "invalid", field: "tags[0]" }],
])("a read whose tags are %i numbers gets one short error", async (count, expected) => {
  const { name, socket } = await noisy({ scopes: ["read"] });
  const problem = problemIn(await socket.ask({ type: "read", request: { tenant: name, tags: Array(count).fill(0) } }));
  expect(problem).toMatchObject(expected);
  expect(await socket.ask({ type: "read", request: { tenant: name } })).toMatchObject({ type: "page" });
});

test("an error quotes little of a long name", async () => {
  const { name, socket } = await noisy();
  const problem = problemIn(await socket.ask({ type: "read", request: { tenant: name, shards: ["s".repeat(MIB)] } }));
  expect(JSON.stringify(problem).length).toBeLessThan(5000);
});

test("a list of books with large metadata comes in bounded pages, which together are whole", async () => {
  const { path, sdk } = await noisy();
  const metadata = { a: Array.from({ length: 2000 }, () => [[[]]]) };
  await Promise.all(range(100).map((n) => sdk.book(`book-${n}`).create({ metadata })));
  const { text, body } = await gateway.ask("GET", `${path}/books?limit=10000`);
  expect(text.length).toBeLessThan(MAX_LIST_BYTES / 4);
  expect(body.next).toBe(body.books.at(-1).name);
  expect(await collect(sdk.books())).toHaveLength(101);
});

test("books' names count towards a page's size", async () => {
  const { name, sdk, socket } = await noisy();
  const books = ["a", "b"].map((letter) => `orders/$${letter.repeat(1000)}`);
  await Promise.all(books.map((book) => sdk.book(book).create()));
  await sdk.append(range(10_000).map((n) => ({ book: books[n % 2], data: 0 })));
  const { page } = await socket.ask({ type: "read", request: { tenant: name, hidden: true, limit: 10_000 } });
  expect([page.more, page.records.length < 4.2 * MIB]).toEqual([true, true]);
  expect(await collect(sdk.read({ hidden: true }))).toHaveLength(10_000);
});

describe("a frame of 10,000 refused appends", () => {
  const long = (letter: string) => `missing/$${letter.repeat(1000)}`;
  function frameTo(books: string[]) {
    const builder = new FrameBuilder();
    for (const n of range(10_000)) {
      builder.begin(1);
      builder.record(books[n % books.length], {}, "0", false);
    }
    return builder.finish();
  }

  test.each([
    ["to a missing book", undefined, [long("a")], "not_found"],
    ["to two missing books in turn", undefined, [long("a"), long("b")], "not_found"],
    ["to a book out of reach", { bookPrefix: "p".repeat(255) }, ["orders"], "forbidden"],
  ])("%s gets a verdict of about its own size, also when it is repeated", async (_name, settings, books, code) => {
    const { name, socket } = await noisy(settings);
    const request = { tenant: name, frame: frameTo(books), producer: { id: new Uint8Array(16), number: 0 } };
    const { verdict } = await socket.ask({ type: "append", request });
    expect(verdict.refusals.length).toBeLessThan(request.frame.length);
    const refusals = unpackRefusals(verdict.refusals);
    expect(refusals.map(({ append, problem }) => [append, problem.code])).toEqual(range(10_000).map((n) => [n, code]));
    expect(refusals.at(-1)).toEqual({ append: 9999, problem: refusals[books.length - 1].problem });

    const { verdict: kept } = await socket.ask({ type: "append", request });
    expect(kept.refusals.length).toBeLessThan(48 * 1024);
    expect(unpackRefusals(kept.refusals).map(({ problem }) => problem.code)).toEqual(Array(10_000).fill(code));
    expect(kept).toMatchObject({ first: verdict.first, position: verdict.position });
  });
});

test("tiny repeats of a frame with a large verdict, never read, stay within the budget", async () => {
  const { name, token, socket } = await noisy();
  const builder = new FrameBuilder();
  for (const n of range(10_000)) {
    builder.begin(1);
    builder.record(`missing-${n}`, {}, "0", false);
  }
  const producer = { id: new Uint8Array(16), number: 0 };
  await socket.ask({ type: "append", request: { tenant: name, frame: builder.finish(), producer } });
  const appendsBefore = gateway.tap.appends;
  const { promise, resolve } = resolvers();
  gateway.tap.beforeAppend = () => promise;
  defer(() => void (gateway.tap.beforeAppend = () => undefined));
  for (const deaf of await Promise.all(range(4).map(() => dial(gateway.url, token)))) {
    deaf.peer.pause();
    for (const id of range(1400))
      deaf.send({ type: "append", id: id + 1, request: { tenant: name, frame: NO_OP_FRAME, producer } });
  }
  await until("all to be taken in", () => gateway.tap.appends === appendsBefore + 4 * 1400);
  resolve();
  await socket.ask({ type: "call", name: "tenant.get", params: { tenant: name } });
  expect(gateway.held().bodies).toSatisfy((bytes) => bytes > 32 * MIB && bytes < 80 * MIB);
});

test("a page that takes several steps among other tenants is as long as its limit", async () => {
  const [{ sdk, records }, other] = [await noisy(), await gateway.tenant()];
  await sdk.book("orders").append(range(1500).map(() => ({ data: "x".repeat(30) })));
  await other.append({ data: 1 });
  for (const query of ["limit=1000", "limit=1000&direction=backward", "limit=1000&wait=1"]) {
    expect((await gateway.must("GET", `${records}?${query}`)).records, query).toHaveLength(1000);
  }
});

test("a wait that has passed trimmed records still gets a large match", async () => {
  const tenant = await gateway.tenant();
  const { last: after } = await tenant.append({ data: 1 });
  const poll = tenant.data(`tag=t&after=${after}&wait=300`);
  await until("it to wait", () => gateway.tap.waiting === 1);
  const { last } = await tenant.append({ data: 2 });
  await gateway.must("POST", `${tenant.book}/trim`, { through: last });
  await tenant.append({ data: "x".repeat(100_000), tags: ["t"] });
  expect(await poll).toHaveLength(1);
});

test("a frame that is checked in slices loses only its bad appends, and no later frame passes it", async () => {
  const { name, socket } = await noisy();
  const builder = new FrameBuilder();
  const dense = `[${"0,".repeat(400_000)}0]`;
  for (const data of [dense, dense.slice(0, -1), dense, "x", dense]) {
    builder.begin(1);
    builder.record("orders", {}, data, false);
  }
  const id = new Uint8Array(16).fill(7);
  const replies = await Promise.all(
    [builder.finish(), frameOf("1"), frameOf("2")].map((frame, number) =>
      socket.ask({ type: "append", request: { tenant: name, frame, producer: { id, number } } }),
    ),
  );
  const verdicts = replies.map(({ verdict }) => verdict);
  expect(verdicts.map(({ outcome }) => outcome)).toEqual(["judged", "judged", "judged"]);
  expect(verdicts.map(({ first }) => first - verdicts[0].first)).toEqual([0, 5, 6]);
  expect(unpackRefusals(verdicts[0].refusals)).toMatchObject([
    { append: 1, problem: { code: "invalid", message: expect.stringContaining("expected ]") } },
    { append: 3, problem: { code: "invalid", message: expect.stringContaining("expected a value") } },
  ]);
});

test("an append may have 50,000 tags and no more, and the SDK spreads appends over frames to keep within that", async () => {
  const { records, sdk } = await noisy();
  const tagged = (count: number, each: number) =>
    range(count).map((n) => ({ data: 0, tags: range(each).map((tag) => `${n}.${tag}`) }));
  const refusal = { field: "append", limit: MAX_APPEND_TAGS };
  expectProblem(await gateway.ask("POST", records, { body: { records: tagged(10_000, 64) } }), "too_large", refusal);
  const orders = sdk.book("orders");
  await expect(orders.append(tagged(1000, 51))).rejects.toMatchObject({ code: "too_large", details: refusal });
  await orders.append(tagged(10_000, 5));
  const tags = range(64).map((n) => String.fromCharCode(48 + n));
  await Promise.all(range(1500).map(() => orders.append({ data: 0, tags })));
  await Promise.all(
    range(100).map((n) =>
      orders.append({ data: 0 }, { unless: tags.map((tag) => ({ tag: `${n}${tag}!`, after: 0 })) }),
    ),
  );
  expect((await orders.count()).count).toBe(11_600);
});

describe("clients that never read", () => {
  test("make the server read one budget's worth for their token, on any number of connections", async () => {
    const tenant = await noisy({ scopes: ["read"] });
    await fill(tenant, 8);
    const before = gateway.tap.readBytes;
    const connections = 24;
    for (const n of range(connections)) {
      const get = tenant.head(`GET ${tenant.records}`, ...(n % 4 === 0 ? ["Accept: text/event-stream"] : []));
      (await gateway.raw(get.repeat(32))).socket.pause();
    }
    await until("reading to begin", () => gateway.tap.readBytes > before);
    await gateway.readsStop();
    // The kernel's buffers take some of each connection's replies.
    expect(gateway.tap.readBytes - before).toBeLessThan(REPLY_BYTES + connections * 10 * MIB);
    expect(gateway.held().replies).toSatisfy((bytes) => bytes >= REPLY_BYTES && bytes < REPLY_BYTES + 12 * MIB);
    expect(
      (
        await gateway.ask("GET", `${tenant.records}?limit=1`, {
          token: (await gateway.must("POST", `${tenant.path}/tokens`)).token,
        })
      ).status,
    ).toBe(200);
  });

  test("are cut off, while those who only wait are not", async () => {
    const strict = await startGateway({ timeouts: { writeMs: 300, silenceMs: 1000 } });
    const [tenant, idle] = [await strict.tenant(), await strict.tenant()];
    await fill(tenant, 24);
    const poll = idle.data("wait=300");
    const stalled = [
      strict.head(`GET ${tenant.records}`).repeat(32),
      strict.head(`GET ${tenant.records}`, "Accept: text/event-stream"),
    ];
    for (const text of stalled) (await strict.raw(text)).socket.pause();
    const socket = await dial(strict.url, strict.admin);
    socket.peer.pause();
    for (const id of range(8)) socket.send({ type: "read", id: id + 1, request: { tenant: tenant.name } });
    const chatter = setInterval(() => socket.send({ type: "ping", id: 0 }), 50);
    defer(() => clearInterval(chatter));
    await until("replies to be held", () => strict.held().replies > MIB);
    await until("all to be given back", () => strict.held().replies === 0);
    await idle.append({ data: 1 });
    expect(await poll).toEqual([1]);
  });
});

test("a token's sockets are not read while its frames fill its budget, and lose nothing", async () => {
  const { name, token } = await noisy();
  const { promise, resolve } = resolvers();
  gateway.tap.beforeAppend = () => promise;
  defer(() => void (gateway.tap.beforeAppend = () => undefined));
  const request = { tenant: name, frame: frameOf(`"${"x".repeat(MIB - 2)}"`) };
  const sockets = await Promise.all(range(4).map(() => dial(gateway.url, token)));
  const verdicts = Promise.all(
    sockets.flatMap((socket) => range(24).map(() => socket.ask({ type: "append", request }))),
  );
  await until("a paused socket to show that the server lives", () =>
    sockets.some(({ inbox }) => inbox.some(({ type }) => type === "pong")),
  );
  await gateway.readsStop();
  expect(gateway.held().bodies).toBeLessThan(80 * MIB);
  const reader = await dial(gateway.url, token);
  expect(await reader.ask({ type: "read", request: { tenant: name } })).toMatchObject({ type: "page" });
  resolve();
  expect((await verdicts).map(problemIn)).toEqual(Array(96).fill(undefined));
});

function resolvers() {
  let resolve = () => {};
  const promise = new Promise<void>((done) => (resolve = done));
  return { promise, resolve };
}

describe("long work", () => {
  async function large() {
    const tenant = await noisy();
    const orders = tenant.sdk.book("orders");
    await Promise.all(range(20).map(() => orders.append(range(10_000).map((n) => ({ data: 0, key: `k${n}` })))));
    return { ...tenant, orders };
  }

  test("stops when its caller leaves, on the socket and over HTTP", async () => {
    const { name, socket, records, head } = await large();
    const steps = countSteps();
    const params = { tenant: name, book: "orders" };
    for (const id of range(4000)) socket.send({ type: "call", id: id + 1, name: "tenant.count", params });
    const reads = await Promise.all(
      range(20).map(() => gateway.raw(head(`GET ${records}?partition=0/65536&limit=10000`))),
    );
    await until("the work to begin", () => steps() > 100);
    socket.peer.terminate();
    for (const read of reads) read.socket.destroy();
    await until("all to end", () => gateway.held().requests === 0);
    // To its end, each count would take 13 steps at least.
    expect(steps()).toBeLessThan(4000 * 6);
  });

  test("stops when a count's signal aborts, and the connection goes on", async () => {
    const { name, token } = await large();
    const orders = (await clientOf({ url: gateway.url, token })).tenant(name).book("orders");
    const steps = countSteps();
    const controller = new AbortController();
    const counts = Promise.allSettled(range(1000).map(() => orders.count({ signal: controller.signal })));
    await until("the work to begin", () => steps() > 100);
    controller.abort();
    await counts;
    await until("all to end", () => gateway.held().requests === 0);
    expect(steps()).toBeLessThan(1000 * 6);
    expect((await orders.count()).count).toBe(200_000);
  });

  test("stops before reclaim's next step when its caller leaves", async () => {
    using admin = vi.spyOn(LocalLog.prototype, "admin");
    const controller = new AbortController();
    const reclaiming = gateway.service.call(gateway.admin, { name: "cluster.reclaim", params: {} }, controller);
    controller.abort();
    await expect(reclaiming).rejects.toMatchObject({ code: "unavailable" });
    const toLeader = admin.mock.calls.filter(([name]) => name === "askLeader");
    expect(toLeader.map(([, { type }]) => type)).toEqual(["status"]);
  });

  test("for a group's lag is one pass, however many partitions it has", async () => {
    const { orders } = await large();
    const steps = countSteps();
    await orders.count();
    const onePass = steps();
    const { last } = await orders.tail();
    const cursors = range(128).map((partition) => last - 1000 * partition);
    const { counts } = await orders.count({ cursors });
    for (const index of [0, 1, 77, 127]) {
      expect(counts[index]).toBe((await orders.count({ after: cursors[index], partition: { index, of: 128 } })).count);
    }
    expect(await orders.count({ cursors: [0, last - 10], limit: 100 })).toMatchObject({
      more: true,
      counts: [100, expect.toSatisfy((n) => n <= 10)],
    });

    const group = consumerGroup(orders, "slow", { partitions: 128 });
    await new Promise((resolve) =>
      group.consume(() => Promise.reject(new Error("no")), { attempts: 1 }).subscribe({ error: resolve }),
    );
    const before = steps();
    expect((await group.describe()).lag).toBe(200_000);
    expect(steps() - before).toBeLessThan(onePass + 10);
  });
});

test("a control book that no group wrote is refused before it is believed", async () => {
  const { book, sdk } = await noisy();
  const forge = (name: string, partitions: number) =>
    sdk
      .book(`orders/$group/${name}`)
      .create({ metadata: { format: 1, id: "i", book: "orders", partitions, began: 0 } });
  await Promise.all([forge("huge", 1e9), forge("broken", 4), forge("crowded", 4)]);
  const entry = (fields: object) => ({ data: { format: 1, id: "i", ...fields } });
  await sdk.book("orders/$group/broken").append(entry({ type: "commit", marks: 7 }));
  await sdk.book("orders/$group/crowded").append(range(5000).map((n) => entry({ type: "beat", member: `${n}` })));
  for (const name of ["huge", "broken", "crowded"]) {
    expectProblem(await gateway.ask("GET", `${book}/groups/${name}`), "invalid", { book: `orders/$group/${name}` });
  }
});

test("an idle subscription makes no read, on the socket or as events, until its book has a record", async () => {
  const { name, socket, records, append } = await noisy();
  const other = await gateway.tenant();
  const spy = vi.spyOn(globalThis, "setTimeout");
  defer(() => spy.mockRestore());
  socket.send({ type: "subscribe", id: 1, request: { tenant: name, book: "orders", tags: ["t"] }, creditBytes: MIB });
  const events = await gateway.send("GET", `${records}?tag=t`, { headers: EVENTS });
  defer(() => events.body!.cancel());
  await socket.next(1);
  await until("both to wait", () => spy.mock.calls.filter(([, ms]) => ms > 290_000 && ms <= 300_000).length >= 2);
  const reads = gateway.tap.reads;
  await other.append({ data: 1 });
  await gateway.readsStop();
  expect(gateway.tap.reads).toBe(reads);
  const { last } = await append({ data: 1, tags: ["t"] });
  expect(await socket.next(1)).toMatchObject({ page: { count: 1, cursor: last } });
});

describe("connections", () => {
  const idle = async (port: number) => {
    const socket = connectTcp(port, "127.0.0.1").on("error", () => {});
    defer(() => socket.destroy());
    await once(socket, "connect");
    return socket.resume();
  };

  test("1,100 with no token leave a server with 1,024 descriptors its files, its clients and room for more", async () => {
    const server = await startServer({ wrap: ["prlimit", "--nofile=1024:1024"] });
    const book = await makeBook(await clientOf(server), "acme", "book");
    const sockets = [];
    for (const _ of range(1100)) sockets.push(await idle(server.port));
    await until("the oldest to be closed", () => sockets.filter(({ destroyed }) => !destroyed).length <= 512);
    // Enough for the log to open a second file.
    for (const _ of range(10)) await book.append(range(7).map(() => ({ data: new Uint8Array(MIB) })));
    expect((await (await clientOf(server)).tenant("acme").book("book").count()).count).toBe(70);
    expect(server.output()).toContain("there are too many");
  });

  test("of a tenant that has taken most of them give way to another tenant's", async () => {
    const small = await startGateway({ maxConnections: 32 });
    const [hog, quiet] = [await small.tenant(), await small.tenant()];
    const [hogToken, quietToken] = [(await hog.token()).token, (await quiet.token()).token];
    const first = await dial(small.url, quietToken);
    const hogs = [];
    for (const _ of range(40)) hogs.push(await dial(small.url, hogToken));
    const second = await dial(small.url, quietToken);
    await hogs[0].closed;
    for (const socket of [first, second]) {
      expect(await socket.ask({ type: "read", request: { tenant: quiet.name } })).toMatchObject({ type: "page" });
    }
  });
});
