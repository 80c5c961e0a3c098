import { Observable, type Subscriber } from "rxjs";
import { linkedAbort } from "../../primitives/abort.ts";

/** Runs `produce` for each subscription. Unsubscribing aborts its signal. So does any of `stops`, with no error. */
export function abortableObservable<Value>(
  stops: () => (AbortSignal | undefined)[],
  produce: (subscriber: Subscriber<Value>, signal: AbortSignal) => Promise<void>,
): Observable<Value> {
  return new Observable((subscriber) => {
    const { controller, release } = linkedAbort(...stops());
    const { signal } = controller;
    produce(subscriber, signal).then(
      () => subscriber.complete(),
      (error: unknown) => (signal.aborted ? subscriber.complete() : subscriber.error(error)),
    );
    return () => {
      release();
      controller.abort();
    };
  });
}
