import type { Command, Option } from "commander";
import { addOptions, commaList, envOption, integer, nonEmpty } from "./arguments.ts";
import { metricsTenantsOption } from "./metrics-options.ts";

export const DEFAULT_PORT: number = 4620;
const LOG_LEVELS = ["trace", "debug", "info", "warn", "error", "fatal", "silent"];

export interface ListenOptions {
  host: string;
  port: number;
  tlsCert?: string;
  tlsKey?: string;
  cors?: string[];
  longPollMs: number;
  metricsTenants?: number;
  logLevel: string;
}

export function addressOptions(): Option[] {
  return [
    envOption("--host <address>", "address to listen on", nonEmpty).default("127.0.0.1"),
    envOption("--port <number>", "port to listen on; 0 takes a free one", integer(0, 65_535)).default(DEFAULT_PORT),
  ];
}

export function logLevelOption(): Option {
  return envOption("--log-level <level>", "least level logged to stderr").choices(LOG_LEVELS).default("info");
}

/** The options of every command that serves HTTP. */
export function addListenOptions(command: Command): Command {
  const longPoll = "how long a Durable Streams long poll waits";
  return addOptions(command, [
    ...addressOptions(),
    envOption("--tls-cert <file>", "serve HTTPS with this PEM certificate chain"),
    envOption("--tls-key <file>", "the certificate's PEM private key"),
    envOption("--cors <origin>", "let pages of this origin call the API; repeat it, or use commas", commaList),
    envOption("--long-poll-ms <number>", longPoll, integer(1, 30_000)).default(20_000),
    metricsTenantsOption(),
    logLevelOption(),
  ]);
}
