/** `weftlog/queue`. Start at `queue.ts`. `core/records.ts` has what is stored, and `core/fold.ts` the rules. */
export type { ScheduleState, Timing } from "../schedules/schedules.ts";
export type { Firing, Missed } from "../schedules/timetable.ts";
export type { DescribeServiceOptions, ServiceDescription, TenantLag, TenantSetAside } from "../service/describe.ts";
export { type AllTenantsQueue, queue } from "./all-tenants-queue.ts";
export type { Failure } from "../handlers/failure.ts";
export type { DeadLetter, FailedAttempt } from "./dead-letters.ts";
export type { Depth, QueueDescription } from "./inspect.ts";
export { type ListQueuesOptions, listQueues, type QueueInfo } from "./listing.ts";
export type { Message, NackOptions } from "./message.ts";
export type { DeadLetterOptions, PopOptions, PushOptions, QueueOptions } from "./core/options.ts";
export type { PreparedPush } from "./pusher.ts";
export type { DeadLetterSelection, Queue } from "./queue.ts";
export type { QueueSchedule, QueueScheduleOptions } from "./schedules.ts";
export type { Attempt, Worker, WorkHandler, WorkOptions } from "./worker.ts";
