import { checkHistory } from "../checkers/check-history.ts";
import type { History, LogRecord } from "../checkers/history.ts";
import { FAULT_KINDS, type FaultKind } from "./faults.ts";

/** A tenth or less of what the clients offer, since outages take up much of a run. */
const LEAST_PER_SECOND = { "appends acknowledged": 5, "reads answered": 1, "records given to subscribers": 5 };
/** The two changes of shards may be refused amid the other faults. */
const LEAST_KINDS = FAULT_KINDS.length - 2;
const PINO_ERROR = /^\{"level":[56]0,.*$/gm;

/** All that a run leaves behind. */
export interface Run {
  seed: number;
  /** For how long there were faults. */
  seconds: number;
  faults: Map<FaultKind, number>;
  history: History;
  /** Absent if the run broke off before it could be read. */
  log: LogRecord[] | undefined;
  /** By process. */
  outputs: Map<string, string>;
  /** What went wrong on the way. */
  incidents: string[];
}

export function violationsOf(run: Run): string[] {
  const errors = [...run.outputs].flatMap(([name, text]) =>
    (text.match(PINO_ERROR) ?? []).map((line) => `${name} logged an error: ${line}`),
  );
  const checked = run.log === undefined ? ["no final log was read"] : checkHistory(run.history, run.log);
  return [...run.incidents, ...errors, ...checked, ...shortfalls(run)];
}

export function summaryOf(run: Run, violations: number): string {
  const { acknowledged, refused, unknown, reads, delivered } = tally(run.history);
  const total = [...run.faults.values()].reduce((sum, count) => sum + count, 0);
  const kinds = FAULT_KINDS.map((kind) => `${kind} ${run.faults.get(kind) ?? 0}`).join(", ");
  return [
    `seed ${run.seed}`,
    `minutes ${(run.seconds / 60).toFixed(1)}`,
    `faults ${total} (${kinds})`,
    `appends acknowledged ${acknowledged}, refused ${refused}, unknown ${unknown}`,
    `reads ${reads}`,
    `records to subscribers ${delivered}`,
    `violations ${violations}`,
  ].join("; ");
}

/** A run in which little happened proves nothing. */
function* shortfalls({ history, faults, seconds }: Run) {
  const { acknowledged, reads, delivered } = tally(history);
  const counts = {
    "appends acknowledged": acknowledged,
    "reads answered": reads,
    "records given to subscribers": delivered,
  };
  for (const what of Object.keys(counts) as (keyof typeof counts)[]) {
    const least = Math.ceil(LEAST_PER_SECOND[what] * seconds);
    if (counts[what] < least) yield `too little progress: ${counts[what]} ${what}, of at least ${least}`;
  }
  if (faults.size < LEAST_KINDS) yield `too few faults: ${faults.size} kinds, of at least ${LEAST_KINDS}`;
}

function tally({ appends, reads, subscriptions }: History) {
  const acknowledged = appends.filter(({ outcome }) => typeof outcome === "number").length;
  const unknown = appends.filter(({ outcome = "outcome_unknown" }) => outcome === "outcome_unknown").length;
  return {
    acknowledged,
    unknown,
    refused: appends.length - acknowledged - unknown,
    reads: reads.filter(({ page }) => page !== undefined).length,
    delivered: subscriptions.reduce((sum, { records }) => sum + records.length, 0),
  };
}
