/**
 * Decides from the standard OTEL_* variables what is exported. OpenTelemetry's own packages read the rest of them.
 * As its specification asks, a value that is not understood is warned of and then ignored.
 */
const PROTOCOLS = ["http/protobuf", "http/json"] as const;
export type Protocol = (typeof PROTOCOLS)[number];

/** The protocol by which traces and metrics are exported, or `undefined` where they are not. */
export interface Exports {
  traces: Protocol | undefined;
  metrics: Protocol | undefined;
  /** What is wrong with each setting that is ignored. */
  problems: Set<string>;
}

export function exportsOf(env: NodeJS.ProcessEnv): Exports {
  const problems = new Set<string>();
  const valueOf = (variable: string): string => env[variable]?.trim() ?? "";

  function choicesIn<Choice extends string>(variable: string, known: readonly Choice[]): Choice[] {
    const names = valueOf(variable)
      .toLowerCase()
      .split(/\s*,\s*/)
      .filter(Boolean);
    const choices = known.filter((choice) => names.includes(choice));
    if (choices.length < new Set(names).size) problems.add(`${variable} takes only ${known.join(" or ")}`);
    return choices;
  }

  function protocolOf(signal: "TRACES" | "METRICS", exporters: readonly string[]): Protocol | undefined {
    const variablesFor = (setting: string): string[] => [
      `OTEL_EXPORTER_OTLP_${signal}_${setting}`,
      `OTEL_EXPORTER_OTLP_${setting}`,
    ];
    const chosen = choicesIn(`OTEL_${signal}_EXPORTER`, exporters);
    const endpoint = variablesFor("ENDPOINT").find(valueOf);
    if (chosen.length > 0 ? !chosen.includes("otlp") : endpoint === undefined) return undefined;
    // Given a bad URL, an exporter would send to its default one. The URL is not echoed, since it may hold a password.
    if (endpoint && !(/^https?:\/\//.test(valueOf(endpoint)) && URL.canParse(valueOf(endpoint)))) {
      problems.add(`${endpoint} takes only a URL such as http://collector:4318, so nothing is sent`);
      return undefined;
    }
    return variablesFor("PROTOCOL").flatMap((variable) => choicesIn(variable, PROTOCOLS))[0] ?? "http/protobuf";
  }

  if (choicesIn("OTEL_SDK_DISABLED", ["true", "false"]).includes("true"))
    return { traces: undefined, metrics: undefined, problems };
  // "prometheus" is accepted and changes nothing, since `/metrics` is always served.
  const metrics = protocolOf("METRICS", ["otlp", "none", "prometheus"]);
  if (metrics) choicesIn("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", ["cumulative"]);
  return { traces: protocolOf("TRACES", ["otlp", "none"]), metrics, problems };
}
