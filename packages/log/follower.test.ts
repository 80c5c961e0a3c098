import { expect, test } from "vitest";
import { ManualHost } from "../../testbed/manual-host.ts";
import { type Change, encodeEntry, FORMAT, hashEntry, NO_HASH, RULES } from "./entry.ts";
import { Follower } from "./follower.ts";
import type { Metalog } from "./ports.ts";
import { LogState } from "./state.ts";
import { timingFor } from "./timing.ts";

const timing = timingFor();

function chain(length: number, author = "o", changes: Change[] = []) {
  const entries: Uint8Array[] = [];
  for (let number = 1; number <= length; number++) {
    const previous = number === 1 ? NO_HASH : hashEntry(entries.at(-1)!);
    entries.push(encodeEntry({ number, previous, time: number, author, cut: [], changes }));
  }
  return entries;
}

function follow(stored: Uint8Array[], first = 1) {
  const host = new ManualHost();
  const applied: (number | undefined)[] = [];
  const metalog: Metalog = {
    append: () => expect.unreachable("a follower never appends"),
    read: (from, done) => host.later(() => done(from < first ? { first } : stored.slice(from - 1, from + 2))),
  };
  const state = new LogState();
  const follower = new Follower({ host, metalog, timing, state, applied: (entry) => applied.push(entry?.number) });
  const pass = (ms: number) => {
    host.monotonic += ms;
    follower.tick();
    host.drain();
  };
  host.drain();
  return { follower, failures: host.failures, applied, pass };
}

test("entries apply once and in order, from the metalog and from a bus that loses, repeats and reorders", () => {
  const all = chain(10);
  const stored = all.slice(0, 5);
  const { follower, applied, pass } = follow(stored);
  stored.push(...all.slice(5));
  for (const position of [7, 6, 6, 3, 10]) follower.offer(position, all[position - 1]!);
  expect(applied).toEqual([1, 2, 3, 4, 5, 6, 7]);
  pass(timing.heartbeatMs);
  expect(applied).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
});

test("an entry that does not extend the chain is void", () => {
  const [first, second, third] = chain(3);
  const { follower, applied, failures } = follow([
    first!,
    chain(2, "rival")[1]!,
    second!,
    second!,
    Buffer.of(1),
    third!,
  ]);
  expect(applied).toEqual([1, undefined, 2, undefined, undefined, 3]);
  expect(follower.state).toMatchObject({ position: 6, entries: 3, hash: hashEntry(third!) });
  expect(failures).toEqual([]);
});

test("an unreadable entry that later ones build on stops the follower", () => {
  const { failures, follower } = follow(chain(4).with(1, Buffer.of(1)));
  expect(failures).toEqual([expect.stringContaining("entry 2 is unreadable")]);
  expect(follower.state.entries).toBe(1);
});

test("a fork stops the follower", () => {
  const stored = chain(3);
  const { failures, applied, pass } = follow(stored);
  stored.splice(0, 3, ...chain(5, "rival"));
  pass(2 * timing.detectMs);
  expect(failures).toEqual([expect.stringContaining("forked")]);
  expect(applied).toEqual([1, 2, 3]);
});

test("a short answer is borne as stale, but a metalog that stays short stops the follower", () => {
  const stored = chain(3);
  const { failures, pass } = follow(stored);
  const last = stored.pop()!;
  pass(timing.giveUpMs);
  stored.push(last);
  pass(timing.giveUpMs);
  stored.pop();
  pass(timing.giveUpMs);
  expect(failures).toEqual([]);
  pass(timing.giveUpMs);
  expect(failures).toEqual([expect.stringContaining("shrunk")]);
});

test.each([{ format: FORMAT + 1 }, { rules: RULES + 1 }])("a log of %j is refused", (newer) => {
  const genesis: Change = { type: "genesis", cluster: "c", log: 0, format: FORMAT, rules: RULES, ...newer };
  const { failures, applied } = follow(chain(1, "o", [genesis]));
  expect([failures, applied]).toEqual([[expect.stringContaining("Upgrade")], []]);
});

test("a follower of a trimmed metalog starts at a checkpoint's entry, and not at a void copy of an older one", () => {
  const [state, stored] = [new LogState(), [] as Uint8Array[]];
  const checkpoint = { position: 0, seq: 0, erasedAt: 0, bytes: 0, chunks: [] };
  const appendCheckpoint = () => {
    const changes: Change[] = [{ type: "checkpoint", checkpoint, before: state.deflate() }];
    const entry = { number: state.entries + 1, previous: state.hash, time: 1, author: "o", cut: [], changes };
    stored.push(encodeEntry(entry));
    state.apply(entry, hashEntry(stored.at(-1)!));
  };
  for (let count = 0; count < 3; count++) appendCheckpoint();
  stored.push(stored[0]!);
  state.pass(hashEntry(stored[0]!));
  appendCheckpoint();
  const { follower, applied, failures } = follow(stored, 4);
  expect([applied, failures, follower.state.position]).toEqual([[4], [], 5]);
});
