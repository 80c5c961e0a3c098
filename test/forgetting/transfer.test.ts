import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { ask, clientOf, filesUnder, makeBook, NO_SERVER } from "./disk.ts";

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
  const pack = filesUnder(folder).find((path) => path.endsWith(".pack"))!;
  rmSync(pack);
  await expect(ask(server, "backup", folder)).rejects.toThrow(`${pack} is missing from the backup. Use --prune`);
  await ask(server, "backup", folder, "--prune");
  await ask(NO_SERVER, "restore", folder, "--data", scratchDir());
});

test("a frozen tenant loses no write to its export, and its tokens and idempotency keys hold on the other server", async () => {
  const [from, to, file] = [await serve(), await serve(), join(scratchDir(), "acme.jsonl")];
  // It has the id that the token names.
  await makeBook(to.client, "neighbour", "book");
  await makeBook(from.client, "acme", "book");
  const { tokens } = from.client.tenant("acme");
  const [{ token }, revoked] = [await tokens.create(), await tokens.create()];
  await tokens.delete(revoked.id);
  const bookAt = async ({ server }, name = "acme") =>
    (await clientOf({ url: server.url, token }, { retryMs: 1000 })).tenant(name).book("book");
  const old = await bookAt(from);
  const keyed = await old.append({ data: "once" }, { idempotencyKey: "key" });
  const written = ["once"];
  const writing = (async () => {
    for (let n = 0; ; written.push(n++)) await old.append({ data: n });
  })().catch((error) => error);
  await ask(from.server, "tenant", "export", "acme", file, "--freeze");
  expect(await writing).toMatchObject({ message: expect.stringContaining("frozen") });
  const { cursor } = await old.page({ after: (await old.tail()).last });
  expect(await ask(to.server, "tenant", "import", file)).toMatchObject({ tokens: 1 });
  const book = await bookAt(to);
  expect(await book.append({ data: "once" }, { idempotencyKey: "key" })).toEqual(keyed);
  expect(await dataOf(book.read())).toEqual(written);
  await book.append({ data: "new" });
  expect(await dataOf(book.read({ after: cursor }))).toEqual(["new"]);
  await expect(clientOf({ url: to.server.url, token: revoked.token })).rejects.toMatchObject({
    code: "unauthenticated",
  });
  expect(await ask(to.server, "tenant", "import", file, "--name", "copy")).toMatchObject({ tokens: 0 });
  for (const name of ["copy", "neighbour"])
    await expect((await bookAt(to, name)).get()).rejects.toMatchObject({ code: "forbidden" });
  expect(await old.erase({ seqs: [keyed.last] })).toEqual({ erased: 1 });
  await ask(from.server, "tenant", "unfreeze", "acme");
  await old.append({ data: "again" });
});
