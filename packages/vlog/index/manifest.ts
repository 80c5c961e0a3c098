import { LogState } from "../../log/state.ts";
import { textOf, utf8 } from "../../wire/bytes.ts";
import type { Facts } from "./catalog.ts";
import type { RunInfo } from "./postings/run.ts";

export const MANIFEST_KEY: string = "m";

/** The root of a stored index. A flush writes it last, in one transaction with the catalog's rows of that moment. */
export interface Manifest {
  /** The metalog's state at the entry that the stored index ends with. */
  state: LogState;
  runs: RunInfo[];
  facts: Facts;
  steadyTime: number;
  verdictHash: number;
  purgedAt: number;
  erasedAt: number;
}

/** Copies the state at the start of a flush. The function returned encodes it once the flush knows its runs. */
export function captureManifest({ state, ...rest }: Omit<Manifest, "runs">): (runs: RunInfo[]) => Uint8Array {
  const moment = { ...structuredClone(rest), state: textOf(state.encode()) };
  return (runs) => utf8(JSON.stringify({ ...moment, runs }));
}

export function decodeManifest(bytes: Uint8Array): Manifest {
  const stored = JSON.parse(textOf(bytes)) as Omit<Manifest, "state"> & { state: string };
  return { ...stored, state: LogState.decode(utf8(stored.state)) };
}
