import { linkedAbort } from "../../../primitives/abort.ts";
import type { Eventually } from "../../index.ts";
import { resultOf } from "../../internal.ts";

/** Aborts the handler's signal after `timeoutMs`, and fails without waiting for it, since it may never settle. */
export function timeLimited<Value>(
  timeoutMs: number,
  outer: AbortSignal,
  handler: (signal: AbortSignal) => Eventually<Value>,
): Promise<Value> {
  const { controller, release } = linkedAbort(outer);
  let timer: ReturnType<typeof setTimeout>;
  return new Promise<Value>((resolve, reject) => {
    timer = setTimeout(() => {
      const error = new DOMException(`the handler timed out, after its timeoutMs of ${timeoutMs}`, "TimeoutError");
      reject(error);
      controller.abort(error);
    }, timeoutMs);
    Promise.resolve(resultOf(handler(controller.signal), controller)).then(resolve, reject);
  }).finally(() => {
    clearTimeout(timer);
    release();
  });
}
