import fc from "fast-check";
import { expect, test } from "vitest";
import { streamKey } from "../store/keys.ts";
import { decodePostings } from "./block.ts";
import { Memtable } from "./memtable.ts";
import { NO_KEY } from "./posting.ts";

const TENANT = 1;
const BOOKS = [1, 2, 3];

function scanned(memtable, book) {
  const seqs = [];
  const range = { stream: streamKey(TENANT, book), after: 0, before: Infinity, backward: false };
  memtable.scan(range, (seq) => seqs.push(seq) > 0);
  return seqs;
}

test("each book has its own rows, however appends and reads take turns, also on used pages", () => {
  const count = fc.constantFrom(1, 1, 2, 3, 700);
  const steps = fc.array(fc.record({ book: fc.constantFrom(...BOOKS), count, isRead: fc.boolean() }), {
    maxLength: 30,
  });
  const spare = [];
  const property = fc.property(steps, (appends) => {
    const memtable = new Memtable(spare);
    const expected = new Map(BOOKS.map((book) => [book, []]));
    let seq = 0;
    for (const { book, count: records, isRead } of appends) {
      for (let left = records; left > 0; left--) {
        memtable.add(++seq, 10, NO_KEY, book);
        expected.get(book).push(seq);
      }
      memtable.postToBook(TENANT, book, records);
      if (isRead) expect(scanned(memtable, book)).toEqual(expected.get(book));
    }
    const written = [];
    for (const chunk of memtable.chunks()) written.push(...decodePostings(chunk).map((posting) => posting.seq));
    expect(written).toEqual([...expected.values()].flat());
    memtable.retire();
  });
  fc.assert(property, { seed: 1 });
});

test.each([1, 7919])("very many streams come out in order (%i)", (step) => {
  const memtable = new Memtable([]);
  const streams = Array.from({ length: 75_000 }, (_, n) => {
    // The first 50,000 are tags of one book, and each of the others has a book of its own.
    const [book, tag] = [n < 50_000 ? 1 : 2 + ((n * step) % 25_000), `${(n * step) % 50_000}`];
    memtable.add(n + 1, 1, NO_KEY, book);
    memtable.post(streamKey(TENANT, book), tag);
    return streamKey(TENANT, book, tag);
  });
  expect(Array.from(memtable.chunks(), ({ stream }) => stream).join()).toBe(streams.toSorted().join());
});
