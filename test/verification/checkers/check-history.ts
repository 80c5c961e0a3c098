import { checkConditions, checkLogIsAppended, checkOutcomes, checkProducerOrder } from "./appends.ts";
import { checkErased } from "./erasures.ts";
import type { Checker, History, LogRecord } from "./history.ts";
import { checkLinearizable, checkPages, checkSubscriptions } from "./reads.ts";

const CHECKERS: Record<string, Checker> = {
  "exactly once": checkLogIsAppended,
  outcomes: checkOutcomes,
  "producer order": checkProducerOrder,
  conditions: checkConditions,
  pages: checkPages,
  "linearizable reads": checkLinearizable,
  "erased records": checkErased,
  subscriptions: checkSubscriptions,
};

/** Every violation, each under the name of its checker. */
export function checkHistory(history: History, log: LogRecord[]): string[] {
  return Object.entries(CHECKERS).flatMap(([name, check]) =>
    [...check(history, log)].map((text) => `${name}: ${text}`),
  );
}
