import { expect, test } from "vitest";
import { exportsOf } from "./otel-settings.ts";

const ENDPOINT = { OTEL_EXPORTER_OTLP_ENDPOINT: "http://collector:4318" };
const USUAL = "http/protobuf";

test.each([
  [{}, undefined, undefined],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: " ", OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" }, undefined, undefined],
  [ENDPOINT, USUAL, USUAL],
  [{ ...ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: "HTTP/JSON" }, "http/json", USUAL],
  [{ ...ENDPOINT, OTEL_SDK_DISABLED: "TRUE" }, undefined, undefined],
  [{ ...ENDPOINT, OTEL_TRACES_EXPORTER: "none" }, undefined, USUAL],
  [{ ...ENDPOINT, OTEL_METRICS_EXPORTER: "prometheus" }, USUAL, undefined],
  [{ OTEL_METRICS_EXPORTER: "otlp", OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" }, undefined, "http/json"],
  [{ OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: "https://collector/spans" }, USUAL, undefined],
])("%j exports traces by %s and metrics by %s", (env, traces, metrics) => {
  expect(exportsOf(env)).toEqual({ traces, metrics, problems: new Set() });
});

test.each([
  ["OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", undefined, undefined],
  ["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://", USUAL, undefined],
  ["OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", USUAL, USUAL],
  ["OTEL_TRACES_EXPORTER", "console", USUAL, USUAL],
  ["OTEL_METRICS_EXPORTER", "console, none", USUAL, undefined],
  ["OTEL_SDK_DISABLED", "1", USUAL, USUAL],
  ["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta", USUAL, USUAL],
])("%s=%s is warned of, and exports traces by %s and metrics by %s", (variable, value, traces, metrics) => {
  const problems = new Set([expect.stringContaining(`${variable} takes only`)]);
  expect(exportsOf({ ...ENDPOINT, [variable]: value })).toEqual({ traces, metrics, problems });
});
