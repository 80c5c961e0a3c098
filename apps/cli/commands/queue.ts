import type { Command } from "commander";
import type { Tenant } from "../../../packages/sdk/index.ts";
import type { DeadLetter, QueueDescription } from "../../../packages/sdk/libraries/queue/index.ts";
import type { ServedQueue, StoredData } from "../../../packages/sdk/libraries/queue/served-queue.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import { messagesText, messageText } from "../../gateway/http/message-text.ts";
import { durationSeconds, integer } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, withClient } from "../options/client-command.ts";
import { type DataFlags, dataOf, withData } from "../options/data-argument.ts";
import { confirming } from "../terminal/confirmation.ts";
import { CommandFailure, EXIT, UsageError } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, fieldTable, note, print, printResult } from "../terminal/output.ts";
import { counted, printable, printableLines, quoted } from "../terminal/printable.ts";
import { addSchedules } from "./schedules.ts";

/** Durations are in seconds. */
interface Options extends ClientFlags, DataFlags {
  tenant: string;
  partitions?: number;
  maxAttempts?: number;
  visibility?: number;
  key?: string;
  delay?: number;
  idempotencyKey?: string;
  count?: number;
  wait?: number;
  ack?: boolean;
  reason?: string;
  after?: number;
  limit?: number;
  stacks?: boolean;
  all?: boolean;
}

type ListedQueue = Omit<QueueDescription, "partitions" | "maxAttempts" | "visibilityMs">;

const PAGE_LETTERS = 1000;
const SHOWN_DATA_LENGTH = 500;
const HELP = `
Examples:
  weftlog queue list --tenant acme
  weftlog queue push mail --tenant acme '{"to":"ada"}'
  weftlog queue pop mail --tenant acme --wait 30s --ack
  weftlog queue dead-letters mail --tenant acme --stacks
  weftlog queue redrive mail --tenant acme --all`;

export function addQueue(program: Command): void {
  const queue = program
    .command("queue")
    .description("use queues, and handle their dead letters")
    .addHelpText("after", HELP);
  const subcommand = (usage: string, description: string): Command =>
    clientCommand(queue, usage, description).requiredOption("--tenant <name>", "the tenant");
  const ofQueue = (name: string, { tenant }: Options): string => `queue ${quoted(name)} of tenant ${quoted(tenant)}`;
  const ofDead = (verb: string, description: string): Command =>
    subcommand(`${verb} <name>`, description)
      .argument("[ids...]", "the dead letters' ids", (text, earlier: number[]) => [...earlier, integer(1)(text)], [])
      .option("--all", "all of the queue's dead letters")
      .hook("preAction", checkSelection);

  subcommand("list", "list a tenant's queues, with their depth and age").action(list);
  subcommand("show <name>", "show a queue's depth, age and settings").action(show);
  subcommand("create <name>", "make a queue, unless it exists")
    .option("--partitions <count>", "its sub-queues (default: 16)", integer(1))
    .option("--max-attempts <count>", "deliveries before a dead letter; 0 for no limit (default: 5)", integer(0))
    .option("--visibility <duration>", "how long a popped message is hidden (default: 30s)", durationSeconds)
    .action(create);
  withData(subcommand("push <name>", "push one message, and make the queue if need be"))
    .option("--key <key>", "messages of one key are delivered one at a time, in order")
    .option("--delay <duration>", "deliver it no sooner", durationSeconds)
    .option("--idempotency-key <key>", "a repeat under this key pushes nothing, and gets the first id")
    .action(push);
  subcommand("pop <name>", "take messages, and print each with its receipt as a line of JSON")
    .option("--count <count>", "at most this many (default: 1)", integer(1, 1000))
    .option("--wait <duration>", "how long to wait for the first", durationSeconds)
    .option("--visibility <duration>", "how long to hide them (default: the queue's)", durationSeconds)
    .option("--ack", "acknowledge them once they are printed")
    .action(pop);
  subcommand("ack <name> <receipts...>", "finish popped messages").action((name, receipts, options) =>
    settle(name, options, "Acknowledged", (jobs) => jobs.ack(receipts)),
  );
  subcommand("nack <name> <receipts...>", "fail popped messages' attempts")
    .option("--reason <text>", "why, for their dead letters")
    .option("--delay <duration>", "how long until they are delivered again", durationSeconds)
    .action((name, receipts, options: Options) =>
      settle(name, options, "Failed", (jobs) =>
        jobs.nack(receipts, { reason: options.reason, delayMs: msOf(options.delay) }),
      ),
    );
  subcommand("dead-letters <name>", "print a queue's dead letters, with their attempts' errors")
    .option("--after <id>", "start past this id", integer(0))
    .option("--limit <count>", "at most this many", integer(1))
    .option("--stacks", "print the errors' stacks too")
    .action(deadLetters);
  ofDead("redrive", "make dead letters ready again, with all their attempts").action(actOnDead.bind(null, "redrive"));
  confirming<Options>(
    ofDead("discard", "remove dead letters for good"),
    (name, options) => `Discard ${options.all ? "all the" : "these"} dead letters of ${ofQueue(name, options)}?`,
  ).action(actOnDead.bind(null, "discard"));
  confirming<Options>(
    subcommand("delete <name>", "delete a queue"),
    (name, options) => `Delete ${ofQueue(name, options)} with all its messages?`,
  ).action(remove);
  addSchedules(queue, "queue");
}

function checkSelection(command: Command): void {
  const hasIds = command.args.length > 1;
  if (hasIds === (command.opts<Options>().all === true)) throw new UsageError("give either the ids, or --all.");
}

function msOf(seconds: number | undefined): number | undefined {
  return seconds === undefined ? undefined : seconds * 1000;
}

async function handleOf(tenant: Tenant, name: string): Promise<ServedQueue> {
  return new (await import("../../../packages/sdk/libraries/queue/served-queue.ts")).ServedQueue(tenant, name);
}

function withQueue(
  name: string,
  options: Options,
  work: (jobs: ServedQueue) => Promise<CommandOutput | void>,
): Promise<void> {
  return withClient(options, async (client) => work(await handleOf(client.tenant(options.tenant), name)));
}

function list(options: Options): Promise<void> {
  return withClient(options, (client) =>
    printList(options, "queues", depthsOf(client.tenant(options.tenant)), {
      NAME: (each) => each.name,
      READY: (each) => each.ready,
      DELAYED: (each) => each.delayed,
      "IN FLIGHT": (each) => each.inFlight,
      DEAD: (each) => each.dead,
      OLDEST: (each) => ageText(each.oldestAgeMs),
    }),
  );
}

async function* depthsOf(tenant: Tenant): AsyncGenerator<ListedQueue, void> {
  const { listQueues } = await import("../../../packages/sdk/libraries/queue/listing.ts");
  for await (const { name } of listQueues(tenant)) {
    try {
      const { ready, delayed, inFlight, dead, oldestAgeMs } = await (await handleOf(tenant, name)).describe();
      yield { name, ready, delayed, inFlight, dead, ...(oldestAgeMs !== undefined && { oldestAgeMs }) };
    } catch (error) {
      if (hasCode(error, "invalid", "trimmed", "corrupt"))
        note(`Queue ${quoted(name)} cannot be read: ${error.message}`);
      else if (!hasCode(error, "not_found")) throw error;
    }
  }
}

/** In the largest unit of which there are at least two. */
function ageText(ms: number | undefined): string | undefined {
  if (ms === undefined) return undefined;
  const [unit, unitMs] = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000 }).find(
    ([, each]) => ms >= 2 * each,
  ) ?? ["s", 1000];
  return `${Math.floor(ms / unitMs)}${unit}`;
}

function show(name: string, options: Options): Promise<void> {
  return withQueue(name, options, async (jobs) => {
    const value = await jobs.describe();
    const { oldestAgeMs, maxAttempts, ...fields } = value;
    const text = fieldTable({
      ...fields,
      maxAttempts: maxAttempts === Infinity ? "no limit" : maxAttempts,
      oldest: ageText(oldestAgeMs),
    });
    return { value, text };
  });
}

function create(name: string, options: Options): Promise<void> {
  const { partitions, maxAttempts: most, visibility } = options;
  return withQueue(name, options, async (jobs) => {
    const created = await jobs.create({
      partitions,
      maxAttempts: most === 0 ? Infinity : most,
      visibilityMs: msOf(visibility),
    });
    const text = created ? `Created queue ${quoted(name)}.` : `Queue ${quoted(name)} exists, and keeps its settings.`;
    return { value: { ...(await jobs.describe()), created }, text };
  });
}

async function push(name: string, argument: string | undefined, options: Options): Promise<void> {
  const data = await dataOf(argument, options);
  const { key, delay, idempotencyKey } = options;
  await withQueue(name, options, async (jobs) => {
    const value = await jobs.push(data, { key, delayMs: msOf(delay), idempotencyKey });
    return { value, text: `Pushed message ${value.id}.` };
  });
}

function pop(name: string, options: Options): Promise<void> {
  const { count, wait, visibility } = options;
  return withQueue(name, options, async (jobs) => {
    const signal = interruptSignal();
    // An interrupt, or a reader that has left, must not cost the messages an attempt. Closing finishes their release.
    const asked = { count, waitMs: msOf(wait), visibilityMs: msOf(visibility), signal };
    const messages = await jobs.popSome(asked).catch(async (error: unknown) => {
      if (!signal.aborted) throw error;
      await jobs.close();
      throw new CommandFailure("interrupted before a message came.", EXIT.interrupted);
    });
    const receipts = messages.map(({ receipt }) => receipt);
    try {
      if (options.json) await print(oneLine(messagesText("messages", messages)));
      else if (messages.length === 0) note("No message is ready.");
      else await print(messages.map((message) => oneLine(messageText(message))).join("\n"));
    } catch (error) {
      await jobs.release(receipts);
      throw error;
    }
    if (options.ack) requireCounted(await jobs.ack(receipts));
  });
}

/** In JSON a raw line break or tab can only be white space, so a space can replace it. */
function oneLine(json: string): string {
  return json.replace(/[\r\n\t]/g, " ");
}

function settle(
  name: string,
  options: Options,
  done: string,
  act: (jobs: ServedQueue) => Promise<boolean[]>,
): Promise<void> {
  return withQueue(name, options, async (jobs) => {
    const results = await act(jobs);
    await printResult(options, { counted: results }, `${done} ${counted(results.filter(Boolean).length, "message")}.`);
    requireCounted(results);
  });
}

function requireCounted(results: boolean[]): void {
  const missed = results.filter((isCounted) => !isCounted).length;
  if (missed === 0) return;
  throw new CommandFailure(
    `${counted(missed, "receipt")} did not count. A receipt must be of this queue, and ends when its message is settled or delivered again.`,
  );
}

/** Prints a page at a time, so that a list of any length takes bounded memory. */
function deadLetters(name: string, options: Options): Promise<void> {
  return withQueue(name, options, async (jobs) => {
    let { after = 0, limit: left = Infinity } = options;
    let printed = 0;
    for (let isLast = false; !isLast;) {
      const { deadLetters: letters, next } = await jobs.deadLetterPage(after, Math.min(left, PAGE_LETTERS));
      if (!options.json) for (const letter of letters) await print(letterText(letter, options));
      else if (letters.length > 0)
        await print((printed > 0 ? "," : '{"deadLetters":[') + oneLine(letters.map(messageText).join()));
      printed += letters.length;
      left -= letters.length;
      isLast = next === undefined || left === 0;
      after = next ?? 0;
    }
    if (options.json) await print(`${printed > 0 ? "" : '{"deadLetters":['}]${after > 0 ? `,"next":${after}` : ""}}`);
    else if (printed === 0) note("No dead letters.");
    else if (after > 0) note(`There are more: add --after ${after}.`);
  });
}

function letterText(
  { id, key, data, attempts, reason, failures }: DeadLetter<StoredData>,
  { stacks }: Options,
): string {
  const whole = data instanceof Uint8Array ? `bytes ${Buffer.from(data).toString("base64")}` : oneLine(data.text);
  const shown =
    whole.length > SHOWN_DATA_LENGTH ? `${whole.slice(0, SHOWN_DATA_LENGTH)}… (--json has it whole)` : whole;
  const lines = [
    printable(
      `${id}${key === undefined ? "" : `, key ${quoted(key)}`}, after ${counted(attempts, "attempt")}: ${reason}`,
    ),
    printable(`  data: ${shown}`),
  ];
  for (const { attempt, time, error } of failures) {
    lines.push(printable(`  attempt ${attempt}, ${time}: ${error.name}: ${error.message}`));
    if (stacks && error.stack) lines.push(printableLines(error.stack.trimEnd()).replace(/^/gm, "      "));
  }
  return lines.join("\n");
}

function actOnDead(verb: "redrive" | "discard", name: string, ids: number[], options: Options): Promise<void> {
  return withQueue(name, options, async (jobs) => {
    const count = await jobs[verb]({ ids: options.all ? undefined : ids });
    const others = new Set(ids).size - count;
    if (others > 0) note(`${counted(others, "id")} named no dead letter.`);
    return {
      value: { count },
      text: `${verb === "redrive" ? "Redrove" : "Discarded"} ${counted(count, "dead letter")}.`,
    };
  });
}

function remove(name: string, options: Options): Promise<void> {
  return withQueue(name, options, async (jobs) => {
    await jobs.delete();
    return { value: { name, deleted: true }, text: `Deleted queue ${quoted(name)}.` };
  });
}
