import { isObservable, type Observable, type Subscriber } from "rxjs";
import { invalid } from "../../wire/errors.ts";
import { checkFields } from "../internal/checks.ts";
import { lastOf } from "../internal/eventually.ts";
import { abortableObservable } from "../internal/observable.ts";
import type { SubscribeOptions } from "../model/options.ts";
import type { Handler, LogRecord, RecordSource } from "../model/records.ts";
import type { Session } from "../session/session.ts";
import { observed } from "../telemetry/handlers.ts";
import { forEachPage, SUBSCRIBE_FIELDS } from "./reads.ts";

export function observe<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: SubscribeOptions,
): Observable<LogRecord<Data>> {
  return following(session, options, (subscriber, signal) =>
    forEachPage(session, source, { ...options, signal, follow: true }, (records) => {
      for (const record of records) subscriber.next(record);
    }),
  );
}

/** The handler runs inside the loop that pulls pages, so a slow handler applies backpressure to the server. */
export function consume<Data, Result>(
  session: Session,
  source: RecordSource<Data>,
  options: SubscribeOptions,
  handler: Handler<Data, Result>,
): Observable<Result> {
  return following(session, options, async (subscriber, signal) => {
    if (typeof handler !== "function") throw invalid("handler", "must be a function: consume(options, handler)");
    const handle = observed(handler, source.tenant);
    await forEachPage(session, source, { ...options, signal, follow: true }, async (records) => {
      for (const record of records) {
        const result = await handle(record, signal);
        subscriber.next((isObservable(result) ? await lastOf(result, signal) : result) as Result);
      }
    });
  });
}

/** Runs `emit` for each subscriber. Unsubscribing, the user's signal and closing the client all stop it quietly. */
function following<Value>(
  session: Session,
  options: SubscribeOptions,
  emit: (subscriber: Subscriber<Value>, signal: AbortSignal) => Promise<void>,
): Observable<Value> {
  const stops = (): (AbortSignal | undefined)[] => {
    session.checkOpen();
    checkFields("options", options, SUBSCRIBE_FIELDS);
    return [options.signal, session.closing];
  };
  return abortableObservable(stops, emit);
}
