const MAX_BYTES = 32 * 1024 * 1024;
const END_OVERHEAD_BYTES = 160;
const BOOK_OVERHEAD_BYTES = 320;
/** A larger record costs more to copy than to find. */
export const MAX_RECORD_BYTES: number = 1024;

/** A tag's last record, or with seq 0 the lack of one. It may lie under a floor, which every reader minds. */
export interface End {
  seq: number;
  size: number;
  /** Once it has been read: its blob as a byte text, and its time. */
  blob: string | undefined;
  time: number;
  isUsed: boolean;
}

/**
 * The last record of the tags that readers ask for, kept level by the fold. So a store's hot keys cost the same however old
 * its log is. It is bounded in bytes: a hand goes round, and drops what nobody has asked for since it last passed.
 */
export class LastRecordCache {
  /** By the book's stream, then by tag. */
  private readonly books: Map<string, Map<string, End>> = new Map();
  private readonly hand: Iterator<void> = this.goRound();
  private readonly maxBytes: number;
  private bytes: number = 0;

  constructor(maxBytes: number = MAX_BYTES) {
    this.maxBytes = maxBytes;
  }

  get(book: string, tag: string): End | undefined {
    const end = this.books.get(book)?.get(tag);
    if (end !== undefined) end.isUsed = true;
    return end;
  }

  add(book: string, tag: string, { seq, size }: Pick<End, "seq" | "size">): End {
    this.makeRoom();
    const end: End = { seq, size, blob: undefined, time: 0, isUsed: true };
    const tags = this.books.get(book) ?? new Map<string, End>();
    this.bytes += END_OVERHEAD_BYTES + tag.length + (tags.size === 0 ? BOOK_OVERHEAD_BYTES : 0);
    this.books.set(book, tags.set(tag, end));
    return end;
  }

  /** To be told of every record that gets a tag. */
  posted(book: string, tag: string, seq: number, size: number): void {
    const end = this.books.get(book)?.get(tag);
    if (end === undefined) return;
    this.bytes -= end.blob?.length ?? 0;
    end.seq = seq;
    end.size = size;
    end.blob = undefined;
  }

  /** Keeps a record that was read, if it is still its tag's last. */
  fill(book: string, tag: string, { seq, time }: { seq: number; time: number }, blob: Uint8Array): void {
    const end = this.books.get(book)?.get(tag);
    if (end?.seq !== seq || end.blob !== undefined || blob.length > MAX_RECORD_BYTES) return;
    end.blob = Buffer.from(blob.buffer, blob.byteOffset, blob.length).toString("latin1");
    end.time = time;
    this.bytes += blob.length;
    this.makeRoom();
  }

  private makeRoom(): void {
    while (this.bytes > this.maxBytes) this.hand.next();
  }

  /** Stops after each end that it drops. */
  private *goRound(): Generator<void> {
    for (;;) {
      for (const [book, tags] of this.books) {
        for (const [tag, end] of tags) {
          if (end.isUsed) end.isUsed = false;
          else yield this.drop(book, tags, tag);
        }
      }
    }
  }

  private drop(book: string, tags: Map<string, End>, tag: string): void {
    this.bytes -= END_OVERHEAD_BYTES + tag.length + (tags.get(tag)!.blob?.length ?? 0);
    tags.delete(tag);
    if (tags.size > 0) return;
    this.books.delete(book);
    this.bytes -= BOOK_OVERHEAD_BYTES;
  }
}
