import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { findProgram, TOOLS, TOOLS_BIN } from "../testbed/programs.ts";

/** Gives the package an environment of its own in `.tools/conda`, and links the program from `.tools/bin`. */
export function fetchFromCondaForge(name: string, condaPackage: string): void {
  const installer = ["micromamba", "mamba", "conda"].map(findProgram).find((path) => path !== undefined);
  if (installer === undefined) {
    throw new Error(`put it on PATH, or install micromamba, which can fetch conda-forge's ${condaPackage}`);
  }
  console.log(`Fetching ${name} from conda-forge into .tools/`);
  const prefix = join(TOOLS, "conda", name);
  const link = join(TOOLS_BIN, name);
  for (const path of [prefix, link]) rmSync(path, { recursive: true, force: true });
  const channel = ["--override-channels", "--channel", "conda-forge"];
  execFileSync(installer, ["create", "--yes", "--quiet", "--prefix", prefix, ...channel, condaPackage]);
  mkdirSync(TOOLS_BIN, { recursive: true });
  symlinkSync(join("..", "conda", name, "bin", name), link);
}
