import { type Command, InvalidArgumentError, Option } from "commander";
import type { ImportOptions } from "../import/import-file.ts";
import { commaList, integer, nonEmpty, repeated } from "../options/arguments.ts";
import { clientCommand } from "../options/client-command.ts";

const HELP = `
Each row becomes a record. A missing tenant or book is created if the token may.
The file may be gzipped. It is read as UTF-8, unless a byte order mark or --encoding says otherwise.
A field is a column's name, in any case, or a dotted path into JSON.
An import that stops says how many rows went in, and how to go on.

Examples:
  weftlog import orders.csv --tenant acme --book orders --key customer --tag country
  weftlog import events.jsonl --tenant-from account.id --book events
  weftlog import events.json.gz --tenant acme --book events
  weftlog import prices.csv --encoding windows-1252 --tenant acme --book prices`;

const DELIMITER_NAMES: Record<string, string> = { tab: "\t", "\\t": "\t", comma: ",", semicolon: ";", space: " " };

export function addImport(program: Command): void {
  clientCommand(program, "import", "append the rows of a CSV, TSV, JSON or JSON Lines file")
    .argument("<file>", "the file, or - for stdin", nonEmpty)
    .addOption(new Option("--tenant <name>", "the tenant").conflicts("tenantFrom"))
    .option("--tenant-from <field>", "take each row's tenant from this field")
    .requiredOption("--book <name>", "the book")
    .option("--key <field>", "take each record's key from this field")
    .option("--tag <field>", "tag each record FIELD:value; may be repeated", repeated)
    .option("--skip <rows>", "leave out this many rows, not counting the header and empty ones", integer(0))
    .option("--resume <mark>", "with --skip, go on from an import that stopped and printed this mark")
    .optionsGroup("Reading the file:")
    .addOption(new Option("--format <format>", "instead of a guess").choices(["csv", "tsv", "json", "jsonl"]))
    .option("--encoding <name>", "for text that is not UTF-8, such as windows-1252, utf-16le or shift_jis")
    .option("--delimiter <character>", "such as ';' or tab", delimiterOf)
    .addOption(
      new Option("--header-line <line>", "the header's line, from 1").argParser(integer(1)).conflicts("columns"),
    )
    .option("--columns <names>", "the columns of a file without a header, with commas", commaList)
    .option("--no-quotes", "read quotes in a table as plain text")
    .option("--allow-ragged", "take rows with fewer or more cells than the header")
    .option("--allow-missing", "go on where the first JSON rows all lack a --key or --tag field")
    .addHelpText("after", HELP)
    .action(async (file: string, options: ImportOptions) => {
      const { importFile } = await import("../import/import-file.ts");
      await importFile(file, options);
    });
}

function delimiterOf(text: string): string {
  const delimiter = Object.hasOwn(DELIMITER_NAMES, text) ? DELIMITER_NAMES[text]! : text;
  if (delimiter.length === 1 && delimiter < "\x80" && !'"\r\n'.includes(delimiter)) return delimiter;
  throw new InvalidArgumentError("It must be tab, or one ASCII character other than a quote or a line break.");
}
