import { setImmediate as turn } from "node:timers/promises";
import { expect, test } from "vitest";
import { Outflow } from "./outflow.ts";

const PIECE = 10_000;

function rig() {
  const published: number[] = [];
  const flushes: { resolve(): void; reject(error: Error): void }[] = [];
  const pipe = {
    publish: (_: string, bytes: Uint8Array) => void published.push(bytes[0]!),
    flush: () => new Promise<void>((resolve, reject) => flushes.push({ resolve, reject })),
  };
  const outflow = new Outflow(pipe, { windowBytes: 8 * PIECE, queueBytes: 12 * PIECE });
  const send = (mark: number) => outflow.send("a", [new Uint8Array(PIECE).fill(mark)], PIECE);
  const flood = () => Array.from({ length: 100 }, (_, mark) => mark).filter(send);
  return { outflow, published, flushes, send, flood };
}

test("a lone message leaves at once, and costs no flush", () => {
  const { published, flushes, send } = rig();
  send(7);
  expect([published, flushes]).toEqual([[7], []]);
});

test("a window leaves, a queue waits for flushes, and the rest is dropped", async () => {
  const { outflow, published, flushes, flood } = rig();
  const taken = flood();
  expect(published).toHaveLength(8);
  expect(taken.length).toBeGreaterThan(8);
  expect(taken.length).toBeLessThanOrEqual(20);
  for (const flush of flushes) {
    flush.resolve();
    await turn();
  }
  expect(published).toEqual(taken);
  expect(outflow.isEmpty).toBe(true);
});

test("a lost connection drops the queue and opens the window", async () => {
  const { published, flushes, send, flood } = rig();
  flood();
  flushes[0]!.reject(new Error("disconnected"));
  await turn();
  send(200);
  expect(published.slice(8)).toEqual([200]);
});

test("an answer to a flush from before a reset confirms nothing", async () => {
  const { outflow, published, flushes, flood } = rig();
  flood();
  outflow.reset();
  flood();
  flushes[0]!.resolve();
  await turn();
  expect(published).toHaveLength(16);
});
