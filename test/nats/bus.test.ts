import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";
import { startNats } from "../../testbed/nats.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { until } from "../../testbed/until.ts";
import { join, joinThenLowerPayload, settle } from "./peer.ts";

const MIB = 1024 * 1024;

test("messages of every size around a small max_payload arrive whole", async () => {
  const { bus } = await joinThenLowerPayload(4096);
  const sent = [4095, 4096, 4097, 2 * 4076, MIB].map((size) => randomBytes(size));
  const heard: Uint8Array[] = [];
  bus.subscribe("0.a", (bytes) => heard.push(bytes));
  await settle(bus);
  for (const message of sent) bus.publish("0.a", message, false);
  await until("every message", () => heard.length === sent.length);
  expect(sent.every((message, nth) => message.equals(heard[nth]!))).toBe(true);
});

test("a message for several subjects reaches each of them once, and no other", async () => {
  const { bus } = await joinThenLowerPayload(4096);
  const subjects = ["0.a", "0.b", "0.c", "0.d", "0.e", "1.a", "0.ab"];
  const heard = subjects.map((subject) => {
    const lengths: number[] = [];
    return { lengths, stop: bus.subscribe(subject, ({ length }) => lengths.push(length)) };
  });
  await settle(bus);
  heard[4]!.stop();
  bus.publishToEach!(["0.b"], randomBytes(1));
  bus.publishToEach!(subjects.slice(0, 5), randomBytes(4096));
  bus.publishToEach!(["0.c", "0.*", "0.a"], randomBytes(4097));
  bus.publishToEach!(["0.ab", "0.d"], randomBytes(2));
  await until("the last message", () => heard[3]!.lengths.includes(2) && heard[6]!.lengths.includes(2));
  expect(heard.map(({ lengths }) => lengths)).toEqual([[4096, 4097], [1, 4096], [4096, 4097], [4096, 2], [], [], [2]]);
});

test("a flood of bulk is cut to a bound, and a small message overtakes it", async () => {
  const { bus } = await join((await startNats({ config: "max_pending: 256MB" })).urls);
  const lengths: number[] = [];
  bus.subscribe("0.a", ({ length }) => lengths.push(length));
  await settle(bus);
  const large = new Uint8Array(MIB);
  for (let nth = 0; nth < 1000; nth++) bus.publish("0.a", large, true);
  bus.publish("0.a", new Uint8Array(1), false);
  await until("the flood to pass", () => {
    bus.publish("0.a", new Uint8Array(2), true);
    return lengths.includes(2) && lengths.includes(1);
  });
  expect(lengths.filter((length) => length === MIB).length).toBeLessThanOrEqual(68);
  expect(lengths.indexOf(1)).toBeLessThan(lengths.lastIndexOf(MIB));
});

test("it comes back after a restart of NATS, without what was published meanwhile", async () => {
  const nats = await startNats();
  const { bus, said, faults } = await join(nats.urls);
  const heard: string[] = [];
  bus.subscribe("0.a", (bytes) => heard.push(textOf(bytes)));
  await nats.kill(0);
  await until("the loss to be noticed", () => said().includes("NATS disconnected"));
  bus.publish("0.a", utf8("stale"), false);
  await nats.restart(0);
  await settle(bus);
  bus.publish("0.a", utf8("fresh"), false);
  await until("a message", () => heard.length > 0);
  expect([heard, faults]).toEqual([["fresh"], []]);
});

test("a connection that falls silent with a full window is replaced", async () => {
  const { urls, monitors } = await startNats();
  const proxy = await startProxy(urls[0]!);
  const { bus } = await join([`127.0.0.1:${proxy.port}`], { monitors });
  proxy.silence();
  bus.publish("0.a", new Uint8Array(9 * MIB), true);
  await settle(bus);
  expect(proxy.connections).toBeGreaterThanOrEqual(4);
});

test("clusters with different prefixes do not hear each other, and a bad subject harms nothing", async () => {
  const { urls } = await startNats();
  const [ours, theirs] = [await join(urls, { prefix: "ours" }), await join(urls, { prefix: "theirs" })];
  const heard: string[] = [];
  ours.bus.subscribe("0.a", (bytes) => heard.push(textOf(bytes)));
  await settle(ours.bus);
  theirs.bus.publish("0.a", utf8("theirs"), false);
  await settle(theirs.bus);
  for (const subject of ["0.>", "0.a b", "", "a".repeat(10_000)]) {
    expect(() => ours.bus.subscribe(subject, () => {})).toThrow("cannot be a subject");
    ours.bus.publish(subject, utf8("malformed"), false);
  }
  ours.bus.publish("0.a", utf8("ours"), false);
  await until("a message", () => heard.length > 0);
  expect(heard).toEqual(["ours"]);
  expect(ours.said()).not.toContain("disconnected");
});
