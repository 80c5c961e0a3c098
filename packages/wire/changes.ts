/** The feed of changes: the log's order without its records. It says which tenants' books moved, and how far. */
import type { Partition } from "./partition.ts";

export interface ListedTenant {
  id: number;
  name: string;
  weight: number;
}

export interface TenantChange extends ListedTenant {
  /** Its last matching seq in the page's range, or the seq at which its import ended if that is later. */
  seq: number;
  /** The log time of its first, in milliseconds since 1970. */
  time: number;
}

/** Some records of each tenant. `book` may be hidden. Without it, they are those of all the books that are not. */
export interface WatchedStream {
  book?: string | undefined;
  bookPrefix?: string | undefined;
  /** Any of these. */
  tags?: string[] | undefined;
}

export interface ChangesQuery {
  after: number;
  /** How long to wait if there is nothing to list. With none the call is linearizable. */
  waitMs?: number | undefined;
  /** By tenant. */
  partition?: Partition | undefined;
  /** Any of these. */
  streams: WatchedStream[];
}

export interface ChangesPage {
  /** Each living tenant that has a matching record past `after` and up to `cursor`, once, by its first such record. */
  tenants: TenantChange[];
  cursor: number;
  /** Whether a limit cut the page short. */
  more: boolean;
}
