/** `weftlog/functions`. Start at `functions.ts`. `worker.ts` pops invocations, and `run.ts` runs one on its journal. */
export type { RetryOptions } from "../bookkeeping/retry.ts";
export type { DescribeServiceOptions, ServiceDescription, TenantLag, TenantSetAside } from "../service/describe.ts";
export { type AllTenantsFunctions, functions, type FunctionsOptions } from "./all-tenants-functions.ts";
export type { Call, Handler, Handlers, HeldLock, Step } from "./call.ts";
export { type Failure, FunctionError } from "./failure.ts";
export type { Functions, StartOptions, Status, StatusOptions } from "./functions.ts";
export type { ServeOptions, Worker } from "./worker.ts";
