/*
 * A block of postings: chunks in the order of (stream, seq), which fill one LMDB page together.
 *
 *   chunk:    blob stream, varint first seq, varint last seq - first seq, blob of postings
 *   posting:  varint distance from the one before (the first has none), varint 2 * size + (1 for a key),
 *             [u32 hash of the key], [varint book, in a tenant's streams]
 *
 * Two chunks of a stream join with one distance between them, so merging never decodes a posting.
 */
import { ByteReader, ByteWriter } from "../../../wire/bytes.ts";
import { byteText, isTenantStream, keyOfId, keyOfSeq } from "../store/keys.ts";
import type { Write } from "../store/store.ts";
import { NO_KEY, type Posting, type Visitor } from "./posting.ts";

const BLOCK_BYTES = 4040;
/** Small enough that little of a block is left empty, and that a search decodes little that it does not need. */
export const CHUNK_BYTES: number = 480;

export interface Chunk {
  stream: string;
  first: number;
  last: number;
  postings: Uint8Array;
}

export function runPrefix(run: number): string {
  return `r${keyOfId(run)}`;
}

export function blockKey(run: number, stream: string, seq: number): string {
  return runPrefix(run) + stream + keyOfSeq(seq);
}

export function writePosting(out: ByteWriter, size: number, keyHash: number, book: number | undefined): void {
  out.varint(2 * size + (keyHash === NO_KEY ? 0 : 1));
  if (keyHash !== NO_KEY) out.u32(keyHash);
  if (book !== undefined) out.varint(book);
}

/** Visits those of a chunk's postings that lie between two seqs, and says whether the visitor still wants more. */
export function scanChunk({ stream, first, postings }: Chunk, after: number, before: number, visit: Visitor): boolean {
  const reader = new ByteReader(postings);
  const hasBook = isTenantStream(stream);
  for (let seq = first; seq < before; seq += reader.varint()) {
    const sizeAndKey = reader.varint();
    const keyHash = sizeAndKey & 1 ? reader.u32() : NO_KEY;
    const book = hasBook ? reader.varint() : 0;
    if (seq > after && !visit(seq, sizeAndKey >>> 1, keyHash, book)) return false;
    if (reader.done) break;
  }
  return true;
}

export function decodePostings(chunk: Chunk): Posting[] {
  const decoded: Posting[] = [];
  scanChunk(chunk, -1, Infinity, (seq, size, keyHash, book) => decoded.push({ seq, size, keyHash, book }) > 0);
  return decoded;
}

/** All of a block's chunks, or only those of one stream. */
export function decodeChunks(block: Uint8Array, only?: string): Chunk[] {
  const reader = new ByteReader(block);
  const chunks: Chunk[] = [];
  while (!reader.done) {
    const start = reader.skip(reader.varint());
    const end = reader.at;
    const first = reader.varint();
    const last = first + reader.varint();
    const postingsStart = reader.skip(reader.varint());
    if (only !== undefined && !spells(block, start, end, only)) continue;
    const postings = block.subarray(postingsStart, reader.at);
    chunks.push({ stream: only ?? byteText(block, start, end), first, last, postings });
  }
  return chunks;
}

function spells(bytes: Uint8Array, start: number, end: number, text: string): boolean {
  if (end - start !== text.length) return false;
  // Neighbours share their start, so a difference shows sooner from the end.
  for (let at = text.length - 1; at >= 0; at--) if (bytes[start + at] !== text.charCodeAt(at)) return false;
  return true;
}

/** Packs chunks, given in order, into the blocks of one run. */
export class BlockWriter {
  /** Finished blocks. The caller takes them as they gather. */
  readonly writes: Write[] = [];
  private readonly run: number;
  private readonly block: ByteWriter = new ByteWriter(2 * BLOCK_BYTES);
  private blockEnd: { stream: string; last: number } = { stream: "", last: 0 };
  /** The chunk in hand, which the next may still join. */
  private readonly postings: ByteWriter = new ByteWriter(2 * CHUNK_BYTES);
  private stream: string = "";
  private first: number = 0;
  private last: number = 0;

  constructor(run: number) {
    this.run = run;
  }

  add({ stream, first, last, postings }: Chunk): void {
    if (stream === this.stream && this.postings.length + postings.length <= CHUNK_BYTES) {
      this.postings.varint(first - this.last);
    } else {
      this.endChunk();
      this.stream = stream;
      this.first = first;
    }
    this.postings.raw(postings);
    this.last = last;
  }

  finish(): void {
    this.endChunk();
    this.endBlock();
  }

  private endChunk(): void {
    const { block, postings, stream, first, last } = this;
    if (postings.length === 0) return;
    if (block.length + stream.length + postings.length + 20 > BLOCK_BYTES) this.endBlock();
    block.varint(stream.length);
    for (let at = 0; at < stream.length; at++) block.u8(stream.charCodeAt(at));
    block.varint(first);
    block.varint(last - first);
    block.blob(postings.bytes, 0, postings.length);
    postings.length = 0;
    this.blockEnd = { stream, last };
  }

  private endBlock(): void {
    if (this.block.length === 0) return;
    this.writes.push([blockKey(this.run, this.blockEnd.stream, this.blockEnd.last), this.block.take()]);
  }
}
