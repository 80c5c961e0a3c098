import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Command } from "commander";
import { isLoopback } from "../../../packages/primitives/loopback.ts";
import type { Client } from "../../../packages/sdk/index.ts";
import type { Session } from "../../../packages/sdk/session/session.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { describeError, EXIT, exitCodeOf, CommandFailure, UsageError } from "../terminal/failure.ts";
import { type CommandOutput, fieldTable, printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";
import { dataOption, durationSeconds, envOption } from "./arguments.ts";
import { DEFAULT_PORT } from "./listen-options.ts";
import { isRunning, readAddress } from "./server-address.ts";

export interface ClientFlags {
  url?: string;
  token?: string;
  data: string;
  /** In seconds. */
  retryFor?: number;
  json?: boolean;
}

/** Adds a command that talks to a server. */
export function clientCommand(parent: Command, usage: string, description: string): Command {
  return parent
    .command(usage)
    .description(description)
    .optionsGroup("Connection:")
    .addOption(envOption("--url <url>", "the server, or several with commas"))
    .addOption(envOption("--token <token>", "prefer the variable: other users can see arguments"))
    .addOption(dataOption("a local server's data directory, to find its URL and admin token"))
    .option("--retry-for <duration>", "how long to wait for a server that was lost (default: 30s)", durationSeconds)
    .optionsGroup("Options:")
    .option("--json", "print JSON, for scripts");
}

type CommandWork<Args extends unknown[]> = (...args: Args) => Promise<CommandOutput | void>;

/** A command's action that connects, and calls `work` with the client and then the command's arguments and options. */
export function connected<Args extends unknown[]>(
  work: CommandWork<[Client, ...Args]>,
): (...args: Args) => Promise<void> {
  // Commander passes the command's arguments, then its options, and last the command.
  return (...args) => withClient(args.at(-2) as ClientFlags, (client) => work(client, ...args));
}

/**
 * Connects, runs `work`, and prints what it returns. After a failure the client is left open, because closing it would
 * wait for appends that the user has been told are in doubt.
 */
export async function withClient(options: ClientFlags, work: CommandWork<[Client]>): Promise<void> {
  const client = await connectTo(options);
  const output = await work(client);
  if (output) await printResult(options, output.value, output.text ?? fieldTable(output.value));
  await client.close();
}

export async function withSession(options: ClientFlags, work: CommandWork<[Session]>): Promise<void> {
  const { sessionOf } = await import("../../../packages/sdk/handles/client.ts");
  await withClient(options, (client) => work(sessionOf(client)));
}

async function connectTo(options: ClientFlags): Promise<Client> {
  const urls = (options.url || (await localUrl(options.data))).split(",").map(checkUrl);
  const token = options.token?.trim() || (await localToken(options.data, urls));
  const { connect } = await import("../../../packages/sdk/index.ts");
  try {
    return await connect({ url: urls, token, retryMs: options.retryFor && options.retryFor * 1000 });
  } catch (error) {
    const isFromVariable = token === process.env.WEFTLOG_TOKEN?.trim();
    if (isFromVariable && error instanceof WeftlogError && error.code === "unauthenticated") {
      error.message += `. It is that of WEFTLOG_TOKEN; unset that to use the admin token in ${options.data}`;
    }
    if (exitCodeOf(error) !== EXIT.unreachable) throw error;
    const advice = describeError(error).includes("certificate")
      ? "To trust an authority of your own, set NODE_EXTRA_CA_CERTS to its PEM file."
      : "Start a server with `weftlog serve`, or set WEFTLOG_URL.";
    throw new CommandFailure(`cannot reach ${urls.join(" or ")}: ${describeError(error)}\n${advice}`, EXIT.unreachable);
  }
}

function checkUrl(text: string): string {
  if (/^(http|ws)s?:\/\//i.test(text.trim()) && URL.canParse(text)) return text.trim();
  throw new UsageError(`${quoted(text)} is not a server's URL, such as http://127.0.0.1:${DEFAULT_PORT}.`);
}

async function localUrl(data: string): Promise<string> {
  const address = await readAddress(data);
  if (!address) return `http://127.0.0.1:${DEFAULT_PORT}`;
  if (isRunning(address)) return address.url;
  throw new CommandFailure(
    `the server of ${data} is not running. Start it with \`weftlog serve\` or \`weftlog cluster\`.`,
    EXIT.unreachable,
  );
}

/** The local server's admin token. The user did not ask for it to be used, so it is sent only to loopback. */
async function localToken(data: string, urls: readonly string[]): Promise<string> {
  const remote = urls.find((url) => !isLoopback(new URL(url)));
  if (remote) {
    throw new UsageError(`set WEFTLOG_TOKEN for ${remote}. A local admin token is sent only to loopback.`);
  }
  const path = join(data, "admin-token");
  try {
    return process.env.WEFTLOG_ADMIN_TOKEN || (await readFile(path, "utf8")).trim();
  } catch (error) {
    const reason = (error as NodeJS.ErrnoException).code === "ENOENT" ? `${path} does not exist` : describeError(error);
    const advice = "Set WEFTLOG_TOKEN, name the server's directory with --data, or start one with `weftlog serve`.";
    throw new UsageError(`there is no token: ${reason}.\n${advice}`);
  }
}
