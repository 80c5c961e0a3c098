import type { Observable } from "rxjs";
import { checkFields, invalid } from "../../../internal.ts";
import { Control } from "../../membership/control.ts";
import { type Input, namesOf, type TenantInput } from "../consumer/input.ts";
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
export abstract class EventTimeEngine<Data, Across extends boolean> extends Engine<Data, Across> {
  private readonly eventTime: EventTime<Data>;
  private readonly books: string[];

  /** `fixed` has the settings that stored timers depend on. The options must have passed `checkTimedOptions`. */
  protected constructor(input: Input<Data>, name: string, options: EventTimeOptions<Data>, fixed: object) {
    const { late, latenessMs = 0, watermark = "source" } = options.eventTime;
    super(input, name, options, { ...fixed, latenessMs, watermark });
    this.eventTime = { ...options.eventTime };
    this.books = this.target instanceof Control ? namesOf(input as TenantInput<Data>) : this.target.books;
    if (options.eventTime.endsAt !== undefined && !(this.target instanceof Control)) {
      throw invalid("eventTime.endsAt", "is for one tenant's finite input, and does not go with all tenants");
    }
    if (late === "drop") return;
    checkOutputBook("eventTime.late.book", late.book);
    if (this.books.includes(late.book)) throw invalid("eventTime.late.book", "must not be a book that is read");
  }

  protected operate<Result>(operatorOf: () => Operator<Data, Result>): Observable<Result> {
    return this.drive<Result>(() => {
      const operator = operatorOf();
      return async (run) => {
        // Any partition may have a timer that the next record fires.
        await run.load();
        await new EventTimeDriver(run, operator, this.eventTime, this.books).drive();
      };
    });
  }
}
