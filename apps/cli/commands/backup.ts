import type { Command } from "commander";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import { DEFAULT_DETECT_MS } from "../../../packages/log/timing.ts";
import { copiesFor, DEFAULT_SETTINGS } from "../../orderer/core/settings.ts";
import { dataOption, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, withSession } from "../options/client-command.ts";
import { addCopiesOptions, type CopiesFlags, ordererSettings } from "../options/orderer-options.ts";
import { addNatsOptions, checkRoleFlags, nameOption, type RoleFlags } from "../options/role-options.ts";
import { UsageError } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { printResult } from "../terminal/output.ts";
import { printable, shellWord } from "../terminal/printable.ts";

type NatsFlags = Omit<RoleFlags, "nats" | "detectMs" | "logLevel"> & { nats?: string[]; json?: boolean };

const BACKUP_HELP = `
A later backup to the same place copies only what is new. To back up continuously, start the
server with --backup-to. A bucket is reached through the usual AWS_* variables.

Examples:
  weftlog backup /mnt/backups/weftlog
  weftlog backup s3://backups/weftlog`;

const RESTORE_HELP = `
Examples:
  weftlog restore s3://backups/weftlog --data ./data && weftlog serve --data ./data
  weftlog restore s3://backups/weftlog --data ./before --until 15m
  weftlog restore /mnt/backups/weftlog --data /var/lib/storage \\
    --nats nats://127.0.0.1:4222 --nats-monitor http://127.0.0.1:8222

With --nats the directory becomes the first storage server of a new cluster. Start the roles
afterwards, and the cluster makes the other copies.`;

const REBUILD_HELP = `
Stop every role first. Try each orderer's copy with --dry-run, and use the longest.`;

export function addBackup(program: Command): void {
  clientCommand(program, "backup <folder|s3-url>", "copy a running server or cluster")
    .option("--prune", "copy afresh, which leaves out what has been reclaimed")
    .addHelpText("after", BACKUP_HELP)
    .action(backUp);
  const restoring = program.command("restore <folder|s3-url>").description("make a server or a cluster from a backup");
  addCopiesOptions(withTarget(restoring, "a new, empty directory"))
    .addOption(nameOption())
    .option("--until <time>", "go back to a time, or to a duration ago such as 15m", time("ago"))
    .option("--resume-tokens", "let the backup's tokens work at once, even those revoked since")
    .addHelpText("after", RESTORE_HELP)
    .action(restore);
  const rebuilding = program
    .command("rebuild-metalog")
    .description("refill lost JetStream streams from an orderer's copy");
  withTarget(rebuilding, "a stopped orderer's directory")
    .option("--dry-run", "only say how far the copy goes")
    .addHelpText("after", REBUILD_HELP)
    .action(rebuild);
}

function withTarget(command: Command, data: string): Command {
  return addNatsOptions(command, false).addOption(dataOption(data)).option("--json", "print JSON, for scripts");
}

async function backUp(folder: string, options: ClientFlags & { prune?: boolean }): Promise<void> {
  const module = await import("../backup/back-up.ts");
  await withSession(options, async (session) => {
    const report = await module.backUp(session, folder, options.prune ?? false);
    const text = `Backed up ${through(report.logs)}, copying ${report.copiedBytes.toLocaleString("en-US")} bytes.`;
    return { value: report, text };
  });
}

async function restore(
  folder: string,
  flags: NatsFlags & CopiesFlags & { until?: Date; resumeTokens?: boolean },
): Promise<void> {
  const module = await import("../backup/restore.ts");
  const settings = ordererSettings({ ...DEFAULT_SETTINGS, ...flags });
  const role = await roleOf(flags);
  const target = role && { ...role, policy: settings.policy, copies: copiesFor(settings.policy, settings) };
  const report = await module.restore(folder, flags.data, {
    target,
    until: flags.until,
    resumeTokens: flags.resumeTokens,
  });
  const lines = [`Restored ${through(report.logs)}, as of ${report.time}.`];
  if (report.gap !== undefined)
    lines.push(`That is earlier than you asked: the backup has no moment between ${report.gap.join(" and ")}.`);
  if (report.tokensSuspended) {
    const resume = `weftlog token resume${target ? "" : ` --data ${shellWord(flags.data)}`}`;
    lines.push("Its tokens are suspended, since some may have been revoked after that.");
    lines.push(`Start the server, revoke those again, and run: ${resume}`);
  }
  await printResult(flags, report, lines.join("\n"));
}

async function rebuild(flags: NatsFlags & { dryRun?: boolean }): Promise<void> {
  if (!flags.dryRun && flags.nats === undefined) throw new UsageError("give --nats, or --dry-run.");
  const { rebuildMetalog } = await import("../backup/rebuild-metalog.ts");
  const role = flags.dryRun ? undefined : await roleOf(flags);
  const entries = await rebuildMetalog(flags.data, role?.connect);
  const verb = role === undefined ? "The copy goes" : "Rebuilt";
  const lines = entries.map((last, log) => `${verb} through entry ${last} of log ${log}.`);
  await printResult(flags, { entries }, lines.join("\n"));
}

async function roleOf(flags: NatsFlags): Promise<RoleOptions | undefined> {
  if (flags.nats === undefined) return undefined;
  const { roleOptions } = await import("../serve/run-role.ts");
  const { stderrLogger } = await import("../serve/logger.ts");
  const { Metrics } = await import("../../../packages/telemetry/metrics.ts");

  const all = { ...flags, nats: flags.nats, detectMs: DEFAULT_DETECT_MS, logLevel: "warn" };
  checkRoleFlags(all);
  return roleOptions(all, stderrLogger(all.logLevel), new Metrics(), interruptSignal());
}

function through(logs: { name: string; position: number }[]): string {
  return logs.map(({ name, position }) => `log ${printable(name)} through seq ${position}`).join(", ");
}
