import { expect, test } from "vitest";
import { Random } from "../../../../testbed/random.ts";
import { ErasedStretches } from "./erased-stretches.ts";

/** One stream, which has the even seqs up to `end`. It counts the postings that scans look at. */
function streamOf(end: number) {
  const stream = { erased: new Set<number>(), looks: 0, search };
  const stretches = new ErasedStretches(({ after, before, backward }, visit) => {
    const [low, high] = [after + 2 - (after % 2), Math.min(before - 2 + (before % 2), end)];
    for (let seq = backward ? high : low; seq >= low && seq <= high; seq += backward ? -2 : 2) {
      stream.looks++;
      if (!visit(seq, 0, 0, 0)) return false;
    }
    return true;
  });
  function search(after: number, before: number, backward: boolean, limit: number) {
    const found: number[] = [];
    const isAtEnd = stretches.scan(
      { stream: "", after, before, backward },
      stream.erased,
      (seq) => found.push(seq) < limit,
    );
    return { found, isAtEnd };
  }
  return stream;
}

test("scans between random erases give just the living postings", () => {
  for (let seed = 0; seed < 30; seed++) {
    const [random, stream] = [new Random(seed), streamOf(4000)];
    for (let step = 0; step < 60; step++) {
      const from = 2 * random.integer(1, 2000);
      for (let left = random.pick([0, 1, 20, 40, 150]); left > 0; left--) stream.erased.add(from + 2 * left);
      const [after, before] = [random.integer(0, 2500), random.integer(1500, 4100)];
      const [backward, limit] = [random.chance(0.5), random.pick([1, 50, 9999])];
      const all = Array.from({ length: 2000 }, (_, at) => 2 * (backward ? 2000 - at : at + 1));
      const living = all.filter((seq) => seq > after && seq < before && !stream.erased.has(seq));
      const expected = { found: living.slice(0, limit), isAtEnd: living.length < limit };
      expect(stream.search(after, before, backward, limit), `seed ${seed}`).toEqual(expected);
    }
  }
});

test("an erased posting is stepped over once, also where erases grow a stretch by a little at a time", () => {
  const stream = streamOf(20_000);
  for (let seq = 20_000; seq > 2; seq -= 2) {
    stream.erased.add(seq);
    expect(stream.search(0, 20_001, true, 1).found[0]).toBe(seq - 2);
  }
  expect(stream.looks).toBeLessThan(4 * 10_000);
  stream.looks = 0;
  expect([stream.search(0, 20_001, false, 9).found, stream.looks]).toEqual([[2], 2]);
});
