import { setTimeout as sleep } from "node:timers/promises";
import type { AppendOutcome, Metalog, Trimmed } from "../../../packages/log/ports.ts";
import { Failure } from "../terminal/failure.ts";

const RETRY_MS = 100;
const TIMEOUT_MS = 30_000;

/** Entries from `first` to `last`, fetched as they are needed. */
export interface EntryRange {
  first: number;
  last: number;
  at(position: number): Uint8Array;
}

/** Throws unless the metalog is empty, or holds the start of these same entries. */
export async function checkLoadable(metalog: Metalog, entries: EntryRange): Promise<void> {
  const found = await untilAnswered(() => read(metalog, 1));
  const [position, kept] = Array.isArray(found)
    ? [1, found]
    : [found.first, await untilAnswered(() => read(metalog, found.first))];
  const oldest = Array.isArray(kept) ? kept[0] : undefined;
  if (oldest !== undefined && (position !== entries.first || !isSame(oldest, entries.at(position)))) {
    throw inUse();
  }
}

/** Fills an empty metalog. If it is cut short, it can be run again. */
export async function loadMetalog(metalog: Metalog, entries: EntryRange): Promise<void> {
  for (let position = entries.first; position <= entries.last; position++) {
    const entry = entries.at(position);
    await untilAnswered(async () => {
      // Trimming an empty metalog makes its positions start later.
      if (position === entries.first && position > 1) metalog.trim(position);
      if ((await new Promise<AppendOutcome>((done) => metalog.append(position - 1, entry, done))) === "appended")
        return true;
      const found = await read(metalog, position);
      if (!Array.isArray(found) || found.length === 0) return undefined;
      if (isSame(found[0]!, entry)) return true;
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
  throw new Failure("JetStream does not answer, or does not take the metalog's entries.");
}

function isSame(a: Uint8Array, b: Uint8Array): boolean {
  return Buffer.compare(a, b) === 0;
}

function inUse(): Failure {
  return new Failure(
    "this NATS already has another metalog. Stop its roles and delete its streams, or use another --nats-prefix.",
  );
}
