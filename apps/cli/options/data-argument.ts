/** The data of a record or a message, from the command line or from stdin. */
import { type Command, Option } from "commander";
import type { JsonText } from "../../../packages/sdk/index.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { checkJson } from "../../../packages/wire/json.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { isUtf8 } from "../../../packages/wire/utf8.ts";
import { CommandFailure, describeError, UsageError } from "../terminal/failure.ts";

export interface DataFlags {
  text?: boolean;
  binary?: boolean;
}

export function withData(command: Command): Command {
  return command
    .argument("[data]", "a JSON value; without it, or with -, it is read from stdin")
    .addOption(new Option("--text", "store the data as a JSON string").conflicts("binary"))
    .option("--binary", "store the data as bytes");
}

/** `advice` follows an error in the JSON. */
export async function dataOf(
  argument: string | undefined,
  flags: DataFlags,
  advice: string = "",
): Promise<JsonText | Uint8Array> {
  if (argument === undefined && process.stdin.isTTY) throw new UsageError("give the data, or pipe it in.");
  const bytes = argument === undefined || argument === "-" ? await readStdin() : Buffer.from(argument);
  const { JsonText } = await import("../../../packages/sdk/index.ts");
  return flags.binary ? bytes : new JsonText(flags.text ? JSON.stringify(plainText(bytes)) : jsonText(bytes, advice));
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

function jsonText(bytes: Buffer, advice: string): string {
  const text = plainText(bytes).trim();
  try {
    checkJson("data", Buffer.from(text));
    return text;
  } catch (error) {
    throw new CommandFailure(`${describeError(error)}\nFor plain text add --text.${advice}`);
  }
}
