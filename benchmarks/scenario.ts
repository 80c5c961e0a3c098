export interface Settings {
  /** A small run that checks the scenario itself. Its figures mean nothing. */
  quick: boolean;
  /** The folder under which servers keep their data. */
  disk: string;
  /** For a scenario with several cases, the one to run. */
  case?: string;
}

export type Row = Record<string, string | number>;

export interface Target {
  goal: string;
  measured: string;
  met: boolean;
}

export interface Report {
  /** Printed, each under its title. */
  tables: Record<string, Row[]>;
  targets: Target[];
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
