/** Prometheus's text format, version 0.0.4. Names are translated as OpenTelemetry's collector translates them. */
import { SECONDS_BUCKETS } from "./conventions.ts";
import type { Family, Labels, Series } from "./metrics.ts";

export const PROMETHEUS_TYPE: string = "text/plain; version=0.0.4; charset=utf-8";

const UNIT_SUFFIXES = { s: "_seconds", By: "_bytes" };

export function prometheusText(families: Iterable<Family>): string {
  const lines: string[] = [];
  for (const { name: dotted, kind, unit, description, series } of families) {
    if (series.length === 0) continue;
    const name = dotted.replaceAll(".", "_") + (unit ? UNIT_SUFFIXES[unit] : "") + (kind === "counter" ? "_total" : "");
    lines.push(`# HELP ${name} ${description}\n# TYPE ${name} ${kind}\n`);
    for (const each of series) lines.push(each.buckets ? histogram(name, each) : line(name, each.labels, each.value));
  }
  return lines.join("");
}

function histogram(name: string, { labels, value, buckets = [] }: Series): string {
  let count = 0;
  const lines = buckets.map((within, index) =>
    line(`${name}_bucket`, { ...labels, le: String(SECONDS_BUCKETS[index] ?? "+Inf") }, (count += within)),
  );
  return lines.join("") + line(`${name}_sum`, labels, value) + line(`${name}_count`, labels, count);
}

function line(name: string, labels: Labels, value: number): string {
  const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escape(text)}"`);
  return `${name}${pairs.length > 0 ? `{${pairs.join(",")}}` : ""} ${String(value).replace("Infinity", "Inf")}\n`;
}

function escape(text: string): string {
  return text.replaceAll(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
}
