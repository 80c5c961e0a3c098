/** Decides from the standard OTEL_* variables what is exported. OpenTelemetry's own packages read the rest of them. */
import { EXIT, Failure } from "../failure.ts";

const PROTOCOLS = ["http/protobuf", "http/json"] as const;
export type Protocol = (typeof PROTOCOLS)[number];

/** A signal with no protocol is not exported. */
export interface Exports {
  traces: Protocol | undefined;
  metrics: Protocol | undefined;
}

export function exportsOf(env: NodeJS.ProcessEnv): Exports {
  if (env.OTEL_SDK_DISABLED?.trim().toLowerCase() === "true") return { traces: undefined, metrics: undefined };
  return { traces: protocolOf(env, "TRACES"), metrics: protocolOf(env, "METRICS") };
}

function protocolOf(env: NodeJS.ProcessEnv, signal: "TRACES" | "METRICS"): Protocol | undefined {
  const valueOf = (name: string): string => env[name]?.trim() ?? "";
  const variableFor = (setting: string): string | undefined =>
    [`OTEL_EXPORTER_OTLP_${signal}_${setting}`, `OTEL_EXPORTER_OTLP_${setting}`].find(valueOf);
  const choice = `OTEL_${signal}_EXPORTER`;
  const exporters = valueOf(choice)
    .toLowerCase()
    .split(/\s*,\s*/)
    .filter(Boolean);
  // `/metrics` is always there.
  const known = signal === "METRICS" ? ["otlp", "none", "prometheus"] : ["otlp", "none"];
  if (exporters.some((name) => !known.includes(name))) refuse(`${choice} must be one of ${known.join(", ")}.`);
  const endpoint = variableFor("ENDPOINT");
  if (exporters.length > 0 ? !exporters.includes("otlp") : endpoint === undefined) return undefined;
  // Given a bad URL, an exporter would send to its default one. The URL is not echoed, since it may hold a password.
  if (endpoint && !(/^https?:\/\//.test(valueOf(endpoint)) && URL.canParse(valueOf(endpoint)))) {
    refuse(`${endpoint} must be a URL such as http://collector:4318.`);
  }
  const variable = variableFor("PROTOCOL");
  if (variable === undefined) return "http/protobuf";
  const protocol = PROTOCOLS.find((name) => name === valueOf(variable));
  return protocol ?? refuse(`${variable} must be http/protobuf or http/json. Collectors take both on port 4318.`);
}

function refuse(message: string): never {
  throw new Failure(message, EXIT.usage);
}
