/**
 * Provides the programs of `testbed/programs.ts`.
 *
 *     npm run programs                  those that the tests need, where the machine lacks them
 *     npm run programs -- NAME...       these
 *     npm run programs -- --fetch ...   even where the machine has them
 */
import { parseArgs } from "node:util";
import { findProgram, type Program, PROGRAMS } from "../testbed/programs.ts";
import { fetchFromCondaForge } from "./conda-forge.ts";
import { fetchFromDebian, fetchFromRelease } from "./debian.ts";

const table = new Map<string, Program>(Object.entries(PROGRAMS));
const { values, positionals } = parseArgs({ options: { fetch: { type: "boolean" } }, allowPositionals: true });
const forTests = [...table].filter(([, { neededBy }]) => neededBy === "tests").map(([name]) => name);

for (const name of positionals.length > 0 ? positionals : forTests) {
  try {
    provide(name);
    console.log(`${name}: ${findProgram(name)}`);
  } catch (error) {
    console.error(`${name} is missing: ${(error as Error).message.trim()}`);
    process.exitCode = 1;
  }
}

function provide(name: string): void {
  const program = table.get(name);
  if (program === undefined) throw new Error(`the programs that can be provided are ${[...table.keys()].join(", ")}`);
  if ((!values.fetch || program.needsInstalling) && findProgram(name) !== undefined) return;
  if (program.conda !== undefined) return fetchFromCondaForge(name, program.conda);
  if (program.needsInstalling || findProgram("apt-get") === undefined || findProgram("dpkg") === undefined) {
    throw new Error(`install it and put it on PATH (Debian has it in ${program.debian.join(" and ")})`);
  }
  console.log(`Fetching ${name} from Debian into .tools/`);
  if (program.releases === undefined) return fetchFromDebian(name, program.debian, program.debianPath);
  const failures: string[] = [];
  for (const release of program.releases) {
    try {
      fetchFromRelease(name, program.debian, release);
      if (findProgram(name) !== undefined) return;
      failures.push(`${release}: its build does not run here`);
    } catch (error) {
      failures.push(`${release}: ${(error as Error).message.trim()}`);
    }
  }
  throw new Error(`put a recent one on PATH, since none could be fetched.\n${failures.join("\n")}`);
}
