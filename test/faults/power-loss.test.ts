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
const TRACED = "openat,?mkdir,mkdirat,write,writev,pwrite64,pwritev,fsync,fdatasync";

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

  async function write(_, writer) {
    for (let count = 0; count < APPENDS_EACH; count++) {
      const data = `marker-${writer}-${count}-end`;
      records.push({ data, seq: (await post(server, data)).body.first });
    }
  }
  await Promise.all(Array.from({ length: WRITERS }, write));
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
const firstWrite = ({ data }) => calls.find((call) => call.path?.startsWith(scratch) && call.args.includes(data));

function next(earlier, path, matches) {
  const found = calls.find((call) => call.began > earlier.ended && call.path === path && matches(call));
  expect(found, `${matches.name} on ${path} after line ${earlier.ended} of the trace`).toBeDefined();
  return found;
}

test("each record is written, synced and committed before it is acknowledged or shown", () => {
  expect(records).toHaveLength(WRITERS * APPENDS_EACH);
  for (const record of records) {
    // LMDB writes the pages, syncs them, then writes the page that points to them through an O_DSYNC descriptor.
    const write = firstWrite(record);
    const commit = next(next(write, write.path, isSync), write.path, isSyncedWrite);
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
