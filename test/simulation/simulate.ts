import { emptyHistory } from "../checkers/history.ts";
import { Client } from "./client.ts";
import { CLUSTER_FAULTS, PROCESS_FAULTS, type Scene } from "./faults.ts";
import { drawPlan } from "./plan.ts";
import { Random } from "./random.ts";
import type { Print } from "./trace.ts";
import { settleAndVerify } from "./verify.ts";
import { createBooks, OPERATIONS } from "./workload.ts";
import { World } from "./world.ts";

export interface Outcome {
  seed: number;
  hash: number;
  failure: string | undefined;
  /** How often each event happened. */
  counts: Map<string, number>;
}

/** One whole run: a cluster starts, works under faults, and must then settle and pass every checker. */
export function simulate(seed: number, print?: Print): Outcome {
  const random = new Random(seed);
  const world = new World(drawPlan(random), random, print);
  world.trace.event("world", world.plan.isAlone ? "embedded run" : "cluster run", world.plan);
  let failure: string | undefined;
  try {
    live(world);
  } catch (error) {
    const { code, message, stack } = error as NodeJS.ErrnoException;
    failure = code === "ERR_ASSERTION" ? message : stack;
  }
  return { seed, hash: world.trace.hash, failure, counts: world.trace.counts };
}

function live(world: World) {
  const { random } = world;
  const history = emptyHistory();
  const clients = Array.from({ length: random.integer(1, 3) }, (_, index) => {
    return new Client(world, history, `client${index + 1}`, random.pick([150, 1000, 30_000]));
  });
  const scene = { world, clients };
  if (random.chance(0.1)) storm(scene, 400);
  createBooks(clients[0]!);
  const durationMs = random.pick([400, 800, 1200, 2000]);
  startWork(scene, durationMs);
  storm(scene, durationMs);
  // Time for the automatic policy to see that the load has gone.
  world.clock.runFor(2 * (world.plan.settings.auto?.sustainMs ?? 0));
  settleAndVerify(world, history, clients, random.chance(0.2));
}

function startWork({ world, clients }: Scene, durationMs: number) {
  const { random, clock } = world;
  const weights = weigh(OPERATIONS, (operation) => random.pick(operation.weights));
  for (let left = random.pick([15, 30, 60]); left > 0; left--) {
    const operation = OPERATIONS[random.weighted(weights)!]!;
    clock.after(random.between(0, durationMs), () => operation.start(random.pick(clients), random, clients));
  }
}

/** Runs the clock under a mix of faults, and ends them all. A seed leaves out about half of the kinds. */
function storm(scene: Scene, durationMs: number) {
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
    clock.after(random.between(0, durationMs), () => {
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
