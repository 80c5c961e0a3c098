/*
 * The index's keys. In memory a key is a "byte text": a string with one character a byte, so that `<` compares as LMDB
 * does. Numbers are big-endian.
 *
 *   m                             the manifest
 *   d name                        the directory (first log only): a tenant's id and log
 *   L log:4 tenant:4 name         the directory: a tenant whose older tokens name this other log and id
 *   t tenant:4                    a tenant
 *   k tenant:4 id                 a token; for tenant 0, a service token or a named admin token
 *   K ancestor 0 tenant:4 id      a token, under the id of each token that it descends from
 *   A time:7 number:7             an audit event. Both count down from 2^53 - 1, so the newest is first
 *   T name 0 time:7 number:7      the same, by its tenant's name
 *   b tenant:4 name               a book
 *   B tenant:4 hash:16            the floor that a deleted book leaves, by the SHA-256 of its name
 *   i tenant:4 book:4             a book's name by its id
 *   f stream                      a trimmed tag's floor
 *   z tenant:4 page:7             the erased seqs in one page of seqs, until a purge removes their postings
 *   w tenant:4 id:16              a producer
 *   u tenant:4                    what a tenant uses
 *   x tenant:4 book:4 seq:7       trimmed records, by their last seq, that `storedBytes` still includes
 *   o tenant:4 seq:7              an imported frame, by its last old seq
 *   v tenant:4 seq:7              the same, by its first slot
 *   E seq:7                       the tenant whose import ended at this seq
 *   M tenant:4                    a tenant that is moving to another log
 *   D tenant:4 number:7           a row of such a tenant that has changed since the move began
 *   l tenant:4 seq:7              a trim, by its own seq, whose postings were purged
 *   n tenant:4 length:1 tag book:4  what purges took from a watched tag in a book; for book 0, in any book
 *   c tenant:4 book:4             a book whose deadline may be out of date; for book 0, all the tenant's books
 *   a tenant:4 book:4             a book's deadline: when retention next has something to trim
 *   e time:7 tenant:4 book:4      the same, by time
 *   h tenant:4 book:4             when the janitor next checks whether the expiry that this book holds has passed
 *   j time:7 tenant:4 book:4      the same, by time
 *   y time:7 tenant:4 id          a token, by its expiry
 *   g tenant:4                    a tenant that may have dead rows, for the next purge
 *   q segment:7 number:7          a block of batches, by its last one
 *   p seq:7                       a block of places, by its last seq
 *   r run:4 stream seq:7          a block of postings, by its last one
 *
 * A stream is tenant:4 book:4 length:1 tag. Book 0 stands for the whole tenant, and an empty tag for no tag.
 */
import { hash } from "node:crypto";
import { type ByteWriter, charactersOf } from "../../../wire/bytes.ts";

const SHORT = 12;
const TAG_AT = 9;

/** Sorts after every name, since no UTF-8 has this byte. */
export const LAST_BYTE: string = "\xff";

export function byteText(bytes: Uint8Array, start: number = 0, end: number = bytes.length): string {
  if (end - start <= SHORT) return charactersOf(bytes, start, end);
  if (bytes instanceof Buffer) return bytes.toString("latin1", start, end);
  return Buffer.from(bytes.buffer, bytes.byteOffset + start, end - start).toString("latin1");
}

export function bytesOfKey(key: string): Buffer {
  return Buffer.from(key, "latin1");
}

export function keyOfName(name: string): string {
  return /[^ -~]/.test(name) ? Buffer.from(name).toString("latin1") : name;
}

/** A name that more of the key follows. No name has a control character, so a zero byte marks its end. */
export function prefixOfName(name: string): string {
  return `${keyOfName(name)}\0`;
}

/** Stands for the name of a deleted book, which must not stay on disk. */
export function hashOfName(name: string): string {
  return hash("sha256", name, "buffer").toString("latin1", 0, 16);
}

export function nameOfKey(key: string): string {
  return bytesOfKey(key).toString();
}

export const MAX_ID: number = 2 ** 32 - 1;

export function keyOfId(id: number): string {
  return String.fromCharCode(id >>> 24, (id >>> 16) & 0xff, (id >>> 8) & 0xff, id & 0xff);
}

export function idOfKey(key: string, at: number): number {
  const high = (key.charCodeAt(at) << 8) | key.charCodeAt(at + 1);
  return high * 0x10000 + ((key.charCodeAt(at + 2) << 8) | key.charCodeAt(at + 3));
}

export function keyOfSeq(seq: number): string {
  return keyOfId(Math.floor(seq / 2 ** 32)).slice(1) + keyOfId(seq % 2 ** 32);
}

export function seqOfKey(key: string, at: number): number {
  return bytesOfKey(key).readUIntBE(at, 3) * 2 ** 32 + idOfKey(key, at + 3);
}

/** Reused, since every frame needs a key. */
const codes: number[] = [];

/** It is made in one piece. A `Map` would first have to copy a string that was joined from two. */
export function producerKey(tenant: number, bytes: Uint8Array, start: number = 0, end: number = bytes.length): string {
  if (codes.length !== 4 + end - start) codes.length = 4 + end - start;
  for (let at = 0; at < 4; at++) codes[at] = (tenant >>> (24 - 8 * at)) & 0xff;
  for (let at = start; at < end; at++) codes[4 + at - start] = bytes[at]!;
  return String.fromCharCode.apply(null, codes);
}

export const WHOLE_TENANT: number = 0;

/** Whoever waits for tags also watches this, which tells the fold to report each tag that it posts. */
export const SOME_TAG: string = "";

/** `tag` is a byte text. */
export function streamKey(tenant: number, book: number, tag: string = ""): string {
  return keyOfId(tenant) + keyOfId(book) + String.fromCharCode(tag.length) + tag;
}

/** Writes the bytes of `streamKey`. */
export function writeStream(out: ByteWriter, tenant: number, book: number, tag: string): void {
  out.reserve(TAG_AT + tag.length);
  const { bytes, length: start } = out;
  for (let at = 0; at < 4; at++) {
    bytes[start + at] = tenant >>> (24 - 8 * at);
    bytes[start + 4 + at] = book >>> (24 - 8 * at);
  }
  bytes[start + TAG_AT - 1] = tag.length;
  for (let at = 0; at < tag.length; at++) bytes[start + TAG_AT + at] = tag.charCodeAt(at);
  out.length += TAG_AT + tag.length;
}

export function tagOfStream(stream: string): string {
  return stream.slice(TAG_AT);
}

/** `tag` is a byte text. With no book, this is the prefix of all the tag's keys. */
export function tagLossKey(tenant: number, tag: string, book?: number): string {
  return keyOfId(tenant) + String.fromCharCode(tag.length) + tag + (book === undefined ? "" : keyOfId(book));
}

export function tagOfTagLoss(key: string): string {
  return key.slice(5, -4);
}

export function bookOfTagLoss(key: string): number {
  return idOfKey(key, key.length - 4);
}

/** Whether the stream spans a tenant's books. Its postings then also say which book each record is in. */
export function isTenantStream(stream: string): boolean {
  return idOfKey(stream, 4) === WHOLE_TENANT;
}
