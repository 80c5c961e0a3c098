import { Archive } from "../../../packages/backup/archive.ts";
import { type BackupSource, Copy, lookAt } from "../../../packages/backup/copier.ts";
import { DamagedBackup } from "../../../packages/backup/manifest.ts";
import { openBucket } from "../../../packages/bucket/open.ts";
import type { Session } from "../../../packages/sdk/session/session.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { printable } from "../terminal/printable.ts";

export interface BackupReport {
  copiedBytes: number;
  logs: { name: string; position: number }[];
}

/** Copies a running server or cluster once. With `prune` it copies everything, and deletes the old packs. */
export async function backUp(session: Session, location: string, prune: boolean): Promise<BackupReport> {
  const bucket = await openBucket(location);
  try {
    const archive = await Archive.open(bucket);
    if (archive.manifest.writer !== undefined) {
      throw new CommandFailure(
        `${printable(location)} is a continuous backup, which only its server writes. Use another folder or prefix.`,
      );
    }
    if (!prune) await archive.check().catch(withAdvice);
    const source = sourceOf(session);
    const copy = new Copy(archive, source, prune);
    const seen = await copy.run(await lookAt(source));
    await archive.sweep();
    return { copiedBytes: copy.copiedBytes, logs: seen.map(({ name, state }) => ({ name, position: state.seq })) };
  } finally {
    bucket.close();
  }
}

function withAdvice(error: unknown): never {
  if (!(error instanceof DamagedBackup)) throw error;
  throw new CommandFailure(`${printable(error.message)} Use --prune to copy all afresh.`);
}

function sourceOf(session: Session): BackupSource {
  const decoded = (texts: string[]): Uint8Array[] => texts.map((text) => Buffer.from(text, "base64"));
  return {
    state: (log) => session.call("backup.state", { log }),
    entries: async (log, from) => decoded((await session.call("backup.entries", { log, from })).entries),
    batches: async (log, range) => decoded((await session.call("backup.batches", { log, ...range })).batches),
  };
}
