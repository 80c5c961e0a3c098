/** How long a book keeps its records, by its own setting or its tenant's. */
import type { ComponentChildren, JSX } from "preact";
import type { BookInfo, Retention, TenantInfo } from "../../../../packages/wire/calls.ts";
import { HIDDEN_MARK } from "../../../../packages/wire/names.ts";
import { EditAmount } from "../../parts/edit-amount.tsx";
import type { Tile } from "../../parts/tiles.tsx";
import { bytes, count } from "../../state/format.ts";
import { BYTES, exactly, SECONDS } from "../../state/units.ts";

const LIMITS = [
  { field: "seconds", title: "Keep for", units: SECONDS, usualUnit: "d", none: "for ever", format: duration },
  { field: "bytes", title: "Keep at most", units: BYTES, usualUnit: "GiB", none: "any size", format: bytes },
] as const;

function duration(seconds: number): string {
  const [amount, unit] = exactly(seconds, SECONDS);
  return `${count(amount)} ${unit}`;
}

export function retentionInForce(
  book: Pick<BookInfo, "name" | "retention">,
  tenant: TenantInfo,
): { retention: Retention; isInherited: boolean } {
  const inherited = book.retention === undefined && !book.name.includes(HIDDEN_MARK) ? tenant.retention : undefined;
  return { retention: book.retention ?? inherited ?? {}, isInherited: inherited !== undefined };
}

export function retentionText(retention: Retention): string {
  const limits = LIMITS.flatMap(({ field, format }) =>
    retention[field] === undefined ? [] : format(retention[field]),
  );
  return limits.join(", ") || "for ever";
}

export interface RetentionEditor {
  owner: string;
  /** Where a lower limit deletes records. */
  reach: ComponentChildren;
  patch: (changes: object) => Promise<unknown>;
}

/** A tile for each limit, with a button to edit it if there is an `editor`. */
export function retentionTiles(retention: Retention, note: string, editor: RetentionEditor | false): Tile[] {
  return LIMITS.map(({ field, none, format, ...setting }) => {
    const value = retention[field];
    const edit = ({ owner, reach, patch }: RetentionEditor): JSX.Element => (
      <EditAmount
        {...setting}
        owner={owner}
        value={value}
        kind="positive"
        placeholder={none}
        save={(next) => patch({ merge: { retention: { [field]: next } } })}
      >
        <p class="notice warn">Records past this limit are deleted at once from {reach}. This cannot be undone.</p>
      </EditAmount>
    );
    const figure = value === undefined ? none : format(value);
    return {
      title: setting.title,
      figure,
      detail: note && <span class="gauge">{note}</span>,
      action: editor && edit(editor),
    };
  });
}
