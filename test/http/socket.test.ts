import { once } from "node:events";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { MemoryBudgets, REPLY_BYTES } from "../../apps/gateway/fairness/request-cost.ts";
import { ServerConnection, MAX_HELLO_BYTES, MAX_REQUESTS, WINDOW_BYTES } from "../../apps/gateway/socket/connection.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { unbundle } from "../../packages/wire/bundle.ts";
import { ByteWriter, utf8 } from "../../packages/wire/bytes.ts";
import {
  type ClientMessage,
  decodeServerMessage,
  encodeClientMessage,
  MAX_MESSAGE_BYTES,
  SOCKET_VERSION,
} from "../../packages/wire/socket.ts";
import { until } from "../../testbed/until.ts";
import { fill, type Gateway, MIB, startGateway } from "./gateway.ts";
import { dial, frameOf, problemIn } from "./raw-socket.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

async function welcomed() {
  const tenant = await gateway.tenant();
  return { tenant, socket: await dial(gateway.url, gateway.admin), orders: { tenant: tenant.name, book: "orders" } };
}

/** A connection whose client reads nothing: no message counts as sent until the test says so. */
function deafConnection(service = gateway.service) {
  const unsent: { bytes: Uint8Array; sent?: () => void }[] = [];
  const close = vi.fn<() => void>();
  const channel = { send: (bytes: Uint8Array, sent?: () => void) => void unsent.push({ bytes, sent }), close };
  const connection = new ServerConnection({
    service,
    memory: new MemoryBudgets(),
    channel,
    onBug: (bug) => expect.fail(String(bug)),
  });
  onTestFinished(() => connection.closed());
  const send = (message: object) => connection.message(encodeClientMessage(message as ClientMessage));
  const greet = async () => {
    send({ type: "hello", id: 0, version: SOCKET_VERSION, token: gateway.admin });
    await until("the welcome", () => unsent.pop());
  };
  return { unsent, close, send, greet };
}

describe("before the welcome", () => {
  const hello = { type: "hello", id: 0, version: SOCKET_VERSION };

  test.each([
    ["a bad token", { ...hello, token: "nonsense" }, "unauthenticated"],
    ["no token", hello, "unauthenticated"],
    ["another version", { ...hello, version: 99, token: "t" }, "invalid"],
    ["a long hello", { ...hello, token: "t".repeat(MAX_HELLO_BYTES) }, "too_large"],
    ["a request", { type: "call", id: 1, name: "cluster.status", params: {} }, "invalid"],
  ])("%s ends the connection, with the reason", async (_name, message, code) => {
    const socket = await dial(gateway.url);
    socket.send(message);
    expect(problemIn(await socket.next(0))?.code).toBe(code);
    await socket.closed;
  });

  test("a large message is cut off before it is whole", async () => {
    const socket = await dial(gateway.url);
    socket.peer.send(new Uint8Array(64 * 1024), { fin: false });
    await socket.closed;
    expect(socket.inbox).toEqual([]);
  });

  test("silence has a deadline", () => {
    vi.useFakeTimers({ toFake: ["setTimeout"] });
    const { close } = deafConnection();
    vi.runAllTimers();
    vi.useRealTimers();
    expect(close).toHaveBeenCalledOnce();
  });
});

test("appends enter the log in the order in which they came", async () => {
  const { tenant, socket } = await welcomed();
  expect(socket.greeting).toMatchObject({ type: "welcome", windowBytes: WINDOW_BYTES, maxRequests: MAX_REQUESTS });
  const numbers = Array.from({ length: 20 }, (_, number) => number);
  const id = new Uint8Array(16).fill(3);
  const requests = numbers.map((n) => ({ tenant: tenant.name, frame: frameOf(`${n}`), producer: { id, number: n } }));
  const verdicts = await Promise.all(requests.map((request) => socket.ask({ type: "append", request })));
  for (const verdict of verdicts)
    expect(verdict).toMatchObject({ verdict: { outcome: "judged", refusals: { length: 0 } } });
  expect(await tenant.data()).toEqual(numbers);
});

test("a bad request gets its own error, and the connection goes on", async () => {
  const { socket, orders } = await welcomed();
  const deep = JSON.parse("[".repeat(200) + "]".repeat(200));
  const cases: [object, object][] = [
    [{ type: "call", name: "constructor", params: {} }, { field: "name" }],
    [{ type: "call", name: "book.get" }, { field: "params" }],
    [{ type: "call", name: "book.get", params: { ...orders, extra: 1 } }, { field: "extra" }],
    [{ type: "call", name: "book.trim", params: { ...orders, through: "1" } }, { field: "through" }],
    [{ type: "call", name: "book.update", params: { ...orders, metadata: { deep } } }, { code: "too_large" }],
    [{ type: "read", request: null }, { field: "request" }],
    [
      { type: "read", request: { ...orders, tags: Array(1025).fill("t") } },
      { code: "too_large", field: "tags" },
    ],
    [{ type: "read", request: { ...orders, maxBytes: 5 * MIB } }, { field: "maxBytes" }],
    [{ type: "subscribe", request: orders, creditBytes: -1 }, { field: "creditBytes" }],
    [{ type: "subscribe", request: { ...orders, direction: "backward" }, creditBytes: 1 }, { field: "direction" }],
  ];
  for (const [message, problem] of cases) {
    expect(problemIn(await socket.ask(message))).toMatchObject({ code: "invalid", ...problem });
  }
  socket.send({ type: "ping", id: 0 });
  expect((await socket.next(0)).type).toBe("pong");
  socket.peer.ping("echo");
  expect(String(await once(socket.peer, "pong"))).toBe("echo");
});

test("a frame built by hand must keep every rule", async () => {
  const { tenant, socket } = await welcomed();
  const json = (text: string) => [0, ...utf8(text)];
  function frame({ counts = [1, 1, 1], name = utf8("orders"), plan = [1, 0, 0], records = [json("1")] }) {
    const out = new ByteWriter();
    for (const count of counts) out.varint(count);
    for (const blob of [[name.length, ...name], plan, ...records]) out.blob(Uint8Array.from(blob));
    return out.view();
  }
  const bad = {
    "no bytes": new Uint8Array(0),
    "cut short": frame({}).subarray(0, -1),
    "too few records": frame({ counts: [1, 1, 2], plan: [2, 0, 0, 0] }),
    "too many records": frame({ records: [json("1"), json("2")] }),
    "a plan for more records than are counted": frame({ plan: [2, 0, 0, 0] }),
    "a huge count": frame({ counts: [1, 1, 2 ** 40] }),
    "a book past the list": frame({ plan: [1, 0, 1] }),
    "a condition on a book past the list": frame({ plan: [1, 1, 5, 0, 0, 0] }),
    "a name that is not UTF-8": frame({ name: Uint8Array.of(0xff) }),
    "a system name": frame({ name: utf8("$tokens") }),
    "data that is not JSON": frame({ records: [json('1},{"seq":1')] }),
    "data too deep": frame({ records: [json("[".repeat(129) + "]".repeat(129))] }),
    "data too large": frame({ records: [json("1".repeat(MIB + 1))] }),
    "unknown flags": frame({ records: [[16, 0x31]] }),
    "an empty tag": frame({ records: [[4, 1, 0, 0x31]] }),
    "a line break in a key": frame({ records: [[2, 1, 0x0a, 0x31]] }),
    "65 tags": frame({ records: [[4, 65, ...Array.from({ length: 65 }, () => [1, 0x61]).flat(), 0x31]] }),
  };
  for (const [index, [name, bytes]] of Object.entries(bad).entries()) {
    for (const producer of [undefined, { id: new Uint8Array(16).fill(100 + index), number: 0 }]) {
      const answer = await socket.ask({ type: "append", request: { tenant: tenant.name, frame: bytes, producer } });
      expect(["invalid", "too_large"], name).toContain(problemIn(answer)?.code);
    }
  }
  await socket.ask({ type: "append", request: { tenant: tenant.name, frame: frame({ records: [json("7")] }) } });
  expect(await tenant.data()).toEqual([7]);
});

test.each([
  ["an empty message", new Uint8Array(0)],
  ["an unknown type", Uint8Array.of(99, 1)],
  ["fields that are not JSON", Uint8Array.of(2, 1, 0x7b)],
  ["a request with id 0", Uint8Array.of(2, 0, 0x7b, 0x7d)],
  ["a second hello", Uint8Array.of(0, 0, 0x7b, 0x7d)],
  ["text", "hello"],
  ["a message over the limit", new Uint8Array(MAX_MESSAGE_BYTES + 1)],
])("%s ends the connection", async (_name, message) => {
  const { tenant, socket } = await welcomed();
  socket.peer.send(message);
  await socket.closed;
  expect(await tenant.data()).toEqual([]);
});

test.each([
  ["requests", MAX_REQUESTS + 1, 0, MAX_REQUESTS],
  ["bytes", 33, MIB, WINDOW_BYTES],
])("passing the window's %s ends the connection", async (_name, count, size, limit) => {
  const { tenant, socket } = await welcomed();
  gateway.tap.beforeAppend = () => new Promise(() => {});
  onTestFinished(() => void (gateway.tap.beforeAppend = () => undefined));
  const request = { tenant: tenant.name, frame: new Uint8Array(size) };
  for (let id = 1; id <= count; id++) socket.send({ type: "append", id, request });
  expect(problemIn(await socket.next(0))).toMatchObject({ code: "too_large", field: "window", limit });
  await socket.closed;
});

test("a subscription reads only with credit, and not after its cancel", async () => {
  const { tenant, socket, orders } = await welcomed();
  const { first, last } = await tenant.append({ data: 1 }, { data: 2 }, { data: 3 });
  const readsBefore = gateway.tap.reads;
  socket.send({ type: "subscribe", id: 1, request: orders, creditBytes: 1 });
  expect(await socket.next(1)).toMatchObject({ page: { count: 1, cursor: first } });
  await gateway.readsStop();
  expect(gateway.tap.reads - readsBefore).toBe(1);

  socket.send({ type: "credit", id: 1, creditBytes: MIB });
  expect(await socket.next(1)).toMatchObject({ page: { count: 2, cursor: last } });
  const live = await tenant.append({ data: 4 });
  expect(await socket.next(1)).toMatchObject({ page: { count: 1, cursor: live.last } });
  await until("the subscription to wait", () => gateway.tap.waiting === 1);
  socket.send({ type: "cancel", id: 1 });
  await until("the read to end", () => gateway.tap.waiting === 0);
});

test("idle subscriptions keep no read from its turn, and end with their connection", async () => {
  const { tenant, socket, orders } = await welcomed();
  const idle = { ...orders, tags: ["never"] };
  for (let id = 1; id <= 200; id++) socket.send({ type: "subscribe", id, request: idle, creditBytes: 4 * MIB });
  const waiting = socket.ask({ type: "read", request: { ...orders, waitMs: 300_000 } });
  await until("all to wait", () => gateway.tap.waiting === 201);
  await tenant.append({ data: 1 });
  expect(await waiting).toMatchObject({ page: { count: 1 } });
  expect(await socket.ask({ type: "read", request: orders })).toMatchObject({ page: { count: 1 } });
  socket.peer.terminate();
  await until("the reads to end", () => gateway.tap.waiting === 0);
});

describe("a client that claims endless credit and reads nothing", () => {
  let orders: { tenant: string; book: string };
  beforeAll(async () => {
    const tenant = await gateway.tenant();
    await fill(tenant, 8);
    orders = { tenant: tenant.name, book: "orders" };
  });
  const creditBytes = Number.MAX_SAFE_INTEGER;

  test("gets a page only after the last was sent", async () => {
    const { unsent, send, greet } = deafConnection();
    await greet();
    send({ type: "subscribe", id: 1, request: orders, creditBytes });
    await gateway.readsStop();
    expect(unsent).toHaveLength(1);
    unsent[0]!.sent!();
    await until("the next page", () => unsent.length === 2);
  });

  test("makes the server read one budget's worth, however many times it asks", async () => {
    const socket = await dial(gateway.url, gateway.admin);
    const before = gateway.tap.readBytes;
    socket.peer.pause();
    for (let id = 1; id <= 500; id++)
      socket.send({ type: id % 2 ? "read" : "subscribe", id, request: orders, creditBytes });
    await until("reading to begin", () => gateway.tap.readBytes > before);
    await gateway.readsStop();
    // The kernel's buffers take some more.
    expect(gateway.tap.readBytes - before).toBeLessThan(3 * REPLY_BYTES);
  });

  test("has at most a budget unsent when a record wakes all its subscriptions, and misses nothing", async () => {
    const tenant = await gateway.tenant();
    const { unsent, send, greet } = deafConnection();
    await greet();
    for (let id = 1; id <= 50; id++) send({ type: "subscribe", id, request: { tenant: tenant.name }, creditBytes });
    const takePages = () => {
      const messages: ReturnType<typeof decodeServerMessage>[] = [];
      for (const { bytes, sent } of unsent.splice(0)) {
        sent?.();
        unbundle(bytes, { message: (each) => void messages.push(decodeServerMessage(each)) });
      }
      return messages;
    };
    await until("all to wait", () => takePages() && gateway.tap.waiting === 50);
    await tenant.append({ data: "x".repeat(MIB - 2) });
    await until("a page", () => unsent.length > 0);
    await gateway.readsStop();
    expect(unsent.reduce((sum, { bytes }) => sum + bytes.length, 0)).toBeLessThan(REPLY_BYTES + 2 * MIB);

    const served = new Set<number>();
    await until("each to get the record", () => {
      for (const message of takePages()) if (message.type === "page" && message.page.count) served.add(message.id);
      return served.size === 50;
    });
  });

  test("is dropped if it goes on asking", async () => {
    const { close, send, greet } = deafConnection();
    await greet();
    const request = { ...orders, limit: 1, unknown: 1 };
    for (let id = 1; id < 200_000 && close.mock.calls.length === 0; id++) send({ type: "read", id, request });
    expect(close).toHaveBeenCalledOnce();
  });
});

test("the in-process client speaks the same protocol, under its token", async () => {
  const [own, other] = [await gateway.tenant(), await gateway.tenant()];
  const onClose = vi.fn<() => Promise<void>>(async () => {});
  const client = await localClient(gateway.service, (await own.token()).token, { onClose });
  await client.tenant(own.name).book("orders").append({ data: "local" });
  await expect(client.tenant(other.name).book("orders").tail()).rejects.toMatchObject({ code: "forbidden" });
  await client.close();
  expect(await own.data()).toEqual(["local"]);
  expect(onClose).toHaveBeenCalledOnce();
  await expect(localClient(gateway.service, "nonsense")).rejects.toMatchObject({ code: "unauthenticated" });
});

test("pages that are read synchronously queue as their tenant's, and so hold up no other tenant's page", async () => {
  const page = { cursor: 1, position: 1, more: false, backward: false, count: 0, records: new Uint8Array(MIB / 2) };
  const { unsent, send, greet } = deafConnection({ ...gateway.service, read: () => page });
  await greet();
  const tenants = ["b", ...Array(10).fill("a"), "b"];
  for (const [index, tenant] of tenants.entries()) send({ type: "read", id: index + 1, request: { tenant } });
  const ids: number[] = [];
  for (let next = unsent.shift(); next !== undefined; next = unsent.shift()) {
    ids.push(decodeServerMessage(next.bytes).id);
    next.sent?.();
  }
  expect(ids).toHaveLength(tenants.length);
  expect(ids.indexOf(tenants.length)).toBeLessThan(5);
});
