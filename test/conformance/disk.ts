import { expect, test } from "vitest";
import type { Disk, StoredValue } from "../../packages/log/ports.ts";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";

/** A new, empty, healthy disk, whose files are closed at `fileBytes`. `reopen` drops it, and opens what it stored. */
export type DiskFactory = (fileBytes: number) => { disk: Disk; reopen: () => Promise<Disk> };

const FILE_BYTES = 256 * 1024;

const durable = (disk: Disk) => new Promise<void>((resolve) => disk.whenDurable(resolve));
const textIn = (bytes: Uint8Array | undefined) => bytes && textOf(bytes);
const textsOf = (disk: Disk, series: number, count: number) =>
  Array.from({ length: count }, (_, number) => textIn(disk.get(series, number)));

function putAll(disk: Disk, series: number, texts: string[], from = 0) {
  for (const [nth, text] of texts.entries()) disk.put(series, from + nth, utf8(text));
}

/** A list may be short, so this lists on to the file's end. */
function stepsOf(disk: Disk, file: number, maxValues = 100, maxBytes = Infinity) {
  const steps: StoredValue[][] = [];
  for (;;) {
    const step = disk.list(file, steps.at(-1)?.at(-1), maxValues, maxBytes);
    if (step.length === 0) return steps;
    steps.push(step);
  }
}

/** What every disk must do. */
export function diskConformance(make: DiskFactory) {
  test("a new disk is empty, and its first write makes a file", async () => {
    const { disk } = make(FILE_BYTES);
    expect([disk.files(), disk.counts(), disk.damages]).toEqual([[], new Map(), 0]);
    expect([disk.get(1, 0), disk.getNote("state")]).toEqual([undefined, undefined]);
    expect(disk.space().freeBytes).toBeGreaterThanOrEqual(disk.space().roomBytes);
    disk.putNote("state", utf8("first"));
    await durable(disk);
    expect(disk.files()).toEqual([1]);
    expect(disk.describe(1)).toMatchObject({ id: 1, isNewest: true, hasRemoved: false, isDamaged: false });
  });

  test("the last value and note written are read, also after reopening", async () => {
    const { disk, reopen } = make(FILE_BYTES);
    putAll(disk, 0, ["entry"]);
    putAll(disk, 7, ["a", "b", "c"]);
    putAll(disk, 7, ["B"], 1);
    for (const text of ["first", "second"]) disk.putNote("state", utf8(text));
    await durable(disk);
    const contents = (each: Disk) => [textsOf(each, 7, 4), textIn(each.getNote("state")), [...each.counts()]];
    const counts = [
      [0, 1],
      [7, 3],
    ];
    expect(contents(disk)).toEqual([["a", "B", "c", undefined], "second", counts]);
    expect(contents(await reopen())).toEqual([["a", "B", "c", undefined], "second", counts]);
  });

  test("ranges of a value are read from the file that has its latest version", async () => {
    const { disk, reopen } = make(FILE_BYTES);
    const texts = Array.from({ length: 400 }, (_, number) => `${number};`.repeat(number % 50 === 0 ? 20_000 : 3));
    putAll(disk, 7, texts);
    disk.roll();
    for (const number of [50, 300]) putAll(disk, 7, [(texts[number] = `again ${number}`)], number);
    await durable(disk);
    const reopened = await reopen();
    const rangesOf = (number: number) =>
      reopened.readRanges(7, number, (read) => [read(1, 5), read(2, 1e6), read(1e6, 2e6)].map(textIn));
    expect(texts.map((_, number) => rangesOf(number))).toEqual(
      texts.map((text) => [text.slice(1, 5), text.slice(2), ""]),
    );
    expect(rangesOf(400)).toBeUndefined();
  });

  test("a write is not seen before it is durable, and callbacks come in order, never at once", async () => {
    const { disk } = make(FILE_BYTES);
    const seen: unknown[] = [];
    disk.whenDurable(() => seen.push("idle"));
    for (const [number, text] of ["a", "b", "c"].entries()) {
      disk.put(1, number, utf8(text));
      disk.whenDurable(() => seen.push(textIn(disk.get(1, number))));
    }
    disk.putNote("state", utf8("first"));
    expect([seen, disk.get(1, 0), disk.getNote("state"), disk.counts().size]).toEqual([[], undefined, undefined, 0]);
    await durable(disk);
    expect(seen).toEqual(["idle", "a", "b", "c"]);
  });

  test("small writes are read at once, and listed once they are flushed", async () => {
    const { disk, reopen } = make(FILE_BYTES);
    for (const [from, texts] of [["a"], ["b"], ["c"]].entries()) {
      putAll(disk, 1, texts, from);
      await durable(disk);
    }
    putAll(disk, 1, ["A"]);
    await durable(disk);
    expect([textsOf(disk, 1, 3), disk.counts().get(1)]).toEqual([["A", "b", "c"], 3]);
    const listed = () => stepsOf(disk, 1).flatMap((step) => step.map(({ isSuperseded }) => isSuperseded));
    expect(listed()).toEqual([true]);
    disk.flush();
    await durable(disk);
    expect(listed()).toEqual([false, false, false]);
    expect(textsOf(await reopen(), 1, 3)).toEqual(["A", "b", "c"]);
  });

  test("a drop keeps its place among the writes, reaches across files, and marks those that it touches", async () => {
    const { disk, reopen } = make(FILE_BYTES);
    for (const [nth, texts] of [["a"], ["b", "c"], ["d"]].entries()) {
      if (nth > 0) disk.roll();
      putAll(disk, 1, texts, [0, 1, 3][nth]);
    }
    putAll(disk, 2, ["other"]);
    disk.drop(1, 2);
    disk.drop(9, 0);
    putAll(disk, 1, ["C"], 2);
    await durable(disk);
    const again = await reopen();
    expect([textsOf(again, 1, 4), again.counts().get(1)]).toEqual([["a", "b", "C", undefined], 3]);
    expect(again.files().map((id) => again.describe(id).hasRemoved)).toEqual([false, true, true]);
    again.drop(1, 0);
    await durable(again);
    expect([...again.counts()]).toEqual([[2, 1]]);
  });

  test("a file that has reached its size is followed by a new one", async () => {
    const { disk } = make(FILE_BYTES);
    for (const number of [0, 1]) {
      disk.put(1, number, new Uint8Array(FILE_BYTES));
      await durable(disk);
    }
    expect(disk.files().map((id) => disk.describe(id).isNewest)).toEqual([false, true]);
    expect(disk.describe(1).bytes).toBeGreaterThanOrEqual(FILE_BYTES);
  });

  test("a file is listed in order, one series at a time, and within the limits", async () => {
    const { disk } = make(FILE_BYTES);
    putAll(disk, 2, ["ee"]);
    putAll(disk, 1, ["aa", "bb", "cc"]);
    await durable(disk);
    const keys = (...limits: number[]) =>
      stepsOf(disk, 1, ...limits).map((step) => step.map(({ series, number }) => `${series}.${number}`).join(" "));
    expect(keys().join(" ")).toBe("1.0 1.1 1.2 2.0");
    expect(keys().at(-1)).toBe("2.0");
    expect(keys(2)).toEqual(["1.0 1.1", "1.2", "2.0"]);
    expect(keys(100, 3)).toEqual(["1.0 1.1", "1.2", "2.0"]);
    expect(keys(100, 1)).toEqual(["1.0", "1.1", "1.2", "2.0"]);
  });

  test("unlinking a file keeps the notes, and the values that a newer file supersedes", async () => {
    const { disk, reopen } = make(FILE_BYTES);
    disk.putNote("state", utf8("kept"));
    putAll(disk, 1, ["a", "bb", "c"]);
    disk.roll();
    putAll(disk, 1, ["B"], 1);
    await durable(disk);
    expect(stepsOf(disk, 1).flat()).toEqual([
      { series: 1, number: 0, bytes: 1, isSuperseded: false },
      { series: 1, number: 1, bytes: 2, isSuperseded: true },
      { series: 1, number: 2, bytes: 1, isSuperseded: false },
    ]);
    disk.unlink(1);
    await durable(disk);
    const again = await reopen();
    expect([textsOf(again, 1, 3), textIn(again.getNote("state"))]).toEqual([[undefined, "B", undefined], "kept"]);
    expect([again.files(), again.counts().get(1)]).toEqual([[2], 2]);
  });
}
