import { type Command, Option } from "commander";
import { INVOCATION_STATES } from "../../../packages/sdk/libraries/functions/core/states.ts";
import type {
  CallHistory,
  Failure,
  Functions,
  InvocationDescription,
  ListInvocationsOptions,
  Status,
  Wait,
} from "../../../packages/sdk/libraries/functions/index.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { integer, type Json, json } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected, withClient } from "../options/client-command.ts";
import { confirming } from "../terminal/confirmation.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, fieldTable, table } from "../terminal/output.ts";
import { printable, printableLines, quoted } from "../terminal/printable.ts";
import { addSchedules } from "./schedules.ts";

interface Options extends ClientFlags {
  tenant: string;
  app: string;
}

const HELP = `
Examples:
  weftlog function list --tenant acme --app orders --state failed
  weftlog function show order-7 --tenant acme --app orders
  weftlog function signal order-7 approval --value true --tenant acme --app orders`;

/** A table's cell shows this much of a result or a message. --json has all of it. */
const CELL_LENGTH = 60;

export function addFunction(program: Command): void {
  const parent = program
    .command("function")
    .description("start, watch and steer the invocations of durable functions")
    .addHelpText("after", HELP);
  const ofApp = (usage: string, description: string): Command =>
    clientCommand(parent, usage, description)
      .requiredOption("--tenant <name>", "the tenant")
      .requiredOption("--app <name>", "the app");
  clientCommand(parent, "apps", "list a tenant's apps and their functions")
    .requiredOption("--tenant <name>", "the tenant")
    .action(
      connected(async (client, options: Options) => {
        const apps = (await library()).listApps(client.tenant(options.tenant));
        await printList(options, "apps", apps, {
          NAME: (app) => app.name,
          FUNCTIONS: (app) => app.functions.join(","),
        });
      }),
    );
  ofApp("list", "list invocations, newest first")
    .addOption(new Option("--state <state>", "only those in this state").choices(INVOCATION_STATES))
    .option("--function <name>", "only those of this function")
    .option("--stuck", "only those that wait for code that fits, or are at a step's fifth try or later")
    .option("--limit <count>", "the most to list", integer(1))
    .action(list);
  ofApp("show <id>", "show an invocation call by call, and what it is waiting for").alias("history").action(show);
  ofApp("start <function>", "start an invocation")
    .option("--input <json>", "its input", json)
    .option("--id <id>", "its id; a repeat joins the first invocation (default: a random one)")
    .option("--wait", "wait for its end, and print its result")
    .action(start);
  ofApp("signal <id> <name>", "send a signal to an invocation")
    .option("--value <json>", "its value", json)
    .action(signal);
  confirming<Options>(
    ofApp("cancel <id>", "cancel an invocation and its children").option("--force", "end them now, with no clean-up"),
    (id, { app, tenant }) => `Cancel invocation ${quoted(id)} of app ${quoted(app)} of tenant ${quoted(tenant)}?`,
  ).action(cancel);
  ofApp("retry <id>", "make a failed invocation go on from the call that failed")
    .option("--force", "after a RetryError: make calls that may have finished before")
    .action(retry);
  addSchedules(parent, "app");
}

function library(): Promise<typeof import("../../../packages/sdk/libraries/functions/index.ts")> {
  return import("../../../packages/sdk/libraries/functions/index.ts");
}

function withApp(options: Options, work: (app: Functions) => Promise<CommandOutput | void>): Promise<void> {
  return withClient(options, async (client) =>
    work((await library()).functions(client.tenant(options.tenant), options.app)),
  );
}

function list(options: Options & ListInvocationsOptions): Promise<void> {
  const { state, function: name, stuck, limit } = options;
  return withApp(options, (app) =>
    printList(options, "invocations", app.list({ state, function: name, stuck, limit }), {
      ID: (each) => each.id,
      FUNCTION: (each) => each.function,
      STATE: stateText,
      STARTED: (each) => each.startedAt,
      DETAIL: ({ waitingFor, error }) => (waitingFor ? waitsText(waitingFor) : error && clipped(errorText(error))),
    }),
  );
}

function show(id: string, options: Options): Promise<void> {
  return withApp(options, async (app) => {
    const description = await app.describe(id);
    return { value: description, text: tablesOf(description) };
  });
}

function start(name: string, options: Options & { input?: Json; id?: string; wait?: boolean }): Promise<void> {
  return withApp(options, async (app) => {
    const { id, created } = await app.start(name, options.input?.value, { id: options.id });
    const text = created ? `Started invocation ${quoted(id)}.` : `Invocation ${quoted(id)} was started before.`;
    if (!options.wait) return { value: { id, created }, text };
    const result = await app.result(id).catch((error: Error) => {
      if (error instanceof WeftlogError) throw error;
      throw new CommandFailure(`invocation ${quoted(id)} did not succeed: ${errorText(error)}`);
    });
    return { value: { id, created, result }, text: printable(JSON.stringify(result ?? null)) };
  });
}

function signal(id: string, name: string, options: Options & { value?: Json }): Promise<void> {
  return withApp(options, async (app) => {
    await app.signal(id, name, options.value?.value);
    return { value: { id, signal: name }, text: `Sent signal ${quoted(name)} to invocation ${quoted(id)}.` };
  });
}

function cancel(id: string, options: Options & { force?: boolean }): Promise<void> {
  return withApp(options, async (app) => {
    const status = await app.cancel(id, { force: options.force });
    const outcome = {
      pending: "ends once a worker has let it clean up. To end it now, add --force",
      cancelled: "is cancelled",
      succeeded: "had already succeeded",
      failed: "had already failed",
    };
    return { value: status, text: `Invocation ${quoted(id)} ${outcome[status.state]}.` };
  });
}

function retry(id: string, options: Options & { force?: boolean }): Promise<void> {
  return withApp(options, async (app) => {
    await app.retry(id, { force: options.force });
    return { value: { id, retried: true }, text: `Invocation ${quoted(id)} goes on from the call that failed.` };
  });
}

function tablesOf(description: InvocationDescription): string {
  const { calls, signals, error, waitingFor, cancelling: _shownInState, ...fields } = description;
  const rows = calls.map((call) => [
    call.kind,
    call.name,
    call.state,
    call.startedAt,
    tookText(call),
    call.attempts,
    outcomeText(call),
  ]);
  return [
    fieldTable({
      ...fields,
      state: stateText(description),
      waitingFor: waitingFor && waitsText(waitingFor),
      keptSignals: signals.map(({ name }) => name).join(", ") || undefined,
      error: error && errorText(error),
    }),
    rows.length === 0
      ? "No calls."
      : table([["CALL", "NAME", "STATE", "STARTED", "TOOK", "TRIES", "OUTCOME"], ...rows]),
    ...(error?.stack === undefined ? [] : [printableLines(error.stack).replaceAll(/^/gm, "  ")]),
  ].join("\n\n");
}

function stateText({ state, cancelling }: Status): string {
  return cancelling ? "cancelling" : state;
}

function errorText({ name, message }: Pick<Failure, "name" | "message">): string {
  return `${name}: ${message}`;
}

function tookText({ startedAt, finishedAt }: CallHistory): string | undefined {
  return finishedAt && `${Date.parse(finishedAt) - Date.parse(startedAt)} ms`;
}

function outcomeText({ state, result, error, failures, until }: CallHistory): string | undefined {
  const failure = error ?? (state === "succeeded" ? undefined : failures.at(-1));
  if (failure !== undefined) return clipped(errorText(failure));
  return result === undefined ? until && `until ${until}` : clipped(JSON.stringify(result));
}

function clipped(text: string): string {
  return text.length > CELL_LENGTH ? `${text.slice(0, CELL_LENGTH)}…`.toWellFormed() : text;
}

function waitsText(waits: Wait[]): string {
  return waits.map(waitText).join("; ") || "running";
}

function waitText({ kind, name, id, until, attempt }: Wait): string {
  if (kind === "worker") return `a worker that serves ${quoted(name!)}`;
  if (kind === "code") return "code that fits its journal";
  const parts = [kind, name && quoted(name), id && `(${id})`, until && `until ${until}`, attempt && `(try ${attempt})`];
  return parts.filter(Boolean).join(" ");
}
