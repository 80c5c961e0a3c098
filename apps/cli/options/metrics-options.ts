import type { Command, Option } from "commander";
import { DEFAULT_MAX_TENANTS } from "../../../packages/telemetry/tenant-labels.ts";
import { integer, nonEmpty, envOption } from "./arguments.ts";

export interface ScrapeFlags {
  metricsHost: string;
  metricsPort?: number;
}

export function metricsTenantsOption(): Option {
  const description = `how many tenants metrics name; the rest are summed (default: ${DEFAULT_MAX_TENANTS})`;
  return envOption("--metrics-tenants <count>", description, integer(0, 10_000));
}

/** For the roles that serve no other HTTP. */
export function addScrapeOptions(command: Command): Command {
  const port = "serve /metrics here, to WEFTLOG_ADMIN_TOKEN; 0 takes a free port";
  return command
    .addOption(envOption("--metrics-port <number>", port, integer(0, 65_535)))
    .addOption(envOption("--metrics-host <address>", "the address for that", nonEmpty).default("127.0.0.1"));
}
