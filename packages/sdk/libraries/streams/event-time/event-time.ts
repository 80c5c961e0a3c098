import type { Observable } from "rxjs";
import { checkFields, invalid } from "../../../internal.ts";
import { controlOf, type Input, namesOf } from "../consumer/input.ts";
import { checkOutputBook } from "../processor/output.ts";
import { Engine, ENGINE_FIELDS, type EngineOptions } from "../processor/processor.ts";
import { EventTimeDriver } from "./event-time-driver.ts";
import { checkEventTime, type EventTime } from "./event-time-options.ts";
import type { Operator } from "./operator.ts";

export interface EventTimeOptions<Data = unknown> extends EngineOptions {
  eventTime: EventTime<Data>;
}

export function checkTimedOptions<Data>(options: EventTimeOptions<Data>, ...ownFields: string[]): void {
  checkFields("options", options, [...ENGINE_FIELDS, "eventTime", ...ownFields]);
  checkEventTime(options.eventTime);
}

/** What timers, windows and joins have in common. */
export abstract class EventTimeEngine<Data> extends Engine<Data> {
  private readonly eventTime: EventTime<Data>;
  private readonly books: string[];

  /** `fixed` has the settings that stored timers depend on. The options must have passed `checkTimedOptions`. */
  protected constructor(input: Input<Data>, name: string, options: EventTimeOptions<Data>, fixed: object) {
    const { late, latenessMs = 0, watermark = "source" } = options.eventTime;
    super(controlOf(input, name, options, { ...fixed, latenessMs, watermark }), options);
    this.eventTime = { ...options.eventTime };
    this.books = namesOf(input);
    if (late === "drop") return;
    checkOutputBook("eventTime.late.book", late.book);
    if (this.books.includes(late.book)) throw invalid("eventTime.late.book", "must not be a book that is read");
  }

  protected operate<Result>(operatorOf: () => Operator<Data, Result>): Observable<Result> {
    return this.drive<Result>(() => {
      const operator = operatorOf();
      return (run) => new EventTimeDriver(run, operator, this.eventTime, this.books).drive();
    });
  }
}
