import { join } from "node:path";
import type { Command } from "commander";
import { copiesFor } from "../../orderer/core/settings.ts";
import type { ClusterPlan, ClusterProcess } from "../cluster/local-cluster.ts";
import { addOptions, dataOption, envOption, integer } from "../options/arguments.ts";
import {
  type AccessFlags,
  accessOptions,
  type ErasureFlags,
  erasureOptions,
  fairnessOption,
  type GatewayFlags,
  jwtSettings,
} from "../options/gateway-options.ts";
import { addressOptions, logLevelOption } from "../options/listen-options.ts";
import { metricsTenantsOption } from "../options/metrics-options.ts";
import { addOrdererOptions, type OrdererFlags, ordererSettings } from "../options/orderer-options.ts";
import { addTimingOptions, checkTiming, type TimingFlags } from "../options/role-options.ts";
import { exportsOf } from "../serve/otel-settings.ts";
import { UsageError } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { note, table } from "../terminal/output.ts";
import { shellWord } from "../terminal/printable.ts";

const MAX_PROCESSES = 100;
const MAX_PORT = 65_535;

type SharedGatewayFlags = Pick<GatewayFlags, "host" | "port" | "metricsTenants" | "fairness" | "logLevel">;

interface Options extends OrdererFlags, TimingFlags, AccessFlags, ErasureFlags, SharedGatewayFlags {
  data: string;
  gateways: number;
  spares: number;
}

const HELP = `
It runs the nats-server on PATH or in WEFTLOG_NATS_SERVER, storage servers for the shards
and spares, two orderers, and gateways on the port and the ones after it. DIR/cluster.json
lists the processes: kill some and see what happens. None is restarted.

Examples:
  weftlog cluster --data ./cluster
  weftlog cluster --data ./cluster --shards 3 --policy replace --spares 2`;

export function addCluster(program: Command): void {
  const command = program.command("cluster").description("run a cluster of real processes on this machine");
  addOptions(command, [
    dataOption("where all its processes keep their data"),
    ...addressOptions(),
    envOption("--gateways <count>", "how many gateways", integer(1, MAX_PROCESSES)).default(2),
    envOption("--spares <count>", "storage servers beyond the shards'", integer(0, MAX_PROCESSES)).default(1),
  ]);
  addTimingOptions(addOrdererOptions(command, 2));
  addOptions(command, [
    fairnessOption(),
    ...accessOptions(),
    ...erasureOptions(),
    metricsTenantsOption(),
    logLevelOption(),
  ])
    .addHelpText("after", HELP)
    .action(cluster);
}

async function cluster(options: Options): Promise<void> {
  const plan = planOf(options);
  const stop = interruptSignal();
  const { runCluster } = await import("../cluster/local-cluster.ts");
  await runCluster(plan, stop, (processes) => process.stdout.write(welcome(plan, processes)));
}

function planOf(options: Options): ClusterPlan {
  const { data, host, port, shards, policy, copies, fanIn, autoHigh, autoLow, autoSustainMs } = options;
  checkTiming(options);
  // The children report these too, but only in their log files.
  for (const problem of exportsOf(process.env).problems) note(`A telemetry setting is ignored: ${problem}.`);
  const copiesPerShard = copiesFor(policy, ordererSettings(options));
  const storageServers = shards * copiesPerShard + options.spares;
  if (storageServers > MAX_PROCESSES) {
    throw new UsageError(`that takes ${storageServers} storage servers; the most is ${MAX_PROCESSES}.`);
  }
  if (port + options.gateways - 1 > MAX_PORT) {
    throw new UsageError(`--port leaves no room for ${options.gateways} gateways up to ${MAX_PORT}.`);
  }
  const { metricsTenants, fairness, jwtJwks, jwtIssuer, jwtAudience } = options;
  const jwt = jwtSettings(options) && { jwtJwks, jwtIssuer, jwtAudience };
  const auditRetention = options.auditRetention && `${options.auditRetention}s`;
  const erasure = { eraseWithin: options.eraseWithin && `${options.eraseWithin}s`, backupTo: options.backupTo };
  return {
    data,
    adminToken: process.env.WEFTLOG_ADMIN_TOKEN || undefined,
    shards,
    copies: copiesPerShard,
    storageServers,
    gateways: Array.from({ length: options.gateways }, (_, index) =>
      flagsOf({ host, port: port && port + index, metricsTenants, fairness, ...jwt, auditRetention, ...erasure }),
    ),
    ordererFlags: flagsOf({ shards, policy, copies, fanIn, autoHigh, autoLow, autoSustainMs }),
    commonFlags: flagsOf({ detectMs: options.detectMs, absenceMs: options.absenceMs, logLevel: options.logLevel }),
  };
}

function flagsOf(values: Record<string, string | number | undefined>): string[] {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  return given.map(([name, value]) => `--${name.replaceAll(/[A-Z]/g, "-$&").toLowerCase()}=${value}`);
}

function welcome({ data, adminToken }: ClusterPlan, processes: ClusterProcess[]): string {
  const urls = processes.flatMap(({ url }) => url ?? []);
  const rows = processes.map(({ name, pid, shard, url }) => [name, pid, shard, url]);
  const token = adminToken ? '"$WEFTLOG_ADMIN_TOKEN"' : `"$(cat ${shellWord(join(data, "admin-token"))})"`;
  return `Weftlog is listening on ${urls[0]}

${table([["PROCESS", "PID", "SHARD", "URL"], ...rows])}

Their logs are in ${shellWord(join(data, "logs"))}. For another terminal, in this directory:

  export WEFTLOG_URL=${shellWord(urls.join(","))} WEFTLOG_TOKEN=${token}

`;
}
