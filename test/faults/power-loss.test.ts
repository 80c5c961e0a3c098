/**
 * A power cut keeps only what was synced. So the order of a real server's system calls shows whether any cut, at any
 * moment, could lose a record that had been acknowledged or shown.
 */
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { programPath } from "../../testbed/programs.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { listen, openBook, post, startWithBook, subscribe } from "./orders.ts";
import { parseTrace } from "./strace.ts";

const WRITERS = 4;
const APPENDS_EACH = 8;
/** More than the journal takes, so it goes straight to LMDB. */
const LARGE_BYTES = 300_000;
const TRACED = "openat,?unlink,unlinkat,?mkdir,mkdirat,write,writev,pwrite64,pwritev,fsync,fdatasync";

const records = [];
let calls;
let scratch;

beforeAll(async () => {
  scratch = scratchDir();
  const trace = join(scratchDir(), "trace");
  const strace = [programPath("strace"), "-D", "-f", "--seccomp-bpf", "-y", "-s", "100000", "-o", trace];
  // A slow disk, so that a reply which did not wait for it would come first.
  const faults = ["-e", `trace=${TRACED}`, "-e", "inject=fdatasync,fsync,pwrite64:delay_enter=5ms"];
  const server = await startWithBook({ data: join(scratch, "new/data"), wrap: [...strace, ...faults] });
  const subscribers = [subscribe(await openBook(server)), await listen(server)];

  // A marker is sent twice, since a stamp of the journal may split one.
  async function append(data, padding = "") {
    records.push({ data, seq: (await post(server, data + data + padding)).body.first });
  }
  async function write(_, writer) {
    for (let count = 0; count < APPENDS_EACH; count++) await append(`marker-${writer}-${count}-end`);
  }
  await Promise.all(Array.from({ length: WRITERS }, write));
  await append("marker-large-end", "x".repeat(LARGE_BYTES));
  await append("marker-last-end");
  await until("the subscribers", () => subscribers.every((each) => each.records.length === records.length));
  await server.stop();
  calls = parseTrace(readFileSync(trace, "utf8")).filter(({ succeeded }) => succeeded);
});

const isWrite = ({ name }) => name.includes("write");
const isSync = ({ name }) => name.endsWith("sync");
const opening = ({ fd, began }) =>
  calls.findLast((call) => call.name === "openat" && call.ended < began && call.result.startsWith(`${fd}<`));
const isSyncedWrite = (call) => isWrite(call) && /O_D?SYNC/.test(opening(call).args);
const sends = (text) => calls.filter((call) => call.path?.startsWith("socket:") && call.args.includes(text));
const acknowledgement = ({ seq }) => sends(`\\"first\\":${seq},`)[0];
const writesOf = ({ data }) => calls.filter((call) => call.path?.startsWith(scratch) && call.args.includes(data));
const firstWrite = (record) => writesOf(record)[0];
const isToJournal = ({ path }) => path.endsWith("/journal");

/** LMDB writes the pages, syncs them, then writes the page that points to them through an O_DSYNC descriptor. */
const lmdbCommit = (write) => next(next(write, write.path, isSync), write.path, isSyncedWrite);

function next(earlier, path, matches) {
  const found = calls.find((call) => call.began > earlier.ended && call.path === path && matches(call));
  expect(found, `${matches.name} on ${path} after line ${earlier.ended} of the trace`).toBeDefined();
  return found;
}

test("each record is written, synced and committed before it is acknowledged or shown", () => {
  const direct = records.filter((record) => !isToJournal(firstWrite(record)));
  expect([records.length, direct.map(({ data }) => data)]).toEqual([WRITERS * APPENDS_EACH + 2, ["marker-large-end"]]);
  for (const record of records) {
    const write = firstWrite(record);
    const commit = isToJournal(write) ? write : lmdbCommit(write);
    expect(isSyncedWrite(commit)).toBe(true);
    const shown = sends(record.data);
    expect(shown).toHaveLength(2);
    for (const send of [acknowledgement(record), ...shown]) expect(send.began).toBeGreaterThan(commit.ended);
  }
});

test("a new file, and each new folder above it, is synced into its folder before a record in it is acknowledged", () => {
  const creates = ({ name, args }) => name.startsWith("mkdir") || (name === "openat" && args.includes("O_CREAT"));
  for (const record of records) {
    for (let path = firstWrite(record).path; path !== scratch; path = dirname(path)) {
      const creation = calls.find((call) => creates(call) && call.args.includes(`"${path}"`));
      expect(creation, `the creation of ${path}`).toBeDefined();
      expect(next(creation, dirname(path), isSync).ended).toBeLessThan(acknowledgement(record).began);
    }
  }
});

test("a small append costs one write, which also holds its cut, and no other sync", () => {
  const [large, last] = records.slice(-2).map(acknowledgement);
  const between = calls.filter(
    ({ began, path }) => began > large.ended && began < last.began && path?.includes("/log/"),
  );
  expect(between).toEqual([firstWrite(records.at(-1))]);
});

test("the journal's zeros are synced before its first entry, and it is removed only once LMDB has every record", () => {
  const { path, began } = firstWrite(records[0]);
  const zeros = calls.find((call) => call.path === path && isWrite(call));
  expect(next(zeros, path, isSync).ended).toBeLessThan(began);
  const removal = calls.findLast(({ name, args }) => name.startsWith("unlink") && args.includes(`"${path}"`));
  for (const record of records)
    expect(lmdbCommit(writesOf(record).find((write) => !isToJournal(write))).ended).toBeLessThan(removal.began);
});
