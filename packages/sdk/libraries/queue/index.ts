/** `weftlog/queue`. Start at `queue.ts`. `records.ts` has what is stored, and `fold.ts` the rules. */
export type { DescribeServiceOptions, ServiceDescription, TenantLag, TenantSetAside } from "../service/describe.ts";
export { type AllTenantsQueue, queue } from "./all-tenants-queue.ts";
export type { DeadLetter, Depth } from "./inspect.ts";
export type { Message, NackOptions } from "./message.ts";
export type { PopOptions, PushOptions, QueueOptions } from "./options.ts";
export type { PreparedPush } from "./pusher.ts";
export type { DeadLetterSelection, Queue } from "./queue.ts";
export type { Attempt, Worker, WorkHandler, WorkOptions } from "./worker.ts";
