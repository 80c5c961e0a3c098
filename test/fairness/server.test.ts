/** These judge by the log's order, and never by time. */
import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";

const LARGE = new Uint8Array(200 * 1024);

async function twoTenants(args: string[] = []) {
  const { url, token } = await startServer({ args });
  const client = await connect({ url, token });
  defer(() => client.close());
  const bookOf = async (name: string) => {
    await client.tenant(name).create();
    const book = client.tenant(name).book<Uint8Array>("b");
    await book.create();
    await book.append({ data: new Uint8Array(1) });
    return book;
  };
  return { url, token, noisy: await bookOf("noisy"), quiet: await bookOf("quiet") };
}

test("an append passes another tenant's backlog on the same connection, which keeps its order", async () => {
  const { noisy, quiet } = await twoTenants();
  const flood = Array.from({ length: 30 }, () => noisy.append({ data: LARGE }));
  const { first } = await quiet.append({ data: new Uint8Array(1) });
  const seqs = (await Promise.all(flood)).map((appended) => appended.first);
  expect(seqs.filter((seq) => seq < first).length).toBeLessThan(5);
  expect(seqs).toEqual(seqs.toSorted((a, b) => a - b));
});

test("a page that is read from storage in short steps is as whole as any other", async () => {
  const { url, token, noisy, quiet } = await twoTenants(["--cache-mb", "1"]);
  const records = Array.from({ length: 5000 }, (_, index) => ({
    data: new Uint8Array(400).fill(index),
    tags: [`t${index % 3}`],
  }));
  const { first } = await noisy.append(records);
  const tagged = [...records.keys()].filter((index) => index % 3 > 0).map((index) => first + index);
  for (const [query, seqs] of [
    [`after=${first - 1}`, [...records.keys()].map((index) => first + index)],
    ["tag=t1&tag=t2", tagged],
    ["tag=t1&tag=t2&direction=backward", tagged.toReversed()],
  ] as const) {
    await quiet.append({ data: new Uint8Array(1) });
    const headers = { authorization: `Bearer ${token}` };
    const reply = await fetch(`${url}/v1/tenants/noisy/books/b/records?limit=10000&${query}`, { headers });
    const page = (await reply.json()) as { records: { seq: number; dataBase64: string }[]; more: boolean };
    expect([page.more, page.records.map(({ seq }) => seq)]).toEqual([false, seqs]);
    expect(page.records.every(({ seq, dataBase64 }) => atob(dataBase64).charCodeAt(0) === (seq - first) % 256)).toBe(
      true,
    );
  }
});

test("tenants that read large pages at once, on one connection and on their own, each get their own bytes", async () => {
  const { url, token, noisy, quiet } = await twoTenants();
  const other = await connect({ url, token });
  defer(() => other.close());
  const fills = new Map([noisy, quiet].map((book, nth) => [book.tenant.name, Buffer.alloc(100_000, nth + 1)]));
  for (const book of [noisy, quiet])
    await Promise.all(Array.from({ length: 100 }, () => book.append({ data: fills.get(book.tenant.name) })));
  const countOwn = async (book) => {
    let own = 0;
    for await (const { data } of book.read()) own += Number(fills.get(book.tenant.name).equals(data));
    return own;
  };
  const books = [noisy, quiet].flatMap((book) => [book, book, other.tenant(book.tenant.name).book("b")]);
  expect(await Promise.all([...books, ...books].map(countOwn))).toEqual([...books, ...books].map(() => 100));
});
