/** The metrics of services. A scrape or an export starts the work, so nothing runs while nobody looks. */
import type { Logger } from "pino";
import { linkedAbort, within } from "../../../packages/primitives/abort.ts";
import type { ServiceDescription, ServiceInfo } from "../../../packages/sdk/libraries/streams/index.ts";
import type { Family, Labels, Metric, Series } from "../../../packages/telemetry/metrics.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Service } from "../contract/service.ts";
import { type ObserverWork, observing } from "./observer.ts";

const MAX_SERVICES = 100;
/** How many of a service's tenants are named as furthest behind, and how many as set aside. */
const NAMED_TENANTS = 5;
/** How long one service's description may take. */
const DESCRIBE_MS = 10_000;
/** A slow round is followed by a rest this many times as long, so that rounds take about a tenth of the time at most. */
const REST_FACTOR = 10;
/** The longest rest, as a multiple of the shortest. */
const MAX_RESTS = 12;
/** Older figures, as after a break in scraping, would pass for current ones. */
const MAX_AGE_MS = 10 * 60_000;
const WARNING_INTERVAL_MS = 60_000;

export interface ServiceMetricsTimes {
  /** For the figures of services to be used again, at least. */
  serviceCacheMs: number;
  /** For a scrape to get new figures of services. After that it takes the last ones. */
  serviceWaitMs: number;
}

interface Described {
  labels: Labels;
  description: ServiceDescription;
  atMs: number;
}

interface Gauge extends Metric {
  read(description: ServiceDescription, atMs: number): number | Series[];
}

const GAUGES: Gauge[] = [
  {
    name: "weftlog.service.workers",
    description: "Workers whose lease has not run out.",
    read: ({ members }) => members.length,
  },
  { name: "weftlog.service.lag", description: "Records or jobs that wait or are under way.", read: ({ lag }) => lag },
  {
    name: "weftlog.service.lag.capped",
    description: "1 if the lag was not all counted.",
    read: ({ lagCapped }) => Number(lagCapped),
  },
  {
    name: "weftlog.service.tenants.behind",
    description: "Tenants that have lag.",
    read: ({ behindCount }) => behindCount,
  },
  {
    name: "weftlog.service.tenants.set_aside",
    description: "Tenants whose work failed, and will be tried again.",
    read: ({ setAsideCount }) => setAsideCount,
  },
  {
    name: "weftlog.service.longest_wait",
    unit: "s",
    description: "The longest time for which a tenant has had lag without a break.",
    read: ({ since }, atMs) => (since === undefined ? 0 : Math.max(atMs - Date.parse(since), 0) / 1000),
  },
  {
    name: "weftlog.service.tenant.lag",
    description: "The lag of the tenants that are furthest behind.",
    read: ({ behind }) => behind.map(({ tenant, lag }) => ({ labels: { tenant }, value: lag })),
  },
  {
    name: "weftlog.service.tenant.failures",
    description: "How many tries in a row have failed, for tenants that are set aside.",
    // An error's name and message may quote a tenant's data, so only its code is shown.
    read: ({ setAside }) =>
      setAside.map(({ tenant, error, failures }) => ({ labels: given({ tenant, code: error.code }), value: failures })),
  },
];

const COMPLETE: Metric = {
  name: "weftlog.service.metrics.complete",
  description: "1 if the last look at the services described them all.",
};

export class ServiceMetrics {
  private readonly service: Service;
  private readonly logger: Logger;
  private readonly times: ServiceMetricsTimes;
  private readonly namedTenants: number;
  private readonly stopping: AbortController = new AbortController();
  /** By their labels, so that no two series are the same. */
  private readonly described: Map<string, Described> = new Map();
  /** Unset while there is no service. */
  private isComplete: boolean | undefined;
  private round: Promise<void> | undefined;
  private nextRoundAtMs: number = 0;
  private quietUntilMs: number = 0;

  constructor(service: Service, logger: Logger, times: ServiceMetricsTimes, maxTenants: number) {
    this.service = service;
    this.logger = logger;
    this.times = times;
    this.namedTenants = Math.min(NAMED_TENANTS, maxTenants);
  }

  /** Never rejects, and waits only briefly. Scrapes that come together share one round of descriptions. */
  async gather(): Promise<Family[]> {
    if (this.stopping.signal.aborted) return [];
    if (performance.now() >= this.nextRoundAtMs) this.round ??= this.runRound().finally(() => (this.round = undefined));
    if (this.round !== undefined) await within(this.times.serviceWaitMs, this.round);
    if (this.isComplete === undefined) return [];
    const current = [...this.described.values()].filter(({ atMs }) => Date.now() - atMs < MAX_AGE_MS);
    const isComplete = this.isComplete && current.length === this.described.size;
    return [
      { ...COMPLETE, kind: "gauge", series: [{ labels: {}, value: Number(isComplete) }] },
      ...GAUGES.map((gauge): Family => ({
        ...gauge,
        kind: "gauge",
        series: current.flatMap((each) => seriesOf(gauge, each, this.namedTenants)),
      })),
    ];
  }

  /** Ends the round that is under way. */
  stop(): void {
    this.stopping.abort();
  }

  private async runRound(): Promise<void> {
    const startMs = performance.now();
    try {
      if (!(await this.service.hasServices())) return;
      this.isComplete ??= false;
      await this.describeAll();
    } catch (error) {
      this.described.clear();
      // A gateway that has seen no service may just be starting, and has nothing to report.
      if (this.isComplete === undefined && hasCode(error, "unavailable")) return;
      this.isComplete = false;
      this.warn(error);
    }
    const [endMs, { serviceCacheMs }] = [performance.now(), this.times];
    const restMs = Math.min(REST_FACTOR * (endMs - startMs), MAX_RESTS * serviceCacheMs);
    this.nextRoundAtMs = endMs + Math.max(restMs, serviceCacheMs);
  }

  /** One service at a time, and each one's figures show as soon as it is described. */
  private async describeAll(): Promise<void> {
    const listed = await this.observe(async (client, { listServices }) => {
      const found: ServiceInfo[] = [];
      for await (const info of listServices(client.allTenants(), { limit: MAX_SERVICES + 1 })) found.push(info);
      return found;
    });
    if (listed.length > MAX_SERVICES) {
      this.warn(new WeftlogError("too_large", `metrics cover only the first ${MAX_SERVICES} services`));
    }
    const services = new Map(listed.slice(0, MAX_SERVICES).map((info) => [JSON.stringify(labelsOf(info)), info]));
    for (const key of this.described.keys()) if (!services.has(key)) this.described.delete(key);
    let isComplete = listed.length <= MAX_SERVICES;
    for (const [key, info] of services) {
      if (this.stopping.signal.aborted) return;
      const labels = labelsOf(info);
      try {
        const description = await this.observe((client, { describeAnyService }, signal) =>
          describeAnyService(client, info, { limit: NAMED_TENANTS, signal }),
        );
        this.described.set(key, { labels, description, atMs: Date.now() });
      } catch (error) {
        this.described.delete(key);
        if (hasCode(error, "not_found")) continue;
        isComplete = this.isComplete = false;
        this.warn(error, labels);
      }
    }
    this.isComplete = listed.length === 0 ? undefined : isComplete;
  }

  private observe<Result>(work: ObserverWork<Result>): Promise<Result> {
    const { service } = this;
    const { controller, release } = linkedAbort(this.stopping.signal);
    const timer = setTimeout(() => controller.abort(), DESCRIBE_MS);
    return observing({ service, token: service.ownToken, signal: controller.signal }, work).finally(() => {
      clearTimeout(timer);
      release();
    });
  }

  private warn(error: unknown, service?: Labels): void {
    if (this.stopping.signal.aborted || performance.now() < this.quietUntilMs) return;
    this.quietUntilMs = performance.now() + WARNING_INTERVAL_MS;
    this.logger.warn({ service, cause: String(error) }, "the metrics of services are incomplete");
  }
}

function seriesOf(gauge: Gauge, { labels, description, atMs }: Described, namedTenants: number): Series[] {
  const read = gauge.read(description, atMs);
  if (typeof read === "number") return [{ labels, value: read }];
  return read.slice(0, namedTenants).map((each) => ({ labels: { ...labels, ...each.labels }, value: each.value }));
}

function labelsOf({ kind, name, function: served, book, bookPrefix, tenantPrefix, log }: ServiceInfo): Labels {
  return given({ kind, name, function: served, book, book_prefix: bookPrefix, tenant_prefix: tenantPrefix, log });
}

/** To Prometheus, an empty label is the same as none. */
function given(labels: Record<string, string | undefined>): Labels {
  return Object.fromEntries(Object.entries(labels).filter(([, value]) => value)) as Labels;
}
