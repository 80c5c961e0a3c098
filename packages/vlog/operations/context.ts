import { KeyedQueue } from "../../primitives/keyed-queue.ts";
import type { MaybePromise } from "../../primitives/maybe-promise.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import type { Catalog, TenantRow } from "../index/catalog.ts";
import type { Decision } from "../index/log-index.ts";
import type { GatewayRole } from "../role/gateway-role.ts";
import type { Frame } from "../write/shard-writer.ts";

export const ABANDONED: Problem = { code: "unavailable", message: "the request was ended before its work was done" };

/** Shares the event loop among tenants. The gateway has one for all its logs. */
export interface TenantScheduler {
  /** Notes that the tenant is active, and says whether it may go on without queueing. */
  mayGoOn(tenant: string, isSmall: boolean): boolean;
  /** Notes that the tenant is active, and says whether any of its work waits for a turn. */
  hasQueued(tenant: string): boolean;
  /** Resolves when it is the tenant's turn. */
  queueUp(tenant: string, weight?: number): Promise<void>;
  /** Runs `steps` to its end, with a turn after each `yield`. */
  run<Result>(tenant: string, steps: Iterator<void, Result>): Promise<Result>;
}

/** Whom a turn is charged to: a tenant, or the readers across tenants. */
export type TurnTaker = Pick<TenantRow, "id" | "name" | "settings">;

type Settle<Value> = (problem: Problem | undefined, value?: Value) => void;

/** What the operations on one log share. The role works by callbacks, and this turns those into promises. */
export class OperationContext {
  readonly role: GatewayRole;
  readonly catalog: Catalog;
  readonly scheduler: TenantScheduler;
  /** By tenant, the frames whose records are being checked in slices. */
  readonly largeFrames: KeyedQueue = new KeyedQueue();
  /** Why the log takes no more requests, once that is so. */
  closed: Problem | undefined;
  /** A role that has been stopped calls nothing back, so each wait on it leaves here the way to fail it. */
  private readonly waiting: Set<() => void> = new Set();

  constructor(role: GatewayRole, scheduler: TenantScheduler) {
    this.role = role;
    this.catalog = role.index.catalog;
    this.scheduler = scheduler;
  }

  /** Starts something on the role, and gives its result: synchronously if the role calls back at once. */
  ask<Value>(start: (settle: Settle<Value>) => void): MaybePromise<Value> {
    if (this.closed) return Promise.reject(WeftlogError.from(this.closed));
    let outcome: Parameters<Settle<Value>> | undefined;
    let settle: Settle<Value> = (...given) => (outcome = given);
    start((problem, value) => settle(problem, value));
    if (outcome !== undefined && outcome[0] === undefined) return outcome[1] as Value;
    return new Promise((resolve, reject) => {
      const fail = (): void => settle(this.closed);
      settle = (problem, value) => {
        this.waiting.delete(fail);
        if (problem === undefined) resolve(value as Value);
        else reject(WeftlogError.from(problem));
      };
      if (outcome === undefined) this.waiting.add(fail);
      else settle(...outcome);
    });
  }

  reach(position?: number): MaybePromise<void> {
    return this.ask((settle) => this.role.reach(position, settle));
  }

  submit(frame: Frame): Promise<Decision> {
    if (this.closed) return Promise.resolve({ problem: this.closed });
    return new Promise((resolve) => this.role.submit(frame, resolve));
  }

  /** Waits until the tenant's stored bytes, and if asked its tags, allow for every trim. Gives the tags, or 0. */
  recount(tenant: number, withTags: boolean): MaybePromise<number> {
    const { trimmedBytes, tagCounts } = this.role.index;
    return this.ask((settle) =>
      trimmedBytes.settle(tenant, () => {
        if (withTags) tagCounts.recount(tenant, (tags) => settle(undefined, tags));
        else settle(undefined, 0);
      }),
    );
  }

  /** Whether a new frame would overtake any of the tenant's work that waits. */
  hasWaitingWork({ name }: TenantRow): boolean {
    return this.scheduler.hasQueued(name) || this.largeFrames.isBusy(name);
  }

  takeTurn(tenant: TurnTaker, isSmall: boolean): Promise<void> | undefined {
    return this.scheduler.mayGoOn(tenant.name, isSmall) ? undefined : this.queueUp(tenant);
  }

  async nextSlice(tenant: TurnTaker, signal?: AbortSignal): Promise<void> {
    await (this.takeTurn(tenant, false) ?? this.queueUp(tenant));
    if (signal?.aborted) throw WeftlogError.from(ABANDONED);
  }

  /** Runs `steps` to its end as the tenant's work, a slice for each `yield`. */
  async inSlices<Result>(tenant: TenantRow, steps: Iterator<void, Result>): Promise<Result> {
    for (;;) {
      await this.nextSlice(tenant);
      const step = this.role.meter.run(tenant.id, () => steps.next());
      if (step.done) return step.value;
    }
  }

  /** Fails all that waits, and all that comes later. An earlier reason to close is the one that stays. */
  close(problem: Problem): Problem {
    this.closed ??= problem;
    this.role.abandon();
    this.role.watchers.wakeAll();
    for (const fail of this.waiting) fail();
    return this.closed;
  }

  private queueUp({ id, name, settings }: TurnTaker): Promise<void> {
    const { meter } = this.role;
    const sinceMs = meter.now();
    return this.scheduler.queueUp(name, settings.weight ?? 1).then(() => meter.queued(id, sinceMs));
  }
}
