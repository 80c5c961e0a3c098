import { ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { BasicTracerProvider } from "@opentelemetry/sdk-trace-base";
import { afterEach, expect, test, vi } from "vitest";
import { RootDraws } from "./root-sampler.ts";

afterEach(() => vi.unstubAllEnvs());

function drawsFor(sampler: string, ratio: string) {
  vi.stubEnv("OTEL_TRACES_SAMPLER", sampler);
  vi.stubEnv("OTEL_TRACES_SAMPLER_ARG", ratio);
  return RootDraws.fromEnv();
}

function tracerFor(sampler: string, ratio: string) {
  const draws = drawsFor(sampler, ratio)!;
  return draws.before(new BasicTracerProvider({ idGenerator: draws })).getTracer("test");
}

test.each(["traceidratio", "parentbased_traceidratio"])("%s keeps its share of roots, each with its own id", (name) => {
  const tracer = tracerFor(name, "0.1");
  const spans = Array.from({ length: 20_000 }, () => tracer.startSpan("root", {}, ROOT_CONTEXT));
  const kept = spans.filter((span) => span.isRecording());
  // Seven standard deviations.
  expect(Math.abs(kept.length - 2000)).toBeLessThan(300);
  expect(new Set(kept.map((span) => span.spanContext().traceId)).size).toBe(kept.length);
  expect(spans.filter((span) => trace.isSpanContextValid(span.spanContext()))).toHaveLength(kept.length);
});

test("a span with a parent is left to the sampler", () => {
  const parent = { traceId: "a".repeat(32), spanId: "b".repeat(16), traceFlags: 1, isRemote: true };
  const tracer = tracerFor("parentbased_traceidratio", "0");
  const span = tracer.startSpan("child", {}, trace.setSpanContext(ROOT_CONTEXT, parent));
  expect(span.spanContext()).toMatchObject({ traceId: parent.traceId, traceFlags: 1 });
  expect(tracer.startSpan("root", {}, ROOT_CONTEXT).isRecording()).toBe(false);
});

test.each([
  ["always_on", "0.1"],
  ["", "0.1"],
  ["traceidratio", ""],
  ["traceidratio", "-1"],
  ["traceidratio", "2"],
  ["traceidratio", "half"],
])("%j with %j keeps every root, so nothing is drawn", (sampler, ratio) => {
  expect(drawsFor(sampler, ratio)).toBeUndefined();
});
