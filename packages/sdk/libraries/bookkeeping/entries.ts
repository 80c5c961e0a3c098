/*
 * Keyed values, packed into parts that each fit in a record. Changes and snapshots both use it.
 *
 *   u8    format
 *   for each entry, to the end:  blob space, blob key, blob value (JSON text; empty where the key was deleted)
 */
import { ByteReader, ByteWriter, MAX_DATA_BYTES } from "../../internal.ts";
import { checkFormat } from "./books.ts";

const FORMAT = 1;
const PART_BYTES = 256 * 1024;

/** The most that an entry's space, key and value may take together. */
export const MAX_KEYED_BYTES: number = MAX_DATA_BYTES - 16;

export type KeyedEntry = [space: string, key: string, text: string | undefined];

/** Packs lazily: it reads the entries for a part only when that part is asked for. */
export function* packEntries(entries: Iterable<KeyedEntry>): Generator<Uint8Array, void> {
  const out = new ByteWriter(1024);
  out.u8(FORMAT);
  for (const [space, key, text] of entries) {
    const start = out.length;
    out.text(space);
    out.text(key);
    out.text(text ?? "");
    if (out.length <= PART_BYTES || start === 1) continue;
    yield out.bytes.slice(0, start);
    out.bytes.copyWithin(1, start, out.length);
    out.length -= start - 1;
  }
  if (out.length > 1) yield out.view();
}

export function unpackEntries(book: string, part: Uint8Array, visit: (...entry: KeyedEntry) => void): void {
  const reader = new ByteReader(part);
  checkFormat(book, reader.u8(), FORMAT);
  while (!reader.done) visit(reader.text(), reader.text(), reader.text() || undefined);
}
