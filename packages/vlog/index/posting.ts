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

/** The first `limit` postings of a stream between two seqs, which are left out. Backward, the last ones, newest first. */
export interface Search {
  stream: string;
  after: number;
  before: number;
  backward: boolean;
  limit: number;
}

/** The postings of all streams for a stretch of the log. */
export interface PostingSource {
  readonly firstSeq: number;
  readonly lastSeq: number;
  /** Adds to `found` until it has `search.limit`. */
  search(search: Search, found: Posting[]): void;
}
