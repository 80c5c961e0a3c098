import { type Command, InvalidArgumentError } from "commander";
import type { AppendOptions, Condition } from "../../../packages/sdk/index.ts";
import { integer, pairs, repeated } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, withClient } from "../options/client-command.ts";
import { type DataFlags, dataOf, withData } from "../options/data-argument.ts";

interface Options extends ClientFlags, DataFlags, Pick<AppendOptions, "unless" | "idempotencyKey" | "shard"> {
  tenant: string;
  book: string;
  key?: string;
  tag?: string[];
  header?: Record<string, string>;
}

const HELP = `
For a record a line, use: weftlog import - --format jsonl

Examples:
  weftlog append --tenant acme --book orders --tag order:7 '{"cost":12}'
  weftlog append --tenant acme --book orders --tag order:7 --unless order:7=41 '{"paid":true}'
  weftlog append --tenant acme --book photos --binary < photo.jpg`;

export function addAppend(program: Command): void {
  withData(clientCommand(program, "append", "append one record"))
    .requiredOption("--tenant <name>", "the tenant")
    .requiredOption("--book <name>", "the book")
    .option("--key <key>", "the record's key")
    .option("--tag <tag>", "a tag; may be repeated", repeated)
    .option("--header <name=value>", "a header; may be repeated", pairs)
    .option("--unless <[tag=]seq>", "refuse if the book, or the tag, has a record past this seq", conditions)
    .option("--idempotency-key <key>", "a repeat under this key writes nothing, and gets the first result")
    .option("--shard <name>", "the shard to store it on")
    .addHelpText("after", HELP)
    .action(append);
}

function conditions(text: string, earlier: Condition[] = []): Condition[] {
  const at = text.lastIndexOf("=");
  if (at === 0) throw new InvalidArgumentError("It must be SEQ or TAG=SEQ.");
  return [...earlier, { tag: at < 0 ? undefined : text.slice(0, at), after: integer(0)(text.slice(at + 1)) }];
}

async function append(argument: string | undefined, options: Options): Promise<void> {
  const data = await dataOf(argument, options, " For many records use `weftlog import`.");
  const { tenant, book, key, tag: tags, header: headers, unless, idempotencyKey, shard } = options;
  await withClient(options, async (client) => {
    const handle = client.tenant(tenant).book(book);
    const { first, last, time } = await handle.append({ data, key, tags, headers }, { unless, idempotencyKey, shard });
    return { value: { first, last, time }, text: `Appended at seq ${last}.` };
  });
}
