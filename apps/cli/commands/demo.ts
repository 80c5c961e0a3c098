import type { Command } from "commander";
import { printResult, table } from "../terminal/output.ts";
import type { DemoResult } from "./demo-run.ts";

const SHOWN_OPERATORS = 5;

const HELP = `
It needs no server: it runs one in a temporary directory, which it removes.`;

export function addDemo(program: Command): void {
  program
    .command("demo")
    .description("import 10,000 real reports of bird strikes, and sum their cost with RxJS subscribers")
    .option("--json", "print JSON, for scripts")
    .addHelpText("after", HELP)
    .action(async (options: { json?: boolean }) => {
      const { runDemo } = await import("./demo-run.ts");
      const result = await runDemo();
      await printResult(options, result, describeDemo(result));
    });
}

function describeDemo({ tenants, records, total, subscribers, operators, credit }: DemoResult): string {
  const figure = (value: number): string => value.toLocaleString("en-US");
  const rows = operators
    .slice(0, SHOWN_OPERATORS)
    .map((each) => [each.tenant, figure(each.records), figure(each.total)]);
  return `Data: ${credit}

Each operator is a tenant, and the airport is the key. After the import,
${subscribers} RxJS subscribers, each on one partition of one tenant, summed the cost. The highest:

${table([["TENANT", "RECORDS", "COST IN $"], ...rows])}

${tenants} tenants, ${figure(records)} records, total cost $${figure(total)}`;
}
