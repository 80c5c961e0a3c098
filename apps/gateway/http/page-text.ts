/** Writes pages as JSON and as server-sent events. `data` is copied from the page's bytes, so every digit survives. */
import { ByteWriter, NO_BYTES, utf8 } from "../../../packages/wire/bytes.ts";
import { AUX_BINARY, auxOf, type Page, PageReader } from "../../../packages/wire/page.ts";

/** About what a record's field names, seq and time add to its bytes. */
const RECORD_TEXT_BYTES = 128;

const SLICE_BYTES = 64 * 1024;
const [SEQ_FIELD, DATA_FIELD, AUX_FIELD] = [utf8('{"seq":'), utf8(',"data'), utf8(',"aux')];

/** Text in slices. The last is returned and not yielded, so the first `next()` shows whether there is only one. */
export type TextSlices = Generator<Buffer, Buffer>;

export function* pageJson(page: Page): TextSlices {
  const text = new RecordText(page);
  text.out.rawText('{"records":[');
  for (let index = 0; text.reader.next(); index++) {
    if (text.isFull) yield text.take();
    if (index > 0) text.out.rawText(",");
    text.write();
  }
  const { latest, cursor } = page;
  text.out.rawText(latest ? `],"seqs":[${latest.seqs.join()}],"floor":${latest.floor}` : `],"cursor":${cursor}`);
  text.out.rawText(`,"position":${page.position},"more":${page.more}}`);
  return bufferOf(text.out.view());
}

/** An event for each record, then a bare id if the cursor lies past the last record. No slice splits an event. */
export function* pageEvents(page: Page): TextSlices {
  const text = new RecordText(page);
  const { out, reader } = text;
  while (reader.next()) {
    if (text.isFull) yield text.take();
    out.rawText(`id: ${reader.seq}\ndata: `);
    const start = out.length;
    text.write();
    joinLines(out.bytes, start, out.length);
    out.rawText("\n\n");
  }
  if (page.count === 0 || page.cursor > reader.seq) out.rawText(`id: ${page.cursor}\n\n`);
  return bufferOf(out.view());
}

/** A line break would end an event's `data`. Valid JSON has one only between tokens, where a space does as well. */
function joinLines(bytes: Uint8Array, start: number, end: number): void {
  for (let at = start; at < end; at++) if (bytes[at] === 0x0a || bytes[at] === 0x0d) bytes[at] = 0x20;
}

function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

class RecordText {
  readonly reader: PageReader;
  readonly out: ByteWriter;
  private readonly aux: Map<number, Uint8Array> | undefined;
  /** Consecutive records mostly have the same time and book, so the text of those fields is cached. */
  private shared: { time: number; book: string; text: Uint8Array } = { time: -1, book: "", text: NO_BYTES };

  constructor(page: Page) {
    this.reader = new PageReader(page);
    this.aux = auxOf(page);
    this.out = new ByteWriter(Math.min(page.records.length + (page.count + 2) * RECORD_TEXT_BYTES, 2 * SLICE_BYTES));
  }

  get isFull(): boolean {
    return this.out.length >= SLICE_BYTES;
  }

  take(): Buffer {
    return bufferOf(this.out.take());
  }

  write(): void {
    const { out } = this;
    const { seq, tenant, imported, record } = this.reader;
    const key = record.key();
    const headers = record.headers();
    out.raw(SEQ_FIELD);
    out.rawText(String(seq));
    if (tenant !== undefined) out.rawText(`,"tenant":${JSON.stringify(tenant)}`);
    if (imported) out.rawText(`,"imported":{"seq":${imported.seq},"time":"${new Date(imported.time).toISOString()}"}`);
    out.raw(this.sharedFields());
    out.rawText(record.tagCount === 0 ? "[]" : JSON.stringify(record.tags()));
    if (key !== undefined) out.rawText(`,"key":${JSON.stringify(key)}`);
    if (headers !== undefined) out.rawText(`,"headers":${JSON.stringify(headers)}`);
    this.writeValue(DATA_FIELD, record.binary, record.bytes, record.dataStart, record.end);
    const aux = this.aux?.get(seq);
    if (aux !== undefined) this.writeValue(AUX_FIELD, aux[0] === AUX_BINARY, aux, 1, aux.length);
    out.rawText("}");
  }

  /** `field` is the name with no closing quote, since binary data adds `Base64` to it. */
  private writeValue(field: Uint8Array, binary: boolean, bytes: Uint8Array, start: number, end: number): void {
    const { out } = this;
    out.raw(field);
    if (binary) return out.rawText(`Base64":"${bufferOf(bytes).toString("base64", start, end)}"`);
    out.rawText('":');
    out.raw(bytes, start, end);
  }

  /** The text that stands between a record's seq and its list of tags: its time and its book. */
  private sharedFields(): Uint8Array {
    const { time, book } = this.reader;
    if (time !== this.shared.time || book !== this.shared.book) {
      const text = `,"time":"${new Date(time).toISOString()}","book":${JSON.stringify(book)},"tags":`;
      this.shared = { time, book, text: utf8(text) };
    }
    return this.shared.text;
  }
}
