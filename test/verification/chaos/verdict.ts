import { bytesOf } from "../checkers/amounts.ts";
import { checkTenants } from "../checkers/check-tenants.ts";
import type { LogRecord, TenantHistory } from "../checkers/history.ts";
import { checkLibraries, type Fates, type LibraryHistory } from "../checkers/libraries.ts";
import { checkServices } from "../checkers/services.ts";
import { FAULT_KINDS, type FaultKind } from "./faults.ts";
import type { ServicesRun } from "./service-workload.ts";

type Tally = ReturnType<typeof tally>;

/** A tenth or less of what the clients offer, since outages take up much of a run. */
const LEAST_PER_SECOND: Partial<Tally> = {
  "appends acknowledged": 4,
  "appends acknowledged over HTTP": 0.5,
  "reads answered": 1,
  "records given to subscribers": 4,
  "appends held by a rate": 0.05,
  "records processed": 0.1,
  "jobs done": 0.1,
  "transfers committed": 0.1,
  "invocations ended": 0.02,
  "tenants made and deleted": 0.005,
  "workers killed": 0.02,
  "workers frozen": 0.02,
  "tenants served": 0.1,
  "served tenants deleted": 0.005,
  "windows closed": 0.2,
  "delayed jobs": 0.05,
  "alternations of workers on the busy tenant": 0.1,
};
/** The two changes of shards may be refused amid the other faults. */
const LEAST_KINDS = FAULT_KINDS.length - 2;
/** Gateways that cannot hear each other each allow a whole rate. */
const GATEWAYS = 2;
const PINO_ERROR = /^\{"level":[56]0,.*$/gm;

/** All that a run leaves behind. */
export interface Run {
  seed: number;
  /** For how long there were faults. */
  seconds: number;
  faults: Map<FaultKind, number>;
  histories: TenantHistory[];
  libraries: LibraryHistory[];
  /** Absent if the run had none, or broke off. */
  services: ServicesRun | undefined;
  /** How often a tenant was made, used and deleted. */
  lives: number;
  /** By tenant. Absent if the run broke off before they could be read. */
  logs: Map<string, LogRecord[]> | undefined;
  /** By process. */
  outputs: Map<string, string>;
  /** What went wrong on the way. */
  incidents: string[];
}

export function violationsOf(run: Run): string[] {
  const errors = [...run.outputs].flatMap(([name, text]) =>
    (text.match(PINO_ERROR) ?? []).map((line) => `${name} logged an error: ${line}`),
  );
  return [...run.incidents, ...errors, ...check(run), ...shortfalls(run)];
}

export function summaryOf(run: Run, violations: number): string {
  const total = [...run.faults.values()].reduce((sum, count) => sum + count, 0);
  const kinds = FAULT_KINDS.map((kind) => `${kind} ${run.faults.get(kind) ?? 0}`).join(", ");
  return [
    `seed ${run.seed}`,
    `minutes ${(run.seconds / 60).toFixed(1)}`,
    `faults ${total} (${kinds})`,
    ...Object.entries(tally(run)).map(([what, count]) => `${what} ${count}`),
    `violations ${violations}`,
  ].join("; ");
}

function check({ histories, libraries, services, logs }: Run) {
  if (logs === undefined) return ["no final log was read"];
  return [
    ...checkTenants(histories.map((history) => ({ history, log: logs.get(history.name)! }))),
    ...histories.flatMap(checkByteRate),
    ...libraries.flatMap(checkLibraries),
    ...(services === undefined ? [] : checkServices(services)),
  ];
}

function checkByteRate({ name, appends, quota: { appendBytesPerSecond: rate } }: TenantHistory) {
  const acknowledged = appends.filter(({ outcome }) => typeof outcome === "number");
  if (rate === undefined || acknowledged.length === 0) return [];
  const lastMs = acknowledged.reduce((latest, { endedMs }) => Math.max(latest, endedMs!), 0);
  const seconds = (lastMs - acknowledged[0]!.startedMs) / 1000;
  const bytes = bytesOf(acknowledged.flatMap(({ records }) => records));
  const isOver = bytes > GATEWAYS * rate * (seconds + 1);
  return isOver ? [`quotas: ${bytes} bytes in ${seconds.toFixed(1)} s got past a rate of ${rate} (${name})`] : [];
}

/** A run in which little happened proves nothing. */
function* shortfalls(run: Run) {
  const counts = tally(run);
  for (const [what, rate] of Object.entries(LEAST_PER_SECOND)) {
    const [count, least] = [counts[what as keyof Tally], Math.ceil(rate * run.seconds)];
    if (count !== undefined && count < least) yield `too little progress: ${count} ${what}, of at least ${least}`;
  }
  if (run.faults.size < LEAST_KINDS) yield `too few faults: ${run.faults.size} kinds, of at least ${LEAST_KINDS}`;
}

function tally({ histories, libraries, services, lives }: Run) {
  const appends = histories.flatMap((history) => history.appends);
  const acknowledged = appends.filter(({ outcome }) => typeof outcome === "number");
  const unknown = appends.filter(({ outcome = "outcome_unknown" }) => outcome === "outcome_unknown").length;
  const sum = (countOf: (library: LibraryHistory) => number) => libraries.reduce((all, each) => all + countOf(each), 0);
  const done = (fates: Fates) => [...fates.values()].filter((fate) => fate === "done").length;
  const held = histories.filter(({ quota }) => quota.appendBytesPerSecond).flatMap((history) => history.appends);
  const subscriptions = histories.flatMap((history) => history.subscriptions);
  return {
    tenants: histories.length + libraries.length,
    "appends acknowledged": acknowledged.length,
    // Only those have no order.
    "appends acknowledged over HTTP": acknowledged.filter(({ orders }) => orders.length === 0).length,
    "appends held by a rate": held.filter(({ outcome }) => typeof outcome === "number").length,
    "appends refused by a quota": appends.filter(({ refusedBy }) => refusedBy !== undefined).length,
    "appends refused": appends.length - acknowledged.length - unknown,
    "appends of unknown outcome": unknown,
    "reads answered": histories.flatMap(({ reads }) => reads).filter(({ page }) => page !== undefined).length,
    "records given to subscribers": subscriptions.reduce((all, { records }) => all + records.length, 0),
    "records processed": sum(({ processor }) => processor.outputs.length),
    "jobs done": sum(({ queue }) => done(queue.fates)),
    "transfers committed": sum(({ store }) => done(store.fates)),
    "invocations ended": sum(({ functions }) => done(functions.fates)),
    "tenants made and deleted": lives,
    ...(services && tallyServices(services)),
  };
}

function tallyServices({ customers, counts }: ServicesRun) {
  return {
    "workers killed": counts.kills,
    "workers frozen": counts.freezes,
    "tenants served": customers.length,
    "served tenants deleted": counts.deleted,
    "windows closed": customers.reduce((all, { windows }) => all + windows.closed.length, 0),
    "delayed jobs": counts.delayed,
    "alternations of workers on the busy tenant": counts.alternations,
  };
}
