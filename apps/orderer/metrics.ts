import { perLog } from "../../packages/log/runtime/metrics.ts";
import type { Metrics } from "../../packages/telemetry/metrics.ts";
import type { Orderer } from "./core/orderer.ts";

/** Only the leader reports the metrics of shards and servers. */
export function observeOrderer(metrics: Metrics, roles: readonly Orderer[]): void {
  const each = perLog(metrics, roles);
  each("gauge", { name: "weftlog.orderer.leads", description: "1 on the log's leader." }, (role, report) =>
    report(Number(role.leads)),
  );
  each("counter", { name: "weftlog.metalog.entries", description: "Cuts and other entries." }, (role, report) =>
    report(role.state.position),
  );
  each("gauge", { name: "weftlog.shard.missing_copies", description: "Copies on no live server." }, (role, report) => {
    for (const { name, copies, liveCopies } of role.report()?.shards ?? [])
      report(copies - liveCopies, { shard: name });
  });
  each("gauge", { name: "weftlog.servers", description: "Servers, as the leader sees them." }, (orderer, report) => {
    for (const { role, state } of orderer.report()?.servers ?? []) report(1, { role, state });
  });
}
