import fc from "fast-check";
import { expect, test } from "vitest";
import { FRAGMENT_HEADER_BYTES, fragmentsOf, Reassembler } from "./fragments.ts";

const RUNS = { seed: 11, numRuns: 1000 };
const SIZE = FRAGMENT_HEADER_BYTES + 10;
const cut = (text: string) => [...fragmentsOf(Buffer.from(text), SIZE)];
const feed = (reassembler: Reassembler, fragments: Uint8Array[], nowMs = 0) =>
  fragments.flatMap((fragment) => reassembler.add(fragment, nowMs)?.toString() ?? []);

test("with fragments lost, repeated and mixed, exactly the messages that have them all come out", () => {
  const texts = fc.uniqueArray(fc.string({ minLength: 1, maxLength: 45 }), { minLength: 1, maxLength: 4 });
  const property = fc.property(texts, fc.array(fc.nat(), { maxLength: 40, size: "max" }), (messages, picks) => {
    const cuts = messages.map(cut);
    const fragments = cuts.flat();
    const arriving = picks.map((pick) => fragments[pick % fragments.length]!);
    const whole = messages.filter((_, nth) => cuts[nth]!.every((fragment) => arriving.includes(fragment)));
    expect(fragments.every(({ length }) => length <= SIZE)).toBe(true);
    expect(new Set(feed(new Reassembler(1e6), arriving))).toEqual(new Set(whole));
  });
  fc.assert(property, RUNS);
});

test("no bytes make it throw, pass its bound, or spoil a later message", () => {
  const number = fc.oneof(fc.nat(4), fc.constantFrom(2 ** 31, 2 ** 32 - 1));
  const plausible = fc.tuple(fc.nat(3), number, number, fc.nat(1500)).map(([id, index, count, length]) => {
    const fragment = Buffer.alloc(FRAGMENT_HEADER_BYTES + length, id);
    fragment.writeUInt32BE(index, 12);
    fragment.writeUInt32BE(count, 16);
    return fragment;
  });
  const noise = fc.array(fc.oneof(plausible, fc.uint8Array({ maxLength: 40, size: "max" })), { size: "medium" });
  const property = fc.property(noise, (fragments) => {
    const reassembler = new Reassembler(2000);
    for (const fragment of fragments) {
      reassembler.add(fragment, 0);
      expect(reassembler.heldBytes).toBeLessThanOrEqual(2000);
    }
    expect(feed(reassembler, cut("a message in three parts"))).toEqual(["a message in three parts"]);
    reassembler.expire(1);
    expect(reassembler.heldBytes).toBe(0);
  });
  fc.assert(property, { ...RUNS, numRuns: 300 });
});

test("a message expires by its latest fragment, not its first", () => {
  const reassembler = new Reassembler(1e6);
  const [slow, abandoned] = [cut("s".repeat(30)), cut("a".repeat(20))];
  feed(reassembler, [slow[0]!, abandoned[0]!], 0);
  feed(reassembler, [slow[1]!], 10);
  reassembler.expire(5);
  expect(feed(reassembler, [slow[2]!, abandoned[1]!], 11)).toEqual(["s".repeat(30)]);
});
