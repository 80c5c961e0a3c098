import { statSync } from "node:fs";
import { join } from "node:path";
import { firstValueFrom, take, toArray } from "rxjs";
import { expect, test } from "vitest";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { Random } from "../../testbed/random.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { backedUp, restored, serveWithBackup } from "./backups.ts";
import { ask, embed, filesWith, logFiles, makeBook } from "./disk.ts";

const PAD = "x".repeat(1000);

function erasedByNow(client) {
  const nowMs = Date.now();
  return until("the erasure", async () => Date.parse((await client.status()).logs[0].erasedUntil) > nowMs);
}

test("after random erases, every kind of read gives just the other records, before and after they leave the disk", async () => {
  const [{ client, data }, random] = [await embed({ cacheBytes: 0 }), new Random(1)];
  const [tags, keys, names] = [range(12).map((n) => `t${n}`), range(12).map((n) => `k${n}`), ["a", "b"]];
  for (const name of names) await makeBook(client, "acme", name);
  const neighbour = await makeBook(client, "other", "a");
  await neighbour.append(tags.map((tag, n) => ({ data: n, tags: [tag], key: keys[n] })));
  let tenant = client.tenant("acme");
  let living = [];
  const check = async (step) => {
    const [name, tag, key] = [random.pick(names), random.pick(tags), random.pick(keys)];
    const book = tenant.book(name);
    const seqs = async (read) => (await collect(read)).map(({ seq }) => seq);
    const where = (holds) => living.filter(holds).map(({ seq }) => seq);
    const [inBook, tagged] = [
      where((each) => each.book === name),
      where((each) => each.book === name && each.tags.includes(tag)),
    ];
    const found = {
      all: await seqs(tenant.read()),
      acrossByTag: await seqs(tenant.read({ tag })),
      backward: await seqs(book.read({ direction: "backward" })),
      tagged: await seqs(book.read({ tag })),
      keyed: await seqs(book.read({ key })),
      count: (await book.count()).count,
      latest: (await book.readPrev({ tag }))?.seq,
      tail: (await book.tail()).last,
    };
    expect(found, `step ${step}`).toEqual({
      all: where(() => true),
      acrossByTag: where((each) => each.tags.includes(tag)),
      backward: inBook.toReversed(),
      tagged,
      keyed: where((each) => each.book === name && each.key === key),
      count: inBook.length,
      latest: tagged.at(-1),
      tail: inBook.at(-1) ?? 0,
    });
  };
  for (const step of range(60)) {
    const records = range(random.integer(1, 40)).map(() => ({
      book: random.pick(names),
      data: step,
      key: random.pick(keys),
      tags: [...new Set(range(random.integer(0, 3)).map(() => random.pick(tags)))],
    }));
    const { first } = await tenant.append(records);
    living.push(...records.map((record, n) => ({ ...record, seq: first + n })));
    const book = random.pick([...names, undefined]);
    const seqs = [living.at(-1).seq, random.pick(living).seq, random.integer(1, first)];
    const selector = random.pick([{ tag: random.pick(tags) }, { key: random.pick(keys) }, ...(book ? [{ seqs }] : [])]);
    const isErased = (each) =>
      (book ?? each.book) === each.book &&
      (each.tags.includes(selector.tag) || each.key === selector.key || selector.seqs?.includes(each.seq));
    expect(await (book ? tenant.book(book) : tenant).erase(selector)).toEqual({
      erased: living.filter(isErased).length,
    });
    living = living.filter((each) => !isErased(each));
    await check(step);
    if (step % 25 === 24) await client.reclaim().then(() => check(step));
  }
  expect(await collect(neighbour.read())).toHaveLength(12);
  await client.close();
  tenant = (await embed({ data })).client.tenant("acme");
  await check("after a restart");
});

test("dead letters go with their records, and groups, processors and queues pass over what was erased", async () => {
  const { client } = await embed();
  const [orders, failed] = [await makeBook(client, "acme", "orders"), await makeBook(client, "acme", "failed")];
  const tenant = client.tenant("acme");
  const people = ["ann", "bob", "cat", "dan"];
  const append = () => orders.append(people.map((name) => ({ data: name, key: name, tags: [`user:${name}`, "all"] })));
  const { first } = await append();
  const failing = consumerGroup(orders, "failing", { retry: { attempts: 1 }, deadLetter: "failed" });
  const member = failing.consume(() => Promise.reject(new Error("no"))).subscribe();
  await until("the dead letters", async () => (await failed.count()).count === 4);
  member.unsubscribe();
  await failing.close();
  await failed.append({ data: "not a copy", key: "ann", tags: ["user:bob"] });
  const erased = [{ key: "ann" }, { tag: "user:bob" }, { seqs: [first + 2] }].map((selector) => orders.erase(selector));
  expect(await Promise.all(erased)).toEqual(range(3).map(() => ({ erased: 2 })));
  expect(await dataOf(failed.read())).toEqual(["dan", "not a copy"]);

  await append();
  const mail = queue(tenant, "mail", { partitions: 1, maxAttempts: 1 });
  await mail.push("dead ann", { key: "ann" });
  await (await mail.pop()).nack({ reason: "no" });
  for (const name of people.slice(0, 2)) await mail.push(name, { key: name });
  expect(await tenant.erase({ key: "ann" })).toEqual({ erased: 4 });
  await tenant.erase({ tag: "user:dan" });
  const group = consumerGroup(orders, "later");
  for (const run of [group.consume.bind(group), (handler) => processor(orders, "later").run(handler)])
    expect(new Set(await firstValueFrom(run(({ data }) => data).pipe(take(2), toArray())))).toEqual(
      new Set(["bob", "cat"]),
    );
  expect((await mail.pop()).data).toBe("bob");
  expect(await collect(mail.deadLetters())).toEqual([]);
  await mail.discard();
  expect(await mail.depth()).toEqual({ ready: 0, delayed: 0, inFlight: 1, dead: 0 });
  await Promise.all([mail.close(), group.close()]);
});

test("a request that does not say what to erase is refused, and erases nothing", async () => {
  const book = await makeBook((await embed()).client, "acme", "book");
  await book.append({ data: 1, key: "k", tags: ["t"] });
  for (const selector of [{}, { tag: "" }, { tag: "t", key: "k" }, { seqs: [] }, { seqs: [0] }, { tags: ["t"] }])
    await expect(book.erase(selector), JSON.stringify(selector)).rejects.toMatchObject({ code: "invalid" });
  await expect(book.erase({ seqs: range(1002).slice(1) })).rejects.toMatchObject({ code: "too_large" });
  await expect(book.tenant.book("absent").erase({ tag: "t" })).rejects.toMatchObject({ code: "not_found" });
  expect(await dataOf(book.read())).toEqual([1]);
});

test("with no command, erased and deleted data and names leave every file, the journal and the backup, through a kill", async () => {
  const folder = scratchDir();
  const { server, client } = await serveWithBackup(folder, { eraseWithin: "2s" });
  await Promise.all(range(1000).map((n) => client.tenant(`idle-${n}`).create()));
  const orders = await makeBook(client, "acme", "orders");
  const book = await makeBook(client, "acme", "SECRET book", { metadata: { note: "SECRET note" } });
  const doomed = await makeBook(client, "doomed", "SECRET too");
  const empty = await makeBook(client, "acme", "SECRET and empty");
  await empty.tenant.tokens.delete((await empty.tenant.tokens.create({ books: [empty.name] })).id);
  await empty.delete();
  const noisy = await makeBook(client, "noisy", "book");
  const ann = { data: "SECRET data", tags: ["SECRET tag", "shared"], headers: { h: "SECRET header" } };
  for (const n of range(10)) {
    await Promise.all([
      orders.append([ann, { data: n, tags: ["shared"] }, { data: "SECRET by key", key: "SECRET key" }]),
      book.append({ data: "SECRET data", tags: ["SECRET in a book"] }),
      doomed.append({ data: "SECRET data" }),
    ]);
  }
  const { last } = await orders.append(ann);
  await orders.trim({ through: last - 20, tag: "SECRET tag" });
  await orders.setAux(last, "view", "SECRET view");
  const refused = { unless: [{ tag: "SECRET tag", after: 0 }], idempotencyKey: "key" };
  await expect(orders.append(ann, refused)).rejects.toMatchObject({ code: "condition_failed" });
  await orders.append({ data: 10, tags: ["shared"] }, { unless: [{ tag: "SECRET tag", after: last }] });
  // So that the index on disk, and checkpoints, have it all too.
  await client.reclaim();
  await orders.append(ann);
  await backedUp(client);
  for (const place of [folder, join(server.data, "index"), join(server.data, "log")])
    expect(filesWith(place, "SECRET tag")).not.toEqual([]);
  expect(filesWith(server.data, "SECRET data")).toContain(join(server.data, "log", "0", "journal"));

  // An endless run of erases in one tenant must not put off the erasure for the others.
  let isNoisy = true;
  const noise = (async () => {
    while (isNoisy) await noisy.append({ data: PAD, key: "k" }).then(() => noisy.erase({ key: "k" }));
  })();
  await expect(ask(server, "erase", "--tenant", "acme", "--tag", "a", "--tag", "shared")).rejects.toThrow("only once");
  expect(await ask(server, "erase", "--tenant", "acme", "--tag", "SECRET tag")).toEqual({ erased: 12 });
  await orders.erase({ key: "SECRET key" });
  await book.delete();
  await client.tenant("doomed").delete();
  const deletedAtMs = Date.now();
  await server.kill();
  await server.restart();
  await until("the erasure", async () => {
    const { logs, backup } = await client.status();
    return [logs[0].erasedUntil, backup?.erasedUntil].every((time) => Date.parse(time) > deletedAtMs);
  });
  expect([...filesWith(server.data, "SECRET"), ...filesWith(folder, "SECRET")]).toEqual([]);
  isNoisy = false;
  await noise;
  expect(server.output()).not.toContain("SECRET");
  const headers = { authorization: `Bearer ${server.token}` };
  const metrics = await (await fetch(`${server.url}/metrics`, { headers })).text();
  const [, seconds] = /^weftlog_erasure_complete_until_seconds\{.*of="deleted"\} (.*)$/m.exec(metrics)!;
  expect(1000 * Number(seconds)).toBeGreaterThan(deletedAtMs);
  expect((await collect(client.tenant("acme").audit())).slice(0, 3)).toMatchObject([
    { action: "book.delete", target: "$erased" },
    { action: "book.erase", target: "orders", details: { by: "key" } },
    { action: "tenant.erase", target: "acme", details: { by: "tag" } },
  ]);
  await server.stop();
  expect(await dataOf((await restored(folder)).tenant("acme").read({ tag: "shared" }))).toEqual(range(11));
});

test("the name of a book whose deletion is repeated after its erasure is erased again", async () => {
  const { client, data } = await embed({ eraseWithinMs: 200 });
  const book = await makeBook(client, "acme", "SECRET");
  await book.delete();
  await erasedByNow(client);
  await expect(book.delete()).rejects.toMatchObject({ code: "not_found" });
  await erasedByNow(client);
  expect(filesWith(data, "SECRET")).toEqual([]);
});

test("an erasure rewrites only the files that it concerns, and what was only trimmed waits", async () => {
  const { client, data } = await embed({ fileBytes: 256 * 1024, eraseWithinMs: 200 });
  const [book, other] = [await makeBook(client, "acme", "book"), await makeBook(client, "other", "book")];
  const trimmed = await makeBook(client, "other", "trimmed");
  for (const n of range(60)) {
    await other.append(range(20).map(() => ({ data: PAD })));
    if (n === 20) await trimmed.append({ data: "only trimmed" });
    if (n % 10 === 5) await book.append({ data: n === 35 ? "SECRET" : n, key: `k${n}` });
  }
  await trimmed.trim({ through: Number.MAX_SAFE_INTEGER });
  // The first and the last file have the tenant's commands, which may name a tag.
  const [before, holding] = [logFiles(data).slice(1, -1), filesWith(join(data, "log"), "SECRET")];
  await book.erase({ key: "k35" });
  await erasedByNow(client);
  expect(before.length).toBeGreaterThan(3);
  expect(before.filter((path) => !statSync(path, { throwIfNoEntry: false }))).toEqual(
    holding.filter((path) => path.endsWith(".mdb")),
  );
  expect([filesWith(data, "SECRET").length, filesWith(data, "only trimmed").length]).toEqual([0, 1]);
  const { erasedUntil, trimsErasedUntil } = (await client.status()).logs[0];
  expect(trimsErasedUntil < erasedUntil).toBe(true);
});
