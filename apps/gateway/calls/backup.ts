import { TEXT, whole } from "../contract/schemas.ts";
import { noteOf } from "../log/audit-notes.ts";
import { askLog, numberOfLog } from "../log/logs.ts";
import { adminCall, type CallsOf } from "./call.ts";

/** Segments and batches are numbered within this, so that a number fits the keys of storage. */
const MAX_KEY_NUMBER = 2 ** 47;
const RANGE = { segment: whole(1, MAX_KEY_NUMBER), from: whole(0, MAX_KEY_NUMBER), to: whole(1, MAX_KEY_NUMBER) };
const LARGE = { answerSize: "list" } as const;

export const BACKUP_CALLS: CallsOf<"backup"> = {
  "backup.state": {
    ...adminCall<"backup.state">({ log: TEXT }, async (logs, params, actor) => {
      const log = await numberOfLog(logs, params.log);
      // Every backup of a log starts with its state.
      await askLog(logs, log, "askLeader", { type: "audit", audit: noteOf(actor, "backup.create", params.log) });
      return { state: (await askLog(logs, log, "backupState", 0, true)).state };
    }),
    ...LARGE,
  },
  "backup.entries": {
    ...adminCall<"backup.entries">({ log: TEXT, from: whole(1) }, async (logs, { log, from }) => ({
      entries: (await askLog(logs, await numberOfLog(logs, log), "backupEntries", from)).map(base64),
    })),
    ...LARGE,
  },
  "backup.batches": {
    ...adminCall<"backup.batches">({ log: TEXT, ...RANGE }, async (logs, { log, ...range }) => ({
      batches: (await askLog(logs, await numberOfLog(logs, log), "backupBatches", range)).map(base64),
    })),
    ...LARGE,
  },
};

function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
}
