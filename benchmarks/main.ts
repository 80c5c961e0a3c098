import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, release, totalmem, type } from "node:os";
import { basename, join, relative } from "node:path";
import { Command } from "commander";
import { cleanUp } from "../test/support/cleanup.ts";
import type { Report, Scenario, Settings } from "./scenario.ts";
import { formatTable } from "./table.ts";

const RESULTS = join(import.meta.dirname, "results");

const scenarios = new Map<string, Scenario>();
for (const file of readdirSync(join(import.meta.dirname, "scenarios"))) {
  scenarios.set(basename(file, ".ts"), (await import(`./scenarios/${file}`)) as Scenario);
}

const list = [...scenarios].map(([name, { summary }]) => `  ${name.padEnd(18)}${summary}`);
const command: Command = new Command("npm run bench --")
  .argument("[scenario...]", "by default, all")
  .option("--quick", "a small run that only checks that the scenarios work", false)
  // Not the system's temporary folder, which is often in memory, where a sync is free.
  .option("--disk <folder>", "where the servers keep their data", RESULTS)
  .option("--case <name>", "a short run of one case of the fairness scenario")
  .addHelpText("after", `\nScenarios:\n${list.join("\n")}`)
  .parse();
const settings = command.opts<Settings>();
const chosen = (command.args.length > 0 ? command.args : [...scenarios.keys()]).map((name) => ({
  name,
  scenario: scenarios.get(name) ?? command.error(`There is no scenario "${name}". There are:\n${list.join("\n")}`),
}));

const machine = [
  `${availableParallelism()} cores of ${cpus()[0]?.model}`,
  `${Math.round(totalmem() / 2 ** 30)} GiB`,
  `${type()} ${release()}`,
  `Node ${process.versions.node}`,
].join(", ");

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void cleanUp().finally(() => process.exit(1)));
for (const folder of [RESULTS, settings.disk]) mkdirSync(folder, { recursive: true });
console.log(machine);

for (const { name, scenario } of chosen) {
  console.log(`\n## ${name}: ${scenario.summary}`);
  const report = await scenario.run(settings).finally(() => cleanUp());
  print(report);
  save(name, report);
  if (!settings.quick && report.targets.some(({ met }) => !met)) process.exitCode = 1;
}

function print({ tables, targets }: Report): void {
  for (const [title, rows] of Object.entries(tables)) console.log(`\n${title}\n\n${formatTable(rows)}`);
  console.log();
  for (const { goal, measured, met } of targets) {
    const verdict = met ? "met" : "MISSED";
    console.log(`Target: ${goal}. Measured: ${measured} (${settings.quick ? "not judged in a quick run" : verdict}).`);
  }
}

function save(scenario: string, report: Report): void {
  const time = new Date().toISOString();
  const path = join(RESULTS, `${scenario}-${time.replaceAll(":", "-")}.json`);
  writeFileSync(path, `${JSON.stringify({ scenario, time, machine, quick: settings.quick, ...report }, null, 2)}\n`);
  console.log(`Saved in ${relative(".", path)}`);
}
