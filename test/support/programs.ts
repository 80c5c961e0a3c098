import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { ROOT } from "./checkout.ts";

export interface Program {
  /** The Debian packages that hold it. */
  debian: readonly string[];
  neededBy: "tests" | "benchmarks";
}

/** The outside programs that we run. `npm test` and `npm run bench` fetch those that the machine lacks. */
export const PROGRAMS = {
  strace: { debian: ["strace"], neededBy: "tests" },
  nginx: { debian: ["nginx"], neededBy: "tests" },
  curl: { debian: ["curl"], neededBy: "tests" },
  "redis-server": { debian: ["redis-server", "redis-tools"], neededBy: "benchmarks" },
} as const satisfies Record<string, Program>;

export type ProgramName = keyof typeof PROGRAMS;

export const TOOLS: string = join(ROOT, ".tools");
export const TOOLS_BIN: string = join(TOOLS, "bin");

export function findProgram(name: string): string | undefined {
  const folders = [TOOLS_BIN, ...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  return folders.map((folder) => join(folder, name)).find(isExecutable);
}

export function programPath(name: ProgramName): string {
  const path = findProgram(name);
  if (path !== undefined) return path;
  throw new Error(`${name} is not on PATH, in /usr/sbin or in .tools; install it, or run \`npm run programs\``);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
