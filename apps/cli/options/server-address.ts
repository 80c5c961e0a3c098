/** A server leaves its URL in its data directory while it runs, so that a local CLI finds it on any port. */
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

const FILE = "server.json";

export interface ServerAddress {
  /** A local cluster lists its gateways, with commas. */
  url: string;
  pid: number;
}

export async function publishAddress(data: string, url: string): Promise<void> {
  const path = join(data, FILE);
  const address: ServerAddress = { url, pid: process.pid };
  await writeFile(`${path}.new`, `${JSON.stringify(address)}\n`);
  await rename(`${path}.new`, path);
}

export async function withdrawAddress(data: string): Promise<void> {
  await rm(join(data, FILE), { force: true });
}

export async function readAddress(data: string): Promise<ServerAddress | undefined> {
  try {
    const { url, pid } = JSON.parse(await readFile(join(data, FILE), "utf8")) as Partial<ServerAddress>;
    return typeof url === "string" && typeof pid === "number" && pid > 0 ? { url, pid } : undefined;
  } catch {
    return undefined;
  }
}

/** A killed server leaves its address file behind, and another program may have taken its port since. */
export function isRunning({ pid }: ServerAddress): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
