/** A record that its book's codec refuses fails in its own turn, as if the handler had thrown, not with its whole page. */
import type { Book, LogRecord, Tenant } from "../index.ts";

class Undecodable {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

/** The same source, whose reads never fail in the codec. Pass each record through `decoded`. */
export function deferringDecodeErrors<Data>(source: Book<Data> | Tenant): Book<Data> | Tenant {
  if (!("tenant" in source) || source.codec === undefined) return source;
  const { codec } = source;
  const decode = (bytes: Uint8Array): Data => {
    try {
      return codec.decode(bytes);
    } catch (error) {
      return new Undecodable(error) as Data;
    }
  };
  return source.tenant.book(source.name, { codec: { encode: (data) => codec.encode(data), decode } });
}

export function decoded<Data>(record: LogRecord<Data>): LogRecord<Data> {
  if (record.data instanceof Undecodable) throw record.data.error;
  return record;
}
