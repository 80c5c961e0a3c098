import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { IndexedLog } from "./indexed-log.ts";

/** What a gateway tells of each log that it indexes. The role is looked up each time, since a rebuild replaces it. */
export function observeLog(metrics: Metrics, indexed: IndexedLog): void {
  const gauge = (name: string, description: string, read: () => number): void =>
    metrics.observe("gauge", { name, description }, (report) => report(read(), { log: indexed.log.name }));
  gauge("weftlog.gateway.ready", "1 while appends can get through.", () => Number(!indexed.whyNotReady()));
  gauge("weftlog.index.position", "The last seq that the index has folded.", () => indexed.log.position);
  gauge("weftlog.index.lag", "Seqs that are ordered and not yet folded.", () =>
    Math.max(0, indexed.log.state.seq - indexed.log.position),
  );
}
