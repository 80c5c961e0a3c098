/** The types of an app's functions as their callers see them, from the object that `serve` is given. */

import type { Observable } from "rxjs";
import type { Handler } from "./call.ts";

/** An object type whose fields are all functions to serve. Unlike `Handlers`, it also admits an interface. */
export type ServedFunctions<Served> = Readonly<Record<keyof Served, Handler>>;

/** Any name if the app's functions were not declared, and none if they were. */
export type UndeclaredName<Served> = string extends keyof Served ? string : never;

/** The input may be left out if the function takes none. */
export type InputAnd<Served extends Handler, Options> = undefined extends Parameters<Served>[0]
  ? [input?: Parameters<Served> extends [] ? null : Parameters<Served>[0], options?: Options]
  : [input: Parameters<Served>[0], options?: Options];

export type ResultOf<Served extends Handler> = AsLogged<LastOf<Awaited<ReturnType<Served>>>>;

type LastOf<Value> = Value extends Observable<infer Emitted> ? Emitted : Value;

/** A value after its round trip through JSON, which turns a `Date` into text. */
type AsLogged<Value> = Value extends PlainJson
  ? Value
  : Value extends { toJSON(): infer Json }
    ? Json
    : Value extends object
      ? { [Field in keyof Value]: AsLogged<Value[Field]> }
      : Value;

type PlainJson = string | number | boolean | null | readonly PlainJson[] | { [field: string]: PlainJson | undefined };
