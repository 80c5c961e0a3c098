/** A sample is a folder for one format, with each file gzipped: a data directory, a backup, an export, and what they hold. */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { collect } from "../client/records.ts";
import { filesUnder } from "../forgetting/disk.ts";
import { scratchDir } from "../support/scratch.ts";

const folderOf = (format: number) => join(import.meta.dirname, `format-${format}`);

function write(path: string, bytes: Uint8Array) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, bytes);
}

export function packSample(format: number, from: string, names: string[]) {
  rmSync(folderOf(format), { recursive: true, force: true });
  for (const name of names) write(join(folderOf(format), `${name}.gz`), gzipSync(readFileSync(join(from, name))));
}

export function unpackSample(format: number) {
  const folder = scratchDir();
  for (const path of filesUnder(folderOf(format))) {
    write(join(folder, relative(folderOf(format), path).replace(/\.gz$/, "")), gunzipSync(readFileSync(path)));
  }
  return folder;
}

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
