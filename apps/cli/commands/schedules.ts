/** The commands for schedules, which `weftlog queue` and `weftlog function` both have. */
import { type Command, Option } from "commander";
import type { Tenant } from "../../../packages/sdk/index.ts";
import type { Functions } from "../../../packages/sdk/libraries/functions/index.ts";
import type { Missed, Queue, ScheduleState } from "../../../packages/sdk/libraries/queue/index.ts";
import { JsonText } from "../../../packages/sdk/model/data.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { shownSchedule } from "../../gateway/http/message-text.ts";
import { json } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, withClient } from "../options/client-command.ts";
import { confirming } from "../terminal/confirmation.ts";
import { printList } from "../terminal/listing.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant: string;
  app: string;
  cron: string;
  timeZone?: string;
  missed?: Missed;
  function: string;
  input?: JsonText;
  message?: JsonText;
  key?: string;
}

type Noun = "queue" | "app";
type Listed = ScheduleState & { function?: string; key?: string; data?: unknown };

/** What a command is about. A queue is its first argument, and an app is an option. */
interface Target {
  noun: Noun;
  owner: string;
  /** The schedule's. */
  name: string;
  options: Options;
}

export function addSchedules(parent: Command, noun: Noun): void {
  const add = (verb: string, rest: string, description: string, action: (target: Target) => Promise<void>): Command => {
    const usage = `${verb}${noun === "queue" ? " <queue>" : ""}${rest}`;
    const command = clientCommand(parent, usage, description).requiredOption("--tenant <name>", "the tenant");
    if (noun === "app") command.requiredOption("--app <name>", "the app");
    return command.action(() => action(targetOf(command, noun)));
  };
  const job = noun === "queue" ? "push a message" : "start a function";
  const schedule = add("schedule", " <name>", `${job} at each time of a cron pattern`, set)
    .requiredOption("--cron <pattern>", 'five fields, or six with seconds, such as "30 2 * * *"')
    .option("--time-zone <zone>", "an IANA zone, such as Europe/Paris (default: UTC)")
    .addOption(
      new Option("--missed <choice>", "how times missed in an outage fire (default: once)").choices([
        "once",
        "all",
        "skip",
      ]),
    );
  if (noun === "queue") {
    schedule.option("--message <json>", "each message's data (default: null)", jsonText);
    schedule.option("--key <key>", "each message's key, so that one waits for the one before");
  } else {
    schedule.requiredOption("--function <name>", "the function to start");
    schedule.option("--input <json>", "its input", jsonText);
  }
  const unschedule = add("unschedule", " <name>", "remove a schedule", remove);
  confirming(unschedule, () => `Remove ${titleOf(targetOf(unschedule, noun))}?`);
  add("schedules", "", `list the ${noun}'s schedules, with their next and last times`, list);
}

function jsonText(text: string): JsonText {
  json(text);
  return new JsonText(text);
}

function targetOf(command: Command, noun: Noun): Target {
  const options = command.opts<Options>();
  const [owner = "", name = ""] = noun === "queue" ? command.args : [options.app, ...command.args];
  return { noun, owner, name, options };
}

function titleOf({ noun, owner, name }: Target): string {
  return `schedule ${quoted(name)} of ${noun} ${quoted(owner)}`;
}

function withOwner(target: Target, work: (owner: Queue | Functions) => Promise<CommandOutput | void>): Promise<void> {
  const open = async (tenant: Tenant): Promise<Queue | Functions> =>
    target.noun === "queue"
      ? (await import("../../../packages/sdk/libraries/queue/index.ts")).queue(tenant, target.owner)
      : (await import("../../../packages/sdk/libraries/functions/index.ts")).functions(tenant, target.owner);
  return withClient(target.options, async (client) => work(await open(client.tenant(target.options.tenant))));
}

function set(target: Target): Promise<void> {
  const { name, options } = target;
  const timing = { cron: options.cron, timeZone: options.timeZone, missed: options.missed };
  return withOwner(target, async (owner) => {
    const value = await ("push" in owner
      ? owner.schedule(name, { ...timing, data: options.message, key: options.key })
      : owner.schedule(name, { ...timing, function: options.function, input: options.input }));
    return { value, text: `The ${titleOf(target)} fires next at ${value.nextAt}.` };
  });
}

function remove(target: Target): Promise<void> {
  const { name } = target;
  return withOwner(target, async (owner) => {
    if (!(await owner.unschedule(name))) throw new WeftlogError("not_found", `there is no ${titleOf(target)}`);
    return { value: { name, deleted: true }, text: `Removed ${titleOf(target)}.` };
  });
}

function list(target: Target): Promise<void> {
  async function* schedulesOf(owner: Queue | Functions): AsyncGenerator<Listed, void> {
    for (const each of await owner.schedules()) yield shownSchedule<Listed>(each);
  }
  return withOwner(target, (owner) =>
    printList(target.options, "schedules", schedulesOf(owner), {
      NAME: (each) => each.name,
      CRON: (each) => each.cron,
      ZONE: (each) => each.timeZone,
      [target.noun === "app" ? "FUNCTION" : "KEY"]: (each: Listed) => each.function ?? each.key,
      NEXT: (each) => each.nextAt,
      LAST: (each) => each.lastAt,
      ERROR: (each) => each.error?.message,
    }),
  );
}
