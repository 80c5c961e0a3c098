const MAX_BYTES = 32 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES = 160;
const BOOK_OVERHEAD_BYTES = 320;
/** A larger record is not cached, since copying it costs more than finding it. */
export const MAX_RECORD_BYTES: number = 1024;

/** A tag's last record. Seq 0 means that it has none. It may be trimmed, so a reader must check the floor. */
export interface LastRecord {
  seq: number;
  size: number;
  /** The encoded record as a byte text, and its time. Both are filled in when it is first read. */
  blob: string | undefined;
  time: number;
  isUsed: boolean;
}

/**
 * Caches the last record of each tag that readers ask for, and the fold keeps it up to date. So a store's hot key costs
 * one lookup, however old its record is. It is bounded in bytes and evicts by the CLOCK algorithm. It does not use
 * `lru-cache`, for which the fold would have to build a key string for every tag of every record.
 */
export class LastRecordCache {
  /** By the book's stream, then by tag. */
  private readonly books: Map<string, Map<string, LastRecord>> = new Map();
  private readonly hand: Iterator<void> = this.sweep();
  private readonly maxBytes: number;
  private bytes: number = 0;

  constructor(maxBytes: number = MAX_BYTES) {
    this.maxBytes = maxBytes;
  }

  get(book: string, tag: string): LastRecord | undefined {
    const record = this.books.get(book)?.get(tag);
    if (record !== undefined) record.isUsed = true;
    return record;
  }

  add(book: string, tag: string, { seq, size }: Pick<LastRecord, "seq" | "size">): LastRecord {
    this.evict();
    const record: LastRecord = { seq, size, blob: undefined, time: 0, isUsed: true };
    const tags = this.books.get(book) ?? new Map<string, LastRecord>();
    this.bytes += ENTRY_OVERHEAD_BYTES + tag.length + (tags.size === 0 ? BOOK_OVERHEAD_BYTES : 0);
    this.books.set(book, tags.set(tag, record));
    return record;
  }

  /** The fold must call this for every tag of every record. */
  posted(book: string, tag: string, seq: number, size: number): void {
    const record = this.books.get(book)?.get(tag);
    if (record === undefined) return;
    this.bytes -= record.blob?.length ?? 0;
    record.seq = seq;
    record.size = size;
    record.blob = undefined;
  }

  /** Caches a record that was read, if it is still its tag's last. */
  fill(book: string, tag: string, { seq, time }: { seq: number; time: number }, blob: Uint8Array): void {
    const record = this.books.get(book)?.get(tag);
    if (record?.seq !== seq || record.blob !== undefined || blob.length > MAX_RECORD_BYTES) return;
    record.blob = Buffer.from(blob.buffer, blob.byteOffset, blob.length).toString("latin1");
    record.time = time;
    this.bytes += blob.length;
    this.evict();
  }

  /** For a book that has lost records other than by a trim. */
  forget(book: string): void {
    const tags = this.books.get(book);
    for (const tag of tags?.keys() ?? []) this.drop(book, tags!, tag);
  }

  private evict(): void {
    while (this.bytes > this.maxBytes) this.hand.next();
  }

  /** The clock's hand. It drops what nobody has asked for since it last passed, and yields after each drop. */
  private *sweep(): Generator<void> {
    for (;;) {
      for (const [book, tags] of this.books) {
        for (const [tag, record] of tags) {
          if (record.isUsed) record.isUsed = false;
          else yield this.drop(book, tags, tag);
        }
      }
    }
  }

  private drop(book: string, tags: Map<string, LastRecord>, tag: string): void {
    this.bytes -= ENTRY_OVERHEAD_BYTES + tag.length + (tags.get(tag)!.blob?.length ?? 0);
    tags.delete(tag);
    if (tags.size > 0) return;
    this.books.delete(book);
    this.bytes -= BOOK_OVERHEAD_BYTES;
  }
}
