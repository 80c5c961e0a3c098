/// <reference lib="esnext.disposable" preserve="true" />
import { Observable, type Subscriber } from "rxjs";
import { linkedAbort } from "../../../../primitives/abort.ts";
import type { Abortable } from "../../../index.ts";
import { checkFields, invalid } from "../../../internal.ts";
import { type ConsumerKind, Control, type ControlOptions } from "../../membership/control.ts";
import { type AssignmentWork, checkMemberOptions, type MemberOptions, runMember } from "../../membership/member.ts";
import type { DescribeServiceOptions, ServiceDescription } from "../../service/describe.ts";
import { checkTenantLimits, TENANT_LIMIT_FIELDS, type TenantLimits } from "../../service/options.ts";
import { ConsumerService } from "./consumer-service.ts";
import { describeConsumer, type GroupDescription } from "./describe.ts";
import { type AllTenantsInput, allTenantsOf, controlOf, type Input, type TenantInput } from "./input.ts";

export interface ConsumerOptions extends ControlOptions, MemberOptions, TenantLimits {
  /** The book for a record whose attempts have run out. Without one, the member stops with the handler's error. */
  deadLetter?: string | undefined;
}

const CONTROL_FIELDS = ["partitions", "tag", "bookPrefix", "onTrimmed"];
/** The fields of `ConsumerOptions`. */
export const CONSUMER_FIELDS: readonly string[] = [
  ...CONTROL_FIELDS,
  ...TENANT_LIMIT_FIELDS,
  "leaseMs",
  "member",
  "signal",
  "deadLetter",
];

/** What one subscription does. */
export interface MemberPlan<Data> {
  /** `stop` is aborted when the member is told to stop. Across tenants, this is called for each visit. */
  workOf(control: Control<Data>, stop: AbortSignal): AssignmentWork;
  /** Across tenants: how many handlers the worker runs at once. */
  concurrency: number;
  mayInterlock?: boolean | undefined;
}

/** The base of the handles on groups and on processors. Making a handle sends no request. */
export abstract class Consumer<Data, Across extends boolean = false> implements AsyncDisposable {
  readonly name: string;
  /** One tenant's group or processor, or the service that runs it in every tenant. */
  protected readonly target: Control<Data> | ConsumerService<Data>;
  private readonly memberOptions: ConsumerOptions;
  /** Maps the controller that stops each running member to the promise of its end. */
  private readonly running: Map<AbortController, Promise<void>> = new Map();

  /** `fixed` is for a kind of processor that may read several books: see `FixedOptions`. */
  protected constructor(
    input: Input<Data>,
    kind: ConsumerKind,
    name: string,
    options: ConsumerOptions,
    fixed?: Record<string, unknown>,
  ) {
    const all = allTenantsOf(input);
    checkMemberOptions(options);
    checkTenantLimits(options, all !== undefined);
    this.name = name;
    this.memberOptions = { ...options };
    this.target = all
      ? new ConsumerService(all, input as AllTenantsInput<Data>, kind, name, { ...options, fixed })
      : controlOf(input as TenantInput<Data>, kind, name, { ...options, fixed }, false);
  }

  describe(
    options: Across extends true ? DescribeServiceOptions : Abortable = {} as never,
  ): Promise<Across extends true ? ServiceDescription : GroupDescription> {
    const { target } = this;
    return (target instanceof Control ? describeConsumer(target, options) : target.describe(options)) as Promise<never>;
  }

  /** Stops this handle's members and forgets the cursors and any state. Members elsewhere fail with `not_found`. */
  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    await this.close();
    await this.target.delete(options.signal);
  }

  /** Stops this handle's members, and resolves once they have committed and handed over. */
  async close(): Promise<void> {
    for (const controller of this.running.keys()) controller.abort();
    await Promise.all(this.running.values());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** For a call that makes sense in only one tenant. */
  protected ofOneTenant(method: string): Control<Data> {
    if (this.target instanceof Control) return this.target;
    throw invalid(
      "source",
      `is all tenants, and each has its own state; call ${method} on a handle on one tenant's book`,
    );
  }

  /** Runs a member for each subscription. What `planOf` throws goes to the error channel. */
  protected asMember<Result>(planOf: (subscriber: Subscriber<Result>) => MemberPlan<Data>): Observable<Result> {
    const { target, memberOptions } = this;
    return new Observable((subscriber) => {
      const { controller, release } = linkedAbort(memberOptions.signal, target.tenant.closing);
      const { signal } = controller;
      const run = async (): Promise<void> => {
        const plan = planOf(subscriber);
        const options = { ...memberOptions, signal };
        await (target instanceof Control
          ? runMember(target, options, plan.workOf(target, signal))
          : target.run(plan, options));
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
