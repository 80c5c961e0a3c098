/** A sample is a folder of gzipped files that one format wrote. Its name is its kind and the format, such as `cluster-1`. */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { FORMAT } from "../../packages/log/entry.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { collect, range } from "../client/records.ts";
import { filesUnder } from "../forgetting/disk.ts";

export const FORMATS = range(FORMAT).map((n) => n + 1);

const folderOf = (format: number, kind: string) => join(import.meta.dirname, `${kind}-${format}`);

function write(path: string, bytes: Uint8Array) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, bytes);
}

export function packSample(from: string, kind: string) {
  const folder = folderOf(FORMAT, kind);
  rmSync(folder, { recursive: true, force: true });
  for (const path of filesUnder(from).filter((path) => !/(lock|reserve|server\.json)$/.test(path))) {
    write(join(folder, `${relative(from, path)}.gz`), gzipSync(readFileSync(path)));
  }
}

export function unpackSample(format: number, kind = "format") {
  const [from, folder] = [folderOf(format, kind), scratchDir()];
  for (const path of filesUnder(from)) {
    write(join(folder, relative(from, path).replace(/\.gz$/, "")), gunzipSync(readFileSync(path)));
  }
  return folder;
}

/** What the maker saw, for the tests to compare with. */
export const expectedIn = (sample) => JSON.parse(readFileSync(join(sample, "expected.json"), "utf8"));

/** Every tenant, book and record, as JSON would have them. */
export async function contentsOf(client) {
  const contents = {};
  for await (const { name } of client.tenants()) {
    const tenant = client.tenant(name);
    contents[name] = [];
    for await (const book of tenant.books({ hidden: true })) {
      const { tags } = await tenant.book(book.name).tail({ tag: "order:1" });
      contents[name].push({ ...book, tags, records: await collect(tenant.book(book.name).read()) });
    }
  }
  return JSON.parse(JSON.stringify(contents));
}
