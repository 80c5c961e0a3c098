/** Joins small packs, of which a continuous backup adds one every few seconds. It loses nothing. */
import type { Archive } from "./archive.ts";
import type { Pack } from "./manifest.ts";
import { PACK_BYTES, PackBuilder, readPack } from "./packs.ts";

const SMALL_BYTES = PACK_BYTES / 4;
/** This many small packs in a row are worth a merge. */
const LONG_RUN = 8;

/** Does one merge, if any is worth it, and says whether it did. */
export async function mergeSome(archive: Archive, log: number): Promise<boolean> {
  const inputs = packsToMerge(archive.logs[log]!.packs);
  if (inputs.length === 0) return false;
  const builder = new PackBuilder();
  for (const pack of inputs) for (const value of await readPack(archive.bucket, pack)) builder.add(value);
  const merged = { ...(await archive.upload(builder)), from: inputs[0]!.from };
  await archive
    .commitLog(log, (backup) => {
      const at = backup.packs.findIndex(({ name }) => name === inputs[0]!.name);
      return { ...backup, packs: backup.packs.toSpliced(at, inputs.length, merged) };
    })
    .finally(() => archive.abandoned([merged]));
  return true;
}

/** Some neighbours that hold at the same positions, or none. */
function packsToMerge(packs: Pack[]): Pack[] {
  let run: Pack[] = [];
  for (const pack of [...packs, undefined]) {
    const isSmall = pack !== undefined && pack.until === undefined && pack.bytes! < SMALL_BYTES;
    if (isSmall && (run.length === 0 || run[0]!.from === pack.from)) run.push(pack);
    else if (run.length >= LONG_RUN && endOf(run).length > 1) return endOf(run);
    else run = isSmall ? [pack] : [];
  }
  return [];
}

/** A pack is merged only once those after it have outgrown it, so each byte is copied a logarithmic number of times. */
function endOf(run: Pack[]): Pack[] {
  let laterBytes = run.reduce((sum, { bytes }) => sum + bytes!, 0);
  const start = run.findIndex(({ bytes }) => bytes! <= (laterBytes -= bytes!));
  let bytes = 0;
  return start < 0 ? [] : run.slice(start).filter((pack) => (bytes += pack.bytes!) <= PACK_BYTES);
}
