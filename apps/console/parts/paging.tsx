import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { linkWith, navigate, useAddress } from "../state/address.ts";
import type { QueryParams } from "../state/api.ts";
import type { Get, Loadable } from "../state/polling.ts";
import { Loaded } from "./loaded.tsx";
import { Table, type TableProps } from "./table.tsx";

export const PAGE_ROWS: number = 20;

export type TablePage<Row> = { rows: Row[]; next: string | undefined };

export interface Paging {
  /** The query parameters that fetch the current page. */
  query: { prefix: string; after: string | undefined; limit: number };
  /** The `after` of each page from the second to the current one. */
  cursors: string[];
  go(cursors: string[]): void;
  search(prefix: string): void;
}

/** Keeps the search and the page in the address. A second list in one view needs a `scope` for its parameters. */
export function usePaging(scope?: string): Paging {
  const { query } = useAddress();
  const named = (name: string): string => (scope === undefined ? name : `${scope}.${name}`);
  const cursors = query.getAll(named("after"));
  return {
    query: { prefix: query.get(named("prefix")) ?? "", after: cursors.at(-1), limit: PAGE_ROWS },
    cursors,
    go: (next) => navigate(linkWith({ [named("after")]: next })),
    search: (prefix) => navigate(linkWith({ [named("prefix")]: prefix, [named("after")]: undefined }), "replace"),
  };
}

/** Fetches a page from a list route, whose reply has the items under `field`. */
export async function getPage<Row>(
  get: Get,
  route: string,
  field: string,
  query: QueryParams,
): Promise<TablePage<Row>> {
  const reply = await get<Record<string, Row[]> & { next?: string }>(route, query);
  return { rows: reply[field] ?? [], next: reply.next };
}

export function Search({ paging }: { paging: Paging }): JSX.Element {
  return (
    <label class="field">
      Name starts with
      <input
        type="search"
        dir="auto"
        autocapitalize="off"
        value={paging.query.prefix}
        onInput={(event) => paging.search(event.currentTarget.value)}
      />
    </label>
  );
}

type PagedTableProps<Row> = Omit<TableProps<Row>, "rows"> & { from: Loadable<TablePage<Row>>; paging: Paging };

export function PagedTable<Row>({ from, paging, ...table }: PagedTableProps<Row>): JSX.Element {
  return (
    <>
      <Loaded from={from}>{({ rows }) => <Table {...table} rows={rows} />}</Loaded>
      <Pager paging={paging} next={from.value?.next} />
    </>
  );
}

/** The buttons are never removed or `disabled` once used, because either would drop the keyboard focus. */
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
