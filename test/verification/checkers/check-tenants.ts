import { checkHistory } from "./check-history.ts";
import type { LogRecord, TenantHistory } from "./history.ts";
import { checkQuotas } from "./quotas.ts";
import { checkUsage } from "./usage.ts";

export interface TenantRun {
  history: TenantHistory;
  log: LogRecord[];
}

/** Every violation, each under the name of its checker. A breach of isolation comes alone, since it breaks all else. */
export function checkTenants(tenants: TenantRun[]): string[] {
  const breaches = [...checkIsolation(tenants)].map((text) => `isolation: ${text}`);
  if (breaches.length > 0) return breaches;
  return tenants.flatMap(({ history, log }) => {
    const violations = [
      ...checkHistory(history, log),
      ...[...checkQuotas(history, log)].map((text) => `quotas: ${text}`),
      ...[...checkUsage(history, log)].map((text) => `usage: ${text}`),
    ];
    return violations.map((violation) => `${violation} (${history.name})`);
  });
}

/** No tenant meets another's records or idempotency keys, and a deleted one takes and gives nothing. */
function* checkIsolation(tenants: TenantRun[]) {
  const owners = new Map<string, string>();
  for (const { history } of tenants) {
    for (const { records } of history.appends) for (const { value } of records) owners.set(value, history.name);
  }
  for (const { history, log } of tenants) {
    const { name, appends, reads, subscriptions, usages, deletion } = history;
    for (const records of [
      log,
      ...reads.map(({ page }) => page?.records),
      ...subscriptions.map((call) => call.records),
    ]) {
      const foreign = records?.find(({ value }) => (owners.get(value) ?? name) !== name);
      if (foreign) yield `${name} has ${foreign.value} at seq ${foreign.seq}, which is of ${owners.get(foreign.value)}`;
    }
    if (appends.some(({ outcome }) => outcome === "idempotency_mismatch")) {
      yield `${name} was told that a key had been used, which only another tenant had used`;
    }
    const served = [
      ...appends.filter(({ outcome }) => typeof outcome === "number"),
      ...reads.filter(({ page, position }) => page && position === undefined),
      ...usages.filter(({ usage }) => usage),
    ];
    if (served.some(({ startedMs }) => startedMs > (deletion?.endedMs ?? Infinity))) {
      yield `${name} was served after its deletion`;
    }
  }
}
