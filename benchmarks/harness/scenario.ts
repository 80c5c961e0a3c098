export interface Settings {
  /** A small run that checks the scenario itself. Its figures mean nothing. */
  quick: boolean;
  /** The folder under which servers keep their data. */
  disk: string;
  /** For a scenario with several cases, the one to run. */
  case?: string;
  /** Whether the run's figures replace those in the docs. */
  publish?: boolean;
}

export type Row = Record<string, string | number>;

export interface Target {
  goal: string;
  measured: string;
  met: boolean;
}

/** Bars with whiskers, or dots on a logarithmic axis. Each panel has an axis of its own. */
export type Panel = { title: string; unit: string } & (
  | { bars: { name: string; median: number; lowest: number; highest: number }[] }
  | { dots: { name: string; values: Record<string, number> }[] }
);

export interface Report {
  /** Printed, each under its title. */
  tables: Record<string, Row[]>;
  targets: Target[];
  /** Drawn in the docs, one below another. */
  plot?: Panel[];
  /** Only saved: single runs and the like. */
  details?: unknown;
}

/** What a file in `scenarios/` exports. Servers and scratch folders that it starts are removed after `run`. */
export interface Scenario {
  summary: string;
  run(settings: Settings): Promise<Report>;
}

export function progress(message: string): void {
  console.error(`  ${message}`);
}

/** All of a scenario's cases, or the one that `--case` names. */
export function chosenCases<Case>(cases: Record<string, Case>, { case: name }: Settings): Case[] {
  if (name === undefined) return Object.values(cases);
  if (Object.hasOwn(cases, name)) return [cases[name]!];
  throw new Error(`There is no case "${name}". There are: ${Object.keys(cases).join(", ")}`);
}

export function joinReports(reports: Report[]): Report {
  return {
    tables: Object.fromEntries(reports.flatMap(({ tables }) => Object.entries(tables))),
    targets: reports.flatMap(({ targets }) => targets),
    plot: reports.flatMap(({ plot = [] }) => plot),
    details: reports.map(({ details }) => details),
  };
}
