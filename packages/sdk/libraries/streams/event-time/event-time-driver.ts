/**
 * Feeds steps to a processor in event time. For each record it moves the watermark, fires the timers that are then due,
 * handles the record, and fires any timer that the record set in the past. Each firing is a step of its own, so a
 * commit may fall between two. After a crash the same record moves the watermark again, and the remaining timers fire.
 */
import { type LogRecord, partitionOf } from "../../../index.ts";
import { hashText, invalid } from "../../../internal.ts";
import type { PartitionState } from "../../membership/partition-state.ts";
import { copyOf, DEAD_LETTER_ADVICE, whereIs } from "../consumer/dead-letters.ts";
import { feed } from "../consumer/feed.ts";
import { decoded } from "../consumer/undecodable.ts";
import type { ProcessorRun, StepTask } from "../processor/run.ts";
import { EventClock } from "./event-clock.ts";
import { type EventTime, eventTimeOf } from "./event-time-options.ts";
import { KeyTimers } from "./key-timers.ts";
import { type TimedPage, withLogTime } from "./log-time.ts";
import type { Operator } from "./operator.ts";
import { type QueuedTimer, timerId } from "./timer-queue.ts";
import { type WatermarkRules, withEnd, withRecord } from "./watermark.ts";

type Pending = void | Promise<void>;

export class EventTimeDriver<Data, Result> {
  private readonly run: ProcessorRun<Result>;
  private readonly operator: Operator<Data, Result>;
  private readonly eventTime: EventTime<Data>;
  private readonly books: readonly string[];
  private readonly rules: WatermarkRules;
  private readonly clocks: EventClock[];
  /** Each partition's own clock. Unset if one clock follows the whole source. */
  private readonly byPartition: Map<number, EventClock> | undefined;
  private logTime = { text: "", ms: 0 };

  /** `books` are the inputs that the watermark waits for, in a fixed order. With none, the source is one input. */
  constructor(
    run: ProcessorRun<Result>,
    operator: Operator<Data, Result>,
    eventTime: EventTime<Data>,
    books: readonly string[],
  ) {
    this.run = run;
    this.operator = operator;
    this.eventTime = eventTime;
    this.books = books;
    const { latenessMs = 0, idleMs } = eventTime;
    const formerIdleMs = (run.assignment.fixed?.idleMs ?? undefined) as number | undefined;
    this.rules = { inputs: Math.max(1, books.length), latenessMs, idleMs, formerIdleMs };
    const states = [...run.partitions.values()];
    const clockOf = (members: PartitionState[]): EventClock =>
      new EventClock(members, run.assignment.cursors, operator.seriesOf);
    const isApart = eventTime.watermark === "partition";
    this.byPartition = isApart ? new Map(states.map((state) => [state.index, clockOf([state])])) : undefined;
    this.clocks = [...(this.byPartition?.values() ?? [clockOf(states)])];
    run.assignment.dueAtMs = () => Math.min(...this.clocks.map((clock) => clock.dueAtMs(idleMs)));
  }

  async drive(): Promise<void> {
    const { run } = this;
    const unevenThrough = Math.max(...run.assignment.cursors.values());
    await this.endPage(Math.min(...run.assignment.cursors.values()), false);
    for await (const { records, cursor, logTime } of this.pages()) {
      for (const record of records) {
        const pending = run.isOwnOutput(record) ? undefined : this.take(record as LogRecord<Data>);
        if (pending !== undefined) await pending;
      }
      await this.endPage(cursor, records.length > 0);
      // Up to `unevenThrough`, an earlier owner took some partition further, so that its state already includes later
      // records. A silence before those must not fire its timers.
      if (logTime !== undefined && cursor >= unevenThrough) await this.waitUntil(logTime);
    }
  }

  private take(record: LogRecord<Data>): Pending {
    const { partitions, assignment } = this.run;
    const index = partitionOf(record, assignment.of);
    const clock = this.byPartition?.get(index) ?? this.clocks[0]!;
    const partition = record.seq > (assignment.cursors.get(index) ?? Infinity) ? partitions.get(index) : undefined;
    if (record.seq > (this.eventTime.endsAt ?? Infinity)) clock.moveTo(withEnd(clock.progress));
    const reading = this.read(record, clock);
    const handle = (): Pending => {
      if (partition === undefined) return;
      const pending = this.run.step(this.recordTask(record, reading, partition, clock));
      return pending === undefined ? this.fireDue(clock) : pending.then(() => this.fireDue(clock));
    };
    const firing = this.fireDue(clock);
    return firing === undefined ? handle() : firing.then(handle);
  }

  /** Moves the watermark and gives the event time. An error is returned, to fail the step of the record's owner. */
  private read(record: LogRecord<Data>, clock: EventClock): number | { error: unknown } {
    try {
      if (record.key === undefined)
        throw invalid("key", `is needed in event time, and ${whereIs(record)} has none; ${DEAD_LETTER_ADVICE}`);
      const logTime = this.logTimeOf(record);
      const time = eventTimeOf(this.eventTime, decoded(record), logTime);
      const input = Math.max(0, this.books.indexOf(record.book));
      clock.moveTo(withRecord(this.rules, clock.progress, input, time, logTime));
      return time;
    } catch (error) {
      return { error };
    }
  }

  private recordTask(
    record: LogRecord<Data>,
    time: number | { error: unknown },
    partition: PartitionState,
    clock: EventClock,
  ): StepTask<Result> {
    const { operator, eventTime } = this;
    // An earlier owner may have fired timers in a silence that this worker has not seen. Those windows stay closed.
    const watermark = Math.max(clock.watermark, partition.fired ?? -Infinity);
    const isLate = typeof time === "number" && (operator.isLate?.(time, watermark) ?? time < watermark);
    let timers: KeyTimers | undefined;
    return {
      partition,
      key: record.key,
      record,
      quiet: isLate || !operator.emits.onRecord,
      handle: (transaction) => {
        if (typeof time !== "number") throw time.error;
        if (isLate && eventTime.late !== "drop") transaction.emit({ ...copyOf(record), book: eventTime.late.book });
        timers = new KeyTimers(transaction, record.key!, clock.timers);
        return (isLate ? undefined : operator.onRecord(timers, record, time)) as Result;
      },
      applied: (succeeded) => {
        if (succeeded) timers!.applyToQueue();
        clock.save(record.seq);
      },
    };
  }

  private fireDue(clock: EventClock): Pending {
    return clock.due === undefined ? undefined : this.fireAll(clock);
  }

  private async fireAll(clock: EventClock): Promise<void> {
    for (let timer = clock.due; timer !== undefined; timer = clock.due) {
      const pending = this.run.step(this.timerTask(timer, clock));
      if (pending !== undefined) await pending;
    }
  }

  private timerTask(timer: QueuedTimer, clock: EventClock): StepTask<Result> {
    const { key, name, at } = timer;
    const partition = this.run.partitions.get(timer.partition)!;
    let timers: KeyTimers;
    let held: unknown;
    const remove: NonNullable<StepTask<Result>["otherwise"]> = (transaction) => {
      timers = new KeyTimers(transaction, key, clock.timers);
      held = timers.value(name);
      timers.delete(name);
    };
    return {
      partition,
      key,
      // Hashed, since keys and names may be long, and a crash search stores this in the group's state.
      name: () => `timer ${at} #${hashText(timerId(key, name)).toString(36)}`,
      quiet: !this.operator.emits.onTimer,
      handle: (transaction) => {
        remove(transaction);
        return this.operator.onTimer(timers, timer, held, clock.watermark === Infinity) as Result;
      },
      otherwise: remove,
      describe: () => ({ key, name, at, value: held }),
      applied: () => {
        timers.applyToQueue();
        partition.fired = Math.max(partition.fired ?? at, at);
      },
    };
  }

  private async endPage(cursor: number, hadRecords: boolean): Promise<void> {
    const isEnded = cursor >= (this.eventTime.endsAt ?? Infinity);
    const endsNow = isEnded && this.clocks.some(({ progress }) => !progress.isEnded);
    // Timers that were due before the input's end fire first, as ordinary timers, even if a crash came between.
    for (const clock of this.clocks) await this.fireDue(clock);
    for (const clock of this.clocks) {
      if (isEnded) clock.moveTo(withEnd(clock.progress));
      clock.save(cursor);
    }
    this.run.advance(cursor, hadRecords || endsNow);
    for (const clock of this.clocks) await this.fireDue(clock);
    this.run.flush();
  }

  private async waitUntil(logTime: number): Promise<void> {
    for (const clock of this.clocks) {
      clock.waitUntil(this.rules.idleMs, logTime);
      await this.fireDue(clock);
    }
    this.run.flush();
  }

  private pages(): AsyncGenerator<TimedPage<unknown>, void> {
    const { run, books, clocks, rules } = this;
    const whole = this.byPartition === undefined;
    const pages = feed(run.settings.control, run.assignment, { whole });
    if (rules.idleMs === undefined) return pages;
    const { visit, dueAtMs } = run.assignment;
    // A service wakes the tenant when a timer is due, so until then a visit need not watch the time.
    const isWanted = (): boolean =>
      visit ? dueAtMs() <= visit.lease.logTimeMs : clocks.some(({ timers }) => timers.first !== undefined);
    return withLogTime(pages, run, { books, whole, idleMs: rules.idleMs, isWanted });
  }

  private logTimeOf({ time }: LogRecord): number {
    if (time !== this.logTime.text) this.logTime = { text: time, ms: Date.parse(time) };
    return this.logTime.ms;
  }
}
