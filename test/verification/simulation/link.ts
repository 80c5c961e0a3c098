import type { Problem } from "../../../packages/wire/errors.ts";
import type { Request } from "./front.ts";
import type { Machine } from "./machine.ts";
import type { World } from "./world.ts";

const LOST: Problem = { code: "outcome_unknown", message: "the connection was lost" };
export const NO_GATEWAY: Problem = { code: "unavailable", message: "no gateway is within reach" };
const LATENCY_MS = 0.3;

/** A client's connection to one gateway at a time. It keeps order, and has no timeout: a live gateway must answer. */
export class Link {
  /** The chance that a gateway turns a request away, as one with a full queue does. */
  refusalChance = 0;
  private readonly world: World;
  private readonly choices: Machine[];
  private machine: Machine | undefined;
  private readonly waiting = new Set<(problem: Problem) => void>();

  constructor(world: World, choices = world.all("gateway")) {
    this.world = world;
    this.choices = choices;
  }

  /** Says whether there is a connection. */
  connect() {
    this.machine ??= this.world.random.pick(this.choices.filter(({ process }) => process?.isPaused === false));
    this.machine?.process!.mourners.add(this.drop);
    return this.machine !== undefined;
  }

  call<Answer>(request: Request<Answer>, done: (answer: Answer | Problem) => void) {
    const { clock } = this.world;
    if (!this.connect()) return clock.after(LATENCY_MS, () => done(NO_GATEWAY));
    const [log, process] = [this.machine!.log!, this.machine!.process!];
    const finish = (answer: Answer | Problem) => {
      if (this.waiting.delete(finish)) done(answer);
    };
    const reply = (answer: Answer | Problem) => clock.after(LATENCY_MS, () => finish(answer));
    this.waiting.add(finish);
    process.after(LATENCY_MS, () => {
      const message = this.world.random.chance(this.refusalChance) ? "the gateway is busy" : log.role.whyNotServing();
      if (message === undefined) request(log, reply, process);
      else reply({ code: "unavailable", message });
    });
  }

  /** What was sent may still be carried out. */
  readonly drop = () => {
    this.machine?.process?.mourners.delete(this.drop);
    this.machine = undefined;
    for (const finish of this.waiting) this.world.clock.after(0, () => finish(LOST));
  };
}
