/// <reference lib="esnext.disposable" preserve="true" />
import { Observable, type Subscriber } from "rxjs";
import { linkedAbort } from "../../../../primitives/abort.ts";
import type { Abortable } from "../../../index.ts";
import { checkFields } from "../../../internal.ts";
import type { Control } from "../../membership/control.ts";
import { type AssignmentWork, checkMemberOptions, type MemberOptions, runMember } from "../../membership/member.ts";
import { describeConsumer, type GroupDescription } from "./describe.ts";

const CONTROL_FIELDS = ["partitions", "tag", "bookPrefix", "onTrimmed"];
/** The fields of `ControlOptions` and `MemberOptions`. */
export const CONSUMER_FIELDS: readonly string[] = [...CONTROL_FIELDS, "leaseMs", "member", "signal"];

/** The base of the handles on groups and on processors. Making a handle sends no request. */
export abstract class Consumer<Data> implements AsyncDisposable {
  readonly name: string;
  protected readonly control: Control<Data>;
  private readonly memberOptions: MemberOptions;
  /** Maps the controller that stops each running member to the promise of its end. */
  private readonly running: Map<AbortController, Promise<void>> = new Map();

  protected constructor(control: Control<Data>, options: MemberOptions) {
    checkMemberOptions(options);
    this.name = control.name;
    this.control = control;
    this.memberOptions = { ...options };
  }

  describe(options: Abortable = {}): Promise<GroupDescription> {
    return describeConsumer(this.control, options);
  }

  /** Stops this handle's members and forgets the cursors and any state. Members elsewhere fail with `not_found`. */
  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    await this.close();
    await this.control.delete(options.signal);
  }

  /** Stops this handle's members, and resolves once they have committed and handed over. */
  async close(): Promise<void> {
    for (const controller of this.running.keys()) controller.abort();
    await Promise.all(this.running.values());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Runs a member for each subscription. `stop` is aborted when that member is told to stop. */
  protected asMember<Result>(
    workOf: (subscriber: Subscriber<Result>, stop: AbortSignal) => AssignmentWork,
  ): Observable<Result> {
    return new Observable((subscriber) => {
      const { controller, release } = linkedAbort(this.memberOptions.signal, this.control.tenant.closing);
      const { signal } = controller;
      const run = async (): Promise<void> => {
        await runMember(this.control, { ...this.memberOptions, signal }, workOf(subscriber, signal));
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
}
