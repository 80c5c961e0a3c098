/** An app's schedules, each of which starts an invocation. A schedule's alarm is in its function's queue. */
import type { Condition } from "../../../index.ts";
import type { TenantRecord } from "../../../internal.ts";
import { functionQueueName, scheduleBookName } from "../../bookkeeping/book-names.ts";
import { checkBytes } from "../../bookkeeping/checks.ts";
import { QueueBook } from "../../queue/core/queue-book.ts";
import { prepareAlarm } from "../../queue/ringing.ts";
import { ScheduleBook } from "../../schedules/schedule-book.ts";
import {
  checkSchedule,
  MAX_JOB_BYTES,
  type ScheduleOwner,
  Schedules,
  type ScheduleState,
  type Timing,
} from "../../schedules/schedules.ts";
import type { Firing } from "../../schedules/timetable.ts";
import type { App } from "./app.ts";
import { FUNCTION_QUEUE, idTag } from "./records.ts";
import { asLogged, canonicalText, checkLabel } from "./values.ts";

export interface FunctionScheduleOptions extends Timing {
  /** The name of the function to start. */
  function: string;
  /** Each invocation's input, up to 8 KiB. */
  input?: unknown;
}

interface StartJob {
  function: string;
  input?: unknown;
}

export type FunctionSchedule = ScheduleState & StartJob;

export class AppSchedules implements ScheduleOwner<StartJob> {
  readonly book: ScheduleBook<StartJob>;
  readonly all: Schedules<StartJob, StartJob> = new Schedules(this, (job: StartJob) => job);
  private readonly app: App;

  constructor(app: App) {
    this.app = app;
    this.book = new ScheduleBook(app.tenant.book(scheduleBookName(app.book.name)), `app ${JSON.stringify(app.name)}`);
  }

  async set(name: string, options: FunctionScheduleOptions): Promise<FunctionSchedule & { created: boolean }> {
    checkSchedule(name, options, ["function", "input"]);
    checkLabel("function", options.function);
    const input = asLogged("input", options.input);
    checkBytes("input", canonicalText(input), MAX_JOB_BYTES);
    return this.all.set(name, options, { function: options.function, ...(input !== undefined && { input }) });
  }

  queueOf(job: StartJob): string {
    return functionQueueName(this.app.name, job.function);
  }

  /** It makes the app's book too, since a worker's token may not be able to. */
  async alarm(queue: string, name: string, atMs: number | null): Promise<TenantRecord> {
    const { app } = this;
    app.forgetBooks();
    await app.ensure(app.book.name);
    return prepareAlarm(new QueueBook(app.tenant, queue, FUNCTION_QUEUE), name, atMs);
  }

  async prepare(job: StartJob, schedule: Firing): Promise<{ records: TenantRecord[]; unless: Condition }> {
    const { app } = this;
    const id = `${schedule.name}@${schedule.time}`;
    const { records } = await app.prepare({ id, function: job.function, book: app.name, input: job.input, schedule });
    return { records, unless: { book: app.book.name, tag: idTag(id), after: 0 } };
  }
}
