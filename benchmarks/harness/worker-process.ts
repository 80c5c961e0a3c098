import { fork, type Serializable } from "node:child_process";
import { on } from "node:events";
import { defer } from "../../testbed/cleanup.ts";

export interface WorkerProcess<Order, Report> {
  send(order: Order): void;
  /** Throws if the process ends first. */
  next(): Promise<Report>;
  stop(): Promise<unknown>;
}

/** Runs a module in a process of its own, until it is stopped or the scenario ends. */
export function startWorker<Order extends Serializable, Report>(
  module: string,
  args: string[] = [],
): WorkerProcess<Order, Report> {
  const child = fork(module, args);
  const exited = new Promise((resolve) => child.on("exit", resolve));
  const reports = on(child, "message", { close: ["exit"] });
  const stop = (): Promise<unknown> => (child.kill(), exited);
  defer(stop);

  async function next(): Promise<Report> {
    const report = await reports.next();
    if (report.done) throw new Error(`${module} ended; its reason is above`);
    return report.value[0] as Report;
  }
  return { send: (order) => void child.send(order), next, stop };
}
