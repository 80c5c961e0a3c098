import { expect, test } from "vitest";
import { Random } from "../../testbed/random.ts";
import { range } from "../client/records.ts";
import { embed, makeBook } from "../forgetting/disk.ts";

const TAGS = range(12).map((tag) => `tag é${tag}`);

test.each([1])("latest agrees with a list, across trims, index runs and a restart (seed %i)", async (seed) => {
  const random = new Random(seed);
  const pick = (count: number) => Math.floor(random.next() * count);
  const first = await embed();
  let { client } = first;
  let book = await makeBook(client, "acme", "book");
  const written: { seq: number; tags: string[] }[] = [];
  const floors = new Map<string | undefined, number>();
  for (const step of range(60)) {
    const tags = [...new Set(range(1 + pick(2)).map(() => TAGS[pick(TAGS.length - 1)]!))];
    written.push({ seq: (await book.append({ data: step, tags })).last, tags });
    const {
      seq: through,
      tags: [trimmed],
    } = written[pick(written.length)]!;
    if (step % 7 === 6) {
      const tag = step % 21 === 20 ? undefined : trimmed;
      await book.trim({ through, tag });
      floors.set(tag, Math.max(floors.get(tag) ?? 0, through));
    }
    // Each writes the index out: the first while this run remembers the ends of streams.
    if (step === 20) await client.reclaim();
    if (step === 40) {
      await client.close();
      ({ client } = await embed({ data: first.data, cacheBytes: 0 }));
      book = client.tenant("acme").book("book");
    }
    for (const before of [undefined, written[pick(written.length)]!.seq]) {
      const lastOf = (tag: string) => {
        const floor = Math.max(floors.get(undefined) ?? 0, floors.get(tag) ?? 0);
        return written.findLastIndex(
          (each) => each.tags.includes(tag) && each.seq > floor && each.seq < (before ?? Infinity),
        );
      };
      const { records, floor } = await book.latest({ tags: TAGS, before });
      expect(records.map((record) => record?.data ?? -1)).toEqual(TAGS.map(lastOf));
      const floorsMet = [undefined, ...TAGS.filter((tag) => lastOf(tag) < 0)].map((tag) => floors.get(tag) ?? 0);
      expect(floor).toBe(Math.max(...floorsMet));
    }
  }
});

test("latest gives records too large for one page, and refuses what it cannot answer", async () => {
  const { client } = await embed();
  const book = await makeBook(client, "acme", "book");
  const tags = TAGS.slice(0, 7);
  const appended = await book.append(tags.map((tag, at) => ({ data: new Uint8Array(900_000).fill(at), tags: [tag] })));
  const { records, position } = await book.latest({ tags: [...tags, tags[0]] });
  expect(records.map(({ data }) => data[899_999])).toEqual([0, 1, 2, 3, 4, 5, 6, 0]);
  expect(records[0].time).toBe(appended.time);
  expect(await book.latest({ tags: [] })).toEqual({ records: [], position, floor: 0 });
  await expect(book.latest({ tags: range(1025).map(String) })).rejects.toMatchObject({ code: "too_large" });
  await expect(book.latest({ tags: [""] })).rejects.toMatchObject({ code: "invalid" });
  const missing = client.tenant("acme").book("missing").latest({ tags });
  await expect(missing).rejects.toMatchObject({ code: "not_found", details: { book: "missing", position } });
});
