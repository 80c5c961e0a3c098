import { type TObject, type TProperties, type TSchema, Type } from "typebox";
import { Compile, type Validator } from "typebox/compile";
import type { TLocalizedValidationError } from "typebox/error";
import { Errors } from "typebox/value";
import { type Quota, SCOPES } from "../../../packages/wire/calls.ts";
/** The shapes of calls and reads, for HTTP and the socket alike. Names, rights and frames are the service's to check. */
import { invalid, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import {
  MAX_CONDITIONS,
  MAX_LIST_ITEMS,
  MAX_PAGE_BYTES,
  MAX_PAGE_RECORDS,
  MAX_PARTITIONS,
  MAX_WAIT_MS,
} from "../../../packages/wire/limits.ts";
import type { ReadRequest, RecordFilter } from "../../../packages/wire/requests.ts";

/** A schema for each field of a type, so that the compiler notices when the two part. */
export type Fields<Shape> = { [Field in keyof Required<Shape>]: TSchema };

/** A reader may ask about as many tags as an append may set conditions on. */
const MAX_ASKED_TAGS = MAX_CONDITIONS;
const MAX_LISTED_SHARDS = 1024;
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

/** The same settings, each of which `null` removes. */
export function removable<Settings extends Record<string, { type: string }>>(settings: Settings): Fields<Settings> {
  const fields = Object.entries(settings).map(([name, schema]) => [
    name,
    optional({ ...schema, type: [schema.type, "null"] }),
  ]);
  return Object.fromEntries(fields) as Fields<Settings>;
}

export const OF_TENANT = { tenant: TEXT };
export const OF_BOOK = { tenant: TEXT, book: TEXT };
export const AT_POSITION = { position: optional(whole()) };
export const PAGING = { after: optional(TEXT), limit: optional(whole(1, MAX_LIST_ITEMS)) };
export const LISTING = { prefix: optional(TEXT), ...PAGING };

const PARTITION_INDEX = { ...whole(0, MAX_PARTITIONS - 1) };
export const FILTER: Omit<Fields<RecordFilter>, "limit"> = {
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
  hidden: optional(FLAG),
};

/** The two fields that are left out are set only by the gateway. */
export const READ_FIELDS: Fields<Omit<ReadRequest, "idleWaitMs" | "onlyUpToBytes">> = {
  ...FILTER,
  limit: optional(whole(1, MAX_PAGE_RECORDS)),
  maxBytes: optional(whole(1, MAX_PAGE_BYTES)),
  direction: optional(choice(["forward", "backward"])),
  waitMs: optional(whole(0, MAX_WAIT_MS)),
  onTrimmed: optional(choice(["fail", "skip"])),
  trimsAfter: optional(whole()),
  aux: optional(TEXT),
  onlyAux: optional(FLAG),
  latest: optional(FLAG),
};

const LATEST_FIELDS: TProperties = {
  ...OF_BOOK,
  ...AT_POSITION,
  tags: TAGS,
  before: optional(whole()),
  aux: optional(TEXT),
  latest: FLAG,
};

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
