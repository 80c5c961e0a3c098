/** A plain queue's schedules, each of which pushes a message. */
import { type Codec, JsonText } from "../../index.ts";
import {
  base64Of,
  bytesOfBase64,
  checkName,
  copyData,
  HIDDEN_MARK,
  invalid,
  stringify,
  type TenantRecord,
  tooLarge,
} from "../../internal.ts";
import { scheduleBookName } from "../bookkeeping/book-names.ts";
import { checkBytes } from "../bookkeeping/checks.ts";
import { ScheduleBook } from "../schedules/schedule-book.ts";
import {
  checkSchedule,
  MAX_JOB_BYTES,
  type ScheduleOwner,
  Schedules,
  type ScheduleState,
  type Timing,
} from "../schedules/schedules.ts";
import type { Firing } from "../schedules/timetable.ts";
import type { QueueBook } from "./core/queue-book.ts";
import { SCHEDULE_HEADER } from "./core/records.ts";
import { decodeLeniently } from "./engine/message-bodies.ts";
import type { Pusher } from "./pusher.ts";
import { prepareAlarm } from "./ringing.ts";

export interface QueueScheduleOptions<Data> extends Timing {
  /** Each message's data, up to 8 KiB. `null` by default. */
  data?: Data | JsonText | undefined;
  /** Each message's key. With one, a message waits until the one before is finished. */
  key?: string | undefined;
}

export interface QueueSchedule<Data> extends ScheduleState {
  data: Data;
  key?: string;
}

/** JSON is kept as text, so that every digit is. */
type PushJob = { key?: string | undefined } & ({ json: string } | { base64: string });

export class QueueSchedules<Data> implements ScheduleOwner<PushJob> {
  readonly book: ScheduleBook<PushJob>;
  readonly all: Schedules<PushJob, { data: Data; key?: string }>;
  private readonly queueBook: QueueBook;
  private readonly pusher: Pusher<Data>;
  private readonly codec: Codec<Data> | undefined;

  constructor(queueBook: QueueBook, pusher: Pusher<Data>, codec: Codec<Data> | undefined) {
    const { book, title } = queueBook;
    this.book = new ScheduleBook(book.tenant.book(scheduleBookName(book.name)), title);
    this.queueBook = queueBook;
    this.pusher = pusher;
    this.codec = codec;
    this.all = new Schedules(this, (job) => ({
      data: decodeLeniently("json" in job ? JSON.parse(job.json) : bytesOfBase64(job.base64), codec),
      ...(job.key !== undefined && { key: job.key }),
    }));
  }

  async set(name: string, options: QueueScheduleOptions<Data>): Promise<QueueSchedule<Data> & { created: boolean }> {
    checkSchedule(name, options, ["data", "key"]);
    if (this.queueOf().includes(HIDDEN_MARK))
      throw invalid("queue", "belongs to a library; schedule a function through its app");
    const { key, data = null } = options;
    if (key !== undefined) checkName("label", "key", key);
    const copy = copyData(data, this.codec);
    if (copy instanceof JsonText) checkJson(copy.text);
    else if (copy.length > MAX_JOB_BYTES) throw tooLarge("data", MAX_JOB_BYTES, "bytes");
    return this.all.set(
      name,
      options,
      copy instanceof JsonText ? { key, json: copy.text } : { key, base64: base64Of(copy) },
    );
  }

  queueOf(): string {
    return this.queueBook.subject.destination!;
  }

  alarm(_queue: string, name: string, atMs: number | null): Promise<TenantRecord> {
    return prepareAlarm(this.queueBook, name, atMs);
  }

  async prepare(job: PushJob, firing: Firing): Promise<{ records: TenantRecord[] }> {
    // The job's data is encoded already, so it goes in after the codec.
    const push = await this.pusher.prepare(new JsonText("null"), { key: job.key });
    const data = "json" in job ? new JsonText(job.json) : bytesOfBase64(job.base64);
    return { records: [{ ...push, data, headers: { ...push.headers, [SCHEDULE_HEADER]: JSON.stringify(firing) } }] };
  }
}

/** The server checks a `JsonText` only when it is pushed, which would be too late to refuse it. */
function checkJson(text: string): void {
  checkBytes("data", text, MAX_JOB_BYTES);
  try {
    stringify("data", JSON.parse(text));
  } catch (error) {
    throw error instanceof SyntaxError ? invalid("data", "must be JSON") : error;
  }
}
