import type { Observable } from "rxjs";
import { checkOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import type { Input } from "./several-books.ts";
import { type Aggregate, type WindowHandler, windowOperator } from "./window-operator.ts";
import { checkShape, type WindowShape } from "./window-shapes.ts";

export interface WindowsOptions<Data = unknown> extends EventTimeOptions<Data> {
  window: WindowShape;
}

/** A handle on a processor that gathers each key's records into windows of event time. */
export class Windows<Data, State> extends EventTimeEngine<Data> {
  private readonly shape: WindowShape;

  constructor(source: Input<Data>, name: string, options: WindowsOptions<Data>) {
    checkOptions(options, "window");
    const window = checkShape(options.window);
    super(source, name, options, { kind: "windows", window });
    this.shape = window;
  }

  /** Each subscription is a worker. The handler's step for each closed window happens once; its result follows. */
  aggregate<Value, Result>(
    aggregate: Aggregate<Data, Value>,
    handler: WindowHandler<Value, Result, State>,
  ): Observable<Result> {
    return this.operate(() => windowOperator(this.shape, aggregate, handler));
  }
}

// oxlint-disable-next-line typescript/no-explicit-any -- state has no type until it is given one
export function windows<Data = unknown, State = any>(
  source: Input<Data>,
  name: string,
  options: WindowsOptions<Data>,
): Windows<Data, State> {
  return new Windows(source, name, options);
}
