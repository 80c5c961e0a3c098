/** What tenants compete for: a gateway's event loop, a shard's window of writes, and a shard's reads from storage. */
export const RESOURCES = ["cpu", "window", "reads"] as const;
export type Resource = (typeof RESOURCES)[number];

export interface InterferencePair {
  victim: string;
  culprit: string;
  resource: Resource;
  /** How long the victim waited while the resource served the culprit. Waits that overlap count once. */
  seconds: number;
}

/** The last minute, worst first. */
export interface Interference {
  pairs: InterferencePair[];
}

/** One tenant's recent rates and waits. It names no other tenant, so the tenant itself may see it. */
export interface TenantActivity {
  tenant: string;
  appendRecordsPerSecond: number;
  appendBytesPerSecond: number;
  readRecordsPerSecond: number;
  readBytesPerSecond: number;
  /** From a frame's admission to its verdict, within 10%. Absent if it appended nothing. */
  appendP50Ms?: number;
  appendP99Ms?: number;
  /** Time that the tenant waited for its own quota. */
  throttledSeconds: number;
  /** Time that the tenant waited behind other tenants. */
  waitedSeconds: number;
}

/** The tenants that were active in the last `seconds`, those that moved the most bytes first. */
export interface Activity {
  seconds: number;
  tenants: TenantActivity[];
}
