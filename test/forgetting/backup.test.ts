import { cpSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect, range } from "../client/records.ts";
import { ask, clientOf, filesUnder, filesWith, flipWhere, makeBook, NO_SERVER } from "./disk.ts";

const PAD = "x".repeat(1000);

async function serve(data?) {
  const server = await startServer({ data });
  const client = await clientOf(server);
  return { server, client };
}

async function restored(folder) {
  const data = scratchDir();
  await ask(NO_SERVER, "restore", folder, "--data", data, "--resume-tokens");
  return serve(data);
}

test("a backup taken under appends, trims and reclaim restores to one moment of the log", async () => {
  const { server, client } = await serve();
  const [kept, churn] = [await makeBook(client, "acme", "kept"), await makeBook(client, "acme", "churn")];
  const folder = scratchDir();
  let [isBusy, count] = [true, 0];
  const write = async () => {
    for (; isBusy; count++) {
      const { last } = await client.tenant("acme").append([
        { book: "kept", data: count },
        { book: "churn", data: PAD },
      ]);
      if (count % 20 === 0) await churn.trim({ through: Math.max(last - 10, 0) });
    }
  };
  const reclaim = async () => {
    while (isBusy) await client.reclaim();
  };
  const work = [write(), reclaim()];
  await client.reclaim();
  await ask(server, "backup", folder);
  const before = count;
  const { logs } = await ask(server, "backup", folder);
  isBusy = false;
  await Promise.all(work);
  const again = (await restored(folder)).client.tenant("acme");
  const records = await collect(again.book("kept").read());
  expect(records).toEqual(await collect(kept.read({ before: logs[0].position + 1 })));
  expect(records.length).toBeGreaterThanOrEqual(before);
  expect((await collect(again.book("churn").read())).at(-1).seq).toBe(records.at(-1).seq + 1);
});

test("a later backup copies only what is new, and --prune drops what was erased", async () => {
  const { server, client } = await serve();
  const [kept, doomed] = [await makeBook(client, "kept", "book"), await makeBook(client, "doomed", "book")];
  const folder = scratchDir();
  await doomed.append(range(500).map(() => ({ data: `SECRET ${PAD}` })));
  expect((await ask(server, "backup", folder)).copiedBytes).toBeGreaterThan(500_000);
  await kept.append({ data: "later" });
  expect((await ask(server, "backup", folder)).copiedBytes).toBeLessThan(1000);
  await client.tenant("doomed").delete();
  await client.reclaim();
  await ask(server, "backup", folder);
  expect(filesWith(folder, "SECRET")).not.toEqual([]);
  await ask(server, "backup", folder, "--prune");
  expect(filesWith(folder, "SECRET")).toEqual([]);
  const again = (await restored(folder)).client;
  expect((await collect(again.tenants())).map(({ name }) => name)).toEqual(["kept"]);
  expect(await collect(again.tenant("kept").read())).toEqual(await collect(client.tenant("kept").read()));
});

test("a restore keeps tokens and cursors, and refuses cursors from after the backup, also of an earlier restore", async () => {
  const { server, client } = await serve();
  const book = await makeBook(client, "acme", "book");
  const { token } = await client.tenant("acme").tokens.create();
  const service = await client.tokens.create({ scopes: ["read"] });
  const saved = await book.append({ data: "saved" });
  const folder = scratchDir();
  await ask(server, "backup", folder);
  const lost = await book.append({ data: "lost" });
  const first = await restored(folder);
  const alsoLost = await first.client.tenant("acme").book("book").append({ data: "also lost" });
  const second = await restored(folder);
  const own = await clientOf({ url: second.server.url, token });
  const again = own.tenant("acme").book("book");
  await again.append({ data: "new" });
  const reader = await clientOf({ url: second.server.url, token: service.token });
  expect(await reader.tenant("acme").book("book").count()).toMatchObject({ count: 2 });
  expect((await again.page({ after: saved.last })).records.map(({ data }) => data)).toEqual(["new"]);
  for (const { last } of [lost, alsoLost]) {
    await expect(again.page({ after: last })).rejects.toMatchObject({ code: "stale_cursor" });
  }
  await expect(ask(second.server, "backup", folder)).rejects.toThrow(/backup of another server/);
});

test("a backup that is damaged, incomplete or newer is refused by name, and leaves nothing that serves", async () => {
  const { server, client } = await serve();
  await (await makeBook(client, "acme", "book")).append({ data: "some text" });
  const sound = scratchDir();
  await ask(server, "backup", sound);
  const harms = {
    "pack is damaged": (folder) => flipWhere(filesUnder(folder), "some text"),
    "backup.json is damaged": (folder) => truncateSync(join(folder, "backup.json"), 40),
    "in format 99": (folder) => writeFileSync(join(folder, "backup.json"), '{"format":99}'),
  };
  for (const [message, harm] of Object.entries(harms)) {
    const [folder, data] = [scratchDir(), scratchDir()];
    cpSync(sound, folder, { recursive: true });
    harm(folder);
    await expect(ask(NO_SERVER, "restore", folder, "--data", data)).rejects.toThrow(message);
    if (filesUnder(data).length > 0) await expect(startServer({ data })).rejects.toThrow(/did not finish/);
  }
  await expect(ask(NO_SERVER, "restore", sound, "--data", server.data)).rejects.toThrow(/not empty/);
  await expect(ask(server, "backup", server.data)).rejects.toThrow(/other files/);
});

/** All that a reader can learn of a tenant. */
async function viewOf(tenant) {
  const books = await collect(tenant.books({ hidden: true }));
  const each = async ({ name, floor, last, metadata, retention }) => {
    const book = tenant.book(name);
    const [records, backward] = [await collect(book.read()), await collect(book.read({ direction: "backward" }))];
    const part = await collect(book.read({ partition: { index: 1, of: 3 } }));
    const since = await collect(book.read({ since: records.at(-1)?.time }));
    return {
      name,
      floor,
      last,
      metadata,
      retention,
      records,
      backward,
      part,
      since,
      tags: (await book.tail({ tag: ["a", "gone"] })).tags,
    };
  };
  return {
    books: await Promise.all(books.map(each)),
    all: await collect(tenant.read()),
    tagged: await collect(tenant.read({ tag: "a" })),
  };
}

test("a tenant moves to a server whose seqs overlap its own, and keeps seqs, times, floors and hidden books", async () => {
  const [from, to] = [await serve(), await serve()];
  const neighbour = await makeBook(to.client, "neighbour", "book");
  await neighbour.append(range(200).map((data) => ({ data })));
  const tenant = from.client.tenant("acme");
  const orders = await makeBook(from.client, "acme", "orders", { metadata: { a: 1 }, retention: { seconds: 1e6 } });
  const [hidden, deleted] = [
    await makeBook(from.client, "acme", "orders/$group/g"),
    await makeBook(from.client, "acme", "old"),
  ];
  const gone = await deleted.append({ data: 0 });
  await deleted.delete();
  for (const n of range(30)) {
    await orders.append(
      range(100).map((m) => ({ data: m % 2 ? { n } : Uint8Array.of(n), key: `k${m}`, tags: m % 3 ? ["a"] : [] })),
    );
    await hidden.append({ data: n, headers: { h: "v" } });
  }
  const { last } = await orders.append({ data: "dead", tags: ["gone"] });
  await orders.trim({ through: last, tag: "gone" });
  await orders.trim({ through: 150 });
  const file = join(scratchDir(), "acme.jsonl");
  await ask(from.server, "tenant", "export", "acme", file);
  await ask(to.server, "tenant", "import", file);
  const [moved, expected] = [to.client.tenant("acme"), await viewOf(tenant)];
  expect(await viewOf(moved)).toEqual(expected);
  expect((await moved.book("old").create()).floor).toBe(gone.last);
  await moved.book("old").delete();
  await expect(
    moved.book("orders").append({ data: 1 }, { unless: [{ tag: "gone", after: last - 1 }] }),
  ).rejects.toMatchObject({ code: "condition_failed" });
  await to.client.reclaim();
  await to.server.restart();
  expect(await viewOf(moved)).toEqual(expected);
  expect((await moved.book("orders").append({ data: "next" }, { unless: [{ after: last }] })).last).toBeGreaterThan(
    last,
  );
  expect(await collect(neighbour.read())).toHaveLength(200);
  await expect(ask(to.server, "tenant", "import", file)).rejects.toThrow(/exists/);
  writeFileSync(file, readFileSync(file).subarray(0, statSync(file).size - 200));
  await expect(ask(to.server, "tenant", "import", file, "--name", "cut")).rejects.toThrow(/cut short/);
  await expect(to.client.tenant("cut").get()).rejects.toMatchObject({ code: "not_found" });
});
