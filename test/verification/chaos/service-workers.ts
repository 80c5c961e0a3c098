import { join } from "node:path";
import { Child } from "../../../testbed/child.ts";

const PROGRAM = join(import.meta.dirname, "service-worker.mjs");
export const LEASE_MS = 2000;

/** A line that a worker printed. `message` is the id that the queue gave a job. */
export interface Handling {
  what: "order" | "job";
  tenant: string;
  life: string;
  id: number;
  message: number;
  worker: number;
  atMs: number;
}

/** The processes that run the services, over all their runs. */
export class ServiceWorkers {
  readonly current: Child[];
  /** Of each run, how much of its output has been taken. */
  private readonly runs = new Map<Child, number>();
  private readonly settings: string;

  constructor(count: number, url: string[], token: string) {
    this.settings = JSON.stringify({ url, token, leaseMs: LEASE_MS });
    this.current = Array.from({ length: count }, () => this.launch());
  }

  /** Runs `meanwhile`, and then starts another process in the place of the one that it killed. */
  async kill(index: number, meanwhile: () => Promise<unknown>) {
    this.checkRunning();
    this.current[index]!.destroy();
    await Promise.all([this.current[index]!.exited, meanwhile()]);
    this.current[index] = this.launch();
  }

  async freeze(index: number, meanwhile: () => Promise<unknown>) {
    const { process } = this.current[index]!;
    process.kill("SIGSTOP");
    await meanwhile().finally(() => process.kill("SIGCONT"));
  }

  checkRunning() {
    const ended = this.current.find(({ process }) => process.exitCode !== null);
    if (ended !== undefined) throw new Error(`a service's worker ended by itself: ${ended.stderr.slice(-2000)}`);
  }

  async stop() {
    this.checkRunning();
    await Promise.all(this.current.map((child) => (child.destroy(), child.exited)));
  }

  /** The whole lines that were printed since the last call. */
  takeHandlings(): Handling[] {
    return [...this.runs].flatMap(([child, taken]) => {
      const end = child.stdout.lastIndexOf("\n") + 1;
      this.runs.set(child, end);
      const lines = child.stdout.slice(taken, end).split("\n").slice(0, -1);
      return lines.map((line) => JSON.parse(line) as Handling);
    });
  }

  output() {
    return Array.from(this.runs.keys(), (child) => `--- ${child.pid}\n${child.output()}`).join("\n");
  }

  private launch() {
    const child = new Child(process.execPath, [PROGRAM], { env: { SERVICE: this.settings } });
    this.runs.set(child, 0);
    return child;
  }
}
