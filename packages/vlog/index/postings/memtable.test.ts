import fc from "fast-check";
import { expect, test } from "vitest";
import { listAt } from "../../../primitives/list-at.ts";
import { idOfKey, MAX_ID, streamKey, WHOLE_TENANT } from "../store/keys.ts";
import { decodePostings } from "./block.ts";
import { Memtable } from "./memtable.ts";
import { NO_KEY, type Posting } from "./posting.ts";

function scanned(memtable: Memtable, stream: string) {
  const found: Posting[] = [];
  const range = { stream, after: 0, before: Infinity, backward: false };
  memtable.scan(range, (seq, size, keyHash, book) => found.push({ seq, size, keyHash, book }) > 0);
  return found;
}

/** A line for each posting. A book's stream does not store the book. */
function linesOf(stream: string, postings: Posting[]) {
  const isOfTenant = idOfKey(stream, 4) === WHOLE_TENANT;
  return postings.map(({ seq, size, keyHash, book }) => [stream, seq, size, keyHash, isOfTenant && book].join());
}

function flushed(memtable: Memtable) {
  const lines: string[] = [];
  for (const view of memtable.chunks()) {
    const chunk = view?.toChunk();
    if (chunk !== undefined) lines.push(...linesOf(chunk.stream, decodePostings(chunk)));
  }
  return lines;
}

test("each stream has its own postings, however appends and reads take turns, also on used pages", () => {
  const append = fc.record({
    tenant: fc.constantFrom(1, 2048, MAX_ID),
    book: fc.constantFrom(1, 2, 2 ** 31),
    tags: fc.subarray(["b", "aa", "ab", "\xff", "x".repeat(255)], { maxLength: 2 }),
    count: fc.constantFrom(1, 1, 1, 2, 3, 80),
    size: fc.constantFrom(2, 2 ** 30),
    keyHash: fc.constantFrom(NO_KEY, 0, MAX_ID),
    isRead: fc.boolean(),
  });
  const spare = { rows: [], ranges: [] };
  const property = fc.property(fc.constantFrom(0, 2 ** 32 - 9), fc.array(append, { size: "medium" }), (from, all) => {
    const memtable = new Memtable(spare);
    const expected = new Map<string, Posting[]>();
    let seq = from;
    for (const { tenant, book, tags, count, size, keyHash, isRead } of all) {
      const streams = [book, WHOLE_TENANT].flatMap((id) => ["", ...tags].map((tag) => streamKey(tenant, id, tag)));
      for (let left = count; left > 0; left--) {
        memtable.add(++seq, size, keyHash, book);
        for (const tag of tags) memtable.postTag(tenant, tag);
        for (const stream of streams) listAt(expected, stream).push({ seq, size, keyHash, book });
      }
      for (const id of [book, WHOLE_TENANT]) memtable.post(tenant, id, count);
      for (const stream of isRead ? streams : [])
        expect(JSON.stringify(scanned(memtable, stream))).toBe(JSON.stringify(expected.get(stream)));
    }
    const sorted = [...expected].sort(([a], [b]) => (a < b ? -1 : 1));
    const ends = sorted.flatMap(([stream, list]) => (idOfKey(stream, 0) === 1 ? [[stream, list.at(-1)!.seq]] : []));
    expect([...memtable.ends(1)].sort(([a], [b]) => (a < b ? -1 : 1))).toEqual(ends);
    expect(flushed(memtable).join()).toBe(sorted.flatMap(([stream, list]) => linesOf(stream, list)).join());
    memtable.retire();
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

test.each([1, 7919])("very many streams come out in order, with pauses (%i)", (step) => {
  const memtable = new Memtable({ rows: [], ranges: [] });
  const streams = new Set<string>();
  for (let n = 0; n < 25_000; n++) {
    // The first 20,000 are tags of one book, and each of the others has a book of its own.
    const [book, tag] = [n < 20_000 ? 1 : 2 + ((n * step) % 5000), `${(n * step) % 20_000}`];
    memtable.add(n + 1, 1, NO_KEY, book);
    memtable.postTag(1, tag);
    streams.add(streamKey(1, book, tag)).add(streamKey(1, WHOLE_TENANT, tag));
  }
  const given = Array.from(memtable.chunks(), (view) => view?.toChunk().stream);
  expect(given.filter((stream) => stream !== undefined).join()).toBe([...streams].sort().join());
  expect(given.filter((stream) => stream === undefined).length).toBeGreaterThan(10);
});

test("the tags of a tenant that has many keep their order", () => {
  const memtable = new Memtable({ rows: [], ranges: [] });
  const seqs = Array.from({ length: 3000 }, (_, n) => n + 1);
  for (const seq of seqs) {
    memtable.add(seq, 1, NO_KEY, 1);
    memtable.postTag(1, `${seq % 2}`);
  }
  expect(memtable.lastOfTag(1, 1, "1")).toBe(2999);
  expect(scanned(memtable, streamKey(1, 1, "0")).map(({ seq }) => seq)).toEqual(seqs.filter((seq) => seq % 2 === 0));
});

test("long tags weigh more than their count, so that they bring a flush sooner", () => {
  const memtable = new Memtable({ rows: [], ranges: [] });
  memtable.add(1, 1, NO_KEY, 1);
  memtable.postTag(1, "short");
  expect(memtable.streamWeight).toBe(1);
  memtable.postTag(1, "x".repeat(251));
  expect(memtable.streamWeight).toBe(8);
});
