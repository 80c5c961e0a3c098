/** How a group, a processor or a service is doing. */
import { DEFAULT_LEASE_MS } from "../bookkeeping/leases.ts";

/**
 * From best to worst. `stalled`: work waits, and nobody is getting on with it. `failing`, for a service only: a tenant
 * is set aside. `missed_records`: a trim removed records that were not handled.
 */
export const HEALTHS = ["caught_up", "working", "failing", "stalled", "missed_records"] as const;
export type Health = (typeof HEALTHS)[number];

/** A takeover after a crash needs one of these. */
const STALL_LEASES = 3;

/** For how long work must stand still to count as stalled. */
export function stallMsOf(members: readonly { leaseMs: number }[]): number {
  return STALL_LEASES * (Math.max(0, ...members.map(({ leaseMs }) => leaseMs)) || DEFAULT_LEASE_MS);
}

export function worstOf(healths: readonly Health[]): Health {
  return HEALTHS.findLast((health) => healths.includes(health)) ?? "caught_up";
}
