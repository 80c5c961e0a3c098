import { fork, type Serializable } from "node:child_process";
import { on } from "node:events";
import { rmSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";
import { defer } from "../../testbed/cleanup.ts";

export interface WorkerProcess<Order, Report> {
  pid: number;
  send(order: Order): void;
  /** Throws if the process ends first. */
  next(): Promise<Report>;
  stop(signal?: NodeJS.Signals): Promise<unknown>;
}

/** Gives the path of the module as JavaScript, for a worker whose memory and start must not include a loader's. */
export async function compileWorker(module: string): Promise<string> {
  // Inside the checkout, where its imports of packages resolve.
  const outfile = join(import.meta.dirname, `../results/${basename(module, ".ts")}-${process.pid}.mjs`);
  await build({ entryPoints: [module], outfile, bundle: true, packages: "external", platform: "node", format: "esm" });
  defer(() => rmSync(outfile));
  return outfile;
}

/** Runs a module in a process of its own, until it is stopped or the scenario ends. */
export function startWorker<Order extends Serializable, Report>(
  module: string,
  args: string[] = [],
): WorkerProcess<Order, Report> {
  // JavaScript needs no loader, and so inherits only the profiler's flags.
  const execArgv = process.execArgv.filter((flag) => module.endsWith(".ts") || flag.startsWith("--cpu-prof"));
  const child = fork(module, args, { execArgv });
  const exited = new Promise((resolve) => child.on("exit", resolve));
  const reports = on(child, "message", { close: ["exit"] });
  const stop = (signal?: NodeJS.Signals): Promise<unknown> => (child.kill(signal), exited);
  defer(stop);

  async function next(): Promise<Report> {
    const report = await reports.next();
    if (report.done) throw new Error(`${module} ended; its reason is above`);
    return report.value[0] as Report;
  }
  return { pid: child.pid!, send: (order) => void child.send(order), next, stop };
}
