import { setImmediate } from "node:timers/promises";
import { erasurePolicy } from "../../../packages/vlog/janitor/deadline.ts";
import { Random } from "../../../testbed/random.ts";
import { ErasureWorkload } from "./erasure-workload.ts";
import { CLUSTER_FAULTS, PROCESS_FAULTS, type FaultTargets } from "./faults.ts";
import { drawPlan } from "./plan.ts";
import { drawTenantMix, TenantSet } from "./tenant-set.ts";
import type { Print } from "./trace.ts";
import { settleAndVerify } from "./verify.ts";
import { withVirtualGlobals } from "./virtual-globals.ts";
import { OPERATIONS, startFlood } from "./workload.ts";
import { World } from "./world.ts";

/** A flood is so short that faults must be aimed at it. */
const FLOOD_LASTS_MS = 15;
/** The share of seeds that erase under a short deadline. Nobody calls `reclaim` in those. */
const ERASING_SHARE = 0.2;

export interface Outcome {
  seed: number;
  hash: number;
  failure: string | undefined;
  /** How often each event happened. */
  counts: Map<string, number>;
}

export interface SimulateOptions {
  print?: Print | undefined;
  /** Runs with one tenant, however many the seed draws. */
  oneTenant?: boolean | undefined;
}

/** One whole run: a cluster starts, works under faults, and must then settle and pass every checker. */
export async function simulate(seed: number, { print, oneTenant = false }: SimulateOptions = {}): Promise<Outcome> {
  const random = new Random(seed);
  const mix = drawTenantMix(random);
  const plan = drawPlan(random, mix);
  // From a stream of its own, so that a change here leaves the other seeds' runs as they are.
  const erasing = new Random(~seed);
  // Such a run makes tenants of its own to delete.
  if (!oneTenant && erasing.chance(ERASING_SHARE)) plan.gateway.erasure = erasurePolicy(erasing.pick([20, 200, 1000]));
  const world = new World(plan, random, print);
  world.trace.event("world", world.plan.isAlone ? "embedded run" : "cluster run", world.plan);
  const tenantSet = new TenantSet(world, oneTenant ? { ...mix, active: 1, idle: 0 } : mix);
  let failure: string | undefined;
  const fail = (error: unknown) => {
    const { code, message, stack } = error as NodeJS.ErrnoException;
    failure ??= code === "ERR_ASSERTION" ? message : stack;
  };
  // A rejection that nobody handles would end a real gateway. Node reports it only once the real event loop runs.
  process.on("unhandledRejection", fail);
  await withVirtualGlobals(() => run(world, tenantSet)).catch(fail);
  await setImmediate();
  process.off("unhandledRejection", fail);
  return { seed, hash: world.trace.hash, failure, counts: world.trace.counts };
}

async function run(world: World, tenantSet: TenantSet) {
  const { random } = world;
  const targets = { world, clients: tenantSet.clients };
  if (random.chance(0.1)) await runUnderFaults(targets, 400);
  await tenantSet.open();
  const durationMs = random.pick([400, 800, 1200, 2000]);
  startWork(world, tenantSet, durationMs);
  const erasures = world.plan.gateway.erasure && new ErasureWorkload(world, tenantSet, durationMs);
  const { flood } = tenantSet.mix;
  const floodMs = flood && random.between(FLOOD_LASTS_MS, durationMs / 2);
  if (flood) world.clock.after(floodMs!, () => startFlood(world, tenantSet, flood));
  await runUnderFaults(targets, durationMs, floodMs);
  // An erasure takes a second or so, and would mostly reach storage only after the faults.
  if (erasures) await runUnderFaults(targets, 1200);
  // Time for the automatic policy to see that the load has gone.
  await world.clock.runFor(2 * (world.plan.settings.auto?.sustainMs ?? 0));
  await erasures?.settle();
  await settleAndVerify(world, tenantSet.tenants, !erasures && random.chance(0.2));
}

function startWork(world: World, tenantSet: TenantSet, durationMs: number) {
  const { random, clock } = world;
  const weights = weigh(OPERATIONS, (operation) => random.pick(operation.weights));
  if (world.plan.gateway.erasure) weights.reclaim = 0;
  for (let left = random.pick([15, 30, 60]); left > 0; left--) {
    const operation = OPERATIONS[random.weighted(weights)!]!;
    clock.after(random.between(0, durationMs), () => operation.start(tenantSet.pickClient(), random, tenantSet));
  }
}

/** Runs the clock under a mix of faults, and ends them all. A seed leaves out about half of the kinds. */
async function runUnderFaults(targets: FaultTargets, durationMs: number, floodMs?: number) {
  const { random, clock, plan, trace } = targets.world;
  const faults = plan.isAlone ? PROCESS_FAULTS : CLUSTER_FAULTS;
  const weights = weigh(faults, () => random.pick([0, 0, 1, 3]));
  const endings = new Set<() => void>();
  const end = (ending: () => void) => {
    if (endings.delete(ending)) ending();
  };
  drawFaultRates(targets.world);
  for (let left = random.pick([2, 5, 10, 20]); left > 0; left--) {
    const name = random.weighted(weights) ?? "crash";
    const isAimed = floodMs !== undefined && random.chance(0.4);
    clock.after(isAimed ? floodMs + random.between(-1, 1) * FLOOD_LASTS_MS : random.between(0, durationMs), () => {
      trace.event("world", `fault: ${name}`);
      const ending = faults[name]!(targets);
      if (!ending) return;
      endings.add(ending);
      clock.after(random.between(1, random.pick([50, 400, 1200])), () => end(ending));
    });
  }
  await clock.runFor(durationMs);
  endings.forEach(end);
  targets.world.heal();
}

function drawFaultRates(world: World) {
  const { random, network, metalog, trace } = world;
  const rate = () => random.pick([0, 0, 0.02, 0.2]);
  network.faultRates = { loss: rate(), repeat: rate(), delay: rate(), maxDelayMs: random.pick([30, 300, 1200]) };
  if (random.chance(0.4)) {
    const { name } = random.pick(random.chance(0.7) ? world.all("gateway") : world.machines);
    network.faultRates.lagging = { name, lagMs: random.pick([40, 120]) };
  }
  metalog.faultRates = { unknown: rate(), stale: random.pick([0, 0.2, 0.9]), lagMs: random.pick([30, 300]) };
  trace.event("world", "faults start", { bus: network.faultRates, metalog: metalog.faultRates });
}

function weigh<Item>(items: Record<string, Item>, weightOf: (item: Item) => number) {
  return Object.fromEntries(Object.entries(items).map(([name, item]) => [name, weightOf(item)]));
}
