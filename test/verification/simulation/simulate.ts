import { Random } from "../../../testbed/random.ts";
import { CLUSTER_FAULTS, PROCESS_FAULTS, type Scene } from "./faults.ts";
import { drawPlan } from "./plan.ts";
import { drawCrowd, Population } from "./population.ts";
import type { Print } from "./trace.ts";
import { settleAndVerify } from "./verify.ts";
import { OPERATIONS, startFlood } from "./workload.ts";
import { World } from "./world.ts";

/** A flood is so short that faults must be aimed at it. */
const FLOOD_LASTS_MS = 15;

export interface Outcome {
  seed: number;
  hash: number;
  failure: string | undefined;
  /** How often each event happened. */
  counts: Map<string, number>;
}

export interface SimulateOptions {
  print?: Print | undefined;
  /** Whatever number the seed draws. */
  oneTenant?: boolean | undefined;
}

/** One whole run: a cluster starts, works under faults, and must then settle and pass every checker. */
export function simulate(seed: number, { print, oneTenant = false }: SimulateOptions = {}): Outcome {
  const random = new Random(seed);
  const crowd = drawCrowd(random);
  const world = new World(drawPlan(random, crowd), random, print);
  world.trace.event("world", world.plan.isAlone ? "embedded run" : "cluster run", world.plan);
  let failure: string | undefined;
  try {
    live(world, new Population(world, oneTenant ? { ...crowd, active: 1, idle: 0 } : crowd));
  } catch (error) {
    const { code, message, stack } = error as NodeJS.ErrnoException;
    failure = code === "ERR_ASSERTION" ? message : stack;
  }
  return { seed, hash: world.trace.hash, failure, counts: world.trace.counts };
}

function live(world: World, population: Population) {
  const { random } = world;
  const scene = { world, clients: population.clients };
  if (random.chance(0.1)) storm(scene, 400);
  population.open();
  const durationMs = random.pick([400, 800, 1200, 2000]);
  startWork(world, population, durationMs);
  const { flood } = population.crowd;
  const floodMs = flood && random.between(FLOOD_LASTS_MS, durationMs / 2);
  if (flood) world.clock.after(floodMs!, () => startFlood(world, population, flood));
  storm(scene, durationMs, floodMs);
  // Time for the automatic policy to see that the load has gone.
  world.clock.runFor(2 * (world.plan.settings.auto?.sustainMs ?? 0));
  settleAndVerify(world, population.tenants, random.chance(0.2));
}

function startWork(world: World, population: Population, durationMs: number) {
  const { random, clock } = world;
  const weights = weigh(OPERATIONS, (operation) => random.pick(operation.weights));
  for (let left = random.pick([15, 30, 60]); left > 0; left--) {
    const operation = OPERATIONS[random.weighted(weights)!]!;
    clock.after(random.between(0, durationMs), () => operation.start(population.pickClient(), random, population));
  }
}

/** Runs the clock under a mix of faults, and ends them all. A seed leaves out about half of the kinds. */
function storm(scene: Scene, durationMs: number, floodMs?: number) {
  const { random, clock, plan, trace } = scene.world;
  const faults = plan.isAlone ? PROCESS_FAULTS : CLUSTER_FAULTS;
  const weights = weigh(faults, () => random.pick([0, 0, 1, 3]));
  const endings = new Set<() => void>();
  const end = (ending: () => void) => {
    if (endings.delete(ending)) ending();
  };
  drawWeather(scene.world);
  for (let left = random.pick([2, 5, 10, 20]); left > 0; left--) {
    const name = random.weighted(weights) ?? "crash";
    const isAimed = floodMs !== undefined && random.chance(0.4);
    clock.after(isAimed ? floodMs + random.between(-1, 1) * FLOOD_LASTS_MS : random.between(0, durationMs), () => {
      trace.event("world", `fault: ${name}`);
      const ending = faults[name]!(scene);
      if (!ending) return;
      endings.add(ending);
      clock.after(random.between(1, random.pick([50, 400, 1200])), () => end(ending));
    });
  }
  clock.runFor(durationMs);
  endings.forEach(end);
  scene.world.heal();
}

function drawWeather(world: World) {
  const { random, network, metalog, trace } = world;
  const rate = () => random.pick([0, 0, 0.02, 0.2]);
  network.weather = { loss: rate(), repeat: rate(), delay: rate(), maxDelayMs: random.pick([30, 300, 1200]) };
  if (random.chance(0.4)) {
    const { name } = random.pick(random.chance(0.7) ? world.all("gateway") : world.machines);
    network.weather.laggard = { name, lagMs: random.pick([40, 120]) };
  }
  metalog.weather = { unknown: rate(), stale: random.pick([0, 0.2, 0.9]), lagMs: random.pick([30, 300]) };
  trace.event("world", "faults start", { bus: network.weather, metalog: metalog.weather });
}

function weigh<Item>(items: Record<string, Item>, weightOf: (item: Item) => number) {
  return Object.fromEntries(Object.entries(items).map(([name, item]) => [name, weightOf(item)]));
}
