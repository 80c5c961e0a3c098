import { type Backoff, retryDelayMs } from "../../../../primitives/backoff.ts";
import { WeftlogError } from "../../../index.ts";
import type { Failure } from "../../handlers/failure.ts";
import type { App } from "../core/app.ts";
import type { InvocationId } from "../core/records.ts";

/** The worker retries seldom, since each try adds to the journal and its code is unlikely to match next time. */
const RETRY: Backoff = { backoffMs: 1000, maxBackoffMs: 3_600_000 };
const LEAST_PASS_MS = 1000;
/** Each mismatched invocation adds this to the delay of all, so a worker hands back 500 messages a second at most. */
const PASS_MS_EACH = 2;
/** A message's delay also grows with its deliveries, so an invocation that no code ever matches costs little. */
const PASS_MS_A_DELIVERY = 250;
const LONGEST_PASS_MS = 60_000;
const MAX_KNOWN = 100_000;

/** The invocations whose journals this worker's code did not match. It hands their messages back for other workers. */
export class ReplayMismatches {
  private readonly byRun: Map<string, { tries: number; notBeforeMs: number }> = new Map();

  /** The delay before a message that was handed back is delivered again. */
  passMs(deliveries: number): number {
    const byAge = Math.min(PASS_MS_A_DELIVERY * deliveries, LONGEST_PASS_MS);
    return Math.max(LEAST_PASS_MS, byAge, PASS_MS_EACH * this.byRun.size);
  }

  add({ name, tenant }: App, { id, run }: InvocationId, { message }: Failure): void {
    if (this.byRun.size === MAX_KNOWN) this.byRun.clear();
    const tries = (this.byRun.get(run)?.tries ?? 0) + 1;
    this.byRun.set(run, { tries, notBeforeMs: performance.now() + retryDelayMs(RETRY, tries) });
    if (tries > 1) return;
    const title = `invocation ${JSON.stringify(id)} of app ${JSON.stringify(name)}`;
    tenant.warn(new WeftlogError("invalid", `${title}: ${message}`));
  }

  has({ run }: InvocationId): boolean {
    return performance.now() < (this.byRun.get(run)?.notBeforeMs ?? 0);
  }
}
