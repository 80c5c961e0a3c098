/** The metrics of storage servers, orderers and processes. A gateway's are with its service. */
import type { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { FIRST_LOG_NAME, type LogState } from "../../packages/log/state.ts";
import type { Metric, Metrics, Report } from "../../packages/telemetry/metrics.ts";
import type { Orderer } from "../orderer/core/orderer.ts";
import type { Storage } from "./core/storage.ts";

type Kind = "counter" | "gauge";
/** Declares a metric that is read from the role of each log. */
type PerLog<Role> = (kind: Kind, metric: Metric, read: (role: Role, report: Report) => void) => void;

export function observeDisk(metrics: Metrics, space: DiskSpace): void {
  const description = "What may still be written before the disk counts as full.";
  metrics.observe("gauge", { name: "weftlog.disk.room", unit: "By", description }, (report) =>
    report(space.measure().roomBytes),
  );
}

/** `roles` has one for each log, and may grow. */
export function observeStorage(metrics: Metrics, roles: readonly Storage[]): void {
  const each = perLog(metrics, roles);
  const written = { name: "weftlog.storage.written", unit: "By", description: "Batches from gateways." } as const;
  each("counter", written, (role, report) => report(role.writtenBytes));
  const read = { name: "weftlog.storage.read", unit: "By", description: "Batches read for their records." } as const;
  each("counter", read, (role, report) => report(role.readBytes));
  each("gauge", { name: "weftlog.storage.lacking", description: "Segments that it has yet to copy." }, (role, report) =>
    report(role.lacking().length),
  );
}

/** Only the leader tells of shards and servers. */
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

export function observeProcess(metrics: Metrics): void {
  const observe = (kind: Kind, name: string, unit: "s" | "By", description: string, read: () => number): void =>
    metrics.observe(kind, { name, unit, description }, (report) => report(read()));
  observe("gauge", "process.memory.usage", "By", "Resident memory, mapped files too.", () => process.memoryUsage.rss());
  observe("counter", "process.cpu.time", "s", "Processor time of all threads.", () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  const busySeconds = (): number => performance.eventLoopUtilization().active / 1000;
  observe("counter", "weftlog.event_loop.busy", "s", "Time for which the one thread of requests worked.", busySeconds);
}

function perLog<Role extends { state: LogState }>(metrics: Metrics, roles: readonly Role[]): PerLog<Role> {
  return (kind, metric, read) =>
    metrics.observe(kind, metric, (report) => {
      for (const [number, role] of roles.entries()) {
        const log = roles[0]!.state.logs[number] ?? FIRST_LOG_NAME;
        read(role, (value, labels) => report(value, { log, ...labels }));
      }
    });
}
