export type {
  Access,
  AllTenantsAccess,
  BookChanges,
  BookInfo,
  BookSettings,
  Changes,
  Merge,
  Count,
  Erased,
  Selector,
  FinalizeOptions,
  Defaults,
  Quota,
  Usage,
  Retention,
  Scope,
  RevokeOptions,
  ServiceTokenInfo,
  ServiceTokenSettings,
  ShardSettings,
  Tail,
  TenantChanges,
  TenantInfo,
  TenantSettings,
  TokenInfo,
  TokenSettings,
} from "../wire/calls.ts";
export { type ErrorCode, type ErrorDetails, WeftlogError } from "../wire/errors.ts";
export { type LogPartition, type Partition, partitionOf } from "../wire/partition.ts";
export type { Placement } from "../wire/placement.ts";
export type { Activity, Interference, InterferencePair, Resource, TenantActivity } from "../wire/interference.ts";
export type { ClusterStatus, LogStatus, Policy, ServerStatus, ShardStatus } from "../wire/status.ts";
export type { AllTenants, AllTenantsBook, AllTenantsOptions } from "./handles/all-tenants.ts";
export type { Book, BookOptions } from "./handles/book.ts";
export type { Client } from "./handles/client.ts";
export type { Logs, OfLog, Servers, Shards } from "./handles/cluster.ts";
export { connect, type ConnectOptions } from "./handles/connect.ts";
export type { Appended } from "./append/core/outgoing.ts";
export { type Codec, JsonText } from "./model/data.ts";
export type { Eventually } from "./internal/eventually.ts";
export type {
  Abortable,
  AppendOptions,
  ClientOptions,
  Condition,
  Consistency,
  CountOptions,
  Filter,
  LatestOptions,
  ListOptions,
  PageOptions,
  ReadOptions,
  Selection,
  SubscribeOptions,
} from "./model/options.ts";
export type { Handler, Latest, LogRecord, NewRecord, RecordPage, TenantLogRecord } from "./model/records.ts";
export type { Tenant } from "./handles/tenant.ts";
export type { Actor, AuditAction, AuditEvent } from "../wire/audit.ts";
export type { AuditOptions } from "./handles/audit.ts";
export type { TokenOption } from "./transport/token-source.ts";
export type { ServiceTokens, Tokens } from "./handles/tokens.ts";
export type { Schema } from "./model/schema.ts";
