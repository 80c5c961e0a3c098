/** The options of a gateway, whether it is a cluster's or part of `weftlog serve`. */
import type { Command, Option } from "commander";
import type { SingleProcessOptions } from "../../embedded/single-process.ts";
import { addOptions, bytesOfMb, envOption, integer } from "./arguments.ts";
import { addListenOptions, type ListenOptions } from "./listen-options.ts";

export interface GatewayFlags extends ListenOptions {
  cacheMb?: number;
  auxMb?: number;
  fairness: string;
}

export function addGatewayOptions(command: Command): Command {
  return addOptions(addListenOptions(command), [
    envOption("--cache-mb <size>", "memory for recent records, in MiB", integer(1, 1024 * 1024)),
    envOption("--aux-mb <size>", "disk for auxiliary data, in MiB; 0 keeps none", integer(0, 16 * 1024)),
    fairnessOption(),
  ]);
}

export function fairnessOption(): Option {
  const description = "off serves tenants in the order in which they come";
  return envOption("--fairness <mode>", description).choices(["on", "off"]).default("on");
}

type GatewayFlagValues = Pick<SingleProcessOptions, "adminToken" | "cacheBytes" | "auxBytes" | "isFair">;

export function gatewaySettings({ cacheMb, auxMb, fairness }: GatewayFlags): GatewayFlagValues {
  const adminToken = process.env.WEFTLOG_ADMIN_TOKEN || undefined;
  return { adminToken, cacheBytes: bytesOfMb(cacheMb), auxBytes: bytesOfMb(auxMb), isFair: fairness === "on" };
}
