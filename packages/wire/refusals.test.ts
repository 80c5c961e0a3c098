import fc from "fast-check";
import { expect, test } from "vitest";
import { WeftlogError } from "./errors.ts";
import {
  abridgeRefusals,
  conditionFailed,
  noSuchBook,
  RefusalWriter,
  trimmed,
  unpackRefusals,
  withoutDetails,
} from "./refusals.ts";

const runs = { seed: 16, numRuns: 500 };
const name = fc.constantFrom("a", "é😀", '"', "n".repeat(300));
const FORBIDDEN = { code: "forbidden", message: "no" } as const;
const sample = fc.array(
  fc.record({
    gap: fc.nat(300),
    kind: fc.nat(3),
    book: name,
    tag: fc.option(name, { nil: undefined }),
    seq: fc.maxSafeNat(),
  }),
  { maxLength: 20 },
);

function write(refusals) {
  const writer = new RefusalWriter();
  let append = -1;
  const expected = refusals.map(({ gap, kind, book, tag, seq }) => {
    append += gap + 1;
    if (kind === 0) writer.add(append, FORBIDDEN);
    if (kind === 1) writer.noSuchBook(append, book);
    if (kind === 2) writer.trimmed(append, book, seq);
    if (kind === 3) writer.conditionFailed(append, book, tag, 7, seq);
    const problems = [FORBIDDEN, noSuchBook(book), trimmed(book, undefined, seq), conditionFailed(book, tag, 7, seq)];
    return { append, problem: problems[kind] };
  });
  return { packed: writer.finish(), expected };
}

test("refusals come back as they were written, and abridged ones keep their first details and every code", () => {
  const property = fc.property(sample, fc.nat(400), (refusals, bytes) => {
    const { packed, expected } = write(refusals);
    expect(unpackRefusals(packed)).toEqual(expected);
    const abridged = unpackRefusals(abridgeRefusals(packed, bytes));
    const whole = abridged.filter(({ problem }) => !problem.message.includes("too many others")).length;
    const rest = expected
      .slice(whole)
      .map(({ append, problem }) => ({ append, problem: withoutDetails(problem.code) }));
    expect(abridged).toEqual([...expected.slice(0, whole), ...rest]);
    expect(abridgeRefusals(packed, bytes).length).toBeLessThanOrEqual(bytes + 4 * expected.length);
  });
  fc.assert(property, runs);
});

test("damaged refusals are read or refused, and never crash the reader", () => {
  const property = fc.property(sample, fc.nat(), fc.nat(255), (refusals, at, byte) => {
    const { packed } = write(refusals);
    fc.pre(packed.length > 0);
    try {
      unpackRefusals(packed.with(at % packed.length, byte));
    } catch (error) {
      expect(error).toBeInstanceOf(WeftlogError);
    }
  });
  fc.assert(property, runs);
});

test("the stored bytes never change", () => {
  const { packed } = write([1, 2, 3].map((kind) => ({ gap: 1, kind, book: "a", tag: "t", seq: 5 })));
  expect(Buffer.from(packed).toString("hex")).toBe("01020401000161" + "020403020105" + "0203070301000174" + "0705");
});
