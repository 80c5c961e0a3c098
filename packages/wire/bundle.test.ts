import fc from "fast-check";
import { expect, test } from "vitest";
import { BUNDLE_MESSAGES, BundlingChannel, unbundle } from "./bundle.ts";
import { decodeClientMessage } from "./socket.ts";

function connected() {
  const wire: Uint8Array[] = [];
  const unsent: (() => void)[] = [];
  const send = (message, sent) => void (wire.push(message), unsent.push(sent));
  const channel = new BundlingChannel({ send, close() {} }, () => {});
  return { channel, wire, unsent };
}

function messagesOf(wire: Uint8Array[]) {
  const messages: Uint8Array[] = [];
  for (const bytes of wire) unbundle(bytes, { message: (message) => messages.push(message) });
  return messages;
}

test("a thousand small messages of one tick go in full bundles, and a lone one goes as it is", async () => {
  const { channel, wire } = connected();
  for (let n = 0; n < 1000; n++) channel.send(Uint8Array.of(1, n));
  await Promise.resolve();
  expect(wire).toHaveLength(Math.ceil(1000 / BUNDLE_MESSAGES));
  channel.send(Uint8Array.of(7, 0));
  await Promise.resolve();
  expect(wire.at(-1)).toEqual(Uint8Array.of(7, 0));
});

test("messages of any sizes arrive whole and in order, and each sender is told once", () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 200 }), fc.integer({ min: 4000, max: 4200 }), fc.constant(70_000));
  const property = fc.property(fc.array(size, { maxLength: 150, size: "max" }), (sizes) => {
    const { channel, wire, unsent } = connected();
    const told: number[] = [];
    sizes.forEach((length, at) => channel.send(new Uint8Array(length).fill(at), () => told.push(at)));
    channel.close();
    expect(told).toEqual([]);
    for (const sent of unsent) sent();
    const found = messagesOf(wire).map((message) => [message.length, message[0], message.at(-1)]);
    expect(found).toEqual(sizes.map((length, at) => [length, at, at]));
    expect([told, channel.unsentBytes]).toEqual([sizes.map((_, at) => at), 0]);
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

test.each([
  ["is cut short", [255, 2, 7, 0, 5, 7]],
  ["has too many messages", [255, ...Array.from({ length: BUNDLE_MESSAGES + 1 }, () => [2, 7, 0]).flat()]],
  ["is too large", [255, 0x80, 0x80, 4, ...new Uint8Array(65_536)]],
  ["lies in another", [255, 4, 255, 2, 7, 0]],
])("a bundle that %s is refused whole", (_, bytes) => {
  const messages = messagesOf([Uint8Array.from(bytes)]);
  expect(messages).toHaveLength(1);
  expect(() => decodeClientMessage(messages[0])).toThrow("its type is unknown");
});

test("random bytes never give a message that reaches past them", () => {
  const property = fc.property(fc.uint8Array({ max: 9, maxLength: 40 }), (bytes) => {
    const memory = Uint8Array.of(99, 255, ...bytes, 99);
    for (const message of messagesOf([memory.subarray(1, -1)])) expect(message).not.toContain(99);
  });
  fc.assert(property, { seed: 2, numRuns: 500 });
});
