/** The key hash of a record that has no key. Real hashes are never negative. */
export const NO_KEY: number = -1;

/** One record's entry in one stream. A stream is the records of a tenant or a book, or those of them with one tag. */
export interface Posting {
  seq: number;
  /** The size of the encoded record, in bytes. */
  size: number;
  keyHash: number;
  /** The id of the record's book. Only a tenant's streams are sure to have it: a book's stream names its book. */
  book: number;
}

/** The postings of a stream between two seqs, both exclusive. With `backward` they come newest first. */
export interface StreamRange {
  stream: string;
  after: number;
  before: number;
  backward: boolean;
}

/** The first `limit` postings of a range. */
export interface Search extends StreamRange {
  limit: number;
}

/** Takes a posting field by field, so that a scan allocates nothing for it. Returns whether the scan should go on. */
export type PostingVisitor = (seq: number, size: number, keyHash: number, book: number) => boolean;

/** A memtable or a run: the postings of all streams for one range of the log. */
export interface PostingSource {
  readonly firstSeq: number;
  readonly lastSeq: number;
  /** Returns false if the visitor stopped the scan. */
  scan(range: StreamRange, visit: PostingVisitor): boolean;
}
