import { perLog } from "../../packages/log/runtime/metrics.ts";
import type { Metrics } from "../../packages/telemetry/metrics.ts";
import type { Storage } from "./core/storage.ts";

/** `roles` has one for each log, and may grow. */
export function observeStorage(metrics: Metrics, roles: readonly Storage[]): void {
  const each = perLog(metrics, roles);
  const written = { name: "weftlog.storage.written", unit: "By", description: "Batches from gateways." } as const;
  each("counter", written, (role, report) => report(role.writtenBytes));
  const read = { name: "weftlog.storage.read", unit: "By", description: "Bytes read to serve records." } as const;
  each("counter", read, (role, report) => report(role.readBytes));
  each("gauge", { name: "weftlog.storage.lacking", description: "Segments that it has yet to copy." }, (role, report) =>
    report(role.lacking().length),
  );
}
