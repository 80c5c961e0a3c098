/** The options that the roles of a cluster share. Each can also be set by an environment variable. */
import { createHash } from "node:crypto";
import { hostname } from "node:os";
import { basename, resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import { DEFAULT_DETECT_MS } from "../../../packages/log/timing.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { UsageError } from "../terminal/failure.ts";
import { addOptions, commaList, dataOption, envOption, integer, minFreeOption, nonEmpty } from "./arguments.ts";

const HOUR_MS = 3_600_000;

export interface TimingFlags {
  detectMs: number;
  absenceMs?: number;
}

export interface RoleFlags extends TimingFlags {
  data: string;
  name?: string;
  minFreeMb?: number;
  logLevel: string;
  nats: string[];
  natsPrefix?: string;
  natsCreds?: string;
  natsUser?: string;
  natsPassword?: string;
  natsToken?: string;
  natsTlsCa?: string;
  natsTlsCert?: string;
  natsTlsKey?: string;
  natsMonitor?: string[];
  natsReplicas?: number;
  natsAllowUnsafe?: boolean;
}

export function roleCommand(program: Command, role: string, description: string): Command {
  const command = addNatsOptions(program.command(role).description(description), true);
  addOptions(command, [dataOption("this process's own directory"), nameOption(), minFreeOption()]);
  return addTimingOptions(command);
}

export function nameOption(): Option {
  return envOption("--name <name>", "what status calls it (default: from the host and the directory)", serverName);
}

export function addNatsOptions(command: Command, isMandatory: boolean): Command {
  const secret = "prefer the variable: other users can see arguments";
  return addOptions(command.optionsGroup("NATS:"), [
    envOption("--nats <urls>", "the NATS servers, with commas", commaList).makeOptionMandatory(isMandatory),
    envOption("--nats-prefix <word>", "keeps clusters that share a NATS account apart", nonEmpty),
    envOption("--nats-creds <file>", "a credentials file"),
    envOption("--nats-user <name>", "a user, with --nats-password"),
    envOption("--nats-password <password>", secret),
    envOption("--nats-token <token>", secret),
    envOption("--nats-tls-ca <file>", "require TLS, and trust this PEM authority"),
    envOption("--nats-tls-cert <file>", "a PEM client certificate"),
    envOption("--nats-tls-key <file>", "its PEM private key"),
    envOption("--nats-monitor <urls>", "every server's monitoring port, to verify that it always fsyncs", commaList),
    envOption("--nats-replicas <count>", "of a new metalog (default: 3, or 1 on a lone server)", integer(1, 5)),
    new Option("--nats-allow-unsafe", "accept a NATS server that is too old, or not known to always fsync"),
  ]).optionsGroup("Options:");
}

export function addTimingOptions(command: Command): Command {
  const detect = "silence after which a process counts as failed";
  const absence = "how long a server may be away before its copies are remade (default: 10 × --detect-ms)";
  return command
    .addOption(envOption("--detect-ms <ms>", detect, integer(50, HOUR_MS)).default(DEFAULT_DETECT_MS))
    .addOption(envOption("--absence-ms <ms>", absence, integer(50, 24 * 30 * HOUR_MS)));
}

export function checkTiming({ detectMs, absenceMs = detectMs }: TimingFlags): void {
  if (absenceMs < detectMs) throw new UsageError(`--absence-ms must be at least --detect-ms, ${detectMs}.`);
}

export function checkRoleFlags(flags: RoleFlags): void {
  checkTiming(flags);
  // A URL is never echoed, since it may hold a password.
  if (flags.nats.some((url) => url.includes("@"))) {
    throw new UsageError(
      "--nats must hold no credentials. Set WEFTLOG_NATS_USER and WEFTLOG_NATS_PASSWORD, or WEFTLOG_NATS_TOKEN.",
    );
  }
  if (flags.nats.length === 0 || !flags.nats.every(isNatsUrl)) {
    throw new UsageError("--nats must list servers such as nats://127.0.0.1:4222 or tls://nats.example.com:4222.");
  }
  if (flags.natsMonitor?.some((url) => !/^https?:\/\/[^@]+$/.test(url) || !URL.canParse(url))) {
    throw new UsageError("--nats-monitor must list URLs such as http://127.0.0.1:8222, without credentials.");
  }
  if (!flags.natsUser !== !flags.natsPassword) throw new UsageError("--nats-user and --nats-password go together.");
  if (!flags.natsTlsCert !== !flags.natsTlsKey) throw new UsageError("--nats-tls-cert and --nats-tls-key go together.");
  if ([flags.natsCreds, flags.natsUser, flags.natsToken].filter(Boolean).length > 1) {
    throw new UsageError("give only one of --nats-creds, --nats-user and --nats-token.");
  }
}

/** Reads the variable itself, because Commander would treat any value of it as true, even "false". */
export function allowsUnsafeNats(flags: RoleFlags): boolean {
  const text = process.env.WEFTLOG_NATS_ALLOW_UNSAFE ?? "";
  if (!/^(1|true|0|false|)$/i.test(text)) throw new UsageError("WEFTLOG_NATS_ALLOW_UNSAFE must be true or false.");
  return flags.natsAllowUnsafe ?? /^(1|true)$/i.test(text);
}

/** A name that is stable across restarts. The hash tells apart paths such as /disk1/data and /disk2/data. */
export function defaultName(data: string): string {
  const path = resolve(data);
  const words = [hostname().split(".")[0]!, basename(path)].map((word) => word.replaceAll(/[^\w-]/g, "").slice(0, 40));
  return [...words.filter(Boolean), createHash("sha256").update(path).digest("hex").slice(0, 4)].join("-");
}

export function serverName(text: string): string {
  try {
    checkName("name", "It", text);
    return text;
  } catch (error) {
    throw new InvalidArgumentError(`${(error as Error).message}.`);
  }
}

function isNatsUrl(text: string): boolean {
  const url = text.includes("://") ? text : `nats://${text}`;
  return /^(nats|tls):\/\/[^/?#]+\/?$/.test(url) && URL.canParse(url);
}
