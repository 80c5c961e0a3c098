import assert from "node:assert/strict";
import type { AuxStore } from "../../../apps/gateway/auxiliary/store.ts";
import type { Service } from "../../../apps/gateway/contract/service.ts";
import { Scheduler } from "../../../apps/gateway/fairness/event-loop-scheduler.ts";
import type { GatewayLogs } from "../../../apps/gateway/log/logs.ts";
import { Accounts } from "../../../apps/gateway/quota/accounts.ts";
import { LocalLog } from "../../../apps/gateway/routing/local-log.ts";
import { Router } from "../../../apps/gateway/routing/router.ts";
import type { Host } from "../../../packages/log/ports.ts";
import { FIRST_LOG_NAME } from "../../../packages/log/state.ts";
import { andThen } from "../../../packages/primitives/maybe-promise.ts";
import { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { VirtualLogs } from "../../../packages/vlog/contract.ts";
import { openVirtualLogs } from "../../../packages/vlog/open.ts";
import type { GatewayRole, GatewayRoleOptions } from "../../../packages/vlog/role/gateway-role.ts";
import type { Process } from "./process.ts";
import { watchSharing } from "./sharing.ts";
import type { World } from "./world.ts";

export const ADMIN_TOKEN = "the admin's token";

/** Long enough for the scheduler to make the task's tenant rest. */
const LONG_TASK_MS = 30;
const LONG_TASK_CHANCE = 0.005;

export interface Gateway {
  /** All that clients may use. */
  service: Service;
  /** For scripted tests and the checkers to look into. */
  role: GatewayRole;
}

/** Assembles a gateway of one log from the shipping parts, as `IndexedLog` and `startSingleProcess` do. */
export function startGateway(world: World, process: Process, options: GatewayRoleOptions): Gateway {
  const { host, timing, id } = options;
  const scheduler = new Scheduler(true, cpuClock(host, world.plan.taskMs));
  const hasAux = () => assert.fail("no auxiliary data is simulated");
  // An erasure sweeps the store, which is always empty here.
  const aux = () => ({ sweep: async () => {} }) as Partial<AuxStore> as AuxStore;
  const running = openVirtualLogs({ ...options, logName: FIRST_LOG_NAME, scheduler, hasAux });
  const role = process.add(running.role);
  const vlog = world.plan.clonesContract ? cloning(running.vlog) : running.vlog;
  const accounts = process.add(new Accounts(host, timing, `${id}.accounts`, vlog));
  if (world.plan.clonesContract) world.trace.increment("contract is cloned");
  const log = new LocalLog({ name: FIRST_LOG_NAME, vlog, scheduler, accounts, aux }, new Metrics());
  watchSharing(world, process, role);
  return { role, service: new Router(onlyLog(log), ADMIN_TOKEN) };
}

function onlyLog(first: LocalLog): GatewayLogs {
  const { vlog, scheduler } = first.log;
  return {
    mode: vlog.isSingleProcess ? "embedded" : "cluster",
    get cluster() {
      return vlog.describe().cluster;
    },
    scheduler,
    names: [FIRST_LOG_NAME],
    first,
    get: (number) => (number === 0 ? first : undefined),
    local: (number) => (number === 0 && vlog.isServing ? vlog : undefined),
    refresh: async () => {},
    askLedgers: () => assert.fail("no simulated client asks the interference ledger"),
    whyNotReady: () => vlog.whyNotReady(),
  };
}

/**
 * The clock by which the scheduler times tasks. Code takes no virtual time, so on that alone no slice would ever be used
 * up. This clock also moves on by `taskMs` whenever it is read, and now and then by much more.
 */
function cpuClock(host: Host, taskMs: number) {
  let busyMs = 0;
  return () => {
    if (taskMs > 0) busyMs += host.random() < LONG_TASK_CHANCE ? LONG_TASK_MS : taskMs;
    return host.monotonicMs() + busyMs;
  };
}

/**
 * Copies every argument and result but abort signals, as if the log ran in another thread. So is what a callback gets.
 * An instance of a class loses its methods, and nothing keeps its identity.
 */
function cloning(vlog: VirtualLogs): VirtualLogs {
  const copy = (value: unknown) => {
    if (typeof value === "function") return (result: unknown) => value(structuredClone(result));
    return value instanceof AbortSignal ? value : structuredClone(value);
  };
  return new Proxy(vlog, {
    get(_, name: keyof VirtualLogs) {
      const member: unknown = vlog[name];
      if (typeof member !== "function") return copy(member);
      return (...values: unknown[]) => andThen(member.apply(vlog, values.map(copy)), copy);
    },
  });
}
