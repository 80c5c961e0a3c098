import type { Command } from "commander";
import { MAX_COPIES } from "../../../packages/wire/limits.ts";
import { POLICIES, type Policy } from "../../../packages/wire/status.ts";
import { type AutoScaling, DEFAULT_SETTINGS, type OrdererSettings } from "../../orderer/core/settings.ts";
import { UsageError } from "../terminal/failure.ts";
import { addOptions, envOption, integer, positiveNumber } from "./arguments.ts";

const MAX_FIRST_SHARDS = 1024;
const DEFAULT_SUSTAIN_MS = 60_000;

export interface CopiesFlags {
  policy: Policy;
  copies?: number;
}

export interface OrdererFlags extends CopiesFlags {
  shards: number;
  fanIn: number;
  autoHigh?: number;
  autoLow?: number;
  autoSustainMs?: number;
}

export function addOrdererOptions(command: Command, shards: number = DEFAULT_SETTINGS.shards): Command {
  const { fanIn } = DEFAULT_SETTINGS;
  const firstShards = "how many shards a new cluster starts with";
  addOptions(command, [
    envOption("--shards <count>", firstShards, integer(1, MAX_FIRST_SHARDS)).default(shards),
    envOption("--fan-in <count>", "shards that one orderer hears without aggregators", integer(2)).default(fanIn),
    envOption("--auto-high <rate>", "add a shard above this many records a second for each", positiveNumber),
    envOption("--auto-low <rate>", "finalize it if the others would then stay below this", positiveNumber),
    envOption("--auto-sustain-ms <ms>", `how long a rate must last (default: ${DEFAULT_SUSTAIN_MS})`, integer(100)),
  ]);
  return addCopiesOptions(command);
}

export function addCopiesOptions(command: Command): Command {
  const { policy } = DEFAULT_SETTINGS;
  return addOptions(command, [
    envOption("--policy <policy>", "what a shard does when a server fails").choices(POLICIES).default(policy),
    envOption("--copies <count>", "servers a shard (default: 3 for mask, otherwise 2)", integer(1, MAX_COPIES)),
  ]);
}

export function ordererSettings(flags: OrdererFlags): OrdererSettings {
  const { shards, policy, copies, fanIn } = flags;
  if (policy === "mask" && copies !== undefined && copies % 2 === 0) {
    throw new UsageError("--copies must be odd under --policy mask, which needs a majority of them.");
  }
  return { shards, policy, copies, fanIn, auto: autoScaling(flags) };
}

function autoScaling({ autoHigh: high, autoLow: low, autoSustainMs }: OrdererFlags): AutoScaling | undefined {
  if ((high ?? low ?? autoSustainMs) === undefined) return undefined;
  if (high === undefined || low === undefined) {
    throw new UsageError("the automatic policy needs both --auto-high and --auto-low.");
  }
  if (low >= high) throw new UsageError("--auto-low must be below --auto-high, or shards would come and go.");
  return { high, low, sustainMs: autoSustainMs ?? DEFAULT_SUSTAIN_MS };
}
