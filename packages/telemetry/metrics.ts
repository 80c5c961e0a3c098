import { createNoopMeter, type Histogram, type Meter, metrics, type ObservableCallback } from "@opentelemetry/api";
import { SCOPE, SECONDS_BUCKETS } from "./conventions.ts";
import { DEFAULT_MAX_TENANTS, TenantLabels } from "./tenant-labels.ts";

/** Labels whose values are tenants' names, which `TenantLabels` limits. Every other label must have few values. */
const TENANT_LABELS = ["tenant", "victim", "culprit"];

/** Durations go to the meter in batches. One at a time costs far more, as its code leaves the CPU caches in between. */
const BUFFERED_DURATIONS = 128;

export type Labels = Readonly<Record<string, string>>;
export type Report = (value: number, labels?: Labels) => void;
/** `nowMs` is by `performance.now()`. */
export type TrafficReport = (tenant: string, records: number, bytes: number, nowMs: number) => void;

export interface Metric {
  /** With dots, and without its unit: `weftlog.append.duration`. */
  name: string;
  unit?: "s" | "By";
  description: string;
}

export interface Series {
  labels: Labels;
  /** For a histogram, the sum. */
  value: number;
  /** A count for each of `SECONDS_BUCKETS`, and one for the rest. */
  buckets?: number[];
}

export interface Family extends Metric {
  kind: "counter" | "gauge" | "histogram";
  series: Series[];
}

interface Registered extends Omit<Family, "series"> {
  kept: Map<string, Series>;
  readers: ((report: Report) => void)[];
}

/**
 * One server's metrics. They are plain numbers, so that `/metrics` needs no OpenTelemetry SDK, and they also go to the
 * meter provider that was global when this was made. Parts that name the same metric share it.
 */
export class Metrics {
  readonly maxTenants: number;
  private readonly meter: Meter = metrics.getMeter(SCOPE);
  private readonly tenants: TenantLabels;
  private readonly registered: Map<string, Registered> = new Map();
  private buffered: { instrument: Histogram; seconds: number; labels: Labels }[] = [];
  private readonly sources: (() => Promise<Family[]>)[] = [];
  private readonly cleanups: (() => void)[] = [];

  constructor(maxTenants: number = DEFAULT_MAX_TENANTS) {
    this.maxTenants = maxTenants;
    this.tenants = new TenantLabels(maxTenants);
  }

  /** `read` is called at each collection, even just after the server stops. Values with equal labels are summed. */
  observe(kind: "counter" | "gauge", metric: Metric, read: (report: Report) => void): void {
    this.register(kind, metric).readers.push(read);
  }

  /** Returns a function that adds to the counter. Unlike an observed one, it never falls when a tenant is unloaded. */
  counter(metric: Metric): Report {
    const { kept } = this.register("counter", metric);
    return (value, labels = {}) => void (this.seriesIn(kept, labels).value += value);
  }

  /** Two counters with the one label `tenant`. They cost less than two of `counter`, since each frame adds to them. */
  trafficCounters(ofRecords: Metric, ofBytes: Metric): TrafficReport {
    const [keptRecords, keptBytes] = [this.register("counter", ofRecords).kept, this.register("counter", ofBytes).kept];
    return (name, records, bytes, nowMs) => {
      const tenant = this.tenants.labelOf(name, nowMs);
      (keptRecords.get(tenant) ?? this.addSeries(keptRecords, tenant, { tenant })).value += records;
      (keptBytes.get(tenant) ?? this.addSeries(keptBytes, tenant, { tenant })).value += bytes;
    };
  }

  /** Returns a function that records seconds. Labels must not name a tenant, since a meter never drops a series. */
  histogram({ name, description }: Metric): Report {
    const { kept } = this.register("histogram", { name, description, unit: "s" });
    const advice = { explicitBucketBoundaries: [...SECONDS_BUCKETS] };
    const instrument = this.meter.createHistogram(name, { description, unit: "s", advice });
    const isExported = this.meter !== createNoopMeter();
    let last: Series | undefined;
    return (seconds, labels = {}) => {
      const series = (last = last?.labels === labels ? last : this.seriesIn(kept, labels));
      let bucket = 0;
      while (bucket < SECONDS_BUCKETS.length && seconds > SECONDS_BUCKETS[bucket]!) bucket++;
      series.buckets ??= [...SECONDS_BUCKETS.map(() => 0), 0];
      series.buckets[bucket]!++;
      series.value += seconds;
      if (isExported && this.buffered.push({ instrument, seconds, labels }) >= BUFFERED_DURATIONS)
        this.flushDurations();
    };
  }

  /** For metrics that take requests to compute. The source must not reject or take long, and limits its own series. */
  addSource(source: () => Promise<Family[]>): void {
    this.sources.push(source);
  }

  /** What a scrape or an export shows: `collect`, and the sources' metrics. */
  async gather(): Promise<Family[]> {
    const gathered = await Promise.all(this.sources.map((source) => source()));
    return [...this.collect(), ...gathered.flat()];
  }

  collect(): Family[] {
    return [...this.registered.values()].map((source) => ({ ...source, series: this.read(source) }));
  }

  /** Unregisters from the meter provider, which may outlive the server. */
  close(): void {
    this.flushDurations();
    for (const cleanup of this.cleanups.splice(0)) cleanup();
  }

  private flushDurations(): void {
    const durations = this.buffered;
    this.buffered = [];
    for (const { instrument, seconds, labels } of durations) instrument.record(seconds, labels);
  }

  private register(kind: Family["kind"], metric: Metric): Registered {
    const known = this.registered.get(metric.name);
    if (known !== undefined) return known;
    const source: Registered = { ...metric, kind, kept: new Map(), readers: [] };
    this.registered.set(metric.name, source);
    if (kind !== "histogram") this.publish(source);
    return source;
  }

  private publish(source: Registered): void {
    const { name, kind, description, unit = "" } = source;
    const create = kind === "counter" ? "createObservableCounter" : "createObservableGauge";
    const instrument = this.meter[create](name, { description, unit });
    const callback: ObservableCallback = (result) => {
      // A meter calls this as it begins to collect, so flushing here keeps the histograms complete.
      this.flushDurations();
      for (const { value, labels } of this.read(source)) result.observe(value, labels);
    };
    instrument.addCallback(callback);
    this.cleanups.push(() => instrument.removeCallback(callback));
  }

  private read({ kept, readers }: Registered): Series[] {
    this.dropUnused(kept);
    const seen = new Map<string, Series>();
    for (const read of readers) read((value, labels = {}) => void (this.seriesIn(seen, labels).value += value));
    return [...kept.values(), ...seen.values()];
  }

  private seriesIn(all: Map<string, Series>, given: Labels): Series {
    let labels = given;
    let key = "";
    for (const name in given) {
      const value = TENANT_LABELS.includes(name) ? this.tenants.labelOf(given[name]!, performance.now()) : given[name]!;
      if (value !== given[name]) labels = { ...labels, [name]: value };
      key += `${value}\0`;
    }
    return all.get(key) ?? this.addSeries(all, key, labels);
  }

  private addSeries(all: Map<string, Series>, key: string, labels: Labels): Series {
    // Also drop unused series here, since the metrics may never be collected.
    if (all.size % DEFAULT_MAX_TENANTS === 0) this.dropUnused(all);
    const series = { labels, value: 0 };
    all.set(key, series);
    return series;
  }

  private dropUnused(all: Map<string, Series>): void {
    for (const [key, { labels }] of all) {
      if (TENANT_LABELS.some((name) => name in labels && !this.tenants.isInUse(labels[name]!))) all.delete(key);
    }
  }
}
