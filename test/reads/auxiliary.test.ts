import { rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { AuxStore } from "../../apps/gateway/auxiliary/store.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { collect, range } from "../client/records.ts";
import { clientOf, embed, filesUnder, filesWith, flipWhere, makeBook } from "../forgetting/disk.ts";
import { expectProblem, MIB, startGateway } from "../http/gateway.ts";

const viewsOf = async (source) => (await collect(source.read({ aux: "view" }))).map((record) => record.aux);

test("values come with the reads that name them, outlive a restart, and go when cleared", async () => {
  const { client, data } = await embed();
  const [book, other] = [await makeBook(client, "a", "book"), await makeBook(client, "b", "book")];
  const { first } = await book.append(range(3).map((number) => ({ data: number, tags: ["t"] })));
  const { last: theirs } = await other.append({ data: 0 });
  await book.setAux(first, "view", "replaced");
  await book.setAux(first, "view", { total: 1 });
  await book.setAux(first + 1, "view", Uint8Array.of(0, 255));
  await book.setAux(first + 2, "other", null);
  await other.setAux(theirs, "view", "theirs");
  await book.setAux(theirs, "view", "not its record");
  await expect(book.setAux(first, "view", "é".repeat(MIB / 2))).rejects.toMatchObject({ code: "too_large" });
  expect((await book.latest({ tags: ["t"], aux: "other" })).records[0].aux).toBeNull();
  expect((await book.readPrev({ tag: "t", aux: "view", onlyAux: true })).data).toBe(1);
  expect((await book.readNext()).aux).toBeUndefined();
  await client.close();

  const again = (await embed({ data })).client;
  const [a, b] = [again.tenant("a"), again.tenant("b")];
  expect(await viewsOf(a)).toEqual([{ total: 1 }, Uint8Array.of(0, 255), undefined]);
  await a.clearAux();
  expect([await viewsOf(a), await viewsOf(b)]).toEqual([[undefined, undefined, undefined], ["theirs"]]);
  await a.book("book").setAux(first, "view", "anew");
  expect((await viewsOf(a))[0]).toBe("anew");
  await again.clearAux();
  expect(filesUnder(join(data, "auxiliary"))).toEqual([]);
});

test("a deleted tenant's values go, and no idle tenant's are looked at", async () => {
  const { client, data } = await embed();
  for (const name of range(50).map(String)) {
    const book = await makeBook(client, name, "book");
    await book.setAux((await book.append({ data: 0 })).last, "view", `the view of ${name}.`);
  }
  const deleteTenant = async (name) => {
    const files = () => filesWith(join(data, "auxiliary"), `the view of ${name}.`);
    await until("the value's file", () => files().length === 1);
    await client.tenant(name).delete();
    await until("its removal", () => files().length === 0);
  };
  // A start looks at all of them once.
  await deleteTenant("0");
  const looks = vi.spyOn(AuxStore.prototype, "valuesOf");
  onTestFinished(() => looks.mockRestore());
  await deleteTenant("1");
  expect(looks.mock.calls.length).toBeLessThan(10);
});

test("over HTTP values keep their digits, rights are checked, and a revoked token reads no more", async () => {
  const { ask, url, admin } = await startGateway();
  const client = await clientOf({ url, token: admin });
  const book = await makeBook(client, "acme", "book");
  const { last } = await book.append({ data: 1, tags: ["t"] });
  const { id, token } = await book.tenant.tokens.create({ scopes: ["read"] });
  const B = "/v1/tenants/acme/books/book";
  const path = `${B}/records/${last}/aux/view`;
  expect((await ask("PUT", path, { body: '{"data":9007199254740993}' })).status).toBe(200);
  expect((await ask("GET", `${B}/records?aux=view`)).text).toContain('"data":1,"aux":9007199254740993}');
  await ask("PUT", path, { body: { dataBase64: "AP8=" } });
  const { body: latest } = await ask("GET", `${B}/latest?tag=none&tag=t&aux=view`);
  expect(latest).toMatchObject({ seqs: [0, last], floor: 0, records: [{ seq: last, auxBase64: "AP8=" }] });
  for (const body of [{}, { data: 1, dataBase64: "" }, { dataBase64: "?" }, { value: 1 }, '{"data":1}}'])
    expectProblem(await ask("PUT", path, { body }), "invalid");
  expectProblem(await ask("PUT", path, { token, body: { data: 1 } }), "forbidden");
  for (const all of ["/v1/aux", "/v1/tenants/acme/aux"])
    expectProblem(await ask("DELETE", all, { token }), "forbidden");

  const reader = (await clientOf({ url, token })).tenant("acme").book("book");
  expect((await reader.readPrev({ tag: "t" }))?.data).toBe(1);
  await book.tenant.tokens.delete(id);
  await expect(reader.readPrev({ tag: "t" })).rejects.toMatchObject({ code: "unauthenticated" });
});

async function openStore(folder: string, changes = {}) {
  const options = { folder, cluster: "one", bytes: MIB, hasFreeSpace: () => true, isVoid: () => false, warn: () => {} };
  const store = new AuxStore({ ...options, ...changes });
  await store.loaded;
  const get = async (tenant: number, key: string) => {
    const values = store.valuesOf(tenant);
    const value = values && (await store.get(values, key));
    return value && Buffer.from(value).toString().trim();
  };
  const set = (tenant: number, key: string) => store.set(tenant, key, Buffer.from(`value ${key}.`.padEnd(2000)), 1);
  return { store, get, set };
}

test("a tenant that floods the store loses its own oldest values, and nobody else's", async () => {
  const folder = scratchDir();
  const { store, get, set } = await openStore(folder);
  for (const key of range(100)) set(1, `${key}`);
  for (const key of range(3000)) set(2, `${key}`);
  expect(store.valuesOf(1)!.memoryBytes + store.valuesOf(2)!.memoryBytes).toBeLessThanOrEqual(MIB / 8);
  for (const key of range(100)) expect(await get(1, `${key}`)).toBe(`value ${key}.`);
  expect([await get(2, "0"), await get(2, "2800")]).toEqual([undefined, "value 2800."]);
  await store.close();
  expect(filesUnder(folder).reduce((sum, path) => sum + statSync(path).size, 0)).toBeLessThanOrEqual(MIB);
});

test.each([
  ["a flipped bit", (folder) => flipWhere(filesUnder(folder), "value b.")],
  ["a file cut short", (folder) => truncateSync(filesUnder(folder)[0]!, 3000)],
  ["a lost folder", (folder) => rmSync(folder, { recursive: true })],
  ["a file of rubbish", (folder) => writeFileSync(filesUnder(folder)[0]!, Buffer.alloc(5000, 0xff))],
])("%s loses values, in a running store and at a start, and nothing else", async (_name, damage) => {
  const folder = scratchDir();
  const writer = await openStore(folder);
  for (const key of ["a", "b"]) writer.set(1, key);
  await writer.store.close();
  const running = await openStore(folder);
  damage(folder);
  expect(await running.get(1, "b")).toBeUndefined();
  const started = await openStore(folder);
  expect(await started.get(1, "b")).toBeUndefined();
  started.set(1, "c");
  await started.store.close();
  expect(await (await openStore(folder)).get(1, "c")).toBe("value c.");
});

test("another cluster's values are removed unread, and a full disk gets its space back", async () => {
  const folder = scratchDir();
  const first = await openStore(folder);
  first.set(1, "a");
  await first.store.close();
  let hasFreeSpace = true;
  const { store, get, set } = await openStore(folder, { cluster: "two", hasFreeSpace: () => hasFreeSpace });
  expect(await get(1, "a")).toBeUndefined();
  for (const key of range(100)) set(1, `${key}`);
  expect(await get(1, "0")).toBe("value 0.");
  expect(filesWith(folder, "value a.")).toEqual([]);
  hasFreeSpace = false;
  await store.sweep();
  set(1, "late");
  await store.close();
  expect(filesUnder(folder)).toEqual([]);
});
