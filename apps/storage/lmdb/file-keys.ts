/*
 * The keys of a log's LMDB files. They are big-endian, so that they sort as numbers:
 *
 *   u8 1, u48 series, u48 number  ->  a batch, or in series 0 a metalog entry
 *   u8 2, name                    ->  u32 CRC-32 (little-endian), then a note
 *   u8 3                          ->  present once values have been removed, whose bytes linger in free pages
 */
const VALUE = 1;
const NOTE = 2;
const VALUE_KEY_BYTES = 13;

export const FIRST_VALUE_KEY: Buffer = Buffer.of(VALUE);
export const FIRST_NOTE_KEY: Buffer = Buffer.of(NOTE);
export const REMOVED_KEY: Buffer = Buffer.of(3);
export const MAX_NUMBER: number = 2 ** 48 - 1;

export interface Key {
  series: number;
  number: number;
}

export function valueKey({ series, number }: Key): Buffer {
  const key = Buffer.allocUnsafe(VALUE_KEY_BYTES);
  key[0] = VALUE;
  key.writeUIntBE(series, 1, 6);
  key.writeUIntBE(number, 7, 6);
  return key;
}

/** `undefined` for any other key. */
export function decodeValueKey(bytes: Uint8Array): Key | undefined {
  if (bytes[0] !== VALUE || bytes.length !== VALUE_KEY_BYTES) return undefined;
  const key = Buffer.from(bytes);
  return { series: key.readUIntBE(1, 6), number: key.readUIntBE(7, 6) };
}

export function noteKey(name: string): Buffer {
  return Buffer.concat([FIRST_NOTE_KEY, Buffer.from(name)]);
}

export function decodeNoteKey(bytes: Uint8Array): string | undefined {
  return bytes[0] === NOTE ? Buffer.from(bytes).toString("utf8", 1) : undefined;
}
