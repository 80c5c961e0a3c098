/** The shapes of replies and appends, for the OpenAPI description. A test checks real replies against them. */
import { type TProperties, type TSchema, Type } from "typebox";
import { AUDIT_ACTIONS, type AuditEvent } from "../../../packages/wire/audit.ts";
import {
  type BookInfo,
  type RankedTenant,
  type ServiceTokenInfo,
  type TenantInfo,
  type TokenInfo,
  type Usage,
} from "../../../packages/wire/calls.ts";
import { ERROR_STATUS, type ErrorDetails } from "../../../packages/wire/errors.ts";
import {
  type ActivityFigures,
  type ActivityPoint,
  type InterferencePair,
  RESOURCES,
  type TenantActivity,
} from "../../../packages/wire/interference.ts";
import { MAX_APPEND_RECORDS, MAX_CONDITIONS, MAX_TAGS } from "../../../packages/wire/limits.ts";
import {
  type BackupStatus,
  type LogStatus,
  POLICIES,
  type ServerStatus,
  type ShardStatus,
} from "../../../packages/wire/status.ts";
import {
  ACCESS,
  BOOK_SETTINGS,
  choice,
  closed,
  type Fields,
  FLAG,
  optional,
  QUOTA,
  SERVICE_TOKEN_SETTINGS,
  TENANT_SETTINGS,
  TEXT,
  TIME,
  TOKEN_SETTINGS,
  whole,
} from "./schemas.ts";

const COUNT = whole();

const TENANT: Fields<TenantInfo> = {
  importing: optional(FLAG),
  frozen: optional(FLAG),
  movingTo: optional(TEXT),
  moveFailure: optional(TEXT),
  name: TEXT,
  log: TEXT,
  createdAt: TIME,
  ...TENANT_SETTINGS,
};
const USAGE: Fields<Usage> = {
  quota: closed(QUOTA),
  storedBytes: COUNT,
  metadataBytes: COUNT,
  books: COUNT,
  tokens: COUNT,
  tags: COUNT,
  producers: COUNT,
  subscriptions: COUNT,
  waitingBytes: COUNT,
  appendedRecords: COUNT,
  appendedBytes: COUNT,
  readBytes: COUNT,
};
const BOOK: Fields<BookInfo> = { name: TEXT, createdAt: TIME, floor: COUNT, last: COUNT, ...BOOK_SETTINGS };
const ACTOR = closed({ id: TEXT, name: TEXT });
const AUDIT_EVENT: Fields<AuditEvent> = {
  time: TIME,
  action: choice(AUDIT_ACTIONS),
  actor: ACTOR,
  tenant: optional(TEXT),
  target: TEXT,
  details: optional(Type.Object({}, { additionalProperties: true })),
};
const TOKEN: Fields<TokenInfo> = {
  id: TEXT,
  createdAt: TIME,
  createdBy: optional(ACTOR),
  suspended: optional(FLAG),
  ...TOKEN_SETTINGS,
  ...ACCESS,
};
const SERVICE_TOKEN: Fields<ServiceTokenInfo> = { ...SERVICE_TOKEN_SETTINGS, ...TOKEN };
const LOG: Fields<LogStatus> = {
  name: TEXT,
  leader: optional(TEXT),
  position: COUNT,
  entries: COUNT,
  keptEntries: COUNT,
  retentionPaused: optional(FLAG),
  erasedUntil: optional(TIME),
  trimsErasedUntil: optional(TIME),
  trouble: optional(TEXT),
};
const BACKUP: Fields<BackupStatus> = {
  to: TEXT,
  behindSeconds: Type.Number({ minimum: 0 }),
  positions: Type.Array(whole()),
  restorableFrom: optional(TIME),
  erasedUntil: optional(TIME),
  bytes: COUNT,
  trouble: optional(TEXT),
};

const SHARD: Fields<ShardStatus> = {
  log: TEXT,
  name: TEXT,
  state: choice(["active", "finalizing", "finalized"]),
  policy: choice(POLICIES),
  copies: COUNT,
  liveCopies: COUNT,
  servers: Type.Array(TEXT),
  successor: optional(TEXT),
  records: COUNT,
  repairing: COUNT,
};

const SERVER: Fields<ServerStatus> = {
  id: TEXT,
  name: TEXT,
  role: choice(["gateway", "storage", "orderer"]),
  state: TEXT,
  zone: optional(TEXT),
  parent: optional(TEXT),
  relayed: optional(COUNT),
  roomBytes: optional(COUNT),
  lag: COUNT,
};

const DETAILS: Fields<ErrorDetails> = {
  field: optional(TEXT),
  limit: optional(COUNT),
  retryAfterMs: optional(COUNT),
  book: optional(TEXT),
  tag: optional(TEXT),
  last: optional(COUNT),
  floor: optional(COUNT),
  seqs: optional(Type.Array(COUNT, { minItems: 2, maxItems: 2 })),
  position: optional(COUNT),
};

const TAGS = Type.Array(TEXT, { maxItems: MAX_TAGS });

function record(fields: TProperties): TSchema {
  const content = {
    key: optional(TEXT),
    headers: optional(Type.Object({}, { additionalProperties: TEXT })),
    data: optional(Type.Unknown({ description: "Any JSON value. Its source text is kept." })),
    dataBase64: optional(Type.String({ contentEncoding: "base64", description: "Bytes, in place of data." })),
  };
  return { ...closed({ ...fields, ...content }), oneOf: [{ required: ["data"] }, { required: ["dataBase64"] }] };
}

const READ_RECORD = { seq: COUNT, time: TIME, book: TEXT, tags: TAGS };
const RECORD = record({ ...READ_RECORD, aux: optional(Type.Unknown()), auxBase64: optional(TEXT) });
const TENANT_RECORD = record({ ...READ_RECORD, tenant: TEXT, imported: optional(closed({ seq: COUNT, time: TIME })) });
const READ_RECORDS = Type.Array(RECORD);

const AMOUNT = Type.Number({ minimum: 0 });
const PAIR: Fields<InterferencePair> = { victim: TEXT, culprit: TEXT, resource: choice(RESOURCES), seconds: AMOUNT };
const FIGURES: Fields<ActivityFigures> = {
  appendRecordsPerSecond: AMOUNT,
  appendBytesPerSecond: AMOUNT,
  readRecordsPerSecond: AMOUNT,
  readBytesPerSecond: AMOUNT,
  appendP50Ms: optional(AMOUNT),
  appendP99Ms: optional(AMOUNT),
  throttledSeconds: AMOUNT,
  waitedSeconds: AMOUNT,
  refusalsPerSecond: AMOUNT,
  refusedBy: optional(TEXT),
};
const ACTIVITY: Fields<TenantActivity> = { tenant: TEXT, ...FIGURES };
const POINT: Fields<ActivityPoint> = { time: TIME, ...FIGURES };
const RANKED: Fields<RankedTenant> = {
  name: TEXT,
  log: TEXT,
  storedBytes: COUNT,
  fullest: optional(closed({ quota: choice(Object.keys(QUOTA)), used: AMOUNT, limit: COUNT })),
  activity: optional(closed(FIGURES)),
};

function listOf(fields: TProperties): TSchema {
  return Type.Array(closed(fields));
}

/** Objects nested in replies. Here and in `REPLIES`, the key becomes the schema's name in the description. */
export const PARTS: Record<string, TSchema> = {
  record: RECORD,
  tenantRecord: TENANT_RECORD,
  quota: closed(QUOTA),
  retention: BOOK_SETTINGS.retention,
  placement: BOOK_SETTINGS.placement,
  log: closed(LOG),
  interferencePair: closed(PAIR),
  tenantActivity: closed(ACTIVITY),
  activityPoint: closed(POINT),
  rankedTenant: closed(RANKED),
};

export const REPLIES = {
  nothing: closed({}),
  health: closed({ status: TEXT }),
  cluster: closed({
    cluster: TEXT,
    mode: choice(["embedded", "cluster"]),
    logs: listOf(LOG),
    shards: listOf(SHARD),
    servers: listOf(SERVER),
    backup: optional(closed(BACKUP)),
  }),
  interference: closed({ pairs: listOf(PAIR) }),
  activity: closed({ seconds: AMOUNT, tenants: listOf(ACTIVITY) }),
  history: closed({ stepSeconds: AMOUNT, points: listOf(POINT), tenants: Type.Array(TEXT) }),
  tenantHistory: closed({ stepSeconds: AMOUNT, points: listOf(POINT) }),
  ranking: closed({ tenants: listOf(RANKED), next: optional(TEXT), total: COUNT, absent: Type.Array(TEXT) }),
  reclaimed: closed({ absent: Type.Array(TEXT) }),
  shard: closed(SHARD),
  madeShard: closed({ ...SHARD, created: FLAG }),
  shards: closed({ shards: listOf(SHARD) }),
  madeLog: closed({ ...LOG, created: FLAG }),
  logs: closed({ logs: listOf(LOG) }),
  server: closed(SERVER),
  tenant: closed(TENANT),
  madeTenant: closed({ ...TENANT, created: FLAG }),
  tenants: closed({ tenants: listOf(TENANT), next: optional(TEXT) }),
  usage: closed(USAGE),
  access: closed({ ...ACCESS, tenantPrefix: optional(TEXT) }),
  defaults: closed({ quota: TENANT_SETTINGS.quota }),
  book: closed(BOOK),
  madeBook: closed({ ...BOOK, created: FLAG }),
  books: closed({ books: listOf(BOOK), next: optional(TEXT) }),
  token: closed(TOKEN),
  madeToken: closed({ ...TOKEN, token: TEXT }),
  tokens: closed({ tokens: listOf(TOKEN), next: optional(TEXT) }),
  serviceToken: closed(SERVICE_TOKEN),
  madeServiceToken: closed({ ...SERVICE_TOKEN, token: TEXT }),
  serviceTokens: closed({ tokens: listOf(SERVICE_TOKEN), next: optional(TEXT) }),
  audit: closed({ events: listOf(AUDIT_EVENT), next: optional(TEXT) }),
  tail: closed({ position: COUNT, last: COUNT, tags: listOf({ tag: TEXT, last: COUNT }) }),
  erased: closed({ erased: COUNT }),
  trim: closed({ floor: COUNT }),
  appended: closed({ first: COUNT, last: COUNT, time: TIME }),
  page: closed({ records: READ_RECORDS, cursor: COUNT, position: COUNT, more: FLAG }),
  logPage: closed({ records: Type.Array(TENANT_RECORD), cursor: COUNT, position: COUNT, more: FLAG }),
  latest: closed({ records: READ_RECORDS, seqs: Type.Array(COUNT), floor: COUNT, position: COUNT, more: FLAG }),
  problem: closed({ title: TEXT, status: COUNT, code: choice(Object.keys(ERROR_STATUS)), detail: TEXT, ...DETAILS }),
} satisfies Record<string, TSchema>;

/** With `namesBooks`, for the route of a whole tenant, each record and condition names its book. */
export function appendSchema(namesBooks: boolean): TSchema {
  const book: TProperties = namesBooks ? { book: TEXT } : {};
  const condition = closed({ ...book, tag: optional(TEXT), after: COUNT });
  return closed({
    records: Type.Array(record({ ...book, tags: optional(TAGS) }), { minItems: 1, maxItems: MAX_APPEND_RECORDS }),
    unless: optional(Type.Array(condition, { maxItems: MAX_CONDITIONS })),
    shard: optional(TEXT),
  });
}
