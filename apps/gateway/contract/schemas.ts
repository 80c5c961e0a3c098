/** The shapes of calls and reads, for HTTP and the socket alike. Names, rights and frames are the service's to check. */
import { type TObject, type TProperties, type TSchema, Type } from "typebox";
import { Compile, type Validator } from "typebox/compile";
import type { TLocalizedValidationError } from "typebox/error";
import { Errors } from "typebox/value";
import { type CallName, type Params, type Quota, SCOPES } from "../../../packages/wire/calls.ts";
import { invalid, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import {
  MAX_APPEND_RECORDS,
  MAX_CONDITIONS,
  MAX_COPIES,
  MAX_COUNTED_RECORDS,
  MAX_GROUP_PARTITIONS,
  MAX_LIST_ITEMS,
  MAX_PAGE_BYTES,
  MAX_PAGE_RECORDS,
  MAX_PARTITIONS,
  MAX_WAIT_MS,
} from "../../../packages/wire/limits.ts";
import type { ReadRequest, RecordFilter } from "../../../packages/wire/requests.ts";
import { POLICIES } from "../../../packages/wire/status.ts";
import type { CallRequest } from "./service.ts";

/** A schema for each field of a type, so that the compiler notices when the two part. */
export type Fields<Shape> = { [Field in keyof Required<Shape>]: TSchema };

/** A reader may ask about as many tags as an append may set conditions on. */
const MAX_ASKED_TAGS = MAX_CONDITIONS;
const MAX_LISTED_SHARDS = 1024;
const MAX_GRACE_SECONDS = 3600;
/** A log that jumped further would soon run out of seqs. */
const MAX_IMPORTED_SEQ = 2 ** 53 - 2 ** 48;
const MAX_KEY_NUMBER = 2 ** 47;
const MAX_ECHOED_CHARACTERS = 64;

export function closed(fields: TProperties): TObject {
  return Type.Object(fields, { additionalProperties: false });
}

export function whole(minimum: number = 0, maximum: number = Number.MAX_SAFE_INTEGER): TSchema {
  return Type.Integer({ minimum, maximum });
}

export function choice(values: readonly string[]): TSchema {
  return { type: "string", enum: values };
}

const optional = Type.Optional;
export const NO_FIELDS: TProperties = {};
export const TEXT: TSchema = Type.String();
/** The pattern rules out the bracketed zone names that the format alone lets through. */
export const TIME: TSchema = Type.String({ format: "date-time", pattern: "[0-9Zz]$" });

const AMOUNT = optional(whole());
const SHARDS = Type.Array(TEXT, { minItems: 1, maxItems: MAX_LISTED_SHARDS });
const TAGS = Type.Array(TEXT, { maxItems: MAX_ASKED_TAGS });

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

const RETENTION = optional(closed({ seconds: AMOUNT, bytes: AMOUNT }));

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

export const TOKEN_SETTINGS = {
  scopes: optional(Type.Array(choice(SCOPES), { maxItems: SCOPES.length })),
  bookPrefix: optional(TEXT),
  expiresAt: optional(TIME),
};

const SHARD_SETTINGS = {
  policy: optional(choice(POLICIES)),
  copies: optional(whole(1, MAX_COPIES)),
  servers: optional(Type.Array(TEXT, { maxItems: MAX_COPIES })),
};

const FINALIZE_OPTIONS = {
  successor: optional(TEXT),
  graceSeconds: optional(Type.Number({ minimum: 0, maximum: MAX_GRACE_SECONDS })),
};

/** The same settings, each of which `null` removes. */
function removable<Settings extends Record<string, { type: string }>>(settings: Settings): Fields<Settings> {
  const fields = Object.entries(settings).map(([name, schema]) => [
    name,
    optional({ ...schema, type: [schema.type, "null"] }),
  ]);
  return Object.fromEntries(fields) as Fields<Settings>;
}

const OF_LOG = { log: optional(TEXT) };
const PER_RECORD = Type.Array(whole(), { minItems: 1, maxItems: MAX_APPEND_RECORDS });
const OF_TENANT = { tenant: TEXT };
const OF_BOOK = { tenant: TEXT, book: TEXT };
const OF_TOKEN = { tenant: TEXT, id: TEXT };
const AT_POSITION = { position: optional(whole()) };
export const PAGING = { after: optional(TEXT), limit: optional(whole(1, MAX_LIST_ITEMS)) };
const LISTING = { prefix: optional(TEXT), ...PAGING };

const PARTITION_INDEX = { ...whole(0, MAX_PARTITIONS - 1) };
const FILTER: Omit<Fields<RecordFilter>, "limit"> = {
  ...OF_TENANT,
  ...AT_POSITION,
  book: optional(TEXT),
  tags: optional(TAGS),
  after: optional(whole()),
  before: optional(whole()),
  since: optional(whole()),
  partition: optional(
    closed({
      index: {
        ...PARTITION_INDEX,
        type: ["integer", "array"],
        items: PARTITION_INDEX,
        minItems: 1,
        maxItems: MAX_PARTITIONS,
      },
      of: whole(1, MAX_PARTITIONS),
    }),
  ),
  shards: optional(SHARDS),
  bookPrefix: optional(TEXT),
  hidden: optional(Type.Boolean()),
};

export const CALL_PARAMS: { [Name in CallName]: Fields<Params<Name>> } = {
  "tenant.create": { ...OF_TENANT, ...TENANT_SETTINGS, log: optional(TEXT) },
  "tenant.get": OF_TENANT,
  "tenant.update": { ...OF_TENANT, ...removable(TENANT_SETTINGS) },
  "tenant.delete": OF_TENANT,
  "tenant.list": LISTING,
  "tenant.usage": OF_TENANT,
  "tenant.access": OF_TENANT,
  "tenant.count": {
    ...FILTER,
    limit: optional(whole(1, MAX_COUNTED_RECORDS)),
    cursors: optional(Type.Array(whole(), { minItems: 1, maxItems: MAX_GROUP_PARTITIONS })),
  },
  "tenant.clearAux": OF_TENANT,
  "book.create": { ...OF_BOOK, ...BOOK_SETTINGS },
  "book.get": { ...OF_BOOK, ...AT_POSITION },
  "book.update": { ...OF_BOOK, ...removable(BOOK_SETTINGS) },
  "book.delete": { ...OF_BOOK, unlessAfter: optional(whole()) },
  "book.list": { ...OF_TENANT, ...LISTING, ...AT_POSITION, hidden: optional(Type.Boolean()) },
  "book.tail": { ...OF_BOOK, ...AT_POSITION, tags: optional(TAGS) },
  "book.trim": { ...OF_BOOK, through: whole(), tag: optional(TEXT) },
  "book.setAux": { ...OF_BOOK, ...AT_POSITION, seq: whole(1), name: TEXT, value: TEXT, binary: Type.Boolean() },
  "book.placements": { ...OF_TENANT, books: Type.Array(TEXT, { maxItems: MAX_LIST_ITEMS }) },
  "export.books": { ...OF_TENANT, ...LISTING },
  "export.tagFloors": { ...OF_BOOK, after: optional(TEXT) },
  "import.begin": { ...OF_TENANT, through: whole(0, MAX_IMPORTED_SEQ) },
  "import.records": { ...OF_TENANT, frame: TEXT, seqs: PER_RECORD, times: PER_RECORD },
  "import.floor": { ...OF_BOOK, tag: optional(TEXT), floor: whole() },
  "import.end": OF_TENANT,
  "token.create": { ...OF_TENANT, ...TOKEN_SETTINGS },
  "token.get": OF_TOKEN,
  "token.delete": OF_TOKEN,
  "token.list": { ...OF_TENANT, ...PAGING },
  "activity.get": {},
  "cluster.interference": {},
  "defaults.get": {},
  "defaults.update": removable({ quota: TENANT_SETTINGS.quota }),
  "cluster.status": {},
  "cluster.reclaim": {},
  "cluster.confirmClock": { ignore: optional(Type.Boolean()) },
  "cluster.clearAux": {},
  "backup.state": { log: TEXT },
  "backup.entries": { log: TEXT, from: whole(1) },
  "backup.batches": {
    log: TEXT,
    segment: whole(1, MAX_KEY_NUMBER),
    from: whole(0, MAX_KEY_NUMBER),
    to: whole(1, MAX_KEY_NUMBER),
  },
  "shard.list": OF_LOG,
  "shard.add": { ...OF_LOG, ...SHARD_SETTINGS, shard: optional(TEXT) },
  "shard.finalize": { ...OF_LOG, ...FINALIZE_OPTIONS, shard: TEXT },
  "server.drain": { server: TEXT },
  "server.remove": { server: TEXT },
  "log.list": {},
  "log.add": { log: TEXT },
};

/** The others are the gateway's own. */
export const READ_FIELDS: Fields<Omit<ReadRequest, "idleWaitMs" | "onlyUpToBytes">> = {
  ...FILTER,
  limit: optional(whole(1, MAX_PAGE_RECORDS)),
  maxBytes: optional(whole(1, MAX_PAGE_BYTES)),
  direction: optional(choice(["forward", "backward"])),
  waitMs: optional(whole(0, MAX_WAIT_MS)),
  onTrimmed: optional(choice(["fail", "skip"])),
  trimsAfter: optional(whole()),
  aux: optional(TEXT),
  onlyAux: optional(Type.Boolean()),
  latest: optional(Type.Boolean()),
};

const LATEST_FIELDS: TProperties = {
  ...OF_BOOK,
  ...AT_POSITION,
  tags: TAGS,
  before: optional(whole()),
  aux: optional(TEXT),
  latest: Type.Boolean(),
};

export function checkCall(name: unknown, params: unknown): CallRequest {
  if (typeof name !== "string" || !Object.hasOwn(CALL_PARAMS, name)) throw invalid("name", "is not a known call");
  checkFields(CALL_PARAMS[name as CallName], params, "params");
  return { name, params } as CallRequest;
}

export function checkRead(value: unknown): ReadRequest {
  const request = value as ReadRequest;
  checkFields(request?.latest ? LATEST_FIELDS : READ_FIELDS, value, "request");
  if (request.onlyAux && request.aux === undefined) throw invalid("onlyAux", "needs aux, the name of the value");
  if (request.trimsAfter !== undefined && (request.direction === "backward" || request.onTrimmed === "skip")) {
    throw invalid("trimsAfter", "goes only with a forward read that fails on a trim");
  }
  if (request.direction === "backward" && request.waitMs) throw invalid("direction", "must be forward to wait");
  return request;
}

const validators: WeakMap<TProperties | TSchema, Validator> = new WeakMap();

/** Throws unless `value`, which errors call `name`, is an object of these fields and no others. */
export function checkFields(fields: TProperties, value: unknown, name: string): void {
  let validator = validators.get(fields);
  if (validator === undefined) validators.set(fields, (validator = Compile(closed(fields))));
  if (validator.Check(value)) return;
  throw firstFault(closed(fields), value, "", name);
}

/** Compiled, since a list may have tens of thousands of items. */
function fits(schema: TSchema, value: unknown): boolean {
  if (!validators.has(schema)) validators.set(schema, Compile(schema));
  return validators.get(schema)!.Check(value);
}

/** The parts of a schema that say what a container holds. */
interface Container {
  properties?: TProperties;
  additionalProperties?: boolean;
  items?: TSchema;
  maxItems?: number;
}

/** Goes down to one value that is at fault. Asked about the whole, the library would describe every one that is. */
function firstFault(schema: TSchema, value: unknown, path: string, name: string): WeftlogError {
  const { properties, additionalProperties, items, maxItems = Infinity } = schema as Container;
  if (Array.isArray(value) && items !== undefined) {
    if (value.length > maxItems) return tooLarge(path, maxItems, "items");
    const at = value.findIndex((item) => !fits(items, item));
    if (at >= 0) return firstFault(items, value[at], `${path}[${at}]`, name);
  } else if (typeof value === "object" && value !== null && !Array.isArray(value) && properties !== undefined) {
    for (const [field, item] of Object.entries(value)) {
      const known = Object.hasOwn(properties, field) ? properties[field] : undefined;
      if (known === undefined && additionalProperties === false) return unknownField(path, field);
      if (known && item !== undefined && !fits(known, item)) return firstFault(known, item, fieldIn(path, field), name);
    }
  }
  const [fault] = Errors(schema, value);
  return fault === undefined ? invalid(path || name, "has the wrong shape") : explain(fault, path, name);
}

export function unknownField(parent: string, name: string): WeftlogError {
  return invalid(fieldIn(parent, name), "is not a known field");
}

/** The name may be a stranger's text of any length. */
export function fieldIn(parent: string, name: string): string {
  const shown = name.length > MAX_ECHOED_CHARACTERS ? `${name.slice(0, MAX_ECHOED_CHARACTERS)}…` : name;
  const printable = shown.toWellFormed().replaceAll(/\p{Cc}/gu, "\ufffd") || '""';
  return parent === "" ? printable : `${parent}.${printable}`;
}

function explain(fault: TLocalizedValidationError, path: string, name: string): WeftlogError {
  const field = path || name;
  switch (fault.keyword) {
    case "required":
      return invalid(fieldIn(path, fault.params.requiredProperties[0]!), "is required");
    case "enum":
      return invalid(field, `must be one of ${fault.params.allowedValues.join(", ")}`);
    case "format":
    case "pattern":
      return invalid(field, "must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
    case "type":
      return invalid(field, `must be of type ${[fault.params.type].flat().join(" or ")}`);
    default:
      return invalid(field, fault.message);
  }
}
