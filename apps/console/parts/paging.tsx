import type { JSX } from "preact";
import { useState } from "preact/hooks";

export const PAGE_ROWS: number = 20;

export interface Paging {
  /** What a list's route takes for the page in view. */
  query: { prefix: string; after: string | undefined; limit: number };
  /** The `after` of every page but the first, up to the one in view. */
  cursors: string[];
  go(cursors: string[]): void;
  search(prefix: string): void;
}

export function usePaging(): Paging {
  const [{ prefix, cursors }, set] = useState({ prefix: "", cursors: [] as string[] });
  return {
    query: { prefix, after: cursors.at(-1), limit: PAGE_ROWS },
    cursors,
    go: (next) => set({ prefix, cursors: next }),
    search: (next) => set({ prefix: next, cursors: [] }),
  };
}

export function Search({ paging }: { paging: Paging }): JSX.Element {
  return (
    <label class="field">
      Name starts with
      <input
        type="search"
        dir="auto"
        value={paging.query.prefix}
        onInput={(event) => paging.search(event.currentTarget.value)}
      />
    </label>
  );
}

/** Its buttons stay where they are and are never `disabled`, either of which would drop the focus. */
export function Pager({ paging, next }: { paging: Paging; next: string | undefined }): JSX.Element | null {
  const { cursors } = paging;
  const [wasNeeded, setWasNeeded] = useState(false);
  if (!wasNeeded && cursors.length === 0 && next === undefined) return null;
  function go(to: string[]): void {
    setWasNeeded(true);
    paging.go(to);
  }
  return (
    <div class="pager">
      <button type="button" aria-disabled={cursors.length === 0} onClick={() => go(cursors.slice(0, -1))}>
        Previous
      </button>
      <span aria-live="polite">Page {cursors.length + 1}</span>
      <button type="button" aria-disabled={next === undefined} onClick={() => next && go([...cursors, next])}>
        Next
      </button>
    </div>
  );
}
