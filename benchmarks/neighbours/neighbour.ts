import { fork } from "node:child_process";
import { on } from "node:events";
import { join } from "node:path";
import { defer } from "../../test/support/cleanup.ts";
import type { Address } from "./systems.ts";

export interface Load {
  kind: "append" | "scan";
  recordBytes: number;
  /** In each append. */
  records: number;
  inFlight: number;
}

export interface Order {
  address: Address;
  load: Load;
  warmUpMs: number;
  ms: number;
}

/** The process answers an order twice: once it is warm, and then with the bytes of data a second. */
export type Report = "warm" | number;

/** Works for `ms` after its warm-up, when `meanwhile` is called, and gives its bytes of data a second. */
export type Neighbour = (order: Order, meanwhile?: () => Promise<unknown>) => Promise<number>;

/** A busy tenant's client has a process of its own, so that only the server can pass its load on to the quiet one. */
export function startNeighbour(): Neighbour {
  const child = fork(join(import.meta.dirname, "neighbour-process.ts"));
  const exited = new Promise((resolve) => child.on("exit", resolve));
  const reports = on(child, "message", { close: ["exit"] });
  defer(() => child.kill() && exited);

  async function next(): Promise<Report> {
    const report = await reports.next();
    if (report.done) throw new Error("the neighbour's process ended; its reason is above");
    return report.value[0] as Report;
  }
  return async (order, meanwhile) => {
    child.send(order);
    await next();
    await meanwhile?.();
    return (await next()) as number;
  };
}
