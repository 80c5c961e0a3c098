export type { RetryOptions } from "../bookkeeping/backoff.ts";
export type { ListGroupsOptions, GroupInfo } from "./control.ts";
export type { GroupDescription, MemberInfo, PartitionInfo } from "./describe.ts";
export { type ConsumerGroup, consumerGroup, type GroupOptions, listGroups, type RewindOptions } from "./group.ts";
export { type MergeInput, type MergeOptions, mergeOrdered, mergePages } from "./merge.ts";
export { type Sink, sink, type SinkOptions } from "./sink.ts";
