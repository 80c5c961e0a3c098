import { type Command, Option } from "commander";
import { commaList, integer, nonEmpty, envOption } from "./arguments.ts";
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
    new Option("--host <address>", "address to listen on").env("WEFTLOG_HOST").default("127.0.0.1").argParser(nonEmpty),
    new Option("--port <number>", "port to listen on; 0 takes a free one")
      .env("WEFTLOG_PORT")
      .default(DEFAULT_PORT)
      .argParser(integer(0, 65_535)),
  ];
}

export function logLevelOption(): Option {
  return envOption("--log-level <level>", "least level logged to stderr").choices(LOG_LEVELS).default("info");
}

/** The options of every command that serves HTTP. */
export function addListenOptions(command: Command): Command {
  const options = [
    ...addressOptions(),
    new Option("--tls-cert <file>", "serve HTTPS with this PEM certificate chain").env("WEFTLOG_TLS_CERT"),
    new Option("--tls-key <file>", "the certificate's PEM private key").env("WEFTLOG_TLS_KEY"),
    new Option("--cors <origin>", "let pages of this origin call the API; repeat it, or use commas")
      .env("WEFTLOG_CORS")
      .argParser(commaList),
    envOption("--long-poll-ms <number>", "how long a Durable Streams long poll waits", integer(1, 30_000)).default(
      20_000,
    ),
    metricsTenantsOption(),
    logLevelOption(),
  ];
  for (const option of options) command.addOption(option);
  return command;
}
