import type { Params, Result } from "../../../packages/wire/calls.ts";
import { type Fields, TEXT, whole } from "../contract/schemas.ts";
import type { CallRequest } from "../contract/service.ts";
import type { BackupCallName } from "../log/admin-requests.ts";
import { noteOf } from "../log/audit-notes.ts";
import { askLog, numberOfLog } from "../log/logs.ts";
import { adminCall, type CallDeclaration, type CallsOf } from "./call.ts";

/** Segments and batches are numbered within this, so that a number fits the keys of storage. */
const MAX_KEY_NUMBER = 2 ** 47;

export const BACKUP_CALLS: CallsOf<"backup"> = {
  "backup.state": backupCall("backup.state", { log: TEXT }),
  "backup.entries": backupCall("backup.entries", { log: TEXT, from: whole(1) }),
  "backup.batches": backupCall("backup.batches", {
    log: TEXT,
    segment: whole(1, MAX_KEY_NUMBER),
    from: whole(0, MAX_KEY_NUMBER),
    to: whole(1, MAX_KEY_NUMBER),
  }),
};

function backupCall<Name extends BackupCallName>(name: Name, fields: Fields<Params<Name>>): CallDeclaration<Name> {
  const call = adminCall<Name>(fields, async (logs, params, actor) => {
    const log = await numberOfLog(logs, params.log);
    // Every backup of a log starts with its state.
    if (name === "backup.state")
      await askLog(logs, log, "askLeader", { type: "audit", audit: noteOf(actor, "backup.create", params.log) });
    const request = { name, params } as CallRequest<BackupCallName>;
    return (await askLog(logs, log, "backup", request)) as Result<Name>;
  });
  return { ...call, answerSize: "list" };
}
