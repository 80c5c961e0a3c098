import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CommandFailure } from "../../apps/cli/terminal/failure.ts";
import { readTenantFile, withEndLine } from "../../apps/cli/transfer/tenant-file.ts";
import { valueKey } from "../../apps/storage/lmdb/file-keys.ts";
import { PlainReader } from "../../apps/storage/lmdb/file-reader.ts";
import { Archive } from "../../packages/backup/archive.ts";
import { readManifest, spanAt } from "../../packages/backup/manifest.ts";
import { PackBuilder, readPack } from "../../packages/backup/packs.ts";
import { FolderBucket } from "../../packages/bucket/folder.ts";
import { withPages } from "../../packages/log/disk/lmdb-pages.ts";
import { commit, openLmdb } from "../../packages/log/disk/lmdb.ts";
import { LogState } from "../../packages/log/state.ts";
import { Random } from "../../testbed/random.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { collect, range } from "../client/records.ts";

const PAGE = 4096;

/** A changed copy: cut short, or with some bytes overwritten where `place` says. */
function mutated(sound: Buffer, random: Random, place = () => random.integer(0, sound.length - 1)) {
  if (random.chance(0.2)) return sound.subarray(0, random.integer(0, sound.length - 2));
  const bytes = Buffer.from(sound);
  for (let left = random.pick([1, 3, 30]); left > 0; left--) bytes[place()]! ^= random.integer(1, 255);
  return bytes;
}

async function lmdbFile() {
  const path = join(scratchDir(), "file.mdb");
  const database = openLmdb(path, 2 ** 24);
  for (const series of range(3)) {
    await commit(database, () => {
      for (const number of range(60)) void database.put(valueKey({ series, number }), Buffer.alloc(number ? 90 : 6000));
    });
  }
  await database.close();
  return { path, sound: readFileSync(path) };
}

test("whatever is done to an LMDB file, reading it plainly ends and does not throw", async () => {
  const { path, sound } = await lmdbFile();
  const faults = new Set();
  for (const seed of range(400)) {
    const random = new Random(seed);
    const nearHeader = () => PAGE * random.integer(0, sound.length / PAGE - 1) + random.integer(0, 167);
    writeFileSync(path, mutated(sound, random, seed % 2 ? nearHeader : undefined));
    const readAll = () => {
      const reader = new PlainReader(path, true);
      for (const key of reader.keys(undefined, Infinity)) reader.get(key);
      reader.notes();
      reader.close();
      faults.add(reader.inspection.fault);
    };
    expect(readAll, `seed ${seed}`).not.toThrow();
  }
  expect(faults.size).toBeGreaterThan(5);
});

test("a tree that leads back to its own root is a fault, however deep it claims to be", async () => {
  const { path, sound: bytes } = await lmdbFile();
  const meta = bytes.readBigUInt64LE(152) > bytes.readBigUInt64LE(PAGE + 152) ? 0 : PAGE;
  const root = bytes.readUInt32LE(meta + 136);
  bytes.writeUInt16LE(60_000, meta + 102);
  bytes.writeUIntLE(root, root * PAGE + 24 + bytes.readUInt16LE(root * PAGE + 24), 6);
  writeFileSync(path, bytes);
  expect(withPages(path, (pages) => pages.inspect())).toEqual({ fault: `page ${root} is damaged`, hasAllKeys: false });
});

test("a changed pack or manifest is refused by name", async () => {
  const [bucket, builder, state] = [new FolderBucket(scratchDir()), new PackBuilder(), new LogState()];
  const archive = await Archive.open(bucket);
  for (const number of range(20)) builder.add({ series: 1, number, bytes: Buffer.alloc(number, number) });
  const pack = await archive.upload(builder);
  state.pass("hash");
  await archive.commit(() => [{ state: state.deflate(), packs: [pack], spans: [spanAt(state)], erasedAt: 0 }]);
  bucket.close();
  const readers = {
    [pack.name]: async () => [...(await readPack(bucket, pack))],
    "backup.json": async () => (await readManifest(bucket))!.manifest,
  };
  for (const [name, read] of Object.entries(readers)) {
    const path = join(bucket.location, name);
    const [sound, content] = [readFileSync(path), await read()];
    for (const seed of range(200)) {
      writeFileSync(path, mutated(sound, new Random(seed)));
      expect([`${path} is damaged`, content], `seed ${seed}`).toContainEqual(
        await read().catch(({ message }) => message.replace(/(damaged).*/, "$1")),
      );
    }
  }
});

test("a changed tenant file is refused by name, unless it still says the same", async () => {
  const lines = [
    { type: "tenant", format: 1, name: "acme", settings: {}, through: 9 },
    { type: "book", book: "orders", settings: {} },
    { type: "floor", book: "orders", floor: 7 },
  ];
  const sound = Buffer.from((await collect(withEndLine(lines))).join(""));
  const path = join(scratchDir(), "acme.jsonl");
  for (const seed of range(300)) {
    writeFileSync(path, mutated(sound, new Random(seed)));
    const outcome = await collect(readTenantFile(path)).catch((error) => error);
    const said = outcome instanceof CommandFailure ? outcome.message.slice(0, path.length) : outcome;
    expect([path, lines], `seed ${seed}`).toContainEqual(said);
  }
});

test("a list of free pages that names a page in use is a fault, since the next write would take it", async () => {
  const { path, sound: bytes } = await lmdbFile();
  const meta = bytes.readBigUInt64LE(152) > bytes.readBigUInt64LE(PAGE + 152) ? 0 : PAGE;
  const leaf = PAGE * bytes.readUInt32LE(meta + 88);
  const list = leaf + 24 + bytes.readUInt16LE(leaf + 24) + 16;
  bytes.writeBigUInt64LE(bytes.readBigUInt64LE(meta + 136), list + 8);
  writeFileSync(path, bytes);
  expect(withPages(path, (pages) => pages.inspect())).toEqual({
    fault: "its list of free pages is damaged",
    hasAllKeys: true,
  });
});

test("no fault is found in a sound file, whatever was put and removed", async () => {
  const path = join(scratchDir(), "file.mdb");
  const [database, random] = [openLmdb(path, 2 ** 26), new Random(1)];
  let reader;
  for (const round of range(150)) {
    if (random.chance(0.1)) reader = reader ? reader.done() : database.useReadTransaction();
    const removals = random.pick([0, 0.5, 1]);
    await commit(database, () => {
      for (let left = random.pick([1, 20, 600]); left > 0; left--) {
        const key = valueKey({ series: 1, number: random.integer(0, 500) });
        if (random.chance(removals)) void database.remove(key);
        else void database.put(key, Buffer.alloc(random.pick([10, 1000, 5000, 30_000])));
      }
    });
    expect(withPages(path, (pages) => pages.inspect()).fault, `round ${round}`).toBeUndefined();
  }
  reader?.done();
  await database.close();
});
