import { checkName } from "../../../packages/wire/names.ts";
import { type ClientFlags, withClient } from "../options/client-command.ts";
import { describeError, exitCodeOf, CommandFailure, UsageError } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { printJson } from "../terminal/output.ts";
import { counted, printable, quoted } from "../terminal/printable.ts";
import { InputFile } from "./input/file.ts";
import { type FieldMapping, mappedFields, mapRows } from "./map-rows.ts";
import { ProgressBar } from "./progress-bar.ts";
import { type FileReadOptions, readRows } from "./read-rows.ts";
import { formatResumeMark, KEY_HOURS, parseResumeMark } from "./resume-mark.ts";
import { RowImporter } from "./row-importer.ts";

export interface ImportOptions extends ClientFlags, FieldMapping, Omit<FileReadOptions, "name" | "fields"> {
  book: string;
  resume?: string;
}

export async function importFile(path: string, options: ImportOptions): Promise<void> {
  const { tenant, tenantFrom, book, skip = 0 } = options;
  if ((tenant ?? tenantFrom) === undefined) throw new UsageError("give --tenant or --tenant-from.");
  if (tenant !== undefined) checkName("name", "tenant", tenant);
  checkName("book", "book", book);
  const mark = options.resume === undefined ? undefined : parseResumeMark(options.resume);
  const source = await InputFile.open(path);
  await withClient(options, async (client) => {
    const importer = new RowImporter(client, book, mark);
    await load(source, importer, options).catch(async (error: unknown) => {
      throw await withResumeAdvice(error, source.name, importer, options);
    });
    const owner = tenant === undefined ? "each row's tenant" : `tenant ${quoted(tenant)}`;
    const text = `Imported ${counted(importer.imported, "row")} into book ${quoted(book)} of ${owner}.`;
    return { value: { imported: importer.imported, skipped: skip }, text };
  });
}

async function load(source: InputFile, importer: RowImporter, options: ImportOptions): Promise<void> {
  const bar = new ProgressBar(() => ({ rows: importer.imported, fractionRead: source.fractionRead }));
  try {
    const reading = { ...options, name: source.name, fields: mappedFields(options) };
    const rows = readRows(source, reading, (text) => bar.note(text));
    await importer.load(mapRows(rows, options), interruptSignal("wait"));
    // Create the book even if the file has no rows, so that a later read does not fail.
    if (options.tenant !== undefined) await importer.ensureBook(options.tenant);
  } finally {
    bar.close();
  }
}

/** The error to end with, which says how much was imported and how to resume. With --json it also prints that. */
async function withResumeAdvice(
  error: unknown,
  file: string,
  importer: RowImporter,
  options: ImportOptions,
): Promise<CommandFailure> {
  const { imported, unfinished } = importer;
  const skip = (options.skip ?? 0) + importer.completedRows;
  const resume = unfinished && formatResumeMark(unfinished);
  const cause = `${printable(file)}: ${describeError(error)}`;
  if (options.json) await printJson({ imported, skip, resume, error: cause }).catch(() => undefined);
  const doubt = unfinished?.key ? ", and the server did not answer for some more" : "";
  const when = unfinished?.key ? ` within ${KEY_HOURS} hours` : "";
  const flags = `--skip ${skip}${resume ? ` --resume ${resume}` : ""}`;
  const instead = options.resume !== undefined && !resume ? " and no --resume" : "";
  const advice =
    skip === 0 && !resume
      ? `Nothing was imported${instead ? ". Start again without --resume" : ""}.`
      : `${counted(imported, "row")} went in${doubt}. To go on without duplicates, run the same command${when} with ${flags}${instead}`;
  return new CommandFailure(`${cause}\n${advice}`, exitCodeOf(error));
}
