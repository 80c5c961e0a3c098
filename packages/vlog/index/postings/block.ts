/*
 * A run is stored as blocks of about one LMDB page. A block holds chunks, sorted by stream and then by seq. A chunk
 * holds consecutive postings of one stream.
 *
 *   chunk:    blob stream, varint first seq, varint last seq - first seq, blob of postings
 *   posting:  varint distance from the one before (the first has none), varint 2 * size + (1 for a key),
 *             [u32 hash of the key], [varint book, in a tenant's streams]
 *
 * Two chunks of a stream join with one distance between them, so merging never decodes a posting.
 */
import { invariant } from "../../../primitives/invariant.ts";
import { ByteReader, ByteWriter } from "../../../wire/bytes.ts";
import { byteText, isTenantStream, keyOfId, keyOfSeq } from "../store/keys.ts";
import type { RowWrite } from "../store/store.ts";
import { NO_KEY, type Posting, type PostingVisitor } from "./posting.ts";

const BLOCK_BYTES = 4040;
/** Small enough that blocks are nearly full, and that a search decodes few postings that it does not need. */
export const CHUNK_BYTES: number = 480;

export interface PostingChunk {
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

/** Visits a chunk's postings between two seqs, both exclusive. Returns false if the visitor stopped the scan. */
export function scanChunk(chunk: PostingChunk, after: number, before: number, visit: PostingVisitor): boolean {
  const reader = new ByteReader(chunk.postings);
  const hasBook = isTenantStream(chunk.stream);
  for (let seq = chunk.first; seq < before; seq += reader.varint()) {
    const sizeAndKey = reader.varint();
    const keyHash = sizeAndKey & 1 ? reader.u32() : NO_KEY;
    const book = hasBook ? reader.varint() : 0;
    if (seq > after && !visit(seq, sizeAndKey >>> 1, keyHash, book)) return false;
    if (reader.done) break;
  }
  return true;
}

export function decodePostings(chunk: PostingChunk): Posting[] {
  const decoded: Posting[] = [];
  scanChunk(chunk, -1, Infinity, (seq, size, keyHash, book) => decoded.push({ seq, size, keyHash, book }) > 0);
  return decoded;
}

/** All of a block's chunks, or only those of one stream. */
export function decodeChunks(block: Uint8Array, only?: string): PostingChunk[] {
  const reader = new ByteReader(block);
  const chunks: PostingChunk[] = [];
  while (!reader.done) {
    const start = reader.skip(reader.varint());
    const end = reader.at;
    const first = reader.varint();
    const last = first + reader.varint();
    const postingsStart = reader.skip(reader.varint());
    if (only !== undefined && !equalsText(block, start, end, only)) continue;
    const postings = block.subarray(postingsStart, reader.at);
    chunks.push({ stream: only ?? byteText(block, start, end), first, last, postings });
  }
  return chunks;
}

function equalsText(bytes: Uint8Array, start: number, end: number, text: string): boolean {
  if (end - start !== text.length) return false;
  // Neighbouring streams share a prefix, so comparing from the end finds a difference sooner.
  for (let at = text.length - 1; at >= 0; at--) if (bytes[start + at] !== text.charCodeAt(at)) return false;
  return true;
}

/** Packs chunks, given in order, into the blocks of one run. */
export class BlockWriter {
  /** The finished blocks. The caller removes them as it stores them. */
  readonly writes: RowWrite[] = [];
  private readonly run: number;
  private readonly block: ByteWriter = new ByteWriter(2 * BLOCK_BYTES);
  private blockEnd: { stream: string; last: number } = { stream: "", last: 0 };
  /** The postings of the open chunk, to which the next chunk may still be joined. */
  private readonly postings: ByteWriter = new ByteWriter(2 * CHUNK_BYTES);
  private stream: string = "";
  private first: number = 0;
  private last: number = 0;

  constructor(run: number) {
    this.run = run;
  }

  add({ stream, first, last, postings }: PostingChunk): void {
    invariant(stream === this.stream ? first > this.last : stream > this.stream, "a run is sorted by stream and seq");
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
