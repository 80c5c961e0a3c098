import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { open } from "lmdb";
import { expect, test } from "vitest";
import { valueKey } from "../../apps/storage/lmdb/file-keys.ts";
import { PlainReader } from "../../apps/storage/lmdb/file-reader.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { range } from "../client/records.ts";

const META_BYTES = 168;

test.each([4096, 16_384, 65_536])(
  "with pages of %i bytes, no flipped bit in a meta page loses a value",
  async (pageSize) => {
    const path = join(scratchDir(), "file.mdb");
    const database = open({ path, pageSize, overlappingSync: false, encoding: "binary", keyEncoding: "binary" });
    const values = range(8).map((number) => Buffer.alloc(number === 0 ? 70_000 : 90, number));
    for (const [number, value] of values.entries()) await database.put(valueKey({ series: 1, number }), value);
    await database.close();
    const sound = readFileSync(path);
    expect(sound.readUInt32LE(48)).toBe(pageSize);
    function read(bytes) {
      writeFileSync(path, bytes, { flag: "r+" });
      const reader = new PlainReader(path, true);
      const isWhole = values.every((value, number) => value.equals(reader.get({ series: 1, number }) ?? Buffer.of()));
      reader.close();
      return { isWhole, fault: reader.inspection.fault };
    }

    expect(read(sound)).toEqual({ isWhole: true, fault: undefined });
    for (const at of range(META_BYTES).flatMap((offset) => [offset, pageSize + offset])) {
      const bytes = Buffer.from(sound);
      bytes[at] ^= 1 << (at % 8);
      expect(read(bytes).isWhole, `byte ${at}`).toBe(true);
    }
  },
);
