import { randomInt } from "node:crypto";
import { Command, InvalidArgumentError, Option } from "commander";
import { cleanUp } from "../../../testbed/cleanup.ts";
import { keepEvidence } from "./evidence.ts";
import { runChaos } from "./run.ts";
import { summaryOf, violationsOf } from "./verdict.ts";

const VIOLATIONS_SHOWN = 20;
/** The history is kept in memory. */
const MAX_MINUTES = 120;

const {
  minutes,
  seconds = minutes * 60,
  seed,
  idleTenants,
} = new Command("chaos")
  .description("Runs a cluster of real processes under random faults, and checks what its clients saw")
  .option("--minutes <count>", "how long faults go on; at least until each kind has come up", whole(1, MAX_MINUTES), 2)
  .addOption(
    new Option("--seconds <count>", "the same in seconds").argParser(whole(1, MAX_MINUTES * 60)).conflicts("minutes"),
  )
  .addOption(
    new Option("--seed <number>", "fixes the faults and their targets")
      .argParser(whole(0, 1e9))
      .default(randomInt(1e6), "random"),
  )
  .option("--idle-tenants <count>", "how many tenants only have a book", whole(0, 10_000), 1000)
  .parse()
  .opts<{ minutes: number; seconds?: number; seed: number; idleTenants: number }>();

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void cleanUp().finally(() => process.exit(1)));

const lines: string[] = [];
try {
  const run = await runChaos({ seed, seconds, idleTenants, hasServices: true, print });
  const violations = violationsOf(run);
  for (const violation of violations.slice(0, VIOLATIONS_SHOWN)) console.log(violation);
  if (violations.length > 0) console.log(`History and logs are in ${keepEvidence(run, [...lines, ...violations])}`);
  console.log(summaryOf(run, violations.length));
  process.exitCode = violations.length > 0 ? 1 : 0;
} finally {
  await cleanUp();
}

function print(line: string) {
  lines.push(line);
  console.log(line);
}

function whole(least: number, most: number) {
  return (text: string) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${least} to ${most}.`);
  };
}
