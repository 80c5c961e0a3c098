import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, range } from "../client/records.ts";
import { ask, clientOf, embed, filesWith, logFiles, makeBook } from "./disk.ts";

const SMALL = { fileBytes: 256 * 1024 };
const PAD = "x".repeat(1000);

const bytesOfLog = (data) =>
  logFiles(data).reduce((sum, path) => sum + (statSync(path, { throwIfNoEntry: false })?.size ?? 0), 0);

/** Appends of two tenants at once, so that they share batches. */
async function interleave(doomed, kept, rounds) {
  for (const round of range(rounds)) {
    const secret = {
      data: `SECRET data ${PAD}`,
      key: "SECRET key",
      tags: [`SECRET tag ${round}`],
      headers: { h: "SECRET" },
    };
    await Promise.all([doomed.append(range(20).map(() => secret)), kept.append({ data: round, tags: ["kept"] })]);
  }
}

test("after a tenant is deleted and `weftlog reclaim` ends, no file has its data, books' names or tags", async () => {
  const server = await startServer();
  const client = await clientOf(server);
  const doomed = await makeBook(client, "doomed", "SECRET book", { metadata: { note: "SECRET" } });
  const kept = await makeBook(client, "kept", "book");
  await client.tenant("doomed").tokens.create({ bookPrefix: "SECRET" });
  await kept.update({ retention: {} });
  await interleave(doomed, kept, 20);
  await doomed.trim({ through: 50, tag: "SECRET tag 0" });
  const refused = doomed.append({ data: "SECRET" }, { unless: [{ after: 0 }], idempotencyKey: "key" });
  await expect(refused).rejects.toMatchObject({ code: "condition_failed" });
  const before = await collect(kept.read());
  // So that the index on disk, and checkpoints, have the tenant too.
  await ask(server, "reclaim");
  expect(filesWith(join(server.data, "index"), "SECRET book")).not.toEqual([]);
  await doomed.setAux((await doomed.tail()).last, "SECRET name", "SECRET view");
  await until("the view to be written", () => filesWith(server.data, "SECRET view").length > 0);
  await doomed.append({ data: "SECRET and recent" });
  expect(filesWith(server.data, "SECRET and recent")).toContain(join(server.data, "log", "0", "journal"));
  await client.tenant("doomed").delete();
  expect(await ask(server, "reclaim")).toEqual({ absent: [] });
  expect(filesWith(server.data, "SECRET")).toEqual([]);
  expect(await collect(client.tenant("doomed").audit())).toMatchObject([
    { action: "tenant.delete", target: "doomed" },
    { action: "book.trim", target: "$erased", actor: { id: "admin" } },
    { action: "token.create", details: { bookPrefix: "$erased" } },
    { action: "book.create", target: "$erased" },
    { action: "tenant.create" },
  ]);
  await server.kill();
  await server.restart();
  expect(await collect(kept.read({ tag: "kept" }))).toEqual(before);
  expect(await collect(client.tenant("kept").audit({ limit: 1 }))).toMatchObject([{ target: "book" }]);
  await client.close();
});

test("the bodies of trimmed records leave the disk unasked, and their neighbours stay", async () => {
  const { client, data } = await embed(SMALL);
  const [doomed, kept] = [await makeBook(client, "a", "book"), await makeBook(client, "b", "book")];
  await interleave(doomed, kept, 100);
  // Survivors gather in the newest file, which is rewritten unasked only if most of it is dead even so.
  await doomed.append({ data: `SECRET data ${PAD.repeat(200)}` });
  const [before, bytes] = [await collect(kept.read()), bytesOfLog(data)];
  await doomed.trim({ through: Number.MAX_SAFE_INTEGER });
  await until("the bodies to go", () => filesWith(join(data, "log"), "SECRET data").length === 0);
  expect(bytesOfLog(data)).toBeLessThan(bytes / 4);
  await client.close();
  expect(await collect((await embed({ data })).client.tenant("b").book("book").read())).toEqual(before);
});

test("refused records and those of a deleted book are erased, and a record goes with its last tag", async () => {
  const { client, data } = await embed({ cacheBytes: 0 });
  const [book, deleted] = [await makeBook(client, "acme", "book"), await makeBook(client, "acme", "deleted")];
  const records = [["a"], ["a", "b"], ["a", "c"], []].map((tags) => ({ data: `record ${tags.join("+")}.`, tags }));
  const { last } = await book.append(records);
  await deleted.setAux((await deleted.append({ data: "record deleted." })).last, "view", "record deleted.");
  await book.setAux(last - 2, "view", "record a+b.");
  await until("the views to be written", () => filesWith(join(data, "auxiliary"), "record a+b.").length > 0);
  await deleted.delete();
  await book.append({ data: "record refused." }, { unless: [{ after: 0 }] }).catch(() => {});
  for (const tag of ["a", "b"]) await book.trim({ through: last, tag });
  await client.reclaim();
  await book.setAux(last - 3, "view", "record a.");
  const isOnDisk = (name) => filesWith(data, `record ${name}.`).length > 0;
  expect(["a", "a+b", "a+c", "", "deleted", "refused"].filter(isOnDisk)).toEqual(["a+c", ""]);
  for (const source of [book, client.tenant("acme")]) {
    expect((await collect(source.read())).map((record) => record.data)).toEqual(["record a+c.", "record ."]);
  }
  expect((await book.tail({ tag: "b" })).tags).toEqual([{ tag: "b", last: last - 2 }]);
});

test("with headers and entries gone, an empty index starts from a checkpoint and gives the same verdicts", async () => {
  const first = await embed(SMALL);
  const book = await makeBook(first.client, "acme", "book");
  const keyed = await book.append({ data: "once", tags: ["t"] }, { idempotencyKey: "key" });
  await book.append(range(3000).map((data) => ({ data, key: `k${data % 7}` })));
  await book.trim({ through: keyed.last + 100 });
  await first.client.reclaim();
  await book.append({ data: "after the checkpoints" });
  const before = await collect(book.read());
  await first.client.close();
  rmSync(join(first.data, "index"), { recursive: true });
  const { client, events } = await embed({ data: first.data });
  const again = client.tenant("acme").book("book");
  expect(events).toContain("index loaded from a checkpoint");
  expect(await collect(again.read())).toEqual(before);
  expect(await again.append({ data: "once", tags: ["t"] }, { idempotencyKey: "key" })).toEqual(keyed);
  const tooEarly = client.tenant("acme").page({ after: keyed.last, onTrimmed: "fail" });
  await expect(tooEarly).rejects.toMatchObject({ code: "trimmed", details: { floor: keyed.last + 100 } });
});
