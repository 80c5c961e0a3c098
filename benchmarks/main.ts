import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, release, totalmem, type } from "node:os";
import { basename, join, relative } from "node:path";
import { Command, Option } from "commander";
import { cleanUp } from "../testbed/cleanup.ts";
import { awaitCalmDisk } from "./harness/calm-disk.ts";
import { pageOf, publish } from "./harness/publish.ts";
import type { Report, Scenario, Settings } from "./harness/scenario.ts";
import { formatTable } from "./harness/table.ts";

const RESULTS = join(import.meta.dirname, "results");

const names = readdirSync(join(import.meta.dirname, "scenarios")).map((file) => basename(file, ".ts"));
const load = (name: string): Promise<Scenario> => import(`./scenarios/${name}.ts`);

const command: Command = new Command("npm run bench --")
  .argument("[scenario...]", "by default, all")
  .option("--quick", "a small run that only checks that the scenarios work", false)
  // Not the system's temporary folder, which is often in memory, where a sync is free.
  .option("--disk <folder>", "where the servers keep their data", RESULTS)
  .option("--case <name>", "only this case, of a scenario that has several")
  .addOption(new Option("--publish", "put the tables and plots into docs/").conflicts(["quick", "case"]))
  .addHelpText("after", `\nScenarios: ${names.join(", ")}.\ndocs/performance.md and docs/capacity.md describe them.`)
  .parse();
const settings = command.opts<Settings>();
const chosen = command.args.length > 0 ? command.args : names;

// Before the runs, so that none is made in vain.
for (const name of chosen) {
  if (!names.includes(name)) command.error(`There is no scenario "${name}". There are: ${names.join(", ")}.`);
  if (settings.publish && pageOf(name) === undefined) {
    command.error(`No page in docs/ has <!-- bench:${name} --> lines to publish between.`);
  }
}

const machine = [
  `${availableParallelism()} cores of ${cpus()[0]?.model}`,
  `${Math.round(totalmem() / 2 ** 30)} GiB`,
  `${type()} ${release()}`,
  `Node ${process.versions.node}`,
].join(", ");

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void cleanUp().finally(() => process.exit(1)));
for (const folder of [RESULTS, settings.disk]) mkdirSync(folder, { recursive: true });
console.log(machine);

for (const name of chosen) {
  const scenario = await load(name);
  console.log(`\n## ${name}: ${scenario.summary}`);
  if (!settings.quick) await awaitCalmDisk(settings.disk);
  const report = await scenario.run(settings).finally(() => cleanUp());
  print(report);
  save(name, report);
  if (settings.publish) console.log(`Published in ${relative(".", await publish(name, report, machine))}`);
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
