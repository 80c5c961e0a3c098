import { expect, test } from "vitest";
import { BookIds } from "./book-ids.ts";

function spelt(name: string) {
  const bytes = Buffer.from(`<${name}>`);
  return { bytes, start: 1, end: bytes.length - 1 };
}

test("a crowded cache may lose a book, but never gives a wrong or a forgotten id", () => {
  const ids = new BookIds(256);
  const books = Array.from({ length: 900 }, (_, nth) => ({
    tenant: 1 + (nth % 3),
    name: `é${Math.floor(nth / 3)}`.padEnd(Math.floor(nth / 3) % 70, "x"),
    id: 0,
  }));
  let hits = 0;
  for (let step = 1; step <= 5000; step++) {
    const book = books[(step * 7) % books.length]!;
    book.id = step % 11 === 0 ? 0 : step;
    if (book.id === 0) ids.forget(book.tenant, book.name);
    else ids.set(book.tenant, spelt(book.name), book.id);
    if (step % 250 !== 0) continue;
    const known = books.filter(({ tenant, name }) => ids.get(tenant, spelt(name)) !== 0);
    expect(known.map(({ tenant, name }) => ids.get(tenant, spelt(name)))).toEqual(known.map(({ id }) => id));
    hits = known.length;
  }
  expect(hits).toBeGreaterThan(200);
  expect(hits).toBeLessThanOrEqual(256);
});
