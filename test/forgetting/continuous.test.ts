import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { backedUp, restored, serveWithBackup } from "./backups.ts";
import { ask, clientOf, embed, makeBook, NO_SERVER } from "./disk.ts";

const PAD = "x".repeat(1000);

const packsIn = (folder) => readdirSync(folder).filter((name) => name.endsWith(".pack"));

/** A time after all that has happened, and before all that will. */
async function moment() {
  const nowMs = Date.now();
  await until("the clock to move on", () => Date.now() > nowMs);
  return new Date(nowMs).toISOString();
}

test("--until undoes a mistaken delete, also once the server has erased it and the backup is pruned", async () => {
  const folder = scratchDir();
  const { client } = await embed({ backupTo: folder });
  const [book, other] = [await makeBook(client, "acme", "book"), await makeBook(client, "other", "book")];
  await book.append({ data: 1 });
  const early = await moment();
  await book.append({ data: 2 });
  const beforeDelete = await moment();
  const records = await collect(book.read());
  await backedUp(client);
  const packs = packsIn(folder);
  await client.tenant("acme").delete();
  await other.append({ data: "later" });
  await client.reclaim();
  await until("a prune", () => JSON.parse(readFileSync(join(folder, "backup.json"), "utf8")).logs[0].erasedAt > 0);
  expect(packsIn(folder)).toEqual(expect.arrayContaining(packs));
  const [first, second, latest] = await Promise.all(
    [early, beforeDelete, undefined].map((time) => restored(folder, time)),
  );
  expect(await dataOf(first.tenant("acme").read())).toEqual([1]);
  expect(await collect(second.tenant("acme").read())).toEqual(records);
  expect(await dataOf(second.tenant("other").read())).toEqual([]);
  expect(await collect(latest.tenants())).toMatchObject([{ name: "other" }]);
  expect(await dataOf(latest.tenant("other").read())).toEqual(["later"]);
  await expect(restored(folder, "2020-01-01")).rejects.toThrow(/goes back only to 20/);
  await expect(restored(folder, "2999-01-01")).rejects.toThrow("is in the future");
});

test("a restore says so if the server had reclaimed the time that was asked for before the backup had it", async () => {
  const folder = scratchDir();
  const first = await embed({ backupTo: folder });
  await (await makeBook(first.client, "acme", "book")).append({ data: 1 });
  await first.client.close();
  const { client } = await embed({ data: first.data });
  await client.tenant("acme").book("book").append({ data: 2 });
  const inGap = await moment();
  await client.tenant("acme").delete();
  await client.reclaim();
  await client.close();
  await (await embed({ data: first.data, backupTo: folder })).client.close();
  const data = scratchDir();
  const { gap } = await ask(NO_SERVER, "restore", folder, "--data", data, "--until", inGap);
  expect([gap[0] < inGap, inGap < gap[1]]).toEqual([true, true]);
  expect(await dataOf((await embed({ data })).client.tenant("acme").read())).toEqual([1]);
});

test("a mistyped URL, or a folder in the data directory, is refused as a place", async () => {
  const data = scratchDir();
  await expect(embed({ backupTo: "s3:/typo/x" })).rejects.toThrow("is neither s3://BUCKET/PREFIX nor a folder");
  await expect(embed({ data, backupTo: join(data, "backup") })).rejects.toThrow("is inside the data directory");
});

test("small objects are merged, and the backup's size follows the live data", async () => {
  const folder = scratchDir();
  const { client } = await embed({ backupTo: folder, eraseWithinMs: 500, fileBytes: 256 * 1024 });
  const [kept, churn] = [await makeBook(client, "acme", "kept"), await makeBook(client, "other", "churn")];
  const seen = new Set();
  let rounds = 0;
  for (; seen.size < 40 || rounds < 100; rounds++) {
    await Promise.all([kept.append({ data: rounds }), churn.append(range(20).map(() => ({ data: PAD })))]);
    for (const name of packsIn(folder)) seen.add(name);
  }
  await until("merges", () => packsIn(folder).length < 16);
  expect((await backedUp(client)).bytes).toBeGreaterThan(rounds * 20_000);
  await churn.trim({ through: Number.MAX_SAFE_INTEGER });
  await until("a prune", async () => (await client.status()).backup.bytes < rounds * 2000);
  await client.close();
  expect(await dataOf((await restored(folder)).tenant("acme").read())).toEqual(range(rounds));
});

test("a backup that has lost an object is copied afresh, and a copy of the server cannot write it", async () => {
  const [folder, twin] = [scratchDir(), scratchDir()];
  const { server, client } = await serveWithBackup(folder);
  const book = await makeBook(client, "acme", "book");
  await book.append({ data: 1 });
  await server.stop();
  cpSync(server.data, twin, { recursive: true });
  rmSync(join(folder, packsIn(folder)[0]!));
  await server.restart();
  await book.append({ data: 2 });
  await backedUp(client);
  expect(server.output()).toMatch(/is missing from the backup.*all is copied afresh/);
  await server.stop();
  await expect(serveWithBackup(folder, { data: twin })).rejects.toThrow(/a history that this server does not share/);
  expect(await dataOf((await restored(folder)).tenant("acme").read())).toEqual([1, 2]);
});

test("a restore suspends every kind of stored token until the admin resumes them, and new tokens work", async () => {
  const [source, folder, data] = [await startServer(), scratchDir(), scratchDir()];
  const admin = await clientOf(source);
  await makeBook(admin, "acme", "book");
  const made = [admin.tenant("acme").tokens.create(), admin.tokens.create({}), admin.tokens.create({ admin: true })];
  const [leaked, tokens] = [await admin.tenant("acme").tokens.create(), await Promise.all(made)];
  await ask(source, "backup", folder);
  expect(await ask(NO_SERVER, "restore", folder, "--data", data)).toMatchObject({ tokensSuspended: true });
  const server = await startServer({ data });
  const answerTo = async ({ token }) => {
    const reply = await fetch(`${server.url}/v1/tenants/acme/books/book`, {
      headers: { authorization: `Bearer ${token}` },
    });
    return reply.ok ? "works" : `${reply.status} ${(await reply.json()).detail}`;
  };
  const acme = (await clientOf(server)).tenant("acme");
  expect(await answerTo(await acme.tokens.create())).toBe("works");
  await server.kill();
  await server.restart();
  for (const token of [leaked, ...tokens])
    expect(await answerTo(token)).toMatch(/^401 .*suspended.*weftlog token resume/);
  expect((await collect(acme.tokens.list())).filter(({ suspended }) => suspended)).toHaveLength(2);
  await acme.tokens.delete(leaked.id);
  await ask(server, "token", "resume");
  for (const token of tokens) expect(await answerTo(token)).toBe("works");
  expect(await answerTo(leaked)).toMatch(/^401 (?!.*suspended)/);
});
