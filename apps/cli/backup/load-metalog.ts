import { setTimeout as sleep } from "node:timers/promises";
import type { AppendOutcome, Metalog, Trimmed } from "../../../packages/log/ports.ts";
import type { Network } from "../../../packages/log/runtime/cluster-process.ts";
import { CommandFailure } from "../terminal/failure.ts";

const RETRY_MS = 100;
const TIMEOUT_MS = 30_000;

/** The metalog entries at positions `first` to `last`, which are read on demand. */
export interface EntryRange {
  first: number;
  last: number;
  at(position: number): Uint8Array;
}

/** Loads each log's entries into its metalog. All are checked first, so that a refusal leaves every one unchanged. */
export async function loadMetalogs(network: Network, logs: EntryRange[]): Promise<void> {
  for (const [log, entries] of logs.entries()) await checkLoadable(network.metalog(log), entries);
  for (const [log, entries] of logs.entries()) await loadMetalog(network.metalog(log), entries);
}

/** Throws unless the metalog is empty, or holds the start of these same entries. */
async function checkLoadable(metalog: Metalog, entries: EntryRange): Promise<void> {
  const found = await untilAnswered(() => read(metalog, 1));
  const position = Array.isArray(found) ? 1 : found.first;
  const kept = Array.isArray(found) ? found : await untilAnswered(() => read(metalog, position));
  const oldest = Array.isArray(kept) ? kept[0] : undefined;
  if (oldest !== undefined && (position !== entries.first || Buffer.compare(oldest, entries.at(position)) !== 0))
    throw inUse();
}

/** Fills an empty metalog. If it is interrupted, it can be run again. */
async function loadMetalog(metalog: Metalog, entries: EntryRange): Promise<void> {
  for (let position = entries.first; position <= entries.last; position++) {
    const entry = entries.at(position);
    await untilAnswered(async () => {
      // Trimming an empty metalog makes its first position `position`, and not 1.
      if (position === entries.first && position > 1) metalog.trim(position);
      if ((await new Promise<AppendOutcome>((done) => metalog.append(position - 1, entry, done))) === "appended")
        return true;
      const found = await read(metalog, position);
      if (!Array.isArray(found) || found.length === 0) return undefined;
      if (Buffer.compare(found[0]!, entry) === 0) return true;
      throw inUse();
    });
  }
}

function read(metalog: Metalog, from: number): Promise<Uint8Array[] | Trimmed | undefined> {
  return new Promise((done) => metalog.read(from, done));
}

async function untilAnswered<Value>(attempt: () => Promise<Value | undefined>): Promise<Value> {
  for (const endMs = performance.now() + TIMEOUT_MS; performance.now() < endMs; await sleep(RETRY_MS)) {
    const value = await attempt();
    if (value !== undefined) return value;
  }
  throw new CommandFailure("JetStream does not answer, or does not take the metalog's entries.");
}

function inUse(): CommandFailure {
  return new CommandFailure(
    "this NATS already has another metalog. Stop its roles and delete its streams, or use another --nats-prefix.",
  );
}
