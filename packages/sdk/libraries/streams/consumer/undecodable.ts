/** Defers the errors of a book's codec or schema, so that a bad record fails like a handler and not with its page. */
import type { Book, Codec, LogRecord, Schema, Tenant } from "../../../index.ts";
import { refusedRecord, validate, type Validation } from "../../../internal.ts";

class Undecodable {
  readonly errorOf: (record: LogRecord) => unknown;

  constructor(errorOf: (record: LogRecord) => unknown) {
    this.errorOf = errorOf;
  }
}

/** The same source, whose reads never fail in the codec or the schema. Pass each record through `decoded`. */
export function deferringDecodeErrors<Data>(source: Book<Data, never> | Tenant): Book<Data, never> | Tenant {
  if (!("tenant" in source)) return source;
  const { codec, schema } = source;
  if (codec !== undefined) return source.tenant.book(source.name, { codec: lenientCodec(codec) });
  return schema === undefined ? source : source.tenant.book(source.name, { schema: lenientSchema(schema) });
}

export function isUndecodable(record: LogRecord): boolean {
  return record.data instanceof Undecodable;
}

export function decoded<Data>(record: LogRecord<Data>): LogRecord<Data> {
  if (record.data instanceof Undecodable) throw record.data.errorOf(record);
  return record;
}

function lenientCodec<Data>(codec: Codec<Data>): Codec<Data> {
  const decode = (bytes: Uint8Array): Data => {
    try {
      return codec.decode(bytes);
    } catch (error) {
      return new Undecodable(() => error) as Data;
    }
  };
  return { encode: (data) => codec.encode(data), decode };
}

function lenientSchema<Data>(schema: Schema<unknown, Data>): Schema<unknown, Data> {
  const defer = (validation: Validation<Data>): Validation<Data> => {
    const { issues } = validation;
    return issues ? { value: new Undecodable((record) => refusedRecord(record, issues)) as Data } : validation;
  };
  const lenient: Schema<unknown, Data>["~standard"]["validate"] = (value) => {
    const validation = validate(schema, value);
    return validation instanceof Promise ? validation.then(defer) : defer(validation);
  };
  return { "~standard": { validate: lenient } };
}
