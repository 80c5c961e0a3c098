import { rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { collect, range } from "../client/records.ts";
import { scratchDir } from "../support/scratch.ts";
import { startServer } from "../support/server.ts";
import { until } from "../support/until.ts";
import { clientOf, makeBook } from "./disk.ts";

const DISK_BYTES = 48 * 1024 * 1024;
const DATA = new Uint8Array(20_000);

/** A real file system of a few megabytes, in a mount namespace that only the server has. */
async function startOnSmallDisk() {
  const data = scratchDir();
  const mount = `mount -t tmpfs -o size=${DISK_BYTES} none "$0" && exec "$@"`;
  const wrap = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, data];
  const server = await startServer({ data, wrap, env: { WEFTLOG_ADMIN_TOKEN: "the-admin-token-of-this-test" } });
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

const seqsOf = async (book) => (await collect(book.read())).map(({ seq }) => seq);
const appendsAgain = (book) =>
  until("room", () => book.append(range(100).map(() => ({ data: DATA }))).catch(() => false));

test("a disk that records fill refuses more, serves reads and trims, and recovers without a restart", async () => {
  const { server, book } = await startOnSmallDisk();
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

test("a disk that something else fills to the last byte loses nothing, and recovers when that goes", async () => {
  const { book, inside } = await startOnSmallDisk();
  const { first } = await book.append(range(50).map(() => ({ data: DATA })));
  expect(() => writeFileSync(`${inside}/filler`, Buffer.alloc(DISK_BYTES))).toThrow(/ENOSPC/);
  const seqs = await fill(book);
  await book.trim({ through: first });
  expect(await seqsOf(book)).toEqual([...range(49).map((n) => first + 1 + n), ...seqs]);
  rmSync(`${inside}/filler`);
  await appendsAgain(book);
});
