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

/** Rates and waits over some seconds. They name no tenant, so a tenant may see its own. */
export interface ActivityFigures {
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
  /** Appends and changes that a quota refused. */
  refusalsPerSecond: number;
  /** The name of the last such quota, such as `storedBytes`. */
  refusedBy?: string;
}

export interface TenantActivity extends ActivityFigures {
  tenant: string;
}

/** The tenants that were active in the last `seconds`, those that moved the most bytes first. */
export interface Activity {
  seconds: number;
  tenants: TenantActivity[];
}

export interface ActivityPoint extends ActivityFigures {
  /** The end of the seconds that it covers, RFC 3339. */
  time: string;
}

/** The last five minutes, of one tenant or of all together. */
export interface ActivityHistory {
  stepSeconds: number;
  /** A point for each step, oldest first, and then one for the present. */
  points: ActivityPoint[];
  /** The tenants that appended or were refused in that time, 1,000 at most. */
  tenants: string[];
}
