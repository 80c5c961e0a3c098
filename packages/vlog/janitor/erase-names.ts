/** The part of an erasure that a purge leaves alone: names of tags and books in rows that are still alive. */
import type { Task } from "../../log/task.ts";
import { abridgeRefusals, packRefusals } from "../../wire/refusals.ts";
import { isRepeat, removeEvent, withoutDeletedNames } from "../index/audit.ts";
import type { KeptVerdict } from "../index/catalog.ts";
import { bytesOfKey, byteText } from "../index/store/keys.ts";
import type { JanitorContext } from "./context.ts";
import { endSlice, forEachRow, SLICE_ROWS } from "./slices.ts";

export function* eraseNames(context: JanitorContext): Task {
  const { catalog, erasedAt } = context.index;
  for (const rows of catalog.audit.slices(SLICE_ROWS)) {
    for (const [key, row] of rows) {
      const erased = withoutDeletedNames(catalog, row);
      if (isRepeat(catalog, row) && !catalog.tenant(row.tenant!.id)) removeEvent(catalog, key, row);
      else if (erased !== row) catalog.audit.set(key, erased);
    }
    yield* endSlice(context);
  }
  for (const rows of catalog.tenants.slices(SLICE_ROWS)) {
    for (const [, tenant] of rows)
      if (!tenant.deleted && (tenant.erasedAt ?? 0) > erasedAt) yield* eraseInVerdicts(context, tenant.id);
    yield* endSlice(context);
  }
}

/** A refusal that is kept for retries may name a book or a tag. It keeps its code, which is all that verdicts rest on. */
function* eraseInVerdicts(context: JanitorContext, tenant: number): Task {
  const { producers } = context.index.catalog;
  yield* forEachRow(context, producers, tenant, (key, row) => {
    if (row.verdicts.some(({ refusals }) => refusals.length > 0))
      producers.set(key, { ...row, verdicts: row.verdicts.map(withoutDetails) });
  });
  yield* endSlice(context);
}

function withoutDetails({ refusals, ...verdict }: KeptVerdict): KeptVerdict {
  const packed = typeof refusals === "string" ? bytesOfKey(refusals) : packRefusals(refusals);
  return { ...verdict, refusals: byteText(abridgeRefusals(packed, 0)) };
}
