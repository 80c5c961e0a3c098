import type { OrdererSettings } from "../../../apps/orderer/core/settings.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { GatewayRoleOptions } from "../../../packages/vlog/role/gateway-role.ts";
import type { Random } from "../../../testbed/random.ts";
import type { TenantMix } from "./tenant-set.ts";

export const POLICIES = ["mask", "replace", "finalize"] as const;

const FEW_TENANTS = 100;

/** Short, so that a second or two holds many timeouts. */
export const TIMING: Timing = {
  detectMs: 200,
  heartbeatMs: 45,
  retryMs: 50,
  giveUpMs: 800,
  outOfTouchMs: 1500,
  idleSegmentMs: 60_000,
  absenceMs: 500,
};

/** The shape of a cluster, and the speed of its parts. */
export interface Plan {
  /** All roles in one process, with the metalog on its disk. */
  isAlone: boolean;
  gateways: number;
  storages: number;
  orderers: number;
  /** Storage servers are dealt out over this many. With 0 they name none. */
  zones: number;
  settings: OrdererSettings;
  timing: Timing;
  gateway: Pick<GatewayRoleOptions, "cacheBytes" | "flushLimits" | "segmentLimits" | "checkpointLimits" | "erasure">;
  /** The size at which a disk starts a new file. */
  fileBytes: number;
  repairBytesPerSecond: number | undefined;
  latencyMs: number;
  syncMs: number;
  metalogMs: number;
  /** About how long a task of the service seems to take, to the scheduler of the gateway's event loop. */
  taskMs: number;
  /** Whether all that crosses the `VirtualLogs` contract is copied, to show that it is plain data. */
  clonesContract: boolean;
  /** The most entries that one read gives. */
  metalogPage: number;
}

export function drawPlan(random: Random, { flood, idle }: TenantMix): Plan {
  const policy = random.pick(POLICIES);
  const copies = policy === "mask" ? random.pick([3, 3, 3, 3, 3, 5]) : random.pick([1, 2, 2, 2, 2, 3]);
  const shards = copies > 2 ? random.pick([1, 1, 2]) : random.integer(1, 3);
  const auto = random.chance(0.2) ? { high: 8, low: 6, sustainMs: 250 } : undefined;
  const plan: Plan = {
    isAlone: false,
    gateways: random.pick([1, 2, 2, 3]),
    storages: Math.min(copies * shards, 5) + (auto ? Math.min(copies, 3) : random.integer(0, 2)),
    orderers: random.pick([1, 2, 2, 2, 3, 4]),
    zones: random.pick([0, 0, 0, 2, 3]),
    settings: { shards, policy, copies, fanIn: random.pick([2, 2, 64]), auto },
    timing: { ...TIMING, idleSegmentMs: random.pick([300, 60_000, 60_000]) },
    gateway: drawGateway(random),
    fileBytes: random.pick([300, 2000, 1e6]),
    repairBytesPerSecond: random.pick([5000, undefined]),
    latencyMs: random.pick([0.5, 3, 12]),
    syncMs: random.pick([1, 5, 20]),
    metalogMs: random.pick([1, 4, 12]),
    taskMs: random.pick([0, 0.1]),
    clonesContract: random.chance(0.1),
    metalogPage: random.pick([8, 64, 1024]),
  };
  if (flood !== undefined || idle > FEW_TENANTS) enlarge(plan, random);
  return random.chance(0.08) ? embedded(plan) : plan;
}

/** Limits that are tiny, so that a few records reach them, would make megabytes or thousands of rows take minutes. */
function enlarge(plan: Plan, random: Random) {
  const { flushLimits, checkpointLimits, segmentLimits } = plan.gateway;
  plan.repairBytesPerSecond = undefined;
  plan.fileBytes = Math.max(plan.fileBytes, 100_000);
  plan.gateway = {
    cacheBytes: random.pick([1, 100_000, 600_000]),
    flushLimits: { ...flushLimits!, postings: 1000, streams: 1000, rows: 1000 },
    checkpointLimits: { ...checkpointLimits!, chunkBytes: 1e5 },
    segmentLimits: { ...segmentLimits!, bytes: random.pick([1e6, 1e8]) },
  };
}

function embedded(plan: Plan): Plan {
  const timing = { ...plan.timing, detectMs: Infinity, absenceMs: Infinity, outOfTouchMs: Infinity };
  const settings: OrdererSettings = { shards: 1, policy: "replace", copies: 1, fanIn: 64 };
  return { ...plan, isAlone: true, gateways: 1, storages: 1, orderers: 1, zones: 0, timing, settings };
}

function drawGateway(random: Random): Plan["gateway"] {
  const size = random.pick([6, 30, 1000]);
  return {
    cacheBytes: random.pick([1, 2000, 100_000]),
    flushLimits: { postings: size, streams: size, rows: size, steps: size, ageMs: random.pick([300, 10_000]) },
    checkpointLimits: { freedBytes: 1e9, entries: random.pick([12, 30, 1e9]), chunkBytes: random.pick([2000, 1e5]) },
    segmentLimits: { bytes: random.pick([600, 1e6, 1e6]), batches: random.pick([2, 8, 1000]) },
  };
}
