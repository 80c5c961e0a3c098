import type { BookInfo, BookSettings, BookChanges, Erased, Selector, Tail } from "../../wire/calls.ts";
import { invalid, tooLarge } from "../../wire/errors.ts";
import { MAX_AUX_BYTES } from "../../wire/limits.ts";
import type { Appended } from "../append/core/outgoing.ts";
import { ValidatedAppends } from "../append/validated-appends.ts";
import { checkFields } from "../internal/checks.ts";
import { base64Of, type Codec, encodeData } from "../model/data.ts";
import {
  type Abortable,
  type AppendOptions,
  type Consistency,
  CONSISTENCY_FIELDS,
  type LatestOptions,
  listOf,
  type Selection,
  SELECTION_FIELDS,
} from "../model/options.ts";
import type { Latest, LogRecord, NewRecord } from "../model/records.ts";
import { checkSchema, type Schema } from "../model/schema.ts";
import { readLatest } from "../read/latest.ts";
import { readFirst } from "../read/reads.ts";
import type { Session } from "../session/session.ts";
import { Readable } from "./readable.ts";
import type { Tenant } from "./tenant.ts";

const SETTINGS_FIELDS = ["retention", "placement", "metadata", "signal"];
const NEXT_FIELDS = [...SELECTION_FIELDS, "waitMs"];
const PREV_FIELDS = [...SELECTION_FIELDS, "onlyAux"];
/** A `readPrev` for one tag with only these options is answered by `latest`, which costs the server less. */
const LAST_FIELDS = ["tag", "aux", ...CONSISTENCY_FIELDS];

export interface BookOptions<Data = unknown, Input = Data> {
  /** Encodes the data as bytes, in place of JSON. */
  codec?: Codec<Data> | undefined;
  /** Checks the JSON that is appended or read, and gives its types. */
  schema?: Schema<Input, Data> | undefined;
}

export function checkBook<Data, Input>(name: string, options: BookOptions<Data, Input>): void {
  if (typeof name !== "string") throw invalid("book", "must be a string");
  checkFields("options", options, ["codec", "schema"]);
  if (options.schema !== undefined) {
    checkSchema(options.schema);
    if (options.codec !== undefined) throw invalid("schema", "is for JSON, and cannot be combined with a codec");
  }
}

/** A handle on a book. Creating the handle sends no request. It reads `Data`, and appends `Input`. */
export class Book<Data = unknown, Input = Data> extends Readable<Data> {
  readonly name: string;
  readonly tenant: Tenant;
  readonly codec: Codec<Data> | undefined;
  readonly schema: Schema<unknown, Data> | undefined;
  private readonly validated: ValidatedAppends<Data> | undefined;
  private readonly address: { tenant: string; book: string };

  constructor(session: Session, tenant: Tenant, name: string, { codec, schema }: BookOptions<Data, Input>) {
    super(session, { tenant: tenant.name, book: name, codec, schema });
    this.name = name;
    this.tenant = tenant;
    this.codec = codec;
    this.schema = schema;
    this.validated = schema && new ValidatedAppends(session, this.source, schema);
    this.address = { tenant: tenant.name, book: name };
  }

  /** Creates the book unless it exists. An existing book keeps its settings. */
  async create(options: BookSettings & Abortable = {}): Promise<BookInfo & { created: boolean }> {
    checkFields("options", options, SETTINGS_FIELDS);
    const { signal, ...settings } = options;
    return this.invalidatingPlacement(this.session.call("book.create", { ...settings, ...this.address }, signal));
  }

  async get(options: Consistency = {}): Promise<BookInfo> {
    checkFields("options", options, CONSISTENCY_FIELDS);
    return this.session.query("book.get", this.address, options);
  }

  /** A field that is given replaces the old value whole; `null` removes it. `merge` changes single limits. */
  async update(options: BookChanges & Abortable): Promise<BookInfo> {
    checkFields("options", options, [...SETTINGS_FIELDS, "merge"]);
    const { signal, ...changes } = options;
    return this.invalidatingPlacement(this.session.call("book.update", { ...changes, ...this.address }, signal));
  }

  /** With `unlessAfter`, it is refused if the book or any of its hidden books has a record after that seq. */
  async delete(options: { unlessAfter?: number | undefined } & Abortable = {}): Promise<void> {
    checkFields("options", options, ["unlessAfter", "signal"]);
    const { unlessAfter, signal } = options;
    await this.invalidatingPlacement(this.session.call("book.delete", { ...this.address, unlessAfter }, signal));
  }

  /** Appends one record or several, accepted or refused as a whole, and resolves once they are durable. */
  append(records: NewRecord<Input> | readonly NewRecord<Input>[], options?: AppendOptions): Promise<Appended> {
    return this.validated?.append(records, options) ?? this.session.appender.append(this.source, records, options);
  }

  /** The first matching record after the seq `after`. With `waitMs`, it waits up to that long for one. */
  async readNext(options: Selection & { waitMs?: number | undefined } = {}): Promise<LogRecord<Data> | undefined> {
    checkFields("options", options, NEXT_FIELDS);
    if (options.waitMs === undefined) return readFirst(this.session, this.source, options, "forward");
    const page = await this.page({ ...options, limit: 1 });
    return page.records[0] ?? (page.more ? this.readNext({ ...options, after: page.cursor }) : undefined);
  }

  /** The last matching record before the seq `before`. With `onlyAux`, the last that has the value named by `aux`. */
  async readPrev(options: Selection & { onlyAux?: boolean | undefined } = {}): Promise<LogRecord<Data> | undefined> {
    checkFields("options", options, PREV_FIELDS);
    const { tag, aux, position, linearizable, signal } = options;
    const isOfOneTag = typeof tag === "string" && Object.keys(options).every((field) => LAST_FIELDS.includes(field));
    if (!isOfOneTag) return readFirst(this.session, this.source, options, "backward");
    return (await this.latest({ tags: [tag], aux, position, linearizable, signal })).records[0];
  }

  /** The last record of each tag before the seq `before`, all read at one position of the log. */
  latest(options: LatestOptions): Promise<Latest<Data>> {
    return readLatest(this.session, this.source, options);
  }

  /** Attaches an auxiliary value, JSON or bytes, to a record. The gateway may lose it at any time. Not retried. */
  async setAux(seq: number, name: string, value: unknown, options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    const data = encodeData(value, undefined);
    if (data.length > MAX_AUX_BYTES) throw tooLarge("value", MAX_AUX_BYTES, "bytes");
    const encoded = typeof data === "string" ? { value: data, binary: false } : { value: base64Of(data), binary: true };
    const position = this.session.positions.highest(this.address.tenant);
    this.session.checkOpen();
    await this.session.callOnce("book.setAux", { ...this.address, position, seq, name, ...encoded }, options.signal);
  }

  /** The last seq of the book and of each tag named, 0 for none. */
  async tail(options: Consistency & Pick<Selection, "tag"> = {}): Promise<Tail> {
    checkFields("options", options, ["tag", ...CONSISTENCY_FIELDS]);
    return this.session.query("book.tail", { ...this.address, tags: listOf("tag", options.tag) }, options);
  }

  /** Removes the book's records, or one tag's, up to and including a seq. */
  async trim(options: { through: number; tag?: string | undefined } & Abortable): Promise<{ floor: number }> {
    checkFields("options", options, ["through", "tag", "signal"]);
    const { signal, ...range } = options;
    return this.session.call("book.trim", { ...range, ...this.address }, signal);
  }

  /** Removes the records with a tag, a key or these seqs from every read, and their dead letters too. */
  async erase(options: Selector & Abortable): Promise<Erased> {
    checkFields("options", options, ["tag", "key", "seqs", "signal"]);
    const { signal, ...selector } = options;
    return this.session.call("book.erase", { ...selector, ...this.address }, signal);
  }

  /** Awaits a call that may change the book's placement, and then drops the cached placement. */
  private invalidatingPlacement<Result>(call: Promise<Result>): Promise<Result> {
    return call.finally(() => this.session.appender.forgetPlacement(this.address.tenant, this.name));
  }
}
