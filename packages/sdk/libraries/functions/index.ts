/** `weftlog/functions`. Start at `functions.ts`. `worker.ts` pops invocations, and `run.ts` runs one on its journal. */
export type { RetryOptions } from "../bookkeeping/retry.ts";
export type { ScheduleState, Timing } from "../schedules/schedules.ts";
export type { Firing, Missed } from "../schedules/timetable.ts";
export type { DescribeServiceOptions, ServiceDescription, TenantLag, TenantSetAside } from "../service/describe.ts";
export { type AllTenantsFunctions, functions, type FunctionsOptions } from "./all-tenants-functions.ts";
export type { Call, Handler, Handlers, HeldLock, Step } from "./worker/call.ts";
export type { Failure } from "../handlers/failure.ts";
export type { StartOptions } from "./calling.ts";
export { FunctionError } from "./core/failure.ts";
export type {
  CancelOptions,
  Functions,
  ListInvocationsOptions,
  RetryInvocationOptions,
  SignalOptions,
  StatusOptions,
} from "./functions.ts";
export type { CallHistory, InvocationDescription } from "./operating/history.ts";
export { type AppInfo, type InvocationPage, listApps } from "./operating/listing.ts";
export type { FailedTry } from "./core/records.ts";
export type { InvocationState } from "./core/states.ts";
export type { Status, Wait } from "./operating/status.ts";
export type { FunctionSchedule, FunctionScheduleOptions } from "./core/schedules.ts";
export type { ServeOptions, Worker } from "./worker/worker.ts";
