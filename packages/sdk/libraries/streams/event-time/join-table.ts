/** A key's row is stored in the space "row" of the processor's state, in the form of `join-record.ts`. */
import type { Observable } from "rxjs";
import { type AllTenantsBook, type Book, type Eventually, type LogRecord, partitionOf } from "../../../index.ts";
import { checkFields, invalid, textOf } from "../../../internal.ts";
import { DEAD_LETTER_ADVICE } from "../consumer/dead-letters.ts";
import { feed } from "../consumer/feed.ts";
import type { Input } from "../consumer/input.ts";
import { decoded, isUndecodable } from "../consumer/undecodable.ts";
import { Engine, ENGINE_FIELDS, type EngineOptions } from "../processor/processor.ts";
import type { ProcessorRun } from "../processor/run.ts";
import { Step, type Untyped } from "../processor/step.ts";
import type { StepTransaction } from "../processor/transaction.ts";
import { checkFunction } from "./event-time-options.ts";
import { type JoinedBook, keepRecord, type KeptRecord, restoreRecord } from "./join-record.ts";

export type RowHandler<Data, Row, Result, State> = (
  record: LogRecord<Data>,
  row: LogRecord<NonNullable<Row>> | undefined,
  step: Step<State>,
) => Eventually<Result>;

const ROW_SPACE = "row";

/** A handle on a processor that gives each record of a book the newest record of its key in another. */
export class TableJoin<Data, Row, State, Across extends boolean = false> extends Engine<Data | Row, Across> {
  private readonly table: JoinedBook<Row>;

  constructor(book: JoinedBook<Data>, table: JoinedBook<Row>, name: string, options: EngineOptions) {
    checkFields("options", options, ENGINE_FIELDS);
    super([book, table] as Input<Data | Row>, name, options, { kind: "table join" });
    this.table = table;
  }

  /** Each subscription is a worker. It emits a result for each record, once that is committed. */
  run<Result>(handler: RowHandler<Data, Row, Result, State>): Observable<Result> {
    return this.drive<Result>(() => {
      checkFunction("handler", handler, "is given each record and its row: run((record, row, step) => …)");
      return (run) => this.driveRows(run, handler);
    });
  }

  private async driveRows<Result>(
    run: ProcessorRun<Result>,
    handler: RowHandler<Data, Row, Result, State>,
  ): Promise<void> {
    for await (const { records, cursor } of feed(run.settings.control, run.assignment)) {
      await run.load(records);
      for (const record of records) {
        const isRow = record.book === this.table.name;
        const handle = (transaction: StepTransaction): Eventually<Result> =>
          isRow
            ? (setRow(transaction, record) as Result)
            : this.withRow(transaction, decoded(record as LogRecord<Data>), handler);
        const partition = run.partitions.get(partitionOf(record, run.assignment.of))!;
        const pending = run.step({ partition, key: record.key, record, quiet: isRow, handle });
        if (pending !== undefined) await pending;
      }
      run.advance(cursor);
      run.flush();
    }
  }

  private withRow<Result>(
    transaction: StepTransaction,
    record: LogRecord<Data>,
    handler: RowHandler<Data, Row, Result, State>,
  ): Eventually<Result> {
    const key = keyOf(transaction);
    const kept = transaction.get(ROW_SPACE, key) as KeptRecord | undefined;
    const row = kept && restoreRecord(kept, this.table as JoinedBook<NonNullable<Row>>, transaction);
    const step = new Step<State>(transaction);
    return row instanceof Promise ? row.then((found) => handler(record, found, step)) : handler(record, row, step);
  }
}

function setRow(transaction: StepTransaction, record: LogRecord): void {
  // A `null` removes the row, even if the table's schema would refuse it.
  const isRemoval = isUndecodable(record) && !record.binary ? textOf(record.raw) === "null" : record.data === null;
  if (isRemoval) transaction.delete(ROW_SPACE, keyOf(transaction));
  else transaction.set(ROW_SPACE, keyOf(transaction), keepRecord(decoded(record)));
}

function keyOf({ key }: StepTransaction): string {
  if (key === undefined)
    throw invalid("key", `is needed in a join, so append or emit each record with one; ${DEAD_LETTER_ADVICE}`);
  return key;
}

export function joinTable<Data = unknown, Row = unknown, State = Untyped>(
  book: AllTenantsBook<Data>,
  table: AllTenantsBook<Row>,
  name: string,
  options?: EngineOptions,
): TableJoin<Data, Row, State, true>;
export function joinTable<Data = unknown, Row = unknown, State = Untyped>(
  book: Book<Data, never>,
  table: Book<Row, never>,
  name: string,
  options?: EngineOptions,
): TableJoin<Data, Row, State>;
export function joinTable<Data, Row, State>(
  book: JoinedBook<Data>,
  table: JoinedBook<Row>,
  name: string,
  options: EngineOptions = {},
): TableJoin<Data, Row, State, boolean> {
  return new TableJoin(book, table, name, options);
}
