import { expect, test } from "vitest";
import type { Bus } from "../../packages/log/ports.ts";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";
import { defer } from "../../testbed/cleanup.ts";

/** Two ends of one new, healthy bus. `settle` resolves once their subscriptions are in force. */
export type BusFactory = () => Promise<{ near: Bus; far: Bus; settle: () => Promise<void> }>;

const POLLING = { timeout: 30_000, interval: 5 };
const REPEAT_MS = 5000;

function listen(bus: Bus, subject: string) {
  const heard = new Set<string>();
  return { heard, stop: bus.subscribe(subject, (bytes) => heard.add(textOf(bytes))) };
}

/** What every bus must do. It may repeat and reorder, so nothing here counts messages or looks at their order. */
export function busConformance(make: BusFactory) {
  test.each([false, true])("every listener of a subject hears it, the sender too (bulk: %s)", async (bulk) => {
    const { near, far, settle } = await make();
    const listeners = [listen(near, "0.a"), listen(far, "0.a"), listen(far, "0.a")];
    await settle();
    for (const text of ["one", "two", ""]) near.publish("0.a", utf8(text), bulk);
    for (const { heard } of listeners) await expect.poll(() => heard, POLLING).toEqual(new Set(["one", "two", ""]));
  });

  test("a listener hears no other subject, and nothing once it has stopped", async () => {
    const { near, far, settle } = await make();
    const [stopped, staying] = [listen(far, "0.a"), listen(far, "0.a")];
    const others = ["0.ab", "1.a"].map((subject) => listen(far, subject));
    await settle();
    near.publish("0.nobody", utf8("lost"), false);
    near.publish("0.a", utf8("one"), false);
    stopped.stop();
    await expect.poll(() => staying.heard, POLLING).toEqual(new Set(["one"]));
    for (const { heard } of [stopped, ...others]) expect(heard.size).toBe(0);
  });

  test("nothing is heard before publish returns", async () => {
    const { near, settle } = await make();
    const { heard } = listen(near, "0.a");
    await settle();
    near.publish("0.a", utf8("one"), false);
    expect(heard.size).toBe(0);
    await expect.poll(() => heard.size, POLLING).toBe(1);
  });

  test("large messages from two senders at once arrive whole", async () => {
    const { near, far, settle } = await make();
    const messages = ["abcdefg", "hijklmnopqr"].map((pattern) => Buffer.alloc(9 * 1024 * 1024 + 1, pattern));
    const arrived = new Set<number>();
    far.subscribe("0.a", (bytes) => arrived.add(messages.findIndex((message) => message.equals(bytes))));
    await settle();
    const send = () => [near, far].forEach((bus, index) => bus.publish("0.a", messages[index]!, true));
    // A bus may lose them: a connection that is two pings behind is dropped with its queue. Real senders repeat too.
    const repeating = setInterval(send, REPEAT_MS);
    defer(() => clearInterval(repeating));
    send();
    await expect.poll(() => arrived, POLLING).toEqual(new Set([0, 1]));
  });
}
