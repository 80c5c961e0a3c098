import type { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { TenantRow, VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { TenantInfo } from "../../../packages/wire/calls.ts";
import type { AuxStore } from "../auxiliary/store.ts";
import type { ByteBudget } from "../fairness/byte-budget.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { Accounts } from "../quota/accounts.ts";

/** One physical log that this gateway indexes, with what the gateway keeps beside it. */
export interface OpenLog {
  name: string;
  vlog: VirtualLogs;
  scheduler: Scheduler;
  /** Each active tenant's rates and subscriptions. */
  accounts: Accounts;
  /** Only while the log serves. */
  aux: () => AuxStore;
  /** Lets a tenant delete one book with many hidden books at a time. */
  largeDeletions: KeyedQueue;
  /** Lets one removal of a thing be under way at a time: see `oneRemovalAtATime`. */
  removals: KeyedQueue;
  /** Counts the looks across tenants that are under way, as a semaphore: see `LOOKS_AT_ONCE`. */
  looks: ByteBudget;
}

/** What `find` gives. If it gives nothing, the index may be behind, so it is asked again after catching up. */
export function findFresh<Found>(vlog: VirtualLogs, find: () => Found | undefined): MaybePromise<Found | undefined> {
  return find() ?? andThen(vlog.reach(), find);
}

/** Makes the log skip the seqs up to this one, so that every later record of an imported tenant follows its old ones. */
export async function jumpPast(vlog: VirtualLogs, seq: number): Promise<void> {
  await vlog.askLeader({ type: "jump", seq });
  if (seq > vlog.position) await vlog.reach(seq);
}

export function tenantInfo(log: OpenLog, tenant: TenantRow): TenantInfo {
  const { name, createdAt, settings, importingAt, isFrozen, move, moveFailure } = tenant;
  return {
    name,
    log: log.name,
    createdAt: new Date(createdAt).toISOString(),
    ...settings,
    ...(importingAt !== undefined && { importing: true }),
    ...(isFrozen && { frozen: true }),
    ...(move && { movingTo: move.to.name }),
    ...(moveFailure !== undefined && { moveFailure }),
  };
}
