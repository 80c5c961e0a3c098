import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { describeError, CommandFailure } from "../../terminal/failure.ts";
import { Lookahead } from "./lookahead.ts";

const MAGIC = "1f8b";
/** The chunk size of a file stream, so that runs of rows are equally long with and without gzip. */
const CHUNK_BYTES = 64 * 1024;

/** Decompresses gzip, with backpressure, and passes anything else through. It goes by content: stdin has no name. */
export async function* gunzipped(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const bytes = new Lookahead(source);
  const head = await bytes.peek((_chunk, total) => total >= 2);
  if (head.toString("hex", 0, 2) !== MAGIC) return yield* bytes;
  try {
    // The last stream throws the pipeline's error to its reader, so the callback has nothing to do.
    yield* pipeline(bytes, createGunzip({ chunkSize: CHUNK_BYTES }), () => undefined);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "Z_BUF_ERROR") throw new CommandFailure("the gzip data ends too early. Was the file cut short?");
    if (code !== "Z_DATA_ERROR") throw error;
    throw new CommandFailure(
      `the gzip data is damaged (${describeError(error)}). Damage can show late, so check any rows that went in against a sound copy.`,
    );
  }
}
