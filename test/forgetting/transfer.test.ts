import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { ask, clientOf, makeBook, NO_SERVER } from "./disk.ts";

async function serve(data?) {
  const server = await startServer({ data });
  return { server, client: await clientOf(server) };
}

async function move(from, to) {
  const file = join(scratchDir(), "acme.jsonl");
  await ask(from.server, "tenant", "export", "acme", file);
  await ask(to.server, "tenant", "import", file);
}

test("a tenant moves into a restored server, and its cursors hold among the seqs that the restore skipped", async () => {
  const [from, folder, data] = [await serve(), scratchDir(), scratchDir()];
  await ask(from.server, "backup", folder);
  await ask(NO_SERVER, "restore", folder, "--data", data);
  const to = await serve(data);
  const { last } = await (await makeBook(from.client, "acme", "book")).append(range(50).map((n) => ({ data: n })));
  await move(from, to);
  const book = to.client.tenant("acme").book("book");
  expect(await dataOf(book.read({ after: last - 2 }))).toEqual([48, 49]);
  expect((await book.page({ before: last, direction: "backward", limit: 1 })).records[0].data).toBe(48);
  const headers = { authorization: `Bearer ${to.server.token}` };
  const statusAt = async (position) =>
    (await fetch(`${to.server.url}/v1/tenants/acme/books/book/records?position=${position}`, { headers })).status;
  expect(await statusAt(last)).toBe(200);
  expect(await statusAt(last + 1000)).not.toBe(200);
  await expect(book.page({ after: last + 1000 })).rejects.toMatchObject({ code: "stale_cursor" });
});

test("a hidden book that is younger than its deleted book arrives with its records", async () => {
  const [from, to] = [await serve(), await serve()];
  const old = await makeBook(from.client, "acme", "old");
  const { last } = await old.append({ data: 0 });
  await old.delete();
  const hidden = await makeBook(from.client, "acme", "old/$group/g");
  await hidden.append({ data: "kept" });
  await move(from, to);
  const moved = to.client.tenant("acme");
  expect(await collect(moved.book("old/$group/g").read())).toEqual(await collect(hidden.read()));
  expect((await moved.book("old").create()).floor).toBe(last);
});

test("a backup is not added to one that has lost a pack, and --prune makes it whole", async () => {
  const [{ server }, folder] = [await serve(), scratchDir()];
  await ask(server, "backup", folder);
  rmSync(join(folder, "00000001.pack"));
  await expect(ask(server, "backup", folder)).rejects.toThrow(/00000001.pack is missing.*--prune/);
  await ask(server, "backup", folder, "--prune");
  await ask(NO_SERVER, "restore", folder, "--data", scratchDir());
});
