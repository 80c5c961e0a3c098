/** What the peers need is fetched on first use, and so is no part of the product's install or of its tests. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../test/support/checkout.ts";
import { succeed } from "../test/support/child.ts";
import { type ProgramName, programPath } from "../test/support/programs.ts";
import { progress } from "./scenario.ts";

const PEERS = join(import.meta.dirname, "peers");

export async function provideProgram(name: ProgramName): Promise<string> {
  await succeed("npm", ["run", "programs", "--", name], { cwd: ROOT });
  return programPath(name);
}

/** Starts a peer's server with its data in `dir`. It is the export `start` of a file in `peers/`. */
export type StartPeer<System> = (dir: string) => Promise<System>;

/** The path is computed, which keeps the type checker from following it to packages that may be absent. */
export async function startPeer<System>(name: "bullmq" | "mongodb" | "dbos", dir: string): Promise<System> {
  await installPackages();
  const peer = (await import(`./peers/${name}.ts`)) as { start: StartPeer<System> };
  return peer.start(dir);
}

async function installPackages(): Promise<void> {
  const lock = readFileSync(join(PEERS, "package-lock.json"), "utf8");
  const installed = join(PEERS, "node_modules", ".installed-lock");
  if (existsSync(installed) && readFileSync(installed, "utf8") === lock) return;
  progress("installing the peers' packages in benchmarks/peers");
  await succeed("npm", ["ci", "--prefix", PEERS, "--no-audit", "--no-fund"], { cwd: PEERS });
  writeFileSync(installed, lock);
}

export function packageVersion(name: string): string {
  const text = readFileSync(join(PEERS, "node_modules", name, "package.json"), "utf8");
  return (JSON.parse(text) as { version: string }).version;
}
