/** What a handler may return. Its work is done only when a promise has resolved, or an Observable has completed. */
import { isObservable, type Observable } from "rxjs";
import { abortable } from "../../primitives/abort.ts";

export type Eventually<Value> = Value | Observable<Value> | PromiseLike<Value | Observable<Value>>;

/** `signal` is read only if the handler returns an Observable, since it may be a getter that is costly to run. */
interface Scope {
  readonly signal?: AbortSignal | undefined;
}

export function isPromiseLike(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/** An Observable's last value, or `undefined` if it emits none. An abort unsubscribes, and rejects the promise. */
export function lastOf<Value>(source: Observable<Value>, signal: AbortSignal | undefined): Promise<Value> {
  return abortable(signal, (resolve, reject) => {
    let last: Value;
    const subscription = source.subscribe({
      next: (value) => (last = value),
      error: reject,
      // An Observable that completes because of the abort, as with `takeUntil`, has not finished its work.
      complete: () => (signal?.aborted ? reject(signal.reason) : resolve(last)),
    });
    return () => subscription.unsubscribe();
  });
}

/**
 * A handler's result, once its work is done. A plain value costs no promise. The hottest loops do not call this: they
 * `await` the handler and call `lastOf` on an Observable, which saves a promise for each record.
 */
export function resultOf<Value>(returned: Eventually<Value>, scope: Scope): Value | Promise<Value> {
  if (isObservable(returned)) return lastOf(returned, scope.signal) as Promise<Value>;
  if (!isPromiseLike(returned)) return returned;
  return Promise.resolve(returned).then((value) => resultOf(value as Value, scope));
}
