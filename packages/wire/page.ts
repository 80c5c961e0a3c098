/*
 * The records of a page, in the order in which they are read. For each:
 *
 *   varint  seq    for the first record as it is, then the distance from the one before
 *   varint  time   in milliseconds since 1970, likewise
 *   blob    the book's name; empty where it is that of the record before
 *   blob    only across tenants: the tenant's name, likewise
 *   varint  only across tenants: an imported record's original seq, and then its original time; or 0
 *   blob    the record
 *
 * No seq or distance is 0. So a 0 and a varint count, put before those fields, mark a run: that many record blobs stand
 * in place of the one. Their seqs rise by one, and they share the other fields.
 *
 * Seq and time move the same way, up in a forward page and down in a backward one, so distances need no sign.
 *
 * The auxiliary values of a page, for those of its records that have one:
 *
 *   varint  seq
 *   blob    u8 (1 for bytes, 0 for JSON), then the value
 */
import { allocate, ByteReader, ByteWriter, NO_BYTES } from "./bytes.ts";
import { takeMemory } from "./message-memory.ts";
import { RecordView } from "./record.ts";

export interface Page {
  /** Every match up to here has been delivered. Resume with `after`, or for a backward page `before`. */
  cursor: number;
  /** The index had applied the log this far. */
  position: number;
  /** Whether a limit cut the page short. */
  more: boolean;
  backward: boolean;
  count: number;
  records: Uint8Array;
  /** Whether it is of a read across tenants. */
  hasTenants?: boolean | undefined;
  aux?: Uint8Array | undefined;
  /** The answer to `latest`: a seq for each tag, 0 for none. With `more`, the page has only some of the records. */
  latest?: { seqs: number[]; floor: number } | undefined;
}

/** The seq and time that an imported record has in its own tenant. */
export interface Imported {
  seq: number;
  time: number;
}

export const AUX_JSON: number = 0;
export const AUX_BINARY: number = 1;

/** Each value, with the byte that says its kind, by its record's seq. */
export function auxOf({ aux }: Page): Map<number, Uint8Array> | undefined {
  if (aux === undefined) return undefined;
  const values = new Map<number, Uint8Array>();
  for (const reader = new ByteReader(aux); !reader.done;) values.set(reader.varint(), reader.blob());
  return values;
}

/** Space left before a large page's records, so that the message's head can be written there with no copy. */
const HEADROOM_BYTES = 48;
const LARGE_PAGE_BYTES = 4096;
/** The records of large pages whose headroom is still unused. */
const withHeadroom = new WeakSet<Uint8Array>();

/** Writes `head` into the records' headroom, and returns both. Returns `undefined` if there is no unused headroom. */
export function prefixed(head: Uint8Array, records: Uint8Array): Uint8Array | undefined {
  if (records.length < LARGE_PAGE_BYTES || head.length > HEADROOM_BYTES || !withHeadroom.delete(records))
    return undefined;
  const whole = new Uint8Array(records.buffer, records.byteOffset - head.length, head.length + records.length);
  whole.set(head);
  return whole;
}

export class PageWriter {
  count: number = 0;
  private readonly out: ByteWriter = new ByteWriter(0);
  private seq: number = 0;
  private time: number = 0;
  private book: string = "";
  private tenant: string = "";
  private headroomBytes: number = 0;

  reserve(bytes: number): void {
    const { out } = this;
    if (out.length > 0) return out.reserve(bytes);
    if (bytes < LARGE_PAGE_BYTES) return void (out.bytes = allocate(bytes));
    out.bytes = takeMemory(bytes + HEADROOM_BYTES);
    out.length = this.headroomBytes = HEADROOM_BYTES;
  }

  /** `start` and `end` enclose the record's blob, its length included, or the blobs of a run of `count`. */
  add(
    seq: number,
    time: number,
    book: string,
    bytes: Uint8Array,
    start: number,
    end: number,
    count: number = 1,
    tenant?: string,
    imported?: Imported,
  ): void {
    const { out } = this;
    if (count > 1) {
      out.u8(0);
      out.varint(count);
    }
    out.varint(Math.abs(seq - this.seq));
    out.varint(Math.abs(time - this.time));
    if (book === this.book) out.u8(0);
    else out.text(book);
    if (tenant !== undefined) {
      out.text(tenant === this.tenant ? "" : (this.tenant = tenant));
      out.varint(imported?.seq ?? 0);
      if (imported !== undefined) out.varint(imported.time);
    }
    out.raw(bytes, start, end);
    this.seq = seq + count - 1;
    this.time = time;
    this.book = book;
    this.count += count;
  }

  finish(): Uint8Array {
    if (this.count === 0) return NO_BYTES;
    const records = this.out.bytes.subarray(this.headroomBytes, this.out.length);
    if (this.headroomBytes > 0) withHeadroom.add(records);
    return records;
  }
}

/** Steps through a page: after each `next()` that returns true, the fields describe one record. */
export class PageReader {
  seq: number = 0;
  /** Milliseconds since 1970. */
  time: number = 0;
  book: string = "";
  /** These two are only in a page across tenants. */
  tenant: string | undefined;
  imported: Imported | undefined;
  readonly record: RecordView = new RecordView();
  private readonly reader: ByteReader;
  private readonly backward: boolean;
  private leftInRun: number = 0;

  constructor(page: Page) {
    this.reader = new ByteReader(page.records);
    this.backward = page.backward;
    this.tenant = page.hasTenants ? "" : undefined;
  }

  next(): boolean {
    const { reader } = this;
    if (reader.done) return false;
    if (this.leftInRun-- > 0) this.seq++;
    else this.readFields();
    this.record.open(reader.bytes, reader.skip(reader.varint()), reader.at);
    return true;
  }

  private readFields(): void {
    const { reader } = this;
    const sign = this.backward && this.seq > 0 ? -1 : 1;
    const distance = reader.varint();
    this.leftInRun = distance === 0 ? reader.count() - 1 : 0;
    this.seq += sign * (distance || reader.varint());
    this.time += sign * reader.varint();
    this.book = reader.text() || this.book;
    if (this.tenant === undefined) return;
    this.tenant = reader.text() || this.tenant;
    const seq = reader.varint();
    this.imported = seq === 0 ? undefined : { seq, time: reader.varint() };
  }
}
