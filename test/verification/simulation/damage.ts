import fc from "fast-check";

/** One of the samples with a few bytes replaced, added or removed, and sometimes its end cut off. */
export function damaged(...samples: Uint8Array[]): fc.Arbitrary<Uint8Array> {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 1, 2, 0x7f, 0x80, 0xff));
  const edit = fc.tuple(fc.nat(), fc.nat(1), fc.array(byte, { maxLength: 1 }));
  return fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { minLength: 1, maxLength: 3 }), fc.nat())
    .map(([sample, edits, cut]) => {
      const bytes = [...sample];
      for (const [at, removed, added] of edits) bytes.splice(at % (bytes.length + 1), removed, ...added);
      return Uint8Array.from(cut % 8 === 7 ? bytes.slice(0, cut % (bytes.length + 1)) : bytes);
    });
}
