import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { LAST_BYTE } from "../../packages/vlog/index/store/keys.ts";
import { LmdbIndexStore } from "../../packages/vlog/index/store/lmdb.ts";
import type { IndexStore, IndexView } from "../../packages/vlog/index/store/store.ts";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { MemoryStore } from "../verification/simulation/memory-store.ts";
import type { Process } from "../verification/simulation/process.ts";
import type { WriteQueue } from "../verification/simulation/write-queue.ts";

/** Opens a store. Each later call stops the one before, and opens what that made durable. */
type Open = () => Promise<IndexStore>;

function lmdb(): Open {
  const directory = scratchDir();
  const faults = { fail: (error: Error) => expect.fail(error.message), damaged: () => expect.fail("damaged") };
  let store: LmdbIndexStore | undefined;
  defer(() => store?.close());
  return async () => {
    await store?.close();
    return (store = new LmdbIndexStore(join(directory, "index.mdb"), faults, new DiskSpace(directory)));
  };
}

/** The simulator's store, with a process that never crashes and a queue that commits in the next turn. */
function simulated(): Open {
  const durable = new MemoryStore();
  const process = { run: (task: () => void) => task() } as Process;
  const add: WriteQueue["add"] = ({ write, done }) =>
    void setImmediate(() => {
      write?.();
      done?.();
    });
  return async () => durable.open(process, { add } as WriteQueue);
}

function write(store: IndexStore, ...rows: [key: string, value: string | undefined][]) {
  return new Promise<void>((done) =>
    store.write(
      rows.map(([key, value]) => [key, value === undefined ? undefined : utf8(value)]),
      done,
    ),
  );
}

function writeKeys(store: IndexStore, keys: string[]) {
  return write(store, ...keys.map((key): [string, string] => [key, "value"]));
}

function get(view: IndexView, key: string) {
  const value = view.get(key);
  return value && textOf(value);
}

function keysOf(view: IndexView, from = "\0", to = LAST_BYTE, most = Infinity) {
  const keys: string[] = [];
  view.scan(from, to, (key) => keys.push(key) < most);
  return keys;
}

describe.each([
  ["LmdbIndexStore", lmdb],
  ["the simulator's MemoryStore", simulated],
])("%s", (_name, make) => {
  test("a row is written, replaced and removed", async () => {
    const store = await make()();
    expect(keysOf(store)).toEqual([]);
    await write(store, ["a", "one"], ["b", "two"], ["c", "four"]);
    await write(store, ["a", "three"], ["b", undefined], ["never", undefined]);
    expect(["a", "b", "c", "never"].map((key) => get(store, key))).toEqual(["three", undefined, "four", undefined]);
    expect(keysOf(store)).toEqual(["a", "c"]);
  });

  test("keys are sorted as bytes, with a prefix before what extends it", async () => {
    const store = await make()();
    const keys = ["\0", "a", "a\0", "a\0\0", "a\x01", "a\x7f", "a\x80", "a\xff", "b", `c${"\xe9".repeat(600)}`, "\xfe"];
    await writeKeys(store, keys.toReversed());
    expect(keysOf(store)).toEqual(keys);
    expect(keysOf(store, LAST_BYTE, "\0")).toEqual(keys.slice(1).toReversed());
  });

  test.each([
    ["b", "f", "bd"],
    ["c", "g", "df"],
    ["f", "b", "fd"],
    ["e", "a", "db"],
    ["z", "e", "f"],
    ["d", "d", ""],
    ["g", "z", ""],
    ["a", "\0", ""],
  ])("a scan from %j towards %j includes its start and not its end", async (from, to, expected) => {
    const store = await make()();
    await writeKeys(store, ["b", "d", "f"]);
    expect(keysOf(store, from, to).join("")).toBe(expected);
  });

  test("a scan stops when its visitor says so, and the visitor may read", async () => {
    const store = await make()();
    await writeKeys(store, ["a", "b", "c"]);
    expect([keysOf(store, "a", "z", 2), keysOf(store, "z", "\0", 1)]).toEqual([["a", "b"], ["c"]]);
    const seen: string[] = [];
    store.scan("a", "z", (key) => seen.push(`${keysOf(store, key).join("")} ${get(store, "a")}`) > 0);
    expect(seen).toEqual(["abc value", "bc value", "c value"]);
  });

  test("a value that was read stays valid through later reads and writes", async () => {
    const store = await make()();
    await write(store, ["a", "one"], ["b", "two"]);
    const values = [store.get("a")!, store.get("b")!];
    store.scan("a", "z", (_key, value) => values.push(value) > 0);
    for (const value of ["six", "ten", undefined]) await write(store, ["a", value], ["b", value]);
    expect(values.map((value) => textOf(value))).toEqual(["one", "two", "one", "two"]);
  });

  test("writes take effect in order and whole, and none is done before the call returns", async () => {
    const store = await make()();
    const done: number[] = [];
    const writes = [1, 2, 3].map(async (nth) => {
      await write(store, ["a", undefined], ["a", `${nth}`], ["b", `${nth}`], ["c", "gone"], ["c", undefined]);
      expect(Number(get(store, "a"))).toBeGreaterThanOrEqual(nth);
      expect(get(store, "b")).toBe(get(store, "a"));
      done.push(nth);
    });
    const empty = new Promise((resolve) => store.write([], () => resolve(done.push(4))));
    expect(done).toEqual([]);
    await Promise.all([...writes, empty]);
    expect([get(store, "a"), keysOf(store), done.filter((nth) => nth < 4)]).toEqual(["3", ["a", "b"], [1, 2, 3]]);
  });

  test("a snapshot does not see later writes", async () => {
    const store = await make()();
    await write(store, ["a", "one"], ["b", "two"]);
    const snapshot = store.snapshot();
    await write(store, ["a", "three"], ["b", undefined], ["c", "four"]);
    expect([get(snapshot, "a"), get(snapshot, "c"), keysOf(snapshot)]).toEqual(["one", undefined, ["a", "b"]]);
    snapshot.close();
    expect([get(store, "a"), keysOf(store)]).toEqual(["three", ["a", "c"]]);
  });

  test("a rewrite keeps the rows, and those written just before and after it, also across a restart", async () => {
    const open = make();
    const store = await open();
    await writeKeys(store, ["a", "b"]);
    await Promise.all([
      write(store, ["a", undefined], ["c", "before"]),
      new Promise<void>((done) => store.rewrite(done)),
      write(store, ["d", "after"]),
    ]);
    const rowsOf = (view: IndexView) => keysOf(view).map((key) => `${key} ${get(view, key)}`);
    expect(rowsOf(store)).toEqual(["b value", "c before", "d after"]);
    expect(rowsOf(await open())).toEqual(["b value", "c before", "d after"]);
  });
});
