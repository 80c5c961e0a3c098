import { expect, test } from "vitest";
import { LastRecordCache } from "./last-record-cache.ts";

test("a record is kept only while it is its tag's last", () => {
  const cache = new LastRecordCache();
  cache.add("book", "a", { seq: 5, size: 2 });
  cache.posted("book", "a", 9, 2);
  cache.fill("book", "a", { seq: 5, time: 1 }, Uint8Array.of(5, 5));
  expect(cache.get("book", "a")).toMatchObject({ seq: 9, blob: undefined });
  cache.fill("book", "a", { seq: 9, time: 2 }, Uint8Array.of(9, 255));
  expect(cache.get("book", "a")).toMatchObject({ seq: 9, time: 2, blob: "\x09\xff" });
  cache.posted("book", "a", 12, 2);
  expect(cache.get("book", "a")).toMatchObject({ seq: 12, blob: undefined });
});

test("a stream of tags that are read once stays within the bound", () => {
  const cache = new LastRecordCache(100_000);
  const cold = Array.from({ length: 5000 }, (_, index) => [`book ${index % 700}`, `tag ${index}`]);
  for (const [book, tag] of cold) {
    cache.add(book, tag, { seq: 2, size: 840 });
    cache.fill(book, tag, { seq: 2, time: 0 }, new Uint8Array(840));
  }
  const kept = cold.filter(([book, tag]) => cache.get(book, tag) !== undefined).length;
  expect(kept).toBeGreaterThan(50);
  expect(kept).toBeLessThanOrEqual(100);
});
