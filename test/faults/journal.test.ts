import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { verifyDirectory } from "../../apps/cli/backup/verify.ts";
/** What a killed server leaves in its journal. `packages/log/journal` has the tests of each torn write. */
import { blankJournal } from "../../packages/log/journal/format.ts";
import { programPath } from "../../testbed/programs.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect } from "../client/records.ts";
import { embed, filesWith, flipWhere } from "../forgetting/disk.ts";
import { post, readAll, startWithBook } from "./orders.ts";
import { inject } from "./strace.ts";

const TEXTS = ["record one", "record two", "record three"];

let original;

beforeAll(async () => {
  const server = await startWithBook();
  // Twice, since a sector's stamp may split one.
  for (const text of TEXTS) await post(server, `${text},${text}`.padEnd(2000));
  await server.kill("SIGKILL");
  original = server.data;
});

function copy() {
  const data = scratchDir();
  cpSync(original, data, { recursive: true, filter: (path) => basename(path) !== "reserve" });
  return { data, journal: join(data, "log", "0", "journal") };
}

async function textsIn(data) {
  const { client } = await embed({ data });
  const records = await collect(client.tenant("acme").book("orders").read());
  await client.close();
  return records.map((record) => record.data.split(",")[0]);
}

function zeroSectorWith(path, text) {
  const bytes = readFileSync(path);
  const start = bytes.indexOf(text) & ~511;
  writeFileSync(path, bytes.fill(0, start, start + 512));
}

test("records that are only in the journal pass verify and are replayed, and a clean stop leaves no journal", async () => {
  const { data, journal } = copy();
  expect(filesWith(data, "record two")).toEqual([journal]);
  expect(verifyDirectory(data).findings).toEqual([]);
  expect(await textsIn(data)).toEqual(TEXTS);
  expect(existsSync(journal)).toBe(false);
  expect(await textsIn(data)).toEqual(TEXTS);
});

test("a torn last write is left out, and is no damage", async () => {
  const { data, journal } = copy();
  const bytes = readFileSync(journal);
  // The server may have written more after the record, such as its saved state.
  const tornAt = (bytes.indexOf("record three") & ~511) + 1024;
  writeFileSync(journal, bytes.fill(blankJournal(bytes.length - tornAt), tornAt));
  expect(verifyDirectory(data).findings).toEqual([]);
  rmSync(join(data, "index"), { recursive: true });
  expect(await textsIn(data)).toEqual(TEXTS.slice(0, 2));
});

test.each([
  ["a flipped bit", (path) => flipWhere([path], "record two")],
  ["a lost sector", (path) => zeroSectorWith(path, "record two")],
  ["nothing but zeros", (path) => writeFileSync(path, readFileSync(path).fill(0))],
  ["no file", (path) => rmSync(path)],
])("a journal with %s is named by verify, and refused at every start", async (_, harm) => {
  const { data, journal } = copy();
  harm(journal);
  for (let starts = 0; starts < 2; starts++) await expect(embed({ data })).rejects.toThrow(`${journal} is damaged`);
  expect(verifyDirectory(data).findings).toContainEqual({ path: journal, fault: expect.any(String) });
});

test.each([
  ["at LMDB's sync", "fdatasync", "0000000001.mdb"],
  ["as it removes the journal", "?unlink,unlinkat", "journal"],
])("a server that is killed in its replay, %s, loses nothing", async (_, calls, name) => {
  const { data, journal } = copy();
  const only = ["-o", "/dev/null", "-P", join(data, "log", "0", name), "-e", `trace=${calls}`];
  const wrap = [programPath("strace"), "-D", "-f", ...only, "-e", `inject=${calls}:signal=KILL`];
  await expect(startServer({ data, wrap })).rejects.toThrow("SIGKILL");
  expect(readFileSync(journal).includes("record two")).toBe(true);
  expect(await textsIn(data)).toEqual(TEXTS);
});

test("a write to the journal that finds no room, as where files are copied on write, is made again", async () => {
  // strace counts calls for each thread.
  const server = await startWithBook({ env: { UV_THREADPOOL_SIZE: "1" } });
  const fault = await inject(server.pid, "pwrite64", "error=ENOSPC:when=1");
  const posting = post(server, "kept");
  await fault.entered();
  const { body } = await posting;
  await fault.detach();
  await server.kill("SIGKILL");
  await server.restart();
  expect(await readAll(server)).toEqual([{ seq: body.last, data: "kept" }]);
});
