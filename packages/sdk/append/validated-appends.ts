import { handled, unlessAborted } from "../../primitives/abort.ts";
import { invalid } from "../../wire/errors.ts";
import { checkFields } from "../internal/checks.ts";
import { encodeData, JsonText } from "../model/data.ts";
import type { AppendOptions } from "../model/options.ts";
import { BOOK_RECORD_FIELDS, type NewRecord, type RecordSource } from "../model/records.ts";
import { refusedAppend, type Schema, validateAll, type Validation } from "../model/schema.ts";
import type { Appender } from "./appender.ts";
import type { Appended } from "./core/outgoing.ts";

/** The part of a client's `Session` that validated appends need. */
interface ValidatingSession {
  readonly appender: Appender;
  readonly closeHooks: { add(hook: () => unknown): () => void };
  checkOpen(): void;
}

/**
 * Validates the appends of a book handle that has a schema. The schema sees the data as a reader will, after a round
 * trip through JSON, so whatever is accepted can be read. The input is stored, so a transform runs once, on reading.
 */
export class ValidatedAppends<Data> {
  private readonly session: ValidatingSession;
  private readonly source: RecordSource<Data>;
  private readonly schema: Schema<unknown, Data>;
  /** Settles when the last append with an async validation has reached the appender. Later appends queue behind it. */
  private last: Promise<unknown> | undefined;

  constructor(session: ValidatingSession, source: RecordSource<Data>, schema: Schema<unknown, Data>) {
    this.session = session;
    this.source = source;
    this.schema = schema;
  }

  async append(given: NewRecord | readonly NewRecord[], options: AppendOptions | undefined): Promise<Appended> {
    const records = [given].flat().map(copyOf);
    const values = records.map(({ data }) => parsed(data));
    const validations = validateAll(this.schema, values);
    const send = (all: Validation<Data>[]): Promise<Appended> => {
      for (const [at, { issues }] of all.entries()) {
        if (issues) throw refusedAppend(this.source.book!, all.length > 1 ? `records[${at}].data` : "data", issues);
      }
      return this.session.appender.append(this.source, records, options);
    };
    if (this.last === undefined && !(validations instanceof Promise)) return send(validations);

    this.session.checkOpen();
    const handed = Promise.all([validations, this.last]).then(([all]) => ({ appended: handled(send(all)) }));
    const last: Promise<unknown> = Promise.allSettled([handed]).then(() => {
      if (this.last === last) this.last = undefined;
      release();
    });
    const release = this.session.closeHooks.add(() => last);
    this.last = last;
    return unlessAborted(options?.signal, async () => (await handed).appended);
  }
}

function copyOf(record: NewRecord): NewRecord & { data: JsonText } {
  checkFields("record", record, BOOK_RECORD_FIELDS);
  const text = encodeData(record.data, undefined);
  if (typeof text !== "string") throw invalid("data", "must be JSON in a book with a schema, and not bytes");
  return { ...record, data: new JsonText(text) };
}

function parsed({ text }: JsonText): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw invalid("data", `is not JSON: ${(error as Error).message}`);
  }
}
