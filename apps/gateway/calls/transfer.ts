/** Exporting one tenant and importing it elsewhere, with its seqs. The command line writes and reads the file in between. */

import { type TProperties, Type } from "typebox";
import type { CopiedRow } from "../../../packages/vlog/contract.ts";
import {
  MAX_APPEND_RECORDS,
  MAX_LIST_ITEMS,
  MAX_NAME_BYTES,
  MAX_TOKEN_ANCESTORS,
} from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import {
  ACCESS,
  choice,
  closed,
  FLAG,
  LISTING,
  OF_BOOK,
  OF_TENANT,
  optional,
  TEXT,
  whole,
} from "../contract/schemas.ts";
import { validateFields } from "../contract/validation.ts";
import { audited, noteOf } from "../log/audit-notes.ts";
import { jumpPast } from "../log/open-log.ts";
import { commandAsCaller } from "../records/command-quota.ts";
import { adminMay, type CallsOf } from "./call.ts";

/** A log that jumped further would soon run out of seqs. */
const MAX_IMPORTED_SEQ = 2 ** 53 - 2 ** 48;
const PER_RECORD = Type.Array(whole(), { minItems: 1, maxItems: MAX_APPEND_RECORDS });
const EXPORTING = { needs: adminMay("export a tenant"), waitsForIndex: true, answerSize: "list" } as const;
const MAY_IMPORT = adminMay("import a tenant");
const ADDRESS = closed({ log: whole(0, 2 ** 32 - 1), id: whole(1, 2 ** 32 - 1) });
const SHORT_TEXT = Type.String({ minLength: 1, maxLength: MAX_NAME_BYTES });

/** The rows go into the index as they are, so a file must not be able to give them another shape. */
const ROW_FIELDS: Record<string, TProperties> = {
  deletedBooks: { floor: whole() },
  tokens: {
    ...ACCESS,
    id: SHORT_TEXT,
    hash: TEXT,
    name: optional(TEXT),
    expiresAt: optional(Type.Integer()),
    createdAt: whole(),
    createdBy: optional(closed({ id: TEXT, name: TEXT })),
    ancestors: optional(Type.Array(SHORT_TEXT, { maxItems: MAX_TOKEN_ANCESTORS })),
  },
  producers: {
    next: whole(),
    usedAt: whole(),
    digest: TEXT,
    verdicts: Type.Array(
      closed({ first: whole(), time: whole(), givenUp: FLAG, refusals: { type: ["string", "array"] } }),
    ),
  },
};
const ROW = closed({
  table: choice(Object.keys(ROW_FIELDS)),
  key: TEXT,
  row: Type.Object({}, { additionalProperties: true }),
});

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
  "export.freeze": {
    params: { ...OF_TENANT, frozen: FLAG },
    needs: adminMay("freeze or unfreeze a tenant"),
    inTenant: (context, { frozen }) => commandAsCaller(context, { type: "freeze", isFrozen: frozen }).then(() => ({})),
  },
  "export.addresses": {
    params: OF_TENANT,
    needs: EXPORTING.needs,
    async forAdmin({ directory }, { tenant }) {
      const { log, id, aliases = [] } = await directory.currentRow(tenant);
      return { result: { addresses: [...aliases, { log, id }] } };
    },
  },
  "export.rows": {
    params: { ...OF_TENANT, through: whole(), after: optional(Type.String({ maxLength: 512 })) },
    ...EXPORTING,
    inTenant: ({ vlog, tenant }, { through, after }) => vlog.exportRows(tenant.id, through, after),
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
      await jumpPast(vlog, through);
      await vlog.command(tenant.id, audited({ type: "beginImport", through }, rights.actor, tenant.name));
      return {};
    },
  },
  "import.records": {
    params: { ...OF_TENANT, frame: TEXT, seqs: PER_RECORD, times: PER_RECORD },
    needs: MAY_IMPORT,
    inTenant: ({ vlog, tenant }, { frame, seqs, times }) =>
      vlog.importRecords(tenant.id, { frame: Buffer.from(frame, "base64"), seqs, times }).then(() => ({})),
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
  "import.rows": {
    params: { ...OF_TENANT, rows: Type.Array(ROW, { maxItems: MAX_LIST_ITEMS }) },
    needs: MAY_IMPORT,
    async inTenant({ vlog, tenant }, { rows }) {
      for (const { table, row } of rows) validateFields(ROW_FIELDS[table]!, row, "rows");
      await vlog.command(tenant.id, { type: "importRows", rows: rows as CopiedRow[] }, true);
      return {};
    },
  },
  "import.addresses": {
    params: { ...OF_TENANT, addresses: Type.Array(ADDRESS, { maxItems: MAX_LIST_ITEMS }) },
    needs: MAY_IMPORT,
    async forAdmin({ logs, directory }, { tenant, addresses }) {
      const { name } = await directory.currentRow(tenant);
      await logs.first.admin("command", { type: "alias", name, aliases: addresses });
      return { result: {} };
    },
  },
  "import.end": {
    params: OF_TENANT,
    needs: MAY_IMPORT,
    inTenant: ({ vlog, tenant }) => vlog.command(tenant.id, { type: "endImport" }).then(() => ({})),
  },
};
