import { linkedAbort } from "../../../primitives/abort.ts";
import type { Tenant } from "../../index.ts";
import { outsideTrace } from "../../internal.ts";

/** Runs a worker that the signal or the client's `close` stops. `close` waits for it. */
export async function untilClosed(
  tenant: Tenant,
  signal: AbortSignal | undefined,
  run: (stop: AbortController) => Promise<void>,
): Promise<void> {
  tenant.closing.throwIfAborted();
  const { controller, release } = linkedAbort(signal, tenant.closing);
  const ended = outsideTrace(() => run(controller));
  const forget = tenant.beforeClose(() => ended.catch(() => {}));
  return ended.finally(() => {
    release();
    forget();
  });
}
