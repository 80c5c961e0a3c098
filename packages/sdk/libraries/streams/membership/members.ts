import { Observable, type Subscriber } from "rxjs";
import { linkedAbort } from "../../../../primitives/abort.ts";
import type { Control } from "./control.ts";
import { checkMemberOptions, type MemberOptions, runMember, type Work } from "./member.ts";

/** The members that one handle has running. */
export class Members {
  private readonly control: Control;
  private readonly options: MemberOptions;
  private readonly running: Map<AbortController, Promise<void>> = new Map();

  constructor(control: Control, options: MemberOptions) {
    checkMemberOptions(options);
    this.control = control;
    this.options = { ...options };
  }

  /** Each subscription is a member. `stop` is aborted when it is told to go. */
  observe<Result>(workOf: (subscriber: Subscriber<Result>, stop: AbortSignal) => Work): Observable<Result> {
    return new Observable((subscriber) => {
      const { controller, release } = linkedAbort(this.options.signal, this.control.tenant.closing);
      const { signal } = controller;
      const run = async (): Promise<void> => {
        await runMember(this.control, { ...this.options, signal }, workOf(subscriber, signal));
      };
      const ended = run()
        .finally(() => {
          release();
          this.running.delete(controller);
        })
        .then(
          () => subscriber.complete(),
          (error: unknown) => subscriber.error(error),
        );
      this.running.set(controller, ended);
      return () => controller.abort();
    });
  }

  /** Stops them all, and resolves once they have handed over. */
  async close(): Promise<void> {
    for (const controller of this.running.keys()) controller.abort();
    await Promise.all(this.running.values());
  }
}
