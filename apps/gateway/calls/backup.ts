import type { Params, Result } from "../../../packages/wire/calls.ts";
import { type Fields, TEXT, whole } from "../contract/schemas.ts";
import type { CallRequest } from "../contract/service.ts";
import type { BackupCallName } from "../log/admin-requests.ts";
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
  const call = adminCall<Name>(fields, async (logs, params) => {
    const request = { name, params } as CallRequest<BackupCallName>;
    return (await askLog(logs, await numberOfLog(logs, params.log), "backup", request)) as Result<Name>;
  });
  return { ...call, answerSize: "list" };
}
