import { cpSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { verifyDirectory } from "../../apps/cli/backup/verify.ts";
import { runCli } from "../../testbed/cli.ts";
import { Random } from "../../testbed/random.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect, range } from "../client/records.ts";
import { clientOf, embed, flipWhere, logFiles, makeBook } from "./disk.ts";
import { startHoldableServer } from "./holdable.ts";

const PAGE_BYTES = 4096;
const HARM = {
  truncated: (path) => truncateSync(path, Math.floor(statSync(path).size / 3)),
  emptied: (path) => truncateSync(path, 0),
  missing: (path) => rmSync(path),
};

/** A stopped server's directory of several files, and what it holds. */
let original;
let records;

beforeAll(async () => {
  const first = await embed({ fileBytes: 128 * 1024 });
  const book = await makeBook(first.client, "acme", "book");
  for (const n of range(60)) await book.append({ data: `record ${n}. ${"x".repeat(n % 2 === 0 ? 9000 : 100)}` });
  records = await collect(book.read());
  await first.client.reclaim();
  await first.client.close();
  original = first.data;
});

function copy() {
  const data = scratchDir();
  cpSync(original, data, { recursive: true, filter: (path) => basename(path) !== "reserve" });
  return data;
}

const fileWith = (data, text) => logFiles(data).find((path) => readFileSync(path).includes(text))!;

/** Reads all, going round what is named as corrupt. Each record must be either given exactly, or named. */
async function readAround(client) {
  const book = client.tenant("acme").book("book");
  const lost: number[] = [];
  for (const record of records) {
    const found = await book.readNext({ after: record.seq - 1 }).catch((error) => error);
    if (found?.code !== "corrupt") expect(found).toEqual(record);
    else lost.push(record.seq);
    if (found.code === "corrupt") expect(found.details.seqs).toEqual([record.seq, record.seq]);
  }
  if (lost.length > 0) await expect(collect(book.read())).rejects.toMatchObject({ code: "corrupt" });
  return lost;
}

async function serve(data) {
  const server = await startServer({ data });
  const client = await clientOf(server);
  return { server, client };
}

async function verify(data) {
  const { code, stdout } = await runCli(["verify", "--data", data]);
  return { code, stdout };
}

test("a sound directory passes `weftlog verify`, unless a server has it", async () => {
  const data = copy();
  expect(logFiles(data).length).toBeGreaterThan(2);
  expect(await verify(data)).toMatchObject({ code: 0 });
  await serve(data);
  expect(await runCli(["verify", "--data", data])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("locked"),
  });
});

test("a flipped bit in a record is named by verify, fails its read as corrupt, and spares the rest", async () => {
  const data = copy();
  const path = fileWith(data, "record 30.");
  flipWhere([path], "record 30.");
  expect(await verify(data)).toEqual({
    code: 1,
    stdout: expect.stringMatching(`${path}: batch \\d+ of segment 1 fails`),
  });
  const { client } = await serve(data);
  expect(await readAround(client)).toEqual([records[30].seq]);
  await client.tenant("acme").book("book").append({ data: "more" });
});

test.each(Object.keys(HARM))("an older file that is %s costs only its own records", async (kind) => {
  const data = copy();
  const path = fileWith(data, "record 30.");
  const held = records.filter((record) => readFileSync(path).includes(record.data)).map(({ seq }) => seq);
  HARM[kind](path);
  expect(await verify(data)).toEqual({ code: 1, stdout: expect.stringContaining(`${path}: it is`) });
  const { client, server } = await serve(data);
  const lost = await readAround(client);
  expect(lost.length).toBeGreaterThan(0);
  expect(held).toEqual(expect.arrayContaining(lost));
  expect(server.output()).toContain(basename(path));
});

test.each(Object.keys(HARM))("a file that is %s under a running server ends no process", async (kind) => {
  const data = copy();
  const { server, atRest } = await startHoldableServer({ data, args: ["--cache-mb", "1"] });
  const client = await clientOf(server);
  await client
    .tenant("acme")
    .book("book")
    .readNext({ after: records[30].seq - 1 });
  await atRest(() => HARM[kind](fileWith(data, "record 30.")));
  expect((await readAround(client)).length).toBeLessThan(records.length);
});

test.each(["emptied", "missing"])(
  "a newest file that is %s is refused by name, since the log's end is in it",
  async (kind) => {
    const data = copy();
    const path = logFiles(data).at(-1)!;
    HARM[kind](path);
    const { code, stderr } = await runCli(["serve", "--data", data, "--port", "0"]);
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining(`${path} is damaged`) });
  },
);

test.each([...Object.keys(HARM), "flipped"])("an index that is %s is rebuilt", async (kind) => {
  const data = copy();
  const path = join(data, "index", "0.mdb");
  if (kind === "flipped") expect(flipWhere([path], "acme")).toBeGreaterThan(0);
  else HARM[kind](path);
  expect((await verify(data)).code).toBe(kind === "missing" ? 0 : 1);
  expect(await readAround((await serve(data)).client)).toEqual([]);
});

test.each(Object.keys(HARM))(
  "after a clean stop, a server whose only file of records is %s still serves",
  async (kind) => {
    const first = await embed();
    const written = await makeBook(first.client, "acme", "book");
    for (const n of range(30)) await written.append({ data: `record ${n}. ${"x".repeat(9000)}` });
    await first.client.close();
    HARM[kind](fileWith(first.data, "record 29."));
    const book = (await embed({ data: first.data })).client.tenant("acme").book("book");
    await expect(collect(book.read())).rejects.toMatchObject({ code: "corrupt" });
    const { last } = await book.append({ data: "new" });
    expect(await book.readPrev()).toMatchObject({ seq: last, data: "new" });
  },
);

test("an index that is emptied under a running server is rebuilt", async () => {
  const data = copy();
  const { server, atRest } = await startHoldableServer({ data });
  const client = await clientOf(server);
  await atRest(() => HARM.emptied(join(data, "index", "0.mdb")));
  expect(await readAround(client)).toEqual([]);
  expect(server.output()).toContain("the index is damaged");
});

test("a lost list of files is made again", async () => {
  const data = copy();
  rmSync(join(data, "log", "0", "files.json"));
  expect(await readAround((await serve(data)).client)).toEqual([]);
});

/** Aims at the start and end of pages, where LMDB keeps its own structure. */
function flipStructure(path, random) {
  const bytes = readFileSync(path);
  const pages = range(bytes.length / PAGE_BYTES).filter((page) => bytes.readUInt32LE(page * PAGE_BYTES) === page);
  const within = random.pick([random.integer(0, 40), random.integer(24, 168), PAGE_BYTES - random.integer(1, 120)]);
  bytes[random.pick(pages) * PAGE_BYTES + within]! ^= 1 << random.integer(0, 7);
  writeFileSync(path, bytes);
}

test("no flipped bit in LMDB's own structure gives wrong data, a silent gap or a signal", async () => {
  let noticed = 0;
  for (const seed of range(Number(process.env.DAMAGE_SEEDS ?? 60))) {
    const [data, random] = [copy(), new Random(seed)];
    flipStructure(random.pick([...logFiles(data), join(data, "index", "0.mdb")]), random);
    const isNoticed = verifyDirectory(data).findings.length > 0;
    const started = await embed({ data }).catch((error) => error);
    if (started instanceof Error) expect(started.message, `seed ${seed}`).toMatch(/damaged|forked/);
    const isHarmed = started instanceof Error || (await readAround(started.client)).length > 0;
    expect(isNoticed || !isHarmed, `seed ${seed}: verify missed it`).toBe(true);
    await started.client?.close();
    noticed += Number(isNoticed);
  }
  expect(noticed).toBeGreaterThan(5);
});
