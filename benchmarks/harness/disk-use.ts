import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Client } from "weftlog";

/** Blocks in use, as `du` counts them. A running server may unlink files meanwhile. */
export function bytesOnDisk(folder: string): number {
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return names.reduce(
    (sum, name) => sum + 512 * (statSync(join(folder, name), { throwIfNoEntry: false })?.blocks ?? 0),
    0,
  );
}

export async function keptEntries(client: Client): Promise<number> {
  return (await client.status()).logs[0]!.keptEntries;
}
