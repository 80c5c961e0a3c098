import { type HrTime, ValueType } from "@opentelemetry/api";
import { millisToHrTime } from "@opentelemetry/core";
import type { Resource } from "@opentelemetry/resources";
import {
  AggregationTemporality,
  type DataPoint,
  DataPointType,
  type MetricData,
  type MetricProducer,
} from "@opentelemetry/sdk-metrics";
import { SCOPE, SECONDS_BUCKETS } from "../../../packages/telemetry/conventions.ts";
import type { Family, Metrics, Series } from "../../../packages/telemetry/metrics.ts";

/** Exports exactly what `/metrics` shows. OpenTelemetry's instruments never drop a series, and stop at 2,000. */
export function producerOf(metrics: Metrics, resource: Resource): MetricProducer {
  const startTime = millisToHrTime(Date.now());
  return {
    async collect() {
      const families = (await metrics.gather()).filter(({ series }) => series.length > 0);
      const endTime = millisToHrTime(Date.now());
      const data = families.map((each) => dataOf(each, startTime, endTime));
      const scopeMetrics = [{ scope: { name: SCOPE }, metrics: data }];
      return { resourceMetrics: { resource, scopeMetrics }, errors: [] };
    },
  };
}

function dataOf({ name, description, unit, kind, series }: Family, startTime: HrTime, endTime: HrTime): MetricData {
  const shared = {
    descriptor: { name, description, unit: unit ?? "", valueType: ValueType.DOUBLE },
    aggregationTemporality: AggregationTemporality.CUMULATIVE,
  };
  const points = <Value>(valueOf: (each: Series) => Value): DataPoint<Value>[] =>
    series.map((each) => ({ startTime, endTime, attributes: each.labels, value: valueOf(each) }));
  if (kind === "histogram") {
    const dataPoints = points(({ value, buckets = [] }) => ({
      buckets: { boundaries: [...SECONDS_BUCKETS], counts: [...buckets] },
      count: buckets.reduce((sum, count) => sum + count, 0),
      sum: value,
    }));
    return { ...shared, dataPointType: DataPointType.HISTOGRAM, dataPoints };
  }
  const dataPoints = points(({ value }) => value);
  if (kind === "gauge") return { ...shared, dataPointType: DataPointType.GAUGE, dataPoints };
  return { ...shared, dataPointType: DataPointType.SUM, isMonotonic: true, dataPoints };
}
