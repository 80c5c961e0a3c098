/** The key hash of a record that has no key. Real hashes are never negative. */
export const NO_KEY: number = -1;

/** One record in one stream. */
export interface Posting {
  seq: number;
  /** Of the encoded record. */
  size: number;
  /** `NO_KEY` for a record without one. */
  keyHash: number;
  /** Its book's id, in a tenant's streams. Elsewhere the stream says it. */
  book: number;
}

/** The postings of a stream between two seqs, which are left out. Backward, newest first. */
export interface Stretch {
  stream: string;
  after: number;
  before: number;
  backward: boolean;
}

/** The first `limit` postings of a stretch. */
export interface Search extends Stretch {
  limit: number;
}

/** Takes a posting field by field, so that passing one over allocates nothing. Says whether it wants more. */
export type Visitor = (seq: number, size: number, keyHash: number, book: number) => boolean;

/** The postings of all streams for a stretch of the log. */
export interface PostingSource {
  readonly firstSeq: number;
  readonly lastSeq: number;
  /** Says whether the visitor still wants more. */
  scan(stretch: Stretch, visit: Visitor): boolean;
}
