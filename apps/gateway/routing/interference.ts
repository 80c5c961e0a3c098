/** The ways out of a ledger: the calls that gather every gateway's, and the metric. */
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { Ledger, NamedCharge, NamedCounts } from "../../../packages/vlog/interference/ledger.ts";
import { activityOf, interferenceOf, MAX_ROWS } from "../../../packages/vlog/interference/reports.ts";
import type { Activity, Interference } from "../../../packages/wire/interference.ts";
import type { Logs } from "./logs.ts";

export type Question = { about: "charges" } | { about: "counts"; only?: number | undefined };

export function answerFrom(ledger: Ledger, question: Question): NamedCharge[] | NamedCounts {
  return question.about === "charges" ? ledger.recentCharges(MAX_ROWS) : ledger.recentCounts(MAX_ROWS, question.only);
}

export function reportCharges(ledger: Ledger, metrics: Metrics): void {
  const description = "How long the victim waited while the resource served the culprit.";
  const report = metrics.counter({ name: "weftlog.interference", unit: "s", description });
  ledger.onCharge = (tenant, charge) => {
    const [victim, culprit] = [ledger.nameOf(tenant), ledger.nameOf(charge.culprit)];
    if (victim !== undefined && culprit !== undefined)
      report(charge.ms / 1000, { victim, culprit, resource: charge.resource });
  };
}

export async function interference(logs: Logs): Promise<Interference> {
  return interferenceOf((await logs.askLedgers({ about: "charges" })) as NamedCharge[][]);
}

/** Of every tenant, or `only` of the one with that id. */
export async function activity(logs: Logs, only?: number): Promise<Activity> {
  return activityOf((await logs.askLedgers({ about: "counts", only })) as NamedCounts[]);
}
