import { type Command, InvalidArgumentError, Option } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { commaList, integer } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { confirming } from "../terminal/confirmation.ts";
import { UsageError } from "../terminal/failure.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant: string;
  book?: string;
  tag?: string;
  key?: string;
  seq?: number[];
}

const HELP = `
The records and their dead letters leave every read at once, and every file by the server's
--erase-within. State that was derived from them stays: see docs/erasure.md.

Examples:
  weftlog erase --tenant acme --tag user:ann
  weftlog erase --tenant acme --book orders --seq 17,19`;

export function addErase(program: Command): void {
  const seqs = (text: string, earlier: number[] = []): number[] => [...earlier, ...commaList(text).map(integer(1))];
  confirming<Options>(clientCommand(program, "erase", "erase records by tag, key or seq"), (_, { tenant, book }) => {
    return `Erase these records from ${book === undefined ? "every book" : `book ${quoted(book)}`} of tenant ${quoted(tenant)}?`;
  })
    .requiredOption("--tenant <name>", "the tenant", once)
    .option("--book <name>", "only in this book (default: in all)", once)
    .addOption(new Option("--tag <tag>", "the records with this tag").argParser(once).conflicts(["key", "seq"]))
    .addOption(new Option("--key <key>", "the records with this key").argParser(once).conflicts("seq"))
    .option("--seq <seqs>", "these records of the book, with commas", seqs)
    .addHelpText("after", HELP)
    .action(connected(erase));
}

/** The last of several would win, and the others would seem to be erased too. */
function once(text: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("It can be given only once. Run the command for each.");
  return text;
}

async function erase(client: Client, { tenant: name, book, tag, key, seq: seqs }: Options): Promise<CommandOutput> {
  if ((tag ?? key ?? seqs) === undefined) throw new UsageError("give --tag, --key or --seq.");
  if (seqs !== undefined && book === undefined) throw new UsageError("--seq needs --book.");
  const tenant = client.tenant(name);
  const result = await (book === undefined ? tenant.erase({ tag, key }) : tenant.book(book).erase({ tag, key, seqs }));
  return { value: result, text: `Records erased: ${result.erased}.` };
}
