import { metrics as globalMetrics } from "@opentelemetry/api";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { expect, onTestFinished, test, vi } from "vitest";
import { Metrics } from "./metrics.ts";
import { prometheusText } from "./prometheus-text.ts";

const samples = (metrics: Metrics) => prometheusText(metrics.collect()).match(/^[^#\n].*/gm);

test("all metrics share one cap, and an idle tenant's place goes to a new one", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const metrics = new Metrics(2);
  const add = metrics.counter({ name: "waits", description: "Waits." });
  add(1, { victim: "a", culprit: "b" });
  for (let index = 0; index < 1000; index++) add(1, { victim: "a", culprit: `t${index}` });
  expect(samples(metrics)).toEqual([
    'waits_total{victim="a",culprit="b"} 1',
    'waits_total{victim="a",culprit="$other"} 1000',
  ]);
  vi.advanceTimersByTime(11 * 60_000);
  add(1, { victim: "a", culprit: "c" });
  expect(samples(metrics)).toEqual([
    'waits_total{victim="a",culprit="$other"} 1000',
    'waits_total{victim="a",culprit="c"} 1',
  ]);
});

test("a histogram's buckets are cumulative, and include their bound", () => {
  const metrics = new Metrics();
  const record = metrics.histogram({ name: "took", description: "Time." });
  for (const seconds of [0.25, 0.5, 64]) record(seconds);
  expect(samples(metrics)).toEqual(
    expect.arrayContaining([
      'took_seconds_bucket{le="0.1"} 0',
      'took_seconds_bucket{le="0.25"} 1',
      'took_seconds_bucket{le="30"} 2',
      'took_seconds_bucket{le="+Inf"} 3',
      "took_seconds_sum 64.75",
      "took_seconds_count 3",
    ]),
  );
});

test("a meter has every time that was recorded, whenever it collects and after the server has stopped", async () => {
  const reader = new (class extends MetricReader {
    onForceFlush = async () => {};
    onShutdown = async () => {};
  })();
  globalMetrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  onTestFinished(() => globalMetrics.disable());
  const metrics = new Metrics();
  metrics.counter({ name: "calls", description: "" });
  const record = metrics.histogram({ name: "waits", description: "" });
  const collected = async () => {
    const [{ metrics: all }] = (await reader.collect()).resourceMetrics.scopeMetrics;
    return all.find(({ descriptor }) => descriptor.name === "waits").dataPoints[0].value;
  };
  record(2);
  expect(await collected()).toMatchObject({ count: 1, sum: 2 });
  for (let left = 300; left > 0; left--) record(1);
  expect(await collected()).toMatchObject({ count: 301, sum: 302 });
  record(8);
  metrics.close();
  expect(await collected()).toMatchObject({ count: 302, sum: 310 });
});
