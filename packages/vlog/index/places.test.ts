import { expect, test } from "vitest";
import { Places } from "./places.ts";

test.each([1, 127, 128, 129, 300])("places are found by seq and by batch, with flushes %i apart", (apart) => {
  const rows = new Map<string, Uint8Array>();
  const store = {
    scan: (from, to, visit) =>
      [...rows.keys()].toSorted().every((key) => key < from || key >= to || visit(key, rows.get(key))),
  };
  const places = new Places(store);
  const batches = [0, 0];
  const all = Array.from({ length: 900 }, (_, at) => {
    const segment = Number(at % 5 === 0);
    const sizes = { slots: 2, headerBytes: 9, bodyBytes: at };
    return { first: 2 * at + 1, time: at, segment, number: batches[segment]++, ...sizes, tenants: [1] };
  });
  let flushing = [];
  for (const [at, place] of all.entries()) {
    places.add(place);
    if ((at + 1) % apart > 0) continue;
    // Each flush lasts until the next, so places are added during it.
    for (const [key, block] of flushing) rows.set(key, block);
    places.thaw();
    flushing = places.freeze();
  }
  expect(all.map(({ first }) => places.of(first + 1))).toEqual(all);
  expect(all.map((place) => places.ofBatch(place))).toEqual(all);
});
