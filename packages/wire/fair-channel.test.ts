import { expect, test } from "vitest";
import { FairChannel } from "./fair-channel.ts";

function stalledChannel() {
  const seen: (number | "closed")[] = [];
  const unsent: ((() => void) | undefined)[] = [];
  const channel = new FairChannel({
    send(message, sent) {
      seen.push(message[0]!);
      unsent.push(sent);
    },
    close: () => seen.push("closed"),
  });
  const send = (tenant: string, mark: number, bytes: number) => channel.send(tenant, new Uint8Array(bytes).fill(mark));
  return { channel, seen, send, sendOne: () => unsent.shift()?.() };
}

test("a lone tenant's messages are never held", () => {
  const { seen, send } = stalledChannel();
  for (const mark of [1, 2, 3]) send("noisy", mark, 1e6);
  expect(seen).toEqual([1, 2, 3]);
});

test("a small message passes another tenant's backlog, and closing loses nothing", () => {
  const { channel, seen, send, sendOne } = stalledChannel();
  send("quiet", 100, 10);
  for (const mark of [1, 2, 3, 4]) send("noisy", mark, 1e6);
  send("quiet", 101, 10);
  sendOne();
  sendOne();
  expect(seen).toEqual([100, 1, 101, 2]);
  channel.close();
  expect(seen.slice(4)).toEqual([3, 4, "closed"]);
});
