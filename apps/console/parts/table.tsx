import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";

export interface TableColumn<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** "figure" is aligned right, "wide" takes the spare width, "unbroken" does not wrap, and "buttons" is for actions. */
  kind?: "figure" | "wide" | "unbroken" | "buttons";
}

export interface TableProps<Row> {
  label: string;
  columns: TableColumn<Row>[];
  rows: readonly Row[];
  keyOf: (row: Row) => string | number;
  /** Shown in place of a table with no rows. */
  empty: ComponentChildren;
}

export function Table<Row>({ label, columns, rows, keyOf, empty }: TableProps<Row>): JSX.Element {
  useKeptFocus();
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    // Focusable, so that the arrow keys can scroll it on a narrow screen.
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
              {columns.map(({ title, cell, kind }) => (
                <td class={kind} data-title={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Restores the focus, which a browser drops when the focused row moves, as it does when rows are sorted again. */
function useKeptFocus(): void {
  const focused = document.activeElement;
  useLayoutEffect(() => {
    const isLost = document.activeElement === document.body && focused !== document.body;
    if (isLost && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  });
}
