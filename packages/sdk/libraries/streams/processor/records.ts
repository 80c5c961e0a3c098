/** The `StepDriver` of a plain processor, which makes one step for each record. */
import { type Eventually, type LogRecord, partitionOf } from "../../../index.ts";
import { feed } from "../consumer/feed.ts";
import type { ProcessorRun, StepOutcome, StepTask } from "./run.ts";
import { Step } from "./step.ts";

export type StepHandler<Data, State, Result, Item = LogRecord<Data>> = (
  record: Item,
  step: Step<State>,
) => Eventually<Result>;

export async function driveRecords<Data, State, Result>(
  run: ProcessorRun<Result>,
  handler: StepHandler<Data, State, Result>,
  concurrency: number,
): Promise<void> {
  const steps = concurrency === 1 ? undefined : new ConcurrentSteps(run, concurrency);
  try {
    for await (const { records, cursor, more } of feed(run.settings.control, run.assignment)) {
      const taskOf = (record: LogRecord<Data>): StepTask<Result> => ({
        partition: run.partitions.get(partitionOf(record, run.assignment.of))!,
        key: record.key,
        record,
        handle: (transaction) => handler(record, new Step(transaction)),
      });
      const due = (records as LogRecord<Data>[]).filter((record) => !run.isOwnOutput(record));
      await run.load(due);
      if (steps === undefined) await run.stepEach(due, taskOf);
      else for (const record of due) await steps.start(taskOf(record));
      // Skipped records count as lag until the cursor is committed.
      const endPage = (): void => {
        run.advance(cursor, records.length > 0);
        if (!more) run.flush();
      };
      if (steps === undefined) endPage();
      else steps.afterAll(endPage);
    }
  } finally {
    await steps?.finished();
  }
}

/**
 * Runs the steps of different keys concurrently, but applies all in the log's order. So a cursor says exactly what is
 * done, and the outputs are as if steps ran one at a time. A failed step ends the run, and no later one is applied.
 */
class ConcurrentSteps<Result> {
  private readonly run: ProcessorRun<Result>;
  private readonly limit: number;
  /** A promise for each step that is not applied yet, oldest first. It resolves when the step is. */
  private readonly unapplied: Promise<void>[] = [];
  private readonly lastOfKey: Map<string, Promise<void>> = new Map();
  private last: Promise<void> = Promise.resolve();
  private afterLast: { callback?: () => void } = {};

  constructor(run: ProcessorRun<Result>, limit: number) {
    this.run = run;
    this.limit = limit;
  }

  /** If this gives a promise, await it before the next step. */
  start(task: StepTask<Result>): void | Promise<void> {
    if (this.unapplied.length >= this.limit) return this.unapplied[0]!.then(() => this.start(task));
    const { key } = task;
    const prepare = async (): Promise<StepOutcome<Result>> => this.run.prepare(task);
    const outcome = (key === undefined ? undefined : this.lastOfKey.get(key))?.then(prepare) ?? prepare();
    // The error is thrown below, when it is this step's turn to be applied.
    outcome.catch(() => {});
    const after = (this.afterLast = {} as typeof this.afterLast);
    const applied = this.last.then(async () => {
      this.run.apply(task, await outcome);
      void this.unapplied.shift();
      if (key !== undefined && this.lastOfKey.get(key) === applied) this.lastOfKey.delete(key);
      after.callback?.();
    });
    applied.catch(() => this.run.assignment.leave());
    if (key !== undefined) this.lastOfKey.set(key, applied);
    this.unapplied.push(applied);
    this.last = applied;
  }

  /** Calls back once the steps so far are applied. A later call with no step between replaces it. */
  afterAll(callback: () => void): void {
    if (this.unapplied.length === 0) callback();
    else this.afterLast.callback = callback;
  }

  finished(): Promise<void> {
    return this.last;
  }
}
