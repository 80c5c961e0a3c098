import { mapConcurrently } from "../../../primitives/map-concurrently.ts";
import { type Abortable, type AllTenants, partitionOf, type Tenant } from "../../index.ts";
import {
  checkFields,
  checkInteger,
  findTenants,
  hasCode,
  invalid,
  MAX_COUNTED_RECORDS,
  MAX_DESCRIBED_TENANTS,
  MAX_FOUND_TENANTS,
  readChanges,
} from "../../internal.ts";
import { ControlBook } from "../membership/control-book.ts";
import { type GroupState, liveMembers, type MemberInfo, type PartitionSlot } from "../membership/group-state.ts";
import { type Health, stallMsOf, worstOf } from "../membership/health.ts";
import type { StateNote } from "../membership/state-books.ts";
import { type Fault, readFault } from "./faults.ts";
import { type Listed, markOf, readListings } from "./roster.ts";
import type { ServiceBook, ServiceSettings } from "./service-book.ts";

export interface TenantLag {
  tenant: string;
  health: Health;
  /** How many records or jobs wait or are under way. */
  lag: number;
  /** When it last had none, RFC 3339. */
  since: string;
  /** For an app: the function that they are for. */
  function?: string;
}

export interface TenantSetAside {
  tenant: string;
  error: Fault;
  /** How many tries in a row have failed, and when the next is due, RFC 3339. */
  failures: number;
  retryAt: string;
  function?: string;
}

export interface ServiceDescription {
  name: string;
  /** The worst of its tenants'. */
  health: Health;
  /** The workers. Their `partitions` are shares of the tenants. */
  members: MemberInfo[];
  /** The tenants that are behind: first those that are not simply `working`, then by their lag. */
  behind: TenantLag[];
  setAside: TenantSetAside[];
  /** How many tenants there are of each, since `limit` cuts both lists short. */
  behindCount: number;
  setAsideCount: number;
  /** The sum of the tenants' lags. */
  lag: number;
  /** Whether the true lag may be higher: a count stopped at its limit, or not every tenant's lag was counted. */
  lagCapped: boolean;
  /** The earliest `since` of all the tenants that are behind. Absent if none is. */
  since?: string;
}

export interface DescribeServiceOptions extends Abortable {
  /** The most tenants in each list. 20 by default, and 256 at most. */
  limit?: number | undefined;
}

/** Counts a tenant's unfinished records or jobs, and says whether they are moving. It must write nothing. */
export type LagCounter = (
  tenant: Tenant,
  settings: ServiceSettings,
  signal: AbortSignal | undefined,
  stallMs: number,
) => Promise<Pick<TenantLag, "lag" | "health">>;

export const DEFAULT_LISTED: number = 20;
export const COUNTS_AT_ONCE: number = 16;
/** How long it goes on reading feeds that the workers have yet to follow. */
const MAX_FEED_MS = 2000;
const NO_LAG = { lag: 0, health: "caught_up" } as const;

export function checkDescribeOptions(options: DescribeServiceOptions): void {
  checkFields("options", options, ["limit", "signal"]);
  checkInteger("limit", options.limit, 1);
  if ((options.limit ?? 0) > MAX_DESCRIBED_TENANTS) throw invalid("limit", `must be at most ${MAX_DESCRIBED_TENANTS}`);
}

export async function describeService(
  book: ServiceBook,
  lagOf: LagCounter,
  { limit = DEFAULT_LISTED, signal }: DescribeServiceOptions,
): Promise<ServiceDescription> {
  const { all } = book.reach;
  const settings = await book.get(signal);
  const askedAtMs = Date.now();
  const { state, listed } = await readRoster(book, settings, signal);
  const isWhole = await addUnlisted(book, settings, state, listed, signal);
  const sinceOf = ({ sinceMs, dueAtMs }: Listed): number => sinceMs ?? (dueAtMs || askedAtMs);
  const waiting = [...listed.values()].filter(({ sinceMs, dueAtMs }) => sinceMs !== undefined || dueAtMs <= askedAtMs);
  const named = await withNames(
    all,
    waiting.sort((a, b) => sinceOf(a) - sinceOf(b)),
    signal,
  );
  const members = liveMembers(state, askedAtMs);
  const lags = await mapConcurrently(named.slice(0, MAX_DESCRIBED_TENANTS), COUNTS_AT_ONCE, ({ name }) =>
    lagOf(all.tenant(name), settings, signal, stallMsOf(members)).catch((error: unknown) =>
      hasCode(error, "not_found") ? NO_LAG : ignoreUnreadable(error, signal),
    ),
  );
  const healthOf = ({ failures, code }: Listed, own: Health = "working"): Health => {
    if (own === "missed_records" || code === "trimmed") return "missed_records";
    return members.length === 0 ? "stalled" : failures === undefined ? own : "failing";
  };
  // A tenant whose lag is unknown is behind if the roster or the feed says so.
  const late = named
    .map((entry, at) => ({ entry, lag: lags[at]?.lag, health: healthOf(entry, lags[at]?.health) }))
    .filter(({ entry, lag, health }) => health === "missed_records" || (lag ?? entry.sinceMs ?? entry.dueAtMs));
  const timeOf = (entry: Listed): string => new Date(sinceOf(entry)).toISOString();
  const behind = late
    .flatMap(({ entry, lag, health }) =>
      lag === undefined ? [] : { tenant: entry.name, health, lag, since: timeOf(entry) },
    )
    .sort(byTrouble);
  const failing = named.filter(({ failures }) => failures !== undefined);
  return {
    name: settings.service.name,
    health: worstOf([...late.map(({ health }) => health), ...failing.map((entry) => healthOf(entry))]),
    members,
    behind: behind.slice(0, limit),
    setAside: await mapConcurrently(failing.slice(0, limit), COUNTS_AT_ONCE, (entry) =>
      setAsideOf(book, entry, signal),
    ),
    behindCount: late.length,
    setAsideCount: failing.length,
    lag: behind.reduce((sum, { lag }) => sum + lag, 0),
    lagCapped: !isWhole || named.some((_entry, at) => (lags[at]?.lag ?? Infinity) >= MAX_COUNTED_RECORDS),
    ...(late[0] && { since: timeOf(late[0].entry) }),
  };
}

/** Tenants in trouble come first, so that a short list shows them. */
export function byTrouble(a: TenantLag, b: TenantLag): number {
  return Number(a.health === "working") - Number(b.health === "working") || b.lag - a.lag;
}

async function readRoster(
  book: ServiceBook,
  settings: ServiceSettings,
  signal: AbortSignal | undefined,
): Promise<{ state: GroupState; listed: Map<number, Listed> }> {
  for (let tries = 1; ; tries++) {
    const { book: controlBook, state } = await ControlBook.read(book, settings, signal);
    const read = ({ note }: PartitionSlot, partition: number): Promise<Listed[]> =>
      readListings(controlBook, partition, note as StateNote | undefined, signal);
    try {
      const listings = await Promise.all(state.slots.map(read));
      return { state, listed: new Map(listings.flat().map((entry) => [entry.id, entry])) };
    } catch (error) {
      // A worker has named a newer snapshot meanwhile, and trimmed this one.
      if (!hasCode(error, "trimmed") || tries === 3) throw error;
    }
  }
}

/** Adds the tenants that have moved since the roster's cursors, as when no worker runs. Gives whether that is all. */
async function addUnlisted(
  { reach: { all, logs } }: ServiceBook,
  { service: { streams } }: ServiceSettings,
  { slots }: GroupState,
  listed: Map<number, Listed>,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const endsAtMs = performance.now() + MAX_FEED_MS;
  const marks = slots.map(({ note }) => new Map(markOf(note).cursors));
  const readLog = async (log: string): Promise<boolean> => {
    const cursors = marks.map((mark) => mark.get(log) ?? 0);
    for (let after = Math.min(...cursors); performance.now() < endsAtMs;) {
      const page = await readChanges(all, { log, after, streams, signal });
      for (const { id, name, seq, time } of page.tenants) {
        const partition = partitionOf({ key: name, seq: 0 }, slots.length);
        if (seq <= cursors[partition]!) continue;
        const entry = listed.get(id) ?? { id, partition, log, dueAtMs: 0 };
        entry.sinceMs ??= time;
        listed.set(id, entry);
      }
      if (!page.more) return true;
      after = page.cursor;
    }
    return false;
  };
  return (await Promise.all(logs.map(readLog))).every(Boolean);
}

/** Keeps the order, and leaves out the tenants that were deleted. */
async function withNames(
  all: AllTenants,
  entries: Listed[],
  signal: AbortSignal | undefined,
): Promise<(Listed & { name: string })[]> {
  const names = new Map<number, string>();
  for (const log of new Set(entries.map((entry) => entry.log))) {
    const ids = entries.filter((entry) => entry.log === log).map(({ id }) => id);
    for (let at = 0; at < ids.length; at += MAX_FOUND_TENANTS) {
      const found = await findTenants(all, log, ids.slice(at, at + MAX_FOUND_TENANTS), signal);
      for (const { id, name } of found) names.set(id, name);
    }
  }
  return entries.filter(({ id }) => names.has(id)).map((entry) => Object.assign(entry, { name: names.get(entry.id)! }));
}

async function setAsideOf(
  book: ServiceBook,
  listed: Listed & { name: string },
  signal: AbortSignal | undefined,
): Promise<TenantSetAside> {
  const { name, dueAtMs } = listed;
  const kept = await readFault(book.reach.all.tenant(name).book(book.tenantBook), signal).catch((error: unknown) =>
    ignoreUnreadable(error, signal),
  );
  // Any worker's token can write the roster, and these two go into metrics as they are.
  const code = typeof listed.code === "string" ? listed.code : undefined;
  const failures = Number.isSafeInteger(listed.failures) ? listed.failures! : 0;
  const message = `it failed${code === undefined ? "" : ` with ${code}`}; the workers' warnings have the whole error`;
  const error = kept && kept.code === code ? kept : { name: "Error", message, ...(code !== undefined && { code }) };
  return { tenant: name, error, failures, retryAt: new Date(dueAtMs || Date.now()).toISOString() };
}

/** A tenant can write anything in its books, and must not hide the others. An outage or a refusal is the caller's to see. */
function ignoreUnreadable(error: unknown, signal: AbortSignal | undefined): undefined {
  signal?.throwIfAborted();
  if (hasCode(error, "unavailable", "unauthenticated", "forbidden")) throw error;
}
