import type { Observable } from "rxjs";
import type { Count } from "../../wire/calls.ts";
import type { Abortable, CountOptions, PageOptions, ReadOptions, SubscribeOptions } from "../model/options.ts";
import type { Handler, LogRecord, RecordPage, RecordSource } from "../model/records.ts";
import { consume, observe } from "../read/observables.ts";
import { countMatches, readOnePage, readPages, readRecords } from "../read/reads.ts";
import type { Session } from "../session/session.ts";

/** A sequence of records. `Item` is their type: the server gives each its tenant if the source is across tenants. */
export abstract class Sequence<Data, Item extends LogRecord<Data>> {
  protected readonly session: Session;
  protected readonly source: RecordSource<Data>;

  constructor(session: Session, source: RecordSource<Data>) {
    this.session = session;
    this.source = source;
  }

  /** The records up to the present end, or with `follow`, without end. */
  read(options: ReadOptions = {}): AsyncGenerator<Item, void> {
    return readRecords(this.session, this.source, options) as AsyncGenerator<Item, void>;
  }

  /** As `read`, a page at a time. A page may be empty and still move the cursor. */
  pages(options: ReadOptions = {}): AsyncGenerator<RecordPage<Data, Item>, void> {
    return readPages(this.session, this.source, options) as AsyncGenerator<RecordPage<Data, Item>, void>;
  }

  page(options: PageOptions = {}): Promise<RecordPage<Data, Item>> {
    return readOnePage(this.session, this.source, options) as Promise<RecordPage<Data, Item>>;
  }

  /** Emits records as fast as they arrive. For work that takes time, use `consume`. */
  observe(options: SubscribeOptions = {}): Observable<Item> {
    return observe(this.session, this.source, options) as Observable<Item>;
  }

  /** Calls the handler for one record at a time and emits its results. Records are fetched at its pace. */
  consume<Result>(options: SubscribeOptions, handler: Handler<Data, Result, Item>): Observable<Result> {
    return consume(this.session, this.source, options, handler as Handler<Data, Result>);
  }
}

/** What a book and a tenant have in common. */
export abstract class Readable<Data> extends Sequence<Data, LogRecord<Data>> {
  /** How many records a read would give, from the index alone. */
  count(options: CountOptions = {}): Promise<Count> {
    return countMatches(this.session, this.source, options);
  }

  /** Backpressure: resolves once this tenant's unanswered appends hold less than half of the memory that they may. */
  room(options: Abortable = {}): Promise<void> {
    return this.session.appender.room(this.source.tenant, options);
  }
}
