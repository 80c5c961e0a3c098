import { invalid } from "../../wire/errors.ts";
import { checkFields, checkInteger } from "../internal/checks.ts";
import { CONSISTENCY_FIELDS, type LatestOptions } from "../model/options.ts";
import type { Latest, LogRecord, RecordSource } from "../model/records.ts";
import type { Session } from "../session/session.ts";
import { decodeAll, decoderOf } from "./decoding.ts";

const LATEST_FIELDS = ["tags", "before", "aux", ...CONSISTENCY_FIELDS];

/** Reads the last record of each tag. That takes one request, unless the records do not fit in one page. */
export async function readLatest<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: LatestOptions,
): Promise<Latest<Data>> {
  checkFields("options", options, LATEST_FIELDS);
  if (!Array.isArray(options.tags)) throw invalid("tags", "must be an array of strings");
  checkInteger("before", options.before, 0);
  const { tenant, book } = source;
  const { before, aux, signal } = options;
  const request = { tenant, book, tags: [...options.tags], before, aux, latest: true };
  const found = new Map<number, LogRecord<Data>>();

  let page = await session.read(request, options);
  const { position } = page;
  const { seqs, floor } = page.latest!;
  for (;;) {
    for (const record of decodeAll(await decoderOf(page, source))) found.set(record.seq, record);
    if (!page.more) break;
    const tags = request.tags.filter((_tag, at) => seqs[at] !== 0 && !found.has(seqs[at]!));
    const rest = { ...request, tags, before: Math.min(before ?? Infinity, position + 1) };
    page = await session.read(rest, { position, signal });
    // A trim has removed one of the records since the first page, so start again.
    if (page.latest!.seqs.includes(0)) return readLatest(session, source, options);
  }
  return { records: seqs.map((seq) => found.get(seq)), position, floor };
}
