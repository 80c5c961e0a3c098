import { type Command, InvalidArgumentError, Option } from "commander";
import type { AppendOptions, Condition } from "../../../packages/sdk/index.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { checkJson } from "../../../packages/wire/json.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { isUtf8 } from "../../../packages/wire/utf8.ts";
import { integer, pairs, repeated } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, withClient } from "../options/client-command.ts";
import { describeError, CommandFailure, UsageError } from "../terminal/failure.ts";

interface Options extends ClientFlags, Pick<AppendOptions, "unless" | "idempotencyKey" | "shard"> {
  tenant: string;
  book: string;
  key?: string;
  tag?: string[];
  header?: Record<string, string>;
  text?: boolean;
  binary?: boolean;
}

const HELP = `
For a record a line, use: weftlog import - --format jsonl

Examples:
  weftlog append --tenant acme --book orders --tag order:7 '{"cost":12}'
  weftlog append --tenant acme --book orders --tag order:7 --unless order:7=41 '{"paid":true}'
  weftlog append --tenant acme --book photos --binary < photo.jpg`;

export function addAppend(program: Command): void {
  clientCommand(program, "append", "append one record")
    .argument("[data]", "a JSON value; without it, or with -, it is read from stdin")
    .requiredOption("--tenant <name>", "the tenant")
    .requiredOption("--book <name>", "the book")
    .option("--key <key>", "the record's key")
    .option("--tag <tag>", "a tag; may be repeated", repeated)
    .option("--header <name=value>", "a header; may be repeated", pairs)
    .option("--unless <[tag=]seq>", "refuse if the book, or the tag, has a record past this seq", conditions)
    .option("--idempotency-key <key>", "a repeat under this key writes nothing, and gets the first result")
    .option("--shard <name>", "the shard to store it on")
    .addOption(new Option("--text", "store the data as a JSON string").conflicts("binary"))
    .option("--binary", "store the data as bytes")
    .addHelpText("after", HELP)
    .action(append);
}

function conditions(text: string, earlier: Condition[] = []): Condition[] {
  const at = text.lastIndexOf("=");
  if (at === 0) throw new InvalidArgumentError("It must be SEQ or TAG=SEQ.");
  return [...earlier, { tag: at < 0 ? undefined : text.slice(0, at), after: integer(0)(text.slice(at + 1)) }];
}

async function append(argument: string | undefined, options: Options): Promise<void> {
  if (argument === undefined && process.stdin.isTTY) throw new UsageError("give the data, or pipe it in.");
  const bytes = argument === undefined || argument === "-" ? await readStdin() : Buffer.from(argument);
  const { JsonText } = await import("../../../packages/sdk/index.ts");
  const data = options.binary ? bytes : options.text ? plainText(bytes) : new JsonText(jsonText(bytes));
  const { tenant, book, key, tag: tags, header: headers, unless, idempotencyKey, shard } = options;
  await withClient(options, async (client) => {
    const handle = client.tenant(tenant).book(book);
    const { first, last, time } = await handle.append({ data, key, tags, headers }, { unless, idempotencyKey, shard });
    return { value: { first, last, time }, text: `Appended at seq ${last}.` };
  });
}

async function readStdin(): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let totalBytes = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    totalBytes += chunk.length;
    // Allow five more bytes for a byte order mark and a line end, which are not stored.
    if (totalBytes > MAX_DATA_BYTES + 5) throw tooLarge("data", MAX_DATA_BYTES, "bytes");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function plainText(bytes: Buffer): string {
  if (!isUtf8(bytes, 0, bytes.length)) throw new CommandFailure("the data is not UTF-8. To store bytes, add --binary.");
  return bytes.toString();
}

function jsonText(bytes: Buffer): string {
  const text = plainText(bytes).trim();
  try {
    checkJson("data", Buffer.from(text));
    return text;
  } catch (error) {
    throw new CommandFailure(
      `${describeError(error)}\nFor plain text add --text. For many records use \`weftlog import\`.`,
    );
  }
}
