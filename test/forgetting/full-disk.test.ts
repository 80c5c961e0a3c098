import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, range } from "../client/records.ts";
import { imitating } from "../platforms/imitating.ts";
import { clientOf, makeBook } from "./disk.ts";

const DISK_BYTES = 48 * 1024 * 1024;
const DATA = new Uint8Array(20_000);

/** A real file system of a few megabytes, in a mount namespace that only the server has. */
async function startOnSmallDisk(env = {}) {
  const data = scratchDir();
  const mount = `mount -t tmpfs -o size=${DISK_BYTES} none "$0" && exec "$@"`;
  const wrap = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, data];
  const server = await startServer({
    data,
    wrap,
    env: { ...env, WEFTLOG_ADMIN_TOKEN: "the-admin-token-of-this-test" },
  });
  const client = await clientOf(server);
  return { server, book: await makeBook(client, "acme", "book"), inside: `/proc/${server.pid}/root${data}` };
}

/** Appends from many lanes until each is refused. */
async function fill(book) {
  const seqs: number[] = [];
  const lane = async () => {
    for (;;) seqs.push((await book.append({ data: DATA })).last);
  };
  const codes = await Promise.all(range(100).map(() => lane().catch((error) => error.code)));
  expect(new Set(codes)).toEqual(new Set(["disk_full"]));
  return seqs.sort((a, b) => a - b);
}

/** The server is stopped meanwhile. It might give up its ballast before the filler is done, which would take that room too. */
function fillFromOutside({ pid }, inside: string) {
  process.kill(pid, "SIGSTOP");
  expect(() => writeFileSync(`${inside}/filler`, Buffer.alloc(DISK_BYTES))).toThrow(/ENOSPC/);
  process.kill(pid, "SIGCONT");
}

const seqsOf = async (book) => (await collect(book.read())).map(({ seq }) => seq);
const appendsAgain = (book) =>
  until("room", () => book.append(range(100).map(() => ({ data: DATA }))).catch(() => false));

test.each([
  ["a disk", {}],
  ["a shared folder of Docker Desktop", imitating("docker-desktop")],
])("%s that records fill refuses more, serves reads and trims, and recovers without a restart", async (_disk, env) => {
  const { server, book } = await startOnSmallDisk(env);
  const metrics = await fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${server.token}` } });
  expect(Number(/^weftlog_disk_room_bytes (\d+)/m.exec(await metrics.text())[1])).toBeLessThan(DISK_BYTES);
  const seqs = await fill(book);
  expect(seqs.length * DATA.length).toBeGreaterThan(DISK_BYTES / 2);
  const response = await fetch(`${server.url}/v1/tenants/acme/books/book/records`, {
    method: "POST",
    headers: { authorization: `Bearer ${server.token}` },
    body: JSON.stringify({ records: range(8).map(() => ({ data: "x".repeat(900_000) })) }),
  });
  expect([response.status, (await response.json()).code]).toEqual([507, "disk_full"]);
  expect(await seqsOf(book)).toEqual(seqs);
  await book.trim({ through: seqs.at(-10) });
  const { last } = await appendsAgain(book);
  expect(await seqsOf(book)).toEqual([...seqs.slice(-9), ...range(100).map((n) => last - 99 + n)]);
});

test("commands that fill a disk are refused short of its reserve, so that a delete and a reclaim still get through", async () => {
  const { server, book } = await startOnSmallDisk();
  const admin = await clientOf(server);
  const tenant = (await clientOf({ url: server.url, ...(await book.tenant.tokens.create()) })).tenant("acme");
  const metadata = { a: "x".repeat(16_000) };
  await book.append(range(400).map(() => ({ data: DATA })));
  const lane = async () => {
    for (;;) await tenant.book("book").update({ metadata });
  };
  const codes = await Promise.all(range(50).map(() => lane().catch((error) => error.code)));
  expect(new Set(codes)).toEqual(new Set(["disk_full"]));
  await admin.tenant("acme").update({ quota: { appendBytesPerSecond: 1000 } });
  await tenant.book("book").delete();
  await admin.reclaim();
  await until("room", () => book.create().catch(() => false));
});

test("a disk that something else fills to the last byte loses nothing, and recovers when that goes", async () => {
  const { server, book, inside } = await startOnSmallDisk();
  const { first } = await book.append(range(50).map(() => ({ data: DATA })));
  fillFromOutside(server, inside);
  const seqs = await fill(book);
  await book.trim({ through: first });
  expect(await seqsOf(book)).toEqual([...range(49).map((n) => first + 1 + n), ...seqs]);
  rmSync(`${inside}/filler`);
  await appendsAgain(book);
});

test("a disk that is full while it claims room ends no server, loses nothing, and recovers", async () => {
  const { server, book, inside } = await startOnSmallDisk(imitating("user-quota"));
  const { first } = await book.append({ data: DATA });
  expect(existsSync(`${inside}/log/0/journal`)).toBe(true);
  fillFromOutside(server, inside);
  const seqs = await fill(book);
  await book.trim({ through: first });
  expect(await seqsOf(book)).toEqual(seqs);
  rmSync(`${inside}/filler`);
  await appendsAgain(book);
  expect(await server.stop()).toEqual({ code: 0, signal: null });
});

test("with no room for a journal, a new storage file waits for room, wherever in its making the disk is found full", async () => {
  const data = scratchDir();
  const mount = `mount -t tmpfs -o size=1m none "$0" && exec "$@"`;
  const program = [process.execPath, "--import", "tsx", join(import.meta.dirname, "tight-disk.ts"), data];
  const stdout = await succeed("unshare", ["--map-root-user", "--mount", "sh", "-c", mount, data, ...program], {
    env: imitating("user-quota"),
  });
  expect(JSON.parse(stdout)).toEqual(range(8).map((pages) => [pages, pages]));
});
