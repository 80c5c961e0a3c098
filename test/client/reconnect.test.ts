import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { type Client, connect, type ConnectOptions } from "../../packages/sdk/index.ts";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "./records.ts";

let server: Server;
let direct: Client;
let books = 0;

beforeAll(async () => {
  server = await startServer();
  direct = await connected({ url: server.url });
  await direct.tenant("acme").create();
});

async function connected(options: Omit<ConnectOptions, "token"> & { token?: string }) {
  const client = await connect({ token: server.token, ...options });
  defer(() => client.close());
  return client;
}

/** A new book with one record, 0: through a proxy, and as it really is. */
async function proxied(options: Partial<ConnectOptions> = {}) {
  const proxy = await startProxy(server.url);
  const client = await connected({ url: proxy.url, ...options });
  const book = client.tenant("acme").book(`book-${++books}`);
  await book.create();
  await book.append({ data: 0 });
  const truth = direct.tenant("acme").book(book.name);
  return { proxy, client, book, truth, stored: () => dataOf(truth.read({ linearizable: true })) };
}

/** The address of a proxy that has closed. */
async function deadUrl() {
  const proxy = await startProxy(server.url);
  await proxy.close();
  return proxy.url;
}

describe("connect", () => {
  test("says what is wrong", async () => {
    const { url, token } = server;
    await expect(connect({ url, token: "wrong" })).rejects.toMatchObject({ code: "unauthenticated" });
    await expect(connect({ url: "127.0.0.1", token })).rejects.toMatchObject({
      code: "invalid",
      details: { field: "url" },
    });
    await expect(connect({ url: `${url}/elsewhere`, token })).rejects.toThrow(/answered HTTP 40\d/);
    await expect(connect({ url: await deadUrl(), token })).rejects.toThrow(/cannot connect.*ECONNREFUSED/);
  });

  test("gives up on a server that never answers, or when aborted", async () => {
    const proxy = await startProxy(server.url);
    proxy.stall();
    await expect(connected({ url: proxy.url, connectTimeoutMs: 100 })).rejects.toThrow("within 100 ms");
    await expect(connected({ url: proxy.url, signal: AbortSignal.timeout(20) })).rejects.toMatchObject({
      name: "TimeoutError",
    });
  });

  test("uses the gateways in order, and fails over", async () => {
    const [first, second] = [await startProxy(server.url), await startProxy(server.url)];
    const acme = (await connected({ url: [await deadUrl(), first.url, second.url] })).tenant("acme");
    expect([first.connections, second.connections]).toEqual([1, 0]);
    await first.close();
    await acme.get();
    expect(second.connections).toBe(1);
  });
});

describe("appends", () => {
  test("one whose reply is lost as the server dies has one copy, and the next works", async () => {
    const dying = await startServer();
    const proxy = await startProxy(dying.url);
    const { token } = dying;
    const truth = (await connected({ url: dying.url, token })).tenant("acme");
    const book = (await connected({ url: proxy.url, token })).tenant("acme").book("book");
    await truth.create();
    await book.create();
    await book.append({ data: 0 });
    proxy.silence("replies");
    const appended = book.append({ data: 1 });
    const written = await until("the write", async () => (await truth.page({ linearizable: true })).records[1]);
    await dying.kill();
    proxy.cut();
    await dying.restart();
    expect(await appended).toEqual({ first: written.seq, last: written.seq, time: written.time });
    await book.append({ data: 2 });
    expect(await dataOf(book.read())).toEqual([0, 1, 2]);
  });

  test("large frames arrive whole across cuts, though their memory is reused", async () => {
    const { proxy, book, truth } = await proxied();
    const kibibytes = [31, 33, 70, 200, 200, 320, 700];
    const sent = range(84).map((index) => Buffer.alloc(1024 * kibibytes[index % kibibytes.length]!, `${index},`));
    const appended = [];
    for (const [index, data] of sent.entries()) {
      appended.push(book.append({ data }));
      await appended.at(-6);
      if (index % 20 === 19) proxy.cut();
    }
    await Promise.all(appended);
    const stored = (await collect(truth.read({ linearizable: true }))).slice(1);
    expect(stored.map(({ raw }, index) => sent[index]!.equals(raw))).toEqual(sent.map(() => true));
    expect(proxy.connections).toBeGreaterThan(1);
  });

  test("cuts under load lose, repeat and reorder nothing, for writer or subscriber", async () => {
    const { proxy, book, stored } = await proxied();
    const followed = dataOf(book.read({ follow: true, limit: 2000 }));
    const appended = [];
    for (const data of range(2000).slice(1)) {
      appended.push(book.append({ data }));
      if (data % 10 === 0) await new Promise(setImmediate);
      if (data % 200 !== 0) continue;
      await appended.at(-50);
      proxy.cut();
    }
    await Promise.all(appended);
    expect(await stored()).toEqual(range(2000));
    expect(await followed).toEqual(range(2000));
  });

  test("when retries run out, the error says whether anything may have happened", async () => {
    const { proxy, client, book, stored } = await proxied({ retryMs: 200 });
    proxy.silence("replies");
    const left = Promise.allSettled([book.append({ data: 1 }), client.tenant("acme").tokens.create(), book.tail()]);
    await until("the write", async () => (await stored()).length === 2);
    await proxy.close();
    const codes = ["outcome_unknown", "outcome_unknown", "unavailable"];
    expect(await left).toMatchObject(codes.map((code) => ({ reason: { code } })));
    await expect(book.append({ data: 2 })).rejects.toMatchObject({ code: "unavailable" });
  });

  test("what waits is bounded for each tenant, and room can be awaited", async () => {
    const { proxy, client, book } = await proxied({ maxWaitingBytes: 100_000 });
    proxy.stall();
    const record = { data: "x".repeat(30_000) };
    const waiting = [book.append(record), book.append(record)];
    await expect(book.append(record)).rejects.toMatchObject({ code: "quota_exceeded", details: { limit: 100_000 } });
    await client.tenant("missing").room();
    const other = client.tenant("missing").book("book").append(record);
    await expect(book.room({ signal: AbortSignal.timeout(20) })).rejects.toMatchObject({ name: "TimeoutError" });
    proxy.resume();
    await expect(other).rejects.toMatchObject({ code: "not_found" });
    await book.room();
    await Promise.all([...waiting, book.append(record)]);
  });

  test("a revoked token ends them, and subscriptions, without retries", async () => {
    const { id, token } = await direct.tenant("acme").tokens.create();
    const { proxy, book } = await proxied({ token, retryMs: Infinity });
    await direct.tenant("acme").tokens.delete(id);
    await expect(book.append({ data: 1 })).rejects.toMatchObject({ code: "unauthenticated" });
    proxy.cut();
    await expect(collect(book.read({ follow: true }))).rejects.toMatchObject({ code: "unauthenticated" });
    await expect(book.append({ data: 1 })).rejects.toMatchObject({ code: "unauthenticated" });
  });
});

describe("silence", () => {
  test("a subscriber notices it, and resumes with no gap or repeat", async () => {
    const { proxy, book, truth } = await proxied({ silenceMs: 500 });
    const seen = [];
    for await (const { data } of book.read({ follow: true, limit: 4 })) {
      seen.push(data);
      if (seen.length % 2 === 1) proxy.silence();
      await truth.append({ data: seen.length });
    }
    expect(seen).toEqual(range(4));
    expect(proxy.connections).toBeGreaterThanOrEqual(3);
  });

  test("a stall of this process is not taken for it", async () => {
    const { proxy, book } = await proxied({ silenceMs: 1000 });
    const waiting = book.page({ tag: "none", waitMs: 1500 });
    await new Promise(setImmediate);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);
    await waiting;
    expect(proxy.connections).toBe(1);
  });
});

test("close finishes waiting appends, ends subscriptions, and lets the process exit", async () => {
  const { book, stored } = await proxied();
  const program = `
    const [entry, url, token, name] = process.argv.slice(1);
    const client = await (await import(entry)).connect({ url, token });
    const book = client.tenant("acme").book(name);
    book.observe({ tag: "none" }).subscribe({ complete: () => console.log("complete") });
    for (let data = 1; data < 100; data++) book.append({ data });
    await client.close();
    await book.append({ data: 100 }).catch((error) => console.log(error.message));`;
  const entry = pathToFileURL(join(ROOT, "dist/packages/sdk/index.js")).href;
  const args = ["--input-type=module", "-e", program, "--", entry, server.url, server.token, book.name];
  expect(await succeed(process.execPath, args)).toBe("complete\nthe client is closed\n");
  expect(await stored()).toEqual(range(100));
});
