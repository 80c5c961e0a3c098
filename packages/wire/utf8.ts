/** Where the multi-byte character at `at` ends, or -1 if it is not well-formed UTF-8. */
export function endOfCharacter(bytes: Uint8Array, at: number, end: number): number {
  const lead = bytes[at]!;
  if (lead < 0xc2 || lead > 0xf4) return -1;
  const next = at + (lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4);
  if (next > end) return -1;
  // The narrow ranges rule out overlong forms, surrogates, and what lies past U+10FFFF.
  const lowest = lead === 0xe0 ? 0xa0 : lead === 0xf0 ? 0x90 : 0x80;
  const highest = lead === 0xed ? 0x9f : lead === 0xf4 ? 0x8f : 0xbf;
  if (bytes[at + 1]! < lowest || bytes[at + 1]! > highest) return -1;
  for (let tail = at + 2; tail < next; tail++) if ((bytes[tail]! & 0xc0) !== 0x80) return -1;
  return next;
}

export function isUtf8(bytes: Uint8Array, start: number, end: number): boolean {
  let at = start;
  while (at >= 0 && at < end) at = bytes[at]! < 0x80 ? at + 1 : endOfCharacter(bytes, at, end);
  return at >= 0;
}
