import { onAbort, within } from "../../primitives/abort.ts";
import { resultOf } from "../internal/eventually.ts";

/** The wait for hooks is limited, since a hook may itself be waiting for `close`, or for a server that is gone. */
const HOOKS_TIMEOUT_MS = 10_000;

/** The hooks that run as the first step of closing a client, so that libraries can finish their work. */
export class CloseHooks {
  private readonly begun: AbortController = new AbortController();
  private readonly running: Promise<unknown>[] = [];

  get signal(): AbortSignal {
    return this.begun.signal;
  }

  /** Returns a function that removes the hook. A hook that is added after `begin` runs at once. */
  add(hook: () => unknown): () => void {
    const run = async (): Promise<unknown> => resultOf(hook(), {});
    return onAbort(this.signal, () => this.running.push(run().catch(() => {})));
  }

  /** Runs the hooks concurrently. Returns `undefined` if there are none, so that `close` takes effect at once. */
  begin(reason: Error): Promise<void> | undefined {
    this.begun.abort(reason);
    return this.running.length === 0 ? undefined : within(HOOKS_TIMEOUT_MS, this.finished());
  }

  private async finished(): Promise<void> {
    while (this.running.length > 0) await this.running.pop();
  }
}
