import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";

export interface TableColumn<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** A figure stands to the right, and a wide column takes the spare room. */
  kind?: "figure" | "wide" | "unbroken";
}

interface TableProps<Row> {
  label: string;
  columns: TableColumn<Row>[];
  rows: readonly Row[];
  keyOf: (row: Row) => string | number;
  /** What stands in place of a table with no rows. */
  empty: ComponentChildren;
}

export function Table<Row>({ label, columns, rows, keyOf, empty }: TableProps<Row>): JSX.Element {
  useKeptFocus();
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    // It can be focused, so that keys scroll it on a narrow screen.
    <div class="scroller" role="group" aria-label={label} tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th scope="col" class={kind}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ cell, kind }) => (
                <td class={kind}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** A browser takes the focus from a row that moves, as rows do when they are ranked afresh. */
function useKeptFocus(): void {
  const focused = document.activeElement;
  useLayoutEffect(() => {
    const isLost = document.activeElement === document.body && focused !== document.body;
    if (isLost && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  });
}
