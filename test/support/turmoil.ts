/** Worker processes that are killed and frozen at random, under a server that restarts. */
import { WORKER_HOME } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import type { Server } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";

export interface TurmoilOptions {
  server: Server;
  /**
   * A worker, as the source of an ES module. It may import "weftlog" and its subpaths, and must
   * reach its end with its work still running: subscribe, and do not await it.
   */
  script: string;
  /** Its `process.argv.slice(1)`. `WEFTLOG_URL` and `WEFTLOG_TOKEN` are set too. */
  args?: readonly string[];
  workers?: number;
  /** Each has one fault. Three or more rounds have every kind. */
  rounds: number;
  /** By default `SEED`, or a random one. A failure names it. */
  seed?: number;
  /** Gives the workers more to do. */
  beforeRound(round: number): Promise<unknown>;
  /** A number that rises as work is committed. A round's fault strikes once it has risen. */
  progress(): Promise<number>;
  /** Whether all that was given so far is done. A frozen worker is woken only then, when it has surely been replaced. */
  isDone(): Promise<boolean>;
}

const FAULTS = ["kill", "freeze", "restart", "freeze", "kill"] as const;
/** Short, so that a fault strikes while the round's work is still under way. */
const PROGRESS_PAUSE_MS = 10;

/** Resolves once all the work is done. The workers run on until the test ends. */
export async function underTurmoil(options: TurmoilOptions): Promise<void> {
  const seed = options.seed ?? Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
  try {
    await new Turmoil(options, seed).run();
  } catch (cause) {
    throw new Error(`turmoil failed with SEED=${seed}`, { cause });
  }
  console.log(`turmoil ran with SEED=${seed}`);
}

class Turmoil {
  private readonly options: TurmoilOptions;
  private readonly workers: Child[];
  private state: number;

  constructor(options: TurmoilOptions, seed: number) {
    this.options = options;
    this.state = seed;
    this.workers = Array.from({ length: options.workers ?? 3 }, () => this.launch());
  }

  async run(): Promise<void> {
    const { options } = this;
    const faults: (typeof FAULTS)[number][] = [];
    for (let round = 0; round < options.rounds; round++) {
      faults.splice(this.below(round + 1), 0, FAULTS[round % FAULTS.length]!);
    }
    for (const [round, fault] of faults.entries()) {
      await Promise.all(this.workers.map((worker) => worker.printed(/^started$/m)));
      const before = await options.progress();
      await options.beforeRound(round);
      const hasProgressed = async (): Promise<boolean> => (await options.progress()) > before || options.isDone();
      await this.until("progress", hasProgressed, PROGRESS_PAUSE_MS);
      const victim = this.below(this.workers.length);
      if (fault === "kill") await this.kill(victim);
      else if (fault === "freeze") await this.freeze(victim);
      else await this.restart();
    }
    await this.until("all the work to be done", () => options.isDone());
  }

  private async kill(index: number): Promise<void> {
    this.workers[index]!.destroy();
    await this.workers[index]!.exited;
    this.workers[index] = this.launch();
  }

  private async freeze(index: number): Promise<void> {
    const { process } = this.workers[index]!;
    process.kill("SIGSTOP");
    await this.until("the others to do a frozen worker's share", () => this.options.isDone());
    process.kill("SIGCONT");
  }

  private async restart(): Promise<void> {
    await this.options.server.kill();
    await this.options.server.restart();
  }

  private launch(): Child {
    const { script, args = [], server } = this.options;
    // This runs once the script has set its work going, and so has connected.
    const source = `${script}\nconsole.log("started");`;
    const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token };
    return new Child(process.execPath, ["--input-type=module", "--eval", source, "--", ...args], {
      cwd: WORKER_HOME,
      env,
    });
  }

  private async until(what: string, isMet: () => Promise<boolean>, pauseMs?: number): Promise<void> {
    const probe = (): Promise<boolean> => {
      const ended = this.workers.find((worker) => !worker.running);
      if (ended !== undefined) throw new Error(`a worker ended:\n${ended.output()}`);
      return isMet();
    };
    await until(what, probe, undefined, pauseMs);
  }

  /** A linear congruential generator; its high bits are the good ones. */
  private below(count: number): number {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * count);
  }
}
