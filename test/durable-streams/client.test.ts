/** The protocol's own client, which retries some replies for ever, and whose producer retries none. */
import { DurableStream, IdempotentProducer, stream } from "@durable-streams/client";
import { beforeAll, expect, test } from "vitest";
import { WeftlogError } from "../../packages/wire/errors.ts";
import { until } from "../../testbed/until.ts";
import { type Gateway, MIB, startGateway } from "../http/gateway.ts";
import { streamsOf, TEXT } from "./streams.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

const numbers = (count: number) => Array.from({ length: count }, (_, n) => n);

/** A new tenant with a JSON stream. */
async function setUp(tokenSettings?: object) {
  const streams = await streamsOf(gateway);
  const { tenant } = streams;
  await streams.must("PUT", "s", { body: "[]" });
  const { id, token } = await tenant.token(tokenSettings);
  const url = `${gateway.url}${tenant.path}/streams/s`;
  const options = { url, headers: { Authorization: `Bearer ${token}` }, contentType: "application/json" };
  const errors = [];
  return {
    ...streams,
    options,
    errors,
    revoke: () => gateway.must("DELETE", `${tenant.path}/tokens/${id}`),
    setQuota: (quota) => gateway.must("PATCH", tenant.path, { quota }),
    usage: () => gateway.must("GET", `${tenant.path}/usage`),
    read: async () => (await stream({ ...options, live: false })).json(),
    producer: (more?: object) =>
      new IdempotentProducer(new DurableStream(options), "p", { onError: (error) => errors.push(error), ...more }),
  };
}

async function send(producer: IdempotentProducer, messages: unknown[]) {
  for (const message of messages) producer.append(JSON.stringify(message));
  await producer.flush();
}

test.each([2500, 25_000])(
  "a read that is not live gives all of %d messages, and the offset after them",
  async (count) => {
    const { options, must } = await setUp();
    let offset;
    for (let at = 0; at < count; at += 2500) {
      ({ offset } = await must("POST", "s", { body: numbers(2500).map((n) => at + n) }));
    }
    const response = await stream({ ...options, live: false });
    expect(await response.json()).toEqual(numbers(count));
    expect([response.offset, response.upToDate]).toEqual([offset, true]);
  },
);

test("a long read goes as fast as its reader, ends where the stream then did, and is cut off if a trim overtakes it", async () => {
  const { tenant, send: ask, must } = await streamsOf(gateway);
  await must("PUT", "s", { headers: TEXT });
  const append = () => must("POST", "s", { headers: TEXT, body: "x".repeat(4 * MIB) });
  for (let count = 0; count < 9; count++) await append();
  const { offset } = await append();
  const before = gateway.tap.readBytes;
  const [whole, overtaken] = [await ask("GET", "s"), await ask("GET", "s")];
  await gateway.readsStop();
  // The system's socket buffers take some megabytes.
  expect(gateway.tap.readBytes - before).toBeLessThan(40 * MIB);
  await append();
  expect([(await whole.arrayBuffer()).byteLength, whole.headers.get("stream-next-offset")]).toEqual([40 * MIB, offset]);
  await gateway.must("POST", `${tenant.path}/books/s/trim`, { through: Number(offset) });
  await expect(overtaken.arrayBuffer()).rejects.toThrow("terminated");
});

test("a producer's batch of 20,000 messages is stored whole, for each kind of reader", async () => {
  const { options, producer, errors, read } = await setUp();
  const writer = producer();
  await send(writer, numbers(20_000));
  expect([errors, writer.nextSeq]).toEqual([[], 1]);
  expect(await read()).toEqual(numbers(20_000));
  for (const live of ["sse", "long-poll"] as const) {
    const response = await stream({ ...options, offset: "now", live });
    const seen = [];
    const stop = response.subscribeJson(({ items }) => void seen.push(...items));
    await send(writer, numbers(20_000));
    await until("the batch", () => seen.length >= 20_000);
    stop();
    expect(seen).toEqual(numbers(20_000));
  }
});

test("four million messages are one append, of which a fault at the end leaves nothing", async () => {
  const { call, must } = await setUp();
  const body = `[${"7,".repeat(4 * MIB - 8192)}8]`;
  expect((await call("POST", "s", { body: `${body}]` })).status).toBe(400);
  const { appends } = gateway.tap;
  await must("POST", "s", { body });
  expect(gateway.tap.appends).toBe(appends + 1);
  expect((await must("GET", "s")).text === body).toBe(true);
});

test("a body near the limit is taken, though its messages would not fit as a record each", async () => {
  const { must } = await setUp();
  const body = JSON.stringify(Array(9990).fill("x".repeat(835)));
  await must("POST", "s", { body });
  expect((await must("GET", "s")).text === body).toBe(true);
});

test.each([{ appendBytesPerSecond: 100_000 }, { appendRecordsPerSecond: 2000 }, { waitingBytes: 1 }])(
  "under the quota %j a producer is slowed, and loses nothing",
  async (quota) => {
    const { tenant, producer, errors, read, setQuota } = await setUp();
    await setQuota(quota);
    const messages = numbers(1000).map((n) => `${n}`.padEnd(100));
    await Promise.all([
      send(producer({ maxBatchBytes: 10_000 }), messages),
      tenant.append({ data: 1 }).catch(() => {}),
    ]);
    expect(errors).toEqual([]);
    expect(await read()).toEqual(messages);
  },
);

test("more producers' bodies than a tenant may have in memory wait, and are not refused", async () => {
  const { options, must, setQuota, usage, errors } = await setUp();
  await must("PUT", "t", { headers: TEXT });
  await setQuota({ appendBytesPerSecond: 1000 });
  const target = new DurableStream({ ...options, url: options.url.replace(/s$/, "t"), contentType: "text/plain" });
  const producers = numbers(12).map((n) => new IdempotentProducer(target, `${n}`, { onError: (e) => errors.push(e) }));
  for (const producer of producers) producer.append(new Uint8Array(7 * MIB));
  await until("all that may be held", async () => (await usage()).waitingBytes > 64 * MIB);
  await gateway.readsStop();
  expect((await usage()).waitingBytes).toBeLessThan(72 * MIB);
  await setQuota(null);
  await Promise.all(producers.map((producer) => producer.flush()));
  expect([errors, (await usage()).storedBytes > 84 * MIB]).toEqual([[], true]);
});

test("a held append ends with its token, and is not written", async () => {
  const { producer, errors, must, setQuota, usage, revoke } = await setUp();
  await setQuota({ appendBytesPerSecond: 1000 });
  const sent = send(producer(), ["x".repeat(500_000)]);
  await until("the hold", async () => (await usage()).waitingBytes > 0);
  await revoke();
  await sent;
  expect(errors).toMatchObject([{ status: 401 }]);
  expect((await must("GET", "s")).text).toBe("[]");
});

test("the gateway repeats a producer's append through an outage", async () => {
  const { producer, errors, read } = await setUp();
  const faults = ["unavailable", "outcome_unknown", "unavailable"] as const;
  let tries = 0;
  gateway.tap.beforeAppend = () => (tries < 3 ? Promise.reject(new WeftlogError(faults[tries++], "away")) : undefined);
  await send(producer(), [1, 2]);
  expect([errors, tries, await read()]).toEqual([[], 3, [1, 2]]);
});

test("a quota that waiting cannot cure fails a call, and the quota of producers does not apply", async () => {
  const { options, setQuota, read } = await setUp();
  await setQuota({ books: 3, producers: 0 });
  await expect(DurableStream.create({ ...options, url: `${options.url}2` })).rejects.toMatchObject({ status: 402 });
  await new DurableStream(options).append("1");
  await setQuota({ storedBytes: 1 });
  await expect(new DurableStream(options).append("2")).rejects.toMatchObject({ status: 402 });
  expect(await read()).toEqual([1]);
});

test("a producer is told, and stops, when its stream was closed", async () => {
  const { producer, errors, must, read } = await setUp();
  const writer = producer();
  await send(writer, [1]);
  await must("POST", "s", { headers: { "stream-closed": "true" } });
  await send(writer, [2]);
  expect([errors.length, await read()]).toEqual([1, [1]]);
});

test("a producer that claims its epoch is told, and stops, when its token may not append", async () => {
  const { producer, errors } = await setUp({ scopes: ["read"] });
  await send(producer({ autoClaim: true }), [1]);
  expect(errors).toMatchObject([{ status: 401, text: expect.stringContaining("scope") }]);
});
