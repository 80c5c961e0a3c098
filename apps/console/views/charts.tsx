/** The charts of rates and latency, of all tenants or of one. */
import type { ComponentChildren, JSX } from "preact";
import type { ActivityHistory, ActivityPoint } from "../../../packages/wire/interference.ts";
import { Chart } from "../parts/chart.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { path } from "../state/api.ts";
import { bytesPerSecond, milliseconds, perSecond } from "../state/format.ts";
import { type Loadable, usePolled } from "../state/polling.ts";

export type TenantHistory = Omit<ActivityHistory, "tenants">;

export function useTenantHistory(tenant: string): Loadable<TenantHistory> {
  return usePolled((get) => get<TenantHistory>(path`tenants/${tenant}/activity`));
}

/** `children` are further charts. */
export function ActivityCharts({
  of,
  children,
}: {
  of: Loadable<TenantHistory>;
  children?: ComponentChildren;
}): JSX.Element {
  return (
    <Loaded from={of}>
      {({ points }) => (
        <div class="charts">
          <Chart<ActivityPoint>
            title="Records"
            points={points}
            format={perSecond}
            lines={[
              { name: "in", of: (point) => point.appendRecordsPerSecond },
              { name: "out", of: (point) => point.readRecordsPerSecond },
            ]}
          />
          <Chart<ActivityPoint>
            title="Bytes"
            points={points}
            format={bytesPerSecond}
            lines={[
              { name: "in", of: (point) => point.appendBytesPerSecond },
              { name: "out", of: (point) => point.readBytesPerSecond },
            ]}
          />
          <Chart<ActivityPoint>
            title="Append latency"
            points={points}
            format={milliseconds}
            lines={[
              { name: "p99", of: (point) => point.appendP99Ms },
              { name: "p50", of: (point) => point.appendP50Ms },
            ]}
          />
          {children}
          {points.some(({ refusedBy }) => refusedBy !== undefined) && (
            <Chart<ActivityPoint>
              title="Refused by a quota"
              points={points}
              format={perSecond}
              lines={[{ name: "requests", of: (point) => point.refusalsPerSecond }]}
            />
          )}
        </div>
      )}
    </Loaded>
  );
}
