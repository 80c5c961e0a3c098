/** Writes pages as JSON and as server-sent events. `data` is copied from the page's bytes, so every digit survives. */
import { ByteWriter } from "../../../packages/wire/bytes.ts";
import { type Page, PageReader } from "../../../packages/wire/page.ts";

/** About what a record's field names, seq and time add to its bytes. */
const RECORD_TEXT_BYTES = 128;

export function pageJson(page: Page): Buffer {
  const text = new RecordText(page);
  const { out } = text;
  out.rawText('{"records":[');
  for (let index = 0; text.reader.next(); index++) {
    if (index > 0) out.rawText(",");
    text.write();
  }
  out.rawText(`],"cursor":${page.cursor},"position":${page.position},"more":${page.more}}`);
  return bufferOf(out.view());
}

/** An event for each record, and an id alone where the cursor lies past the last of them. */
export function pageEvents(page: Page): Buffer {
  const text = new RecordText(page);
  const { out, reader } = text;
  while (reader.next()) {
    out.rawText(`id: ${reader.seq}\ndata: `);
    const start = out.length;
    text.write();
    joinLines(out.bytes, start, out.length);
    out.rawText("\n\n");
  }
  if (page.count === 0 || page.cursor > reader.seq) out.rawText(`id: ${page.cursor}\n\n`);
  return bufferOf(out.view());
}

/** In valid JSON a raw line break can stand only between tokens, where a space means the same. */
function joinLines(bytes: Uint8Array, start: number, end: number): void {
  for (let at = start; at < end; at++) if (bytes[at] === 0x0a || bytes[at] === 0x0d) bytes[at] = 0x20;
}

function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

class RecordText {
  readonly reader: PageReader;
  readonly out: ByteWriter;
  /** Neighbours mostly share their time and book, so the text of both is kept. */
  private shared: { time: number; book: string; text: string } = { time: -1, book: "", text: "" };

  constructor(page: Page) {
    this.reader = new PageReader(page);
    this.out = new ByteWriter(page.records.length + (page.count + 2) * RECORD_TEXT_BYTES);
  }

  write(): void {
    const { out } = this;
    const { seq, record } = this.reader;
    const key = record.key();
    const headers = record.headers();
    let head = `{"seq":${seq},${this.timeAndBook()},"tags":${JSON.stringify(record.tags())}`;
    if (key !== undefined) head += `,"key":${JSON.stringify(key)}`;
    if (headers !== undefined) head += `,"headers":${JSON.stringify(headers)}`;
    if (record.binary) return out.rawText(`${head},"dataBase64":"${bufferOf(record.data()).toString("base64")}"}`);
    out.rawText(`${head},"data":`);
    out.raw(record.bytes, record.dataStart, record.end);
    out.rawText("}");
  }

  private timeAndBook(): string {
    const { time, book } = this.reader;
    if (time !== this.shared.time || book !== this.shared.book) {
      this.shared = { time, book, text: `"time":"${new Date(time).toISOString()}","book":${JSON.stringify(book)}` };
    }
    return this.shared.text;
  }
}
