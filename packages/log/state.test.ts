import { expect, test } from "vitest";
import { randomId } from "./disk/data-directory.ts";
import { type Change, NO_HASH } from "./entry.ts";
import { hashEntry } from "./entry.ts";
import { LogState } from "./state.ts";

function stateWith(segments: number) {
  const state = new LogState();
  const shard = {
    name: "s1",
    policy: "mask" as const,
    servers: [randomId(), randomId(), randomId()],
    quorum: 2,
    origin: "",
  };
  const opens = Array.from({ length: segments }, (_, request): Change => ({
    type: "open",
    shard: "s1",
    writer: randomId(),
    request,
  }));
  state.apply(
    { number: 1, previous: NO_HASH, time: 0, author: "", cut: [], changes: [{ type: "shard", shard }, ...opens] },
    NO_HASH,
  );
  return state;
}

test("a state with few segments and too many servers is known not to fit a checkpoint's entry", () => {
  const state = stateWith(1);
  for (let nth = 0; nth < 60_000; nth++) {
    const id = hashEntry(Buffer.from(`server ${nth}`));
    state.servers.set(id, { id, name: `storage-${nth}`, draining: false });
  }
  expect(state.isTooLargeToCheckpoint()).toBe(true);
});

test("a checkpoint's entry holds the state of 15,000 segments, and a far larger one is known not to fit", () => {
  expect([15_000, 60_000].map((count) => stateWith(count).isTooLargeToCheckpoint())).toEqual([false, true]);
});
