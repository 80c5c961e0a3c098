/** What the peers and the plots need is fetched on first use, and so is no part of the product's install. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { findProgram, type ProgramName, programPath } from "../../testbed/programs.ts";
import { progress } from "./scenario.ts";

const PEERS = join(import.meta.dirname, "../peers");

export async function provideProgram(name: ProgramName): Promise<string> {
  if (findProgram(name) === undefined) await succeed("npm", ["run", "programs", "--", name], { cwd: ROOT });
  return programPath(name);
}

export async function installPackages(): Promise<void> {
  const lock = readFileSync(join(PEERS, "package-lock.json"), "utf8");
  const installed = join(PEERS, "node_modules", ".installed-lock");
  if (existsSync(installed) && readFileSync(installed, "utf8") === lock) return;
  progress("installing the peers' packages in benchmarks/peers");
  await succeed("npm", ["ci", "--prefix", PEERS, "--no-audit", "--no-fund"], { cwd: PEERS });
  writeFileSync(installed, lock);
}
