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
import { ByteReader, ByteWriter, NO_BYTES } from "../../../wire/bytes.ts";
import { byteText, isTenantStream, keyOfId, keyOfSeq } from "../store/keys.ts";
import type { RowWrite } from "../store/store.ts";
import { BloomFilter } from "./bloom-filter.ts";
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

/**
 * A chunk where it lies in some bytes. Flushes and merges pass millions of small chunks, so each source reuses one
 * view, which is valid until its next chunk.
 */
export class ChunkView {
  bytes: Uint8Array = NO_BYTES;
  streamStart: number = 0;
  streamEnd: number = 0;
  first: number = 0;
  last: number = 0;
  postingsStart: number = 0;
  postingsEnd: number = 0;

  get size(): number {
    return this.streamEnd - this.streamStart + this.postingsEnd - this.postingsStart;
  }

  /** Moves to the chunk at a block's reader. */
  read(reader: ByteReader): void {
    this.bytes = reader.bytes;
    this.streamStart = reader.skip(reader.varint());
    this.streamEnd = reader.at;
    this.first = reader.varint();
    this.last = this.first + reader.varint();
    this.postingsStart = reader.skip(reader.varint());
    this.postingsEnd = reader.at;
  }

  /** Negative if its stream sorts before the one in these bytes, and 0 if they are the same. */
  compareStream(other: Uint8Array, start: number, end: number): number {
    const { bytes, streamStart } = this;
    const length = this.streamEnd - streamStart;
    for (let at = 0, shared = Math.min(length, end - start); at < shared; at++) {
      const difference = bytes[streamStart + at]! - other[start + at]!;
      if (difference !== 0) return difference;
    }
    return length - (end - start);
  }

  toChunk(stream: string = byteText(this.bytes, this.streamStart, this.streamEnd)): PostingChunk {
    const { bytes, first, last } = this;
    return { stream, first, last, postings: bytes.subarray(this.postingsStart, this.postingsEnd) };
  }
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

/** The chunks that one stream has in a block. */
export function decodeChunks(block: Uint8Array, stream: string): PostingChunk[] {
  const [reader, view] = [new ByteReader(block), new ChunkView()];
  const chunks: PostingChunk[] = [];
  while (!reader.done) {
    view.read(reader);
    if (equalsText(block, view.streamStart, view.streamEnd, stream)) chunks.push(view.toChunk(stream));
    else if (chunks.length > 0) break;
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
  /** The filter of the run's streams. It is complete after `finish`. */
  readonly filter: BloomFilter = new BloomFilter();
  private readonly run: number;
  private readonly block: ByteWriter = new ByteWriter(2 * BLOCK_BYTES);
  /** Where the block's last chunk begins. */
  private lastChunkAt: number = 0;
  /** The open chunk, to which the next chunk may still be joined. */
  private readonly stream: ByteWriter = new ByteWriter();
  private readonly postings: ByteWriter = new ByteWriter(2 * CHUNK_BYTES);
  private first: number = 0;
  private last: number = 0;

  constructor(run: number) {
    this.run = run;
  }

  /** `kept` is what to write in place of the chunk's own postings. */
  add(chunk: ChunkView, kept?: PostingChunk): void {
    const { stream, postings } = this;
    const { first, last } = kept ?? chunk;
    const start = kept === undefined ? chunk.postingsStart : 0;
    const end = kept === undefined ? chunk.postingsEnd : kept.postings.length;
    const order = chunk.compareStream(stream.bytes, 0, stream.length);
    invariant(order === 0 ? first > this.last : order > 0, "a run is sorted by stream and seq");
    if (order === 0 && postings.length + end - start <= CHUNK_BYTES) {
      postings.varint(first - this.last);
    } else {
      this.endChunk();
      this.first = first;
    }
    if (order !== 0) {
      stream.length = 0;
      stream.raw(chunk.bytes, chunk.streamStart, chunk.streamEnd);
      this.filter.add(stream.bytes, stream.length);
    }
    postings.raw(kept?.postings ?? chunk.bytes, start, end);
    this.last = last;
  }

  finish(): void {
    this.endChunk();
    this.endBlock();
    this.filter.endPart(this.stream.bytes, this.stream.length);
  }

  private endChunk(): void {
    const { block, postings, stream, first, last } = this;
    if (postings.length === 0) return;
    if (block.length + stream.length + postings.length + 20 > BLOCK_BYTES) this.endBlock();
    this.lastChunkAt = block.length;
    block.blob(stream.bytes, 0, stream.length);
    block.varint(first);
    block.varint(last - first);
    block.blob(postings.bytes, 0, postings.length);
    postings.length = 0;
  }

  private endBlock(): void {
    if (this.block.length === 0) return;
    const view = new ChunkView();
    view.read(new ByteReader(this.block.bytes, this.lastChunkAt));
    const { stream, last } = view.toChunk();
    this.writes.push([blockKey(this.run, stream, last), this.block.take()]);
  }
}
