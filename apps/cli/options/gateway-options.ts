/** The options of a gateway, whether it is a cluster's or part of `weftlog serve`. */
import type { Command, Option } from "commander";
import type { GatewaySettings } from "../../gateway/routing/indexed-log.ts";
import { UsageError } from "../terminal/failure.ts";
import { addOptions, bytesOfMb, durationSeconds, envOption, integer, nonEmpty } from "./arguments.ts";
import { addListenOptions, type ListenOptions } from "./listen-options.ts";

export interface AccessFlags {
  jwtJwks?: string;
  jwtIssuer?: string;
  jwtAudience?: string;
  /** In seconds. */
  auditRetention?: number;
}

export interface ErasureFlags {
  /** In seconds. */
  eraseWithin?: number;
  backupTo?: string;
}

export interface GatewayFlags extends ListenOptions, AccessFlags, ErasureFlags {
  cacheMb?: number;
  auxMb?: number;
  fairness: string;
}

export function addGatewayOptions(command: Command): Command {
  return addOptions(addListenOptions(command), [
    envOption("--cache-mb <size>", "memory for recent records, in MiB", integer(1, 1024 * 1024)),
    envOption("--aux-mb <size>", "disk for auxiliary data, in MiB; 0 keeps none", integer(0, 16 * 1024)),
    fairnessOption(),
    ...accessOptions(),
    ...erasureOptions(),
  ]);
}

export function erasureOptions(): Option[] {
  return [
    envOption(
      "--erase-within <duration>",
      "how soon erased and deleted data leaves every file (default: 24h)",
      durationSeconds,
    ),
    envOption("--backup-to <folder|s3-url>", "back up continuously, to a folder or to s3://BUCKET/PREFIX", nonEmpty),
  ];
}

export function accessOptions(): Option[] {
  return [
    envOption("--jwt-jwks <file|url>", "accept JWTs that a key of this JSON Web Key Set has signed", nonEmpty),
    envOption("--jwt-issuer <text>", "the iss that a JWT must have", nonEmpty),
    envOption("--jwt-audience <text>", "the aud that a JWT must have", nonEmpty),
    envOption("--audit-retention <duration>", "how long audit events are kept (default: 90d)", durationSeconds),
  ];
}

/** All three are needed, or a JWT that the same keys signed for another system would work here too. */
export function jwtSettings({
  jwtJwks: jwks,
  jwtIssuer: issuer,
  jwtAudience: audience,
}: AccessFlags): GatewaySettings["jwt"] {
  if (jwks !== undefined && issuer !== undefined && audience !== undefined) return { jwks, issuer, audience };
  if ((jwks ?? issuer ?? audience) === undefined) return undefined;
  throw new UsageError("--jwt-jwks, --jwt-issuer and --jwt-audience go together. Give all three.");
}

export function fairnessOption(): Option {
  const description = "off serves tenants in the order in which they come";
  return envOption("--fairness <mode>", description).choices(["on", "off"]).default("on");
}

export function gatewaySettings(flags: GatewayFlags): GatewaySettings {
  return {
    adminToken: process.env.WEFTLOG_ADMIN_TOKEN || undefined,
    jwt: jwtSettings(flags),
    auditRetentionMs: flags.auditRetention && 1000 * flags.auditRetention,
    eraseWithinMs: flags.eraseWithin && 1000 * flags.eraseWithin,
    backupTo: flags.backupTo,
    cacheBytes: bytesOfMb(flags.cacheMb),
    auxBytes: bytesOfMb(flags.auxMb),
    isFair: flags.fairness === "on",
  };
}
