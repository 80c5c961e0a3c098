import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import type { FileStore } from "../../../packages/log/ports.ts";
import { textOf, utf8 } from "../../../packages/wire/bytes.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { SegmentFiles } from "./segment-files.ts";

const CAP_BYTES = 256 * 1024;
const VALUE_BYTES = 50_000;

const durable = (disk: FileStore) => new Promise<void>((resolve) => disk.whenDurable(resolve));
const firstBytes = (disk: FileStore, count: number) => Array.from({ length: count }, (_, at) => disk.get(1, at)?.[0]);

function start(maxMapped?: number) {
  const folder = scratchDir();
  const damages: unknown[] = [];
  const open = () =>
    new SegmentFiles(
      folder,
      { fail: (error) => expect.unreachable(error.message), damaged: (damage) => void damages.push(damage) },
      new DiskSpace(folder, { fileBytes: CAP_BYTES }),
      maxMapped,
    );
  let files = open();
  defer(() => files.close());
  const reopen = async (meanwhile = () => {}) => {
    await files.close();
    meanwhile();
    files = open();
    return files;
  };
  const paths = () => readdirSync(folder).flatMap((name) => (name.endsWith(".mdb") ? [join(folder, name)] : []));
  return { disk: files, reopen, paths, damages };
}

async function fill(disk: FileStore, count: number) {
  for (let number = 0; number < count; number++) {
    disk.put(1, number, Buffer.alloc(VALUE_BYTES, number));
    await durable(disk);
  }
  return Array.from({ length: count }, (_, number) => number);
}

test("files roll over at the cap, and all is found again after reopening", async () => {
  const { disk, reopen, paths } = start();
  const numbers = await fill(disk, 20);
  expect(paths().length).toBeGreaterThan(3);
  for (const path of paths()) expect(statSync(path).size).toBeLessThan(CAP_BYTES + 2 * VALUE_BYTES);
  expect(firstBytes(disk, 20)).toEqual(numbers);
  const again = await reopen();
  expect(firstBytes(again, 21)).toEqual([...numbers, undefined]);
  expect(again.counts()).toEqual(new Map([[1, 20]]));
});

test("only so many files are open, however many are written, read and cut short", async () => {
  const { disk, paths } = start(3);
  const numbers = await fill(disk, 60);
  const mapped = () => paths().filter((path) => readFileSync("/proc/self/maps", "utf8").includes(`${path}\n`));
  await expect.poll(() => mapped().length).toBe(1);
  expect(firstBytes(disk, 60)).toEqual(numbers);
  expect(disk.files().flatMap((id) => disk.list(id, undefined, 100, Infinity))).toHaveLength(60);
  await expect.poll(() => mapped().length).toBe(3);
  disk.drop(1, 7);
  await durable(disk);
  expect(firstBytes(disk, 8)).toEqual([...numbers.slice(0, 7), undefined]);
  await expect.poll(() => mapped().length).toBeLessThanOrEqual(3);
});

test("a drop reaches across files, and keeps its place among the writes", async () => {
  const { disk, reopen } = start();
  await fill(disk, 14);
  disk.put(1, 14, Uint8Array.of(14));
  disk.drop(1, 2);
  disk.put(1, 2, Uint8Array.of(99));
  await durable(disk);
  const expected = [0, 1, 99, ...Array.from({ length: 12 })];
  expect([firstBytes(disk, 15), disk.counts().get(1)]).toEqual([expected, 3]);
  const again = await reopen();
  expect([firstBytes(again, 15), again.counts().get(1)]).toEqual([expected, 3]);
  again.drop(1, 0);
  await durable(again);
  expect(again.counts().size).toBe(0);
});

test("of a value or note written twice, the newer counts, though it is in another file", async () => {
  const { disk, reopen } = start();
  disk.putNote("old", utf8("kept"));
  disk.putNote("state", utf8("first"));
  await fill(disk, 10);
  disk.putNote("state", utf8("second"));
  disk.put(1, 1, Uint8Array.of(99));
  const again = await reopen();
  expect(["old", "state"].map((name) => textOf(again.getNote(name)!))).toEqual(["kept", "second"]);
  expect(firstBytes(again, 4)).toEqual([0, 99, 2, 3]);
  expect(again.getNote("other")).toBeUndefined();
});

test("writes are shown and confirmed in order", async () => {
  const { disk } = start();
  const confirmed: number[] = [];
  for (let number = 0; number < 5; number++) {
    disk.put(1, number, Uint8Array.of(number));
    expect(disk.get(1, number)).toBeUndefined();
    disk.whenDurable(() => confirmed.push(disk.get(1, number)![0]!));
    if (number % 2 === 1) await new Promise(setImmediate);
  }
  await durable(disk);
  expect(confirmed).toEqual([0, 1, 2, 3, 4]);
});

test("a damaged note is reported with its file, and not given", async () => {
  const { disk, reopen, paths, damages } = start();
  disk.putNote("state", utf8("some text to find"));
  const again = await reopen(() => {
    const bytes = readFileSync(paths()[0]!);
    bytes.write("S", bytes.indexOf("some text to find"));
    writeFileSync(paths()[0]!, bytes);
  });
  expect(again.getNote("state")).toBeUndefined();
  expect(damages).toEqual([{ path: paths()[0], fault: 'its note "state" fails its checksum', mayHaveLostEnd: false }]);
});

test("a file's values are listed with those that a newer file supersedes, and unlinking it keeps the notes", async () => {
  const { disk, reopen } = start();
  disk.putNote("state", utf8("kept"));
  await fill(disk, 3);
  disk.roll();
  disk.put(1, 1, Uint8Array.of(99));
  await durable(disk);
  const listed = disk
    .list(1, undefined, 10, Infinity)
    .map(({ number, bytes, isSuperseded }) => [number, bytes, isSuperseded]);
  expect(listed).toEqual([0, 1, 2].map((number) => [number, VALUE_BYTES, number === 1]));
  disk.unlink(1);
  const again = await reopen();
  expect([firstBytes(again, 3), textOf(again.getNote("state")!)]).toEqual([[undefined, 99, undefined], "kept"]);
  expect(again.files()).toEqual([2]);
});
