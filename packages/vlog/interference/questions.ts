/** What leaves a gateway's ledger: its answers to the calls that gather all gateways' ledgers, and its metric. */

import type { Metrics } from "../../telemetry/metrics.ts";
import type { InterferenceLedger, NamedCharge, NamedCounts, NamedHistory } from "./ledger.ts";
import { MAX_ROWS } from "./reports.ts";

export type LedgerQuestion = { about: "charges" } | { about: "counts" | "history"; only?: number | undefined };

export function answerFrom(
  ledger: InterferenceLedger,
  question: LedgerQuestion,
): NamedCharge[] | NamedCounts | NamedHistory {
  if (question.about === "charges") return ledger.recentCharges(MAX_ROWS);
  const { about, only } = question;
  return about === "counts" ? ledger.recentCounts(MAX_ROWS, only) : ledger.recentHistory(MAX_ROWS, only);
}

export function reportCharges(ledger: InterferenceLedger, metrics: Metrics): void {
  const description = "How long the victim waited while the resource served the culprit.";
  const report = metrics.counter({ name: "weftlog.interference", unit: "s", description });
  ledger.onCharge = (tenant, charge) => {
    const [victim, culprit] = [ledger.nameOf(tenant), ledger.nameOf(charge.culprit)];
    if (victim !== undefined && culprit !== undefined)
      report(charge.ms / 1000, { victim, culprit, resource: charge.resource });
  };
}
