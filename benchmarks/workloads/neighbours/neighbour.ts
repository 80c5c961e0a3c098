import { join } from "node:path";
import { startWorker } from "../../harness/worker-process.ts";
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
  const worker = startWorker<Order, Report>(join(import.meta.dirname, "neighbour-process.ts"));
  return async (order, meanwhile) => {
    worker.send(order);
    await worker.next();
    await meanwhile?.();
    return (await worker.next()) as number;
  };
}
