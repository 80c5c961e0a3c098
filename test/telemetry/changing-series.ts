/** A server's telemetry, in which a series goes after the first export and 2,500 others come. */
import { stderrLogger } from "../../apps/cli/serve/logger.ts";
import { withTelemetry } from "../../apps/cli/serve/process-telemetry.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";

await withTelemetry({ role: undefined, name: "test", metricsTenants: 3000 }, stderrLogger("warn"), async (metrics) => {
  let exports = 0;
  metrics.observe("gauge", { name: "servers", description: "" }, (report) => {
    report(1, { state: exports++ === 0 ? "down" : "up" });
  });
  await until("an export", () => exports > 0);
  const add = metrics.counter({ name: "appends", description: "" });
  for (const n of range(2500)) add(1, { tenant: `t${n}` });
  const record = metrics.histogram({ name: "took", description: "" });
  for (const seconds of [0.25, 64]) record(seconds);
  // A stop waits only so long for the last export, and a second one begins when the first has arrived.
  const before = exports;
  await until("two more exports", () => exports > before + 1);
});
