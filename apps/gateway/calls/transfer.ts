/** Moving one tenant between logs or clusters, with its seqs. The command line writes and reads the file in between. */

import { Type } from "typebox";
import { MAX_APPEND_RECORDS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { LISTING, OF_BOOK, OF_TENANT, optional, TEXT, whole } from "../contract/schemas.ts";
import { audited, noteOf } from "../log/audit-notes.ts";
import { adminMay, type CallsOf } from "./call.ts";

/** A log that jumped further would soon run out of seqs. */
const MAX_IMPORTED_SEQ = 2 ** 53 - 2 ** 48;
const PER_RECORD = Type.Array(whole(), { minItems: 1, maxItems: MAX_APPEND_RECORDS });
const EXPORTING = { needs: adminMay("export a tenant"), waitsForIndex: true, answerSize: "list" } as const;
const MAY_IMPORT = adminMay("import a tenant");

export const TRANSFER_CALLS: CallsOf<"export" | "import"> = {
  "export.begin": {
    params: OF_TENANT,
    needs: EXPORTING.needs,
    async inTenant({ vlog, tenant, rights }) {
      await vlog.askLeader({
        type: "audit",
        tenant: tenant.id,
        audit: noteOf(rights.actor, "tenant.export", tenant.name),
      });
      return {};
    },
  },
  "export.books": {
    params: { ...OF_TENANT, ...LISTING },
    ...EXPORTING,
    async inTenant({ vlog, tenant, signal }, params) {
      const { items, ...next } = await vlog.exportBooks(tenant, params, signal);
      return { books: items, ...next };
    },
  },
  "export.tagFloors": {
    params: { ...OF_BOOK, after: optional(TEXT) },
    ...EXPORTING,
    inTenant({ vlog, tenant }, { book, after }) {
      if (after !== undefined) checkName("label", "after", after);
      return vlog.listTagFloors(tenant.id, book, after);
    },
  },
  "import.begin": {
    params: { ...OF_TENANT, through: whole(0, MAX_IMPORTED_SEQ) },
    needs: MAY_IMPORT,
    async inTenant({ vlog, tenant, rights }, { through }) {
      // The log first jumps past the old seqs, so that every later record of the tenant follows them.
      await vlog.askLeader({ type: "jump", seq: through });
      if (through > vlog.position) await vlog.reach(through);
      await vlog.command(tenant.id, audited({ type: "beginImport", through }, rights.actor, tenant.name));
      return {};
    },
  },
  "import.records": {
    params: { ...OF_TENANT, frame: TEXT, seqs: PER_RECORD, times: PER_RECORD },
    needs: MAY_IMPORT,
    inTenant: ({ vlog, tenant }, params) => vlog.importRecords(tenant.id, params).then(() => ({})),
  },
  "import.floor": {
    params: { ...OF_BOOK, tag: optional(TEXT), floor: whole() },
    needs: MAY_IMPORT,
    async inTenant({ vlog, tenant }, { book, tag, floor }) {
      if (tag !== undefined) checkName("label", "tag", tag);
      await vlog.command(tenant.id, { type: "importFloor", book, tag, floor });
      return {};
    },
  },
  "import.end": {
    params: OF_TENANT,
    needs: MAY_IMPORT,
    inTenant: ({ vlog, tenant }) => vlog.command(tenant.id, { type: "endImport" }).then(() => ({})),
  },
};
