import { ByteWriter } from "../../wire/bytes.ts";
import { type Chunk, CHUNK_BYTES, writePosting } from "./block.ts";
import { countWhile } from "./bisect.ts";
import { isTenantStream } from "./keys.ts";
import type { Posting, PostingSource, Stretch, Visitor } from "./posting.ts";

/** Seq, size, key hash and book. */
const COLUMNS = 4;

/** The newest postings, not yet in a run. A record is a row of numbers, and a stream is a list of rows. */
export class Memtable implements PostingSource {
  records: number = 0;
  postings: number = 0;
  firstSeq: number = Infinity;
  lastSeq: number = 0;
  private rows: Float64Array = new Float64Array(256 * COLUMNS);
  /** A lone row stands without a list, since most tags have one record. */
  private readonly streams: Map<string, number | number[]> = new Map();

  get streamCount(): number {
    return this.streams.size;
  }

  /** Adds a record, for `post` to put into its streams. Seqs must rise within a stream. */
  add(seq: number, size: number, keyHash: number, book: number): void {
    const at = COLUMNS * this.records++;
    if (at === this.rows.length) {
      const grown = new Float64Array(2 * at);
      grown.set(this.rows);
      this.rows = grown;
    }
    if (seq < this.firstSeq) this.firstSeq = seq;
    if (seq > this.lastSeq) this.lastSeq = seq;
    this.rows[at] = seq;
    this.rows[at + 1] = size;
    this.rows[at + 2] = keyHash;
    this.rows[at + 3] = book;
  }

  /** Puts the record added last into a stream. */
  post(stream: string): void {
    const row = this.records - 1;
    const rows = this.streams.get(stream);
    if (typeof rows === "object") rows.push(row);
    else this.streams.set(stream, rows === undefined ? row : [rows, row]);
    this.postings++;
  }

  scan({ stream, after, before, backward }: Stretch, visit: Visitor): boolean {
    const { rows: columns } = this;
    const rows = this.rowsOf(stream);
    const start = this.countThrough(rows, after);
    const end = this.countThrough(rows, before - 1);
    for (let step = 0; step < end - start; step++) {
      const at = COLUMNS * rows[backward ? end - 1 - step : start + step]!;
      if (!visit(columns[at]!, columns[at + 1]!, columns[at + 2]!, columns[at + 3]!)) return false;
    }
    return true;
  }

  /** The stream's last posting short of `before`. */
  last(stream: string, before: number): Posting | undefined {
    const rows = this.streams.get(stream);
    if (rows === undefined) return undefined;
    const row = typeof rows === "number" ? rows : rows[this.countThrough(rows, before - 1) - 1];
    if (row === undefined || this.seqOf(row) >= before) return undefined;
    const { rows: columns } = this;
    const at = COLUMNS * row;
    return { seq: columns[at]!, size: columns[at + 1]!, keyHash: columns[at + 2]!, book: columns[at + 3]! };
  }

  /** The streams that start with `prefix`, each with its last seq. */
  *ends(prefix: string): Generator<[stream: string, last: number]> {
    for (const [stream, rows] of this.streams) {
      if (stream.startsWith(prefix)) yield [stream, this.seqOf(typeof rows === "number" ? rows : rows.at(-1)!)];
    }
  }

  /** Everything, in order. A chunk's bytes are valid until the next is asked for. */
  *chunks(): Generator<Chunk> {
    const out = new ByteWriter(2 * CHUNK_BYTES);
    for (const stream of [...this.streams.keys()].sort()) {
      const rows = this.rowsOf(stream);
      for (let start = 0; start < rows.length;) {
        const end = this.encode(out, rows, start, isTenantStream(stream));
        yield { stream, first: this.seqOf(rows[start]!), last: this.seqOf(rows[end - 1]!), postings: out.view() };
        start = end;
      }
    }
  }

  private encode(out: ByteWriter, rows: number[], start: number, withBook: boolean): number {
    out.length = 0;
    let index = start;
    for (; index < rows.length && out.length < CHUNK_BYTES; index++) {
      const at = COLUMNS * rows[index]!;
      if (index > start) out.varint(this.rows[at]! - this.seqOf(rows[index - 1]!));
      writePosting(out, this.rows[at + 1]!, this.rows[at + 2]!, withBook ? this.rows[at + 3]! : undefined);
    }
    return index;
  }

  private seqOf(row: number): number {
    return this.rows[COLUMNS * row]!;
  }

  private rowsOf(stream: string): number[] {
    const rows = this.streams.get(stream) ?? [];
    return typeof rows === "number" ? [rows] : rows;
  }

  private countThrough(rows: number[], seq: number): number {
    return countWhile(rows.length, (index) => this.seqOf(rows[index]!) <= seq);
  }
}
