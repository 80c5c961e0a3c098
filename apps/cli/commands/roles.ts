import type { Command } from "commander";
import { bytesOfMb, commaList, envOption, positiveNumber } from "../options/arguments.ts";
import { addGatewayOptions, type GatewayFlags, gatewaySettings } from "../options/gateway-options.ts";
import { logLevelOption } from "../options/listen-options.ts";
import { addScrapeOptions, type ScrapeFlags } from "../options/metrics-options.ts";
import { addOrdererOptions, type OrdererFlags, ordererSettings } from "../options/orderer-options.ts";
import { checkRoleFlags, roleCommand, type RoleFlags, serverName } from "../options/role-options.ts";
import { UsageError } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";

function help(text: string, example: string): string {
  return `
${text}
Roles may start in any order: each waits for NATS and for the others.
--nats-allow-unsafe is also WEFTLOG_NATS_ALLOW_UNSAFE=true.

Example:
  weftlog ${example} --data /var/lib/weftlog --nats nats://n1,nats://n2,nats://n3 \\
    --nats-monitor http://n1:8222,http://n2:8222,http://n3:8222`;
}

export function addRoles(program: Command): void {
  addGatewayOptions(roleCommand(program, "gateway", "run a cluster's gateway, which serves clients"))
    .addOption(envOption("--logs <names>", "index only these logs, and forward requests for the others", commaList))
    .addHelpText("after", help("Give every gateway the same WEFTLOG_ADMIN_TOKEN.", "gateway --host 0.0.0.0"))
    .action(gateway);
  addScrapeOptions(roleCommand(program, "storage", "run a cluster's storage server, which keeps records"))
    .addOption(envOption("--zone <name>", "a shard's copies go to different zones where they can", serverName))
    .addOption(envOption("--repair-mb-per-second <rate>", "the pace of background copying, in MiB", positiveNumber))
    .addOption(logLevelOption())
    .addHelpText("after", help("It registers itself, and is a spare until a shard needs it.", "storage --zone a"))
    .action(storage);
  const ordering = roleCommand(program, "orderer", "run a cluster's orderer, which leads or stands by");
  addOrdererOptions(addScrapeOptions(ordering))
    .addOption(logLevelOption())
    .addHelpText("after", help("Give every orderer the same settings.", "orderer --shards 2"))
    .action(orderer);
}

async function gateway(flags: RoleFlags & GatewayFlags & { logs?: string[] }): Promise<void> {
  checkRoleFlags(flags);
  if (flags.logs?.length === 0) throw new UsageError("--logs must name a log. Leave it out for all.");
  const stop = interruptSignal();
  const { serveUntilStopped } = await import("../serve/listen.ts");
  const { startingGateway } = await import("../serve/starting-gateway.ts");
  const own = { ...gatewaySettings(flags), indexes: flags.logs };
  await serveUntilStopped({
    options: flags,
    stop,
    role: "gateway",
    start: (logger, metrics) => startingGateway(flags, own, logger, metrics),
    announce: (url) => process.stdout.write(`Weftlog gateway is listening on ${url}\n`),
  });
}

async function storage(flags: RoleFlags & ScrapeFlags & { zone?: string; repairMbPerSecond?: number }): Promise<void> {
  checkRoleFlags(flags);
  const stop = interruptSignal();
  const { runRole } = await import("../serve/run-role.ts");
  const { startStorage } = await import("../../storage/server.ts");
  const own = { zone: flags.zone, repairBytesPerSecond: bytesOfMb(flags.repairMbPerSecond) };
  await runRole("storage", flags, stop, (options) => startStorage({ ...options, ...own }));
}

async function orderer(flags: RoleFlags & ScrapeFlags & OrdererFlags): Promise<void> {
  checkRoleFlags(flags);
  const settings = ordererSettings(flags);
  const stop = interruptSignal();
  const { runRole } = await import("../serve/run-role.ts");
  const { startOrderer } = await import("../../orderer/server.ts");
  await runRole("orderer", flags, stop, (options) => startOrderer({ ...options, settings }));
}
