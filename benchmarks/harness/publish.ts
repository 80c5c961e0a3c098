/** Puts a run's figures between a page's `<!-- bench:NAME -->` and `<!-- /bench:NAME -->` lines. */
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../testbed/checkout.ts";
import { installPackages } from "./provide.ts";
import type { Panel, Report } from "./scenario.ts";
import { formatTable } from "./table.ts";

const DOCS = join(ROOT, "docs");

interface Plotter {
  svgOf: (panels: Panel[]) => string;
}

function section(scenario: string): RegExp {
  return new RegExp(`(?<=<!-- bench:${scenario} -->\\n).*?(?=<!-- /bench:${scenario} -->)`, "s");
}

export function pageOf(scenario: string): string | undefined {
  const pages = readdirSync(DOCS).flatMap((name) => (name.endsWith(".md") ? [join(DOCS, name)] : []));
  return pages.find((page) => section(scenario).test(readFileSync(page, "utf8")));
}

/** Gives the page's path. */
export async function publish(scenario: string, report: Report, machine: string): Promise<string> {
  const { tables, targets, plot = [] } = report;
  const verdicts = targets.map(({ goal, measured, met }) => ({ goal, measured, verdict: met ? "met" : "**missed**" }));
  const blocks = [
    ...(verdicts.length > 0 ? [formatTable(verdicts)] : []),
    ...(plot.length > 0 ? [`![A plot of the tables below](${await draw(scenario, plot)})`] : []),
    ...Object.entries(tables).flatMap(([title, rows]) => [`**${title}**`, formatTable(rows)]),
    `Measured on ${machine}.`,
  ];
  const page = pageOf(scenario)!;
  const text = readFileSync(page, "utf8").replace(section(scenario), () => `\n${blocks.join("\n\n")}\n\n`);
  writeFileSync(page, text);
  return page;
}

/** Gives the picture's path within the docs. */
async function draw(scenario: string, panels: Panel[]): Promise<string> {
  await installPackages();
  // The path is computed, which keeps the type checker from following it to a package that may be absent.
  const { svgOf } = (await import(join(import.meta.dirname, "../peers/plot.ts"))) as Plotter;
  const path = `plots/${scenario}.svg`;
  mkdirSync(join(DOCS, "plots"), { recursive: true });
  writeFileSync(join(DOCS, path), `${svgOf(panels)}\n`);
  return path;
}
