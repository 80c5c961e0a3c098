/** The metrics that every server has, and `perLog`, which declares a metric with a value for each log. */
import type { Metric, Metrics, Report } from "../../telemetry/metrics.ts";
import type { DiskSpace } from "../disk/disk-space.ts";
import { FIRST_LOG_NAME, type LogState } from "../state.ts";

type Kind = "counter" | "gauge";
/** Declares a metric that is read from the role of each log. */
type PerLog<Role> = (kind: Kind, metric: Metric, read: (role: Role, report: Report) => void) => void;

export function observeDisk(metrics: Metrics, space: DiskSpace): void {
  const description = "What may still be written before the disk counts as full.";
  metrics.observe("gauge", { name: "weftlog.disk.room", unit: "By", description }, (report) =>
    report(space.measure().roomBytes),
  );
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

export function perLog<Role extends { state: LogState }>(metrics: Metrics, roles: readonly Role[]): PerLog<Role> {
  return (kind, metric, read) =>
    metrics.observe(kind, metric, (report) => {
      for (const [number, role] of roles.entries()) {
        const log = roles[0]!.state.logs[number] ?? FIRST_LOG_NAME;
        read(role, (value, labels) => report(value, { log, ...labels }));
      }
    });
}
