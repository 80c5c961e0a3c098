import type { Observable } from "rxjs";
import type { Abortable } from "../../../index.ts";
import { checkName, signalOf } from "../../../internal.ts";
import type { AllTenantsInput, Input, TenantInput } from "../consumer/input.ts";
import { lookUp } from "../processor/lookup.ts";
import type { Untyped } from "../processor/step.ts";
import { checkTimedOptions, EventTimeEngine, type EventTimeOptions } from "./event-time.ts";
import { type StoredTimer, TIMER_SPACE } from "./key-timers.ts";
import { splitTimerId, timerId } from "./timer-queue.ts";
import { type Aggregate, type Window, type WindowHandler, windowOperator } from "./window-operator.ts";
import { checkShape, type WindowShape } from "./window-shapes.ts";

export interface WindowsOptions<Data = unknown> extends EventTimeOptions<Data> {
  window: WindowShape;
}

/** A handle on a processor that gathers each key's records into windows of event time. */
export class Windows<Data, State, Across extends boolean = false> extends EventTimeEngine<Data, Across> {
  private readonly shape: WindowShape;

  constructor(source: Input<Data>, name: string, options: WindowsOptions<Data>) {
    checkTimedOptions(options, "window");
    const window = checkShape(options.window);
    super(source, name, options, { kind: "windows", window });
    this.shape = window;
  }

  /** Each subscription is a worker. The step for each closed window commits once, and then its result is emitted. */
  aggregate<Value, Result>(
    aggregate: Aggregate<Data, Value>,
    handler: WindowHandler<Value, Result, State>,
  ): Observable<Result> {
    return this.operate(() => windowOperator(this.shape, aggregate, handler));
  }

  /** A key's open windows as committed, earliest first. It reads all of the key's partition. */
  async peek<Value = unknown>(key: string, options: Abortable = {}): Promise<Window<Value>[]> {
    checkName("label", "key", key);
    const prefix = timerId(key, "");
    const isOfKey = (space: string, id: string): boolean => space === TIMER_SPACE && id.startsWith(prefix);
    const open = Array.from(await lookUp(this.ofOneTenant("peek"), key, isOfKey, signalOf(options)), ([id, stored]) => {
      const [end, value] = stored as StoredTimer;
      return { key, start: Number(splitTimerId(id).name), end, value: value as Value };
    });
    return open.sort((a, b) => a.start - b.start);
  }
}

export function windows<Data = unknown, State = Untyped>(
  source: AllTenantsInput<Data>,
  name: string,
  options: WindowsOptions<Data>,
): Windows<Data, State, true>;
export function windows<Data = unknown, State = Untyped>(
  source: TenantInput<Data>,
  name: string,
  options: WindowsOptions<Data>,
): Windows<Data, State>;
export function windows<Data, State>(
  source: Input<Data>,
  name: string,
  options: WindowsOptions<Data>,
): Windows<Data, State, boolean> {
  return new Windows(source, name, options);
}
