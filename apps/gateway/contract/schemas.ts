/** The shapes of calls and reads, for HTTP and the socket alike. The service checks names, rights and frames. */
import { type TObject, type TProperties, type TSchema, Type } from "typebox";
import { type Quota, SCOPES } from "../../../packages/wire/calls.ts";
import {
  MAX_CONDITIONS,
  MAX_GRANTED_NAMES,
  MAX_LIST_ITEMS,
  MAX_PAGE_BYTES,
  MAX_PAGE_RECORDS,
  MAX_PARTITIONS,
  MAX_WAIT_MS,
} from "../../../packages/wire/limits.ts";
import type { ReadRequest, RecordFilter, TenantRange } from "../../../packages/wire/requests.ts";

/** A schema for each field of a type, so that the compiler notices a field that has none. */
export type Fields<Shape> = { [Field in keyof Required<Shape>]: TSchema };

/** A reader may ask about as many tags as an append may set conditions on. */
const MAX_ASKED_TAGS = MAX_CONDITIONS;
const MAX_LISTED_SHARDS = 1024;

/** An object with these fields and no others. */
export function closed(fields: TProperties): TObject {
  return Type.Object(fields, { additionalProperties: false });
}

export function whole(minimum: number = 0, maximum: number = Number.MAX_SAFE_INTEGER): TSchema {
  return Type.Integer({ minimum, maximum });
}

export function choice(values: readonly string[]): TSchema {
  return { type: "string", enum: values };
}

export const optional = Type.Optional;
export const FLAG: TSchema = Type.Boolean();
export const NO_FIELDS: TProperties = {};
export const TEXT: TSchema = Type.String();
/** The pattern rules out the bracketed zone names that the format alone lets through. */
export const TIME: TSchema = Type.String({ format: "date-time", pattern: "[0-9Zz]$" });

const AMOUNT = optional(whole());
const SHARDS = Type.Array(TEXT, { minItems: 1, maxItems: MAX_LISTED_SHARDS });
export const TAGS = Type.Array(TEXT, { maxItems: MAX_ASKED_TAGS });

export const QUOTA: Fields<Quota> = {
  appendBytesPerSecond: AMOUNT,
  appendRecordsPerSecond: AMOUNT,
  readBytesPerSecond: AMOUNT,
  storedBytes: AMOUNT,
  books: AMOUNT,
  tokens: AMOUNT,
  tags: AMOUNT,
  producers: AMOUNT,
  subscriptions: AMOUNT,
  waitingBytes: AMOUNT,
};

const RETENTION_LIMITS = { seconds: AMOUNT, bytes: AMOUNT };
const RETENTION = optional(closed(RETENTION_LIMITS));

export const TENANT_SETTINGS = {
  retention: RETENTION,
  weight: optional(Type.Number({ exclusiveMinimum: 0, maximum: Number.MAX_SAFE_INTEGER })),
  quota: optional(closed(QUOTA)),
};

export const BOOK_SETTINGS = {
  retention: RETENTION,
  placement: optional(closed({ shards: optional(SHARDS), by: optional(choice(["key", "tag"])) })),
  metadata: optional(Type.Object({}, { additionalProperties: true })),
};

const GRANTED_NAMES = optional(Type.Array(TEXT, { maxItems: MAX_GRANTED_NAMES }));
export const ACCESS = {
  scopes: Type.Array(choice(SCOPES), { maxItems: SCOPES.length }),
  bookPrefix: optional(TEXT),
  books: GRANTED_NAMES,
  tags: GRANTED_NAMES,
};

export const JWT_CLAIM = { tenant: TEXT, ...ACCESS };
export const TOKEN_SETTINGS = {
  name: optional(TEXT),
  ...ACCESS,
  scopes: optional(ACCESS.scopes),
  expiresAt: optional(TIME),
};
export const SERVICE_TOKEN_SETTINGS = { ...TOKEN_SETTINGS, tenantPrefix: optional(TEXT), admin: optional(FLAG) };

/** The same settings for an update, in which `null` removes a setting. */
export function removable<Settings extends TProperties>(settings: Settings): Fields<Settings> {
  const fields = Object.entries(settings).map(([name, schema]) => [
    name,
    optional({ ...schema, type: [(schema as { type: string }).type, "null"] }),
  ]);
  return Object.fromEntries(fields) as Fields<Settings>;
}

const MERGED_RETENTION = { retention: optional(closed(removable(RETENTION_LIMITS))) };
export const BOOK_MERGE: TSchema = optional(closed(MERGED_RETENTION));
export const TENANT_MERGE: TSchema = optional(
  closed({ ...MERGED_RETENTION, quota: optional(closed(removable(QUOTA))) }),
);

export const OF_TENANT = { tenant: TEXT };
export const OF_BOOK = { tenant: TEXT, book: TEXT };
export const AT_POSITION = { position: optional(whole()) };
export const PAGING = { after: optional(TEXT), limit: optional(whole(1, MAX_LIST_ITEMS)) };
export const LISTING = { prefix: optional(TEXT), ...PAGING };

const PARTITION_INDEX = whole(0, MAX_PARTITIONS - 1);
const PARTITION_LIST = { items: PARTITION_INDEX, minItems: 1, maxItems: MAX_PARTITIONS };
const INDEX_OR_LIST = { ...PARTITION_INDEX, type: ["integer", "array"], ...PARTITION_LIST };

export const PARTITION = { index: INDEX_OR_LIST, of: whole(1, MAX_PARTITIONS) };
export const PARTITION_BY: TSchema = optional(choice(["key", "tenant"]));
export const TENANT_RANGE: Fields<TenantRange> = { log: optional(TEXT), tenantPrefix: optional(TEXT) };

export const FILTER: Omit<Fields<RecordFilter>, "limit"> = {
  ...OF_TENANT,
  ...AT_POSITION,
  book: optional(TEXT),
  tags: optional(TAGS),
  after: optional(whole()),
  before: optional(whole()),
  since: optional(whole()),
  partition: optional(closed({ ...PARTITION, by: PARTITION_BY })),
  shards: optional(SHARDS),
  bookPrefix: optional(TEXT),
  hidden: optional(FLAG),
};

/** A client may not send `books`, `idleWaitMs`, `onlyUpToBytes` or `isUncharged`, which only the gateway sets. */
export const READ_FIELDS: Fields<Omit<ReadRequest, "books" | "idleWaitMs" | "onlyUpToBytes" | "isUncharged">> = {
  ...FILTER,
  across: optional(closed(TENANT_RANGE)),
  key: optional(TEXT),
  limit: optional(whole(1, MAX_PAGE_RECORDS)),
  maxBytes: optional(whole(1, MAX_PAGE_BYTES)),
  direction: optional(choice(["forward", "backward"])),
  waitMs: optional(whole(0, MAX_WAIT_MS)),
  onTrimmed: optional(choice(["fail", "skip"])),
  trimsAfter: optional(whole()),
  aux: optional(TEXT),
  onlyAux: optional(FLAG),
  latest: optional(FLAG),
  traceparent: optional(TEXT),
};

export const LATEST_FIELDS: TProperties = {
  ...OF_BOOK,
  ...AT_POSITION,
  tags: TAGS,
  before: optional(whole()),
  aux: optional(TEXT),
  latest: FLAG,
  traceparent: optional(TEXT),
};
