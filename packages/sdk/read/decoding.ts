import { ByteWriter, textOf } from "../../wire/bytes.ts";
import { AUX_BINARY, auxOf, type Page, PageReader } from "../../wire/page.ts";
import type { Codec } from "../model/data.ts";
import type { LogRecord, RecordSource, TenantLogRecord } from "../model/records.ts";
import { type Schema, validateAll, withOutput } from "../model/schema.ts";

/** About how much of a page is decoded at a time. */
const RUN_BYTES = 32 * 1024;
const SLAB_BYTES = 8 * 1024;
const NO_SLAB = new ArrayBuffer(0);
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const COMMA = 0x2c;

const scratch = new ByteWriter(2 * RUN_BYTES);

/** `raw`, `binary` and `aux` are getters: defining non-enumerable own properties would dominate decoding. */
class DecodedRecord<Data> implements LogRecord<Data> {
  declare seq: number;
  declare time: string;
  declare tenant?: string;
  declare imported?: TenantLogRecord["imported"];
  declare book: string;
  declare tags: string[];
  declare key?: string;
  declare headers?: Record<string, string>;
  declare data: Data;
  readonly #bytes: Uint8Array;
  readonly #start: number;
  readonly #end: number;
  readonly #binary: boolean;
  /** Decoded into `#aux` on first use. */
  #encodedAux: Uint8Array | undefined;
  #aux: unknown;

  constructor(reader: PageReader, time: string, data: unknown, aux: Uint8Array | undefined) {
    const { seq, tenant, imported, book, record: view } = reader;
    this.#encodedAux = aux;
    this.#bytes = view.bytes;
    this.#start = view.dataStart;
    this.#end = view.end;
    this.#binary = view.binary;
    this.seq = seq;
    this.time = time;
    if (tenant !== undefined) this.tenant = tenant;
    if (imported !== undefined) this.imported = { seq: imported.seq, time: formatTime(imported.time) };
    this.book = book;
    this.tags = view.tags();
    if (view.keyStart >= 0) this.key = view.key()!;
    if (view.headersStart >= 0) this.headers = view.headers()!;
    this.data = data as Data;
  }

  get raw(): Uint8Array {
    return this.#bytes.subarray(this.#start, this.#end);
  }

  get binary(): boolean {
    return this.#binary;
  }

  get aux(): unknown {
    const bytes = this.#encodedAux;
    if (bytes !== undefined) this.#aux = bytes[0] === AUX_BINARY ? bytes.slice(1) : JSON.parse(textOf(bytes, 1));
    this.#encodedAux = undefined;
    return this.#aux;
  }
}
// Makes a record print and compare as a plain object.
Object.defineProperty(DecodedRecord.prototype, "constructor", { value: Object });

/** Decodes a page on demand, so that the records before one that a codec or schema refuses are still delivered. */
export interface Decoder<Data> {
  /** Adds the next few records to `records`, and says whether there were any. */
  more(records: LogRecord<Data>[]): boolean;
}

/** A decoder for the first `count` records of a page. With a schema it is a promise, as validation may be async. */
export function decoderOf<Data>(
  page: Page,
  { codec, schema }: RecordSource<Data>,
  count: number = page.count,
): Decoder<Data> | Promise<Decoder<Data>> {
  const decoder = new PageDecoder(page, codec, count);
  return schema === undefined ? decoder : validating(decodeAll(decoder), schema);
}

export function decodeAll<Data>(decoder: Decoder<Data>): LogRecord<Data>[] {
  const records: LogRecord<Data>[] = [];
  while (decoder.more(records));
  return records;
}

export interface Prefix<Data> {
  records: LogRecord<Data>[];
  refusal?: { error: unknown };
}

/**
 * Decodes up to the first record that a codec or schema refuses. It throws only if that is the very first record, so a
 * caller that resumes after the refused record misses nothing else.
 */
export function untilRefused<Data>(decoder: Decoder<Data>): Prefix<Data> {
  const records: LogRecord<Data>[] = [];
  try {
    while (decoder.more(records));
    return { records };
  } catch (error) {
    if (records.length === 0) throw error;
    return { records, refusal: { error } };
  }
}

async function validating<Data>(all: LogRecord<Data>[], schema: Schema<unknown, Data>): Promise<Decoder<Data>> {
  const values = all.map(({ data }) => data);
  const validations = await validateAll(schema, values);
  let next = 0;
  return {
    more(records) {
      const [record, validation] = [all[next], validations[next++]!];
      if (record === undefined) return false;
      records.push(withOutput(record, validation));
      return true;
    },
  };
}

class PageDecoder<Data> implements Decoder<Data> {
  private readonly reader: PageReader;
  private readonly codec: Codec<Data> | undefined;
  private readonly aux: Map<number, Uint8Array> | undefined;
  private left: number;
  /** A copy of the page from `slabStart` on. */
  private slab: ArrayBuffer = NO_SLAB;
  private slabStart: number = 0;

  constructor(page: Page, codec: Codec<Data> | undefined, count: number) {
    this.reader = new PageReader(page);
    this.codec = codec;
    this.aux = auxOf(page);
    this.left = count;
  }

  more(records: LogRecord<Data>[]): boolean {
    const { length } = records;
    if (this.codec === undefined) this.addRun(records);
    else if (this.advance()) records.push(this.record(this.codec.decode(this.reader.record.data())));
    return records.length > length;
  }

  /** Parses many records as one JSON array, which is far faster. The server has checked that each is one value. */
  private addRun(records: LogRecord<Data>[]): void {
    const view = this.reader.record;
    const unparsed: LogRecord<Data>[] = [];
    scratch.length = 0;
    for (let bytes = 0; bytes < RUN_BYTES && this.advance(); bytes += view.end - view.tagsStart + 1) {
      const record = this.record(view.binary ? this.copyOfData() : null);
      records.push(record);
      if (view.binary) continue;
      scratch.u8(unparsed.push(record) === 1 ? OPEN_BRACKET : COMMA);
      scratch.raw(view.bytes, view.dataStart, view.end);
    }
    if (unparsed.length === 0) return;
    scratch.u8(CLOSE_BRACKET);
    const values = JSON.parse(textOf(scratch.view())) as Data[];
    for (let at = 0; at < unparsed.length; at++) unparsed[at]!.data = values[at]!;
  }

  /** Small copies share a slab, as Node's small Buffers do: allocating for each would dominate decoding. */
  private copyOfData(): Uint8Array {
    const { bytes, dataStart, end } = this.reader.record;
    if (end - dataStart > SLAB_BYTES / 2) return bytes.slice(dataStart, end);
    if (end > this.slabStart + this.slab.byteLength) {
      this.slab = bytes.slice(dataStart, dataStart + SLAB_BYTES).buffer;
      this.slabStart = dataStart;
    }
    return new Uint8Array(this.slab, dataStart - this.slabStart, end - dataStart);
  }

  private advance(): boolean {
    return this.left-- > 0 && this.reader.next();
  }

  private record(data: unknown): LogRecord<Data> {
    return new DecodedRecord(this.reader, timeText(this.reader.time), data, this.aux?.get(this.reader.seq));
  }
}

const DAY_MS = 86_400_000;
const TWO_DIGITS = Array.from({ length: 100 }, (_, number) => String(number).padStart(2, "0"));
let day = { number: -1, text: "" };
/** The records of one commit share their time, whichever pages they are in. */
const last = { timeMs: -1, text: "" };

function timeText(timeMs: number): string {
  if (timeMs !== last.timeMs) [last.timeMs, last.text] = [timeMs, formatTime(timeMs)];
  return last.text;
}

/** The same text as `toISOString`, which would take longer than all the rest of decoding a small record. */
function formatTime(timeMs: number): string {
  const number = Math.floor(timeMs / DAY_MS);
  if (number !== day.number) day = { number, text: new Date(timeMs).toISOString().slice(0, -"00:00:00.000Z".length) };
  const ms = timeMs - number * DAY_MS;
  const part = (unitMs: number, count: number): string => TWO_DIGITS[Math.floor(ms / unitMs) % count]!;
  return `${day.text}${part(3_600_000, 24)}:${part(60_000, 60)}:${part(1000, 60)}.${part(10, 100)}${ms % 10}Z`;
}
