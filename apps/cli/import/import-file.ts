import { checkName } from "../../../packages/wire/names.ts";
import { type ClientOptions, withClient } from "../options/client-command.ts";
import { describe, EXIT, exitCodeOf, Failure } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { printJson, printResult } from "../terminal/output.ts";
import { counted, printable, quoted } from "../terminal/printable.ts";
import { entriesOf, fieldsOf, type Mapping } from "./entries.ts";
import { Loader } from "./loader.ts";
import { ProgressBar } from "./progress-bar.ts";
import { type ReadOptions, readRows } from "./read-rows.ts";
import { formatMark, KEY_HOURS, parseMark } from "./resume-mark.ts";
import { Source } from "./source.ts";

export interface ImportOptions extends ClientOptions, Mapping, Omit<ReadOptions, "name" | "fields"> {
  book: string;
  resume?: string;
}

export async function importFile(path: string, options: ImportOptions): Promise<void> {
  const { tenant, tenantFrom, book, skip = 0 } = options;
  if ((tenant ?? tenantFrom) === undefined) throw new Failure("give --tenant or --tenant-from.", EXIT.usage);
  if (tenant !== undefined) checkName("name", "tenant", tenant);
  checkName("book", "book", book);
  const mark = options.resume === undefined ? undefined : parseMark(options.resume);
  const source = await Source.open(path);
  await withClient(options, async (client) => {
    const loader = new Loader(client, book, mark);
    try {
      await load(source, loader, options);
    } catch (error) {
      throw await stopped(error, source, loader, options);
    }
    const owner = tenant === undefined ? "each row's tenant" : `tenant ${quoted(tenant)}`;
    const text = `Imported ${counted(loader.imported, "row")} into book ${quoted(book)} of ${owner}.`;
    await printResult(options, { imported: loader.imported, skipped: skip }, text);
  });
}

async function load(source: Source, loader: Loader, options: ImportOptions): Promise<void> {
  const bar = new ProgressBar(() => ({ rows: loader.imported, share: source.share }));
  try {
    const reading = { ...options, name: source.name, fields: fieldsOf(options) };
    const rows = readRows(source, reading, (text) => bar.note(text));
    await loader.load(entriesOf(rows, options), interruptSignal("wait"));
    // A file with no rows leaves its book too, so that what reads it next need not fail.
    if (options.tenant !== undefined) await loader.prepare(options.tenant);
  } finally {
    bar.close();
  }
}

async function stopped(error: unknown, source: Source, loader: Loader, options: ImportOptions): Promise<Failure> {
  const { imported, unfinished } = loader;
  const skip = (options.skip ?? 0) + loader.passed;
  const resume = unfinished && formatMark(unfinished);
  const cause = `${printable(source.name)}: ${describe(error)}`;
  if (options.json) await printJson({ imported, skip, resume, error: cause }).catch(() => undefined);
  const doubt = unfinished?.key ? ", and the server did not answer for some more" : "";
  const when = unfinished?.key ? ` within ${KEY_HOURS} hours` : "";
  const flags = `--skip ${skip}${resume ? ` --resume ${resume}` : ""}`;
  const instead = options.resume !== undefined && !resume ? " and no --resume" : "";
  const advice =
    skip === 0 && !resume
      ? `Nothing was imported${instead ? ". Start again without --resume" : ""}.`
      : `${counted(imported, "row")} went in${doubt}. To go on without duplicates, run the same command${when} with ${flags}${instead}`;
  return new Failure(`${cause}\n${advice}`, exitCodeOf(error));
}
