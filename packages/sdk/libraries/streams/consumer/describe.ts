import type { Abortable } from "../../../index.ts";
import { signalOf } from "../../../internal.ts";
import { ControlBook } from "../../membership/control-book.ts";
import { type Control, MAX_BOOKS, selectionOf } from "../../membership/control.ts";
import { type GroupState, liveMembers, type MemberInfo } from "../../membership/group-state.ts";
import { type Health, stallMsOf } from "../../membership/health.ts";
import { countIfThere } from "./input.ts";
import { type Identity, identityOf } from "./listing.ts";

export interface PartitionInfo {
  partition: number;
  /** Every record of the partition up to here is done. */
  cursor: number;
  /** The id of the member that owns it. */
  owner: string | null;
  /** How many records lie past the cursor. */
  lag: number;
  /** When the oldest of those was appended, RFC 3339. */
  since?: string;
}

export interface GroupDescription extends Identity {
  health: Health;
  lag: number;
  /** When the oldest record that waits was appended, RFC 3339. Absent if there is no lag. */
  since?: string;
  /** Whether a count stopped at its limit, so that the true lag is higher. */
  lagCapped: boolean;
  members: MemberInfo[];
  partitions: PartitionInfo[];
}

/** `isServed` says that a service runs it. Its workers are members only while they visit, so having none is no fault. */
export async function describeConsumer(
  control: Control,
  options: Abortable,
  isServed: boolean = false,
): Promise<GroupDescription> {
  const signal = signalOf(options);
  const settings = await control.get(signal);
  const askedAtMs = Date.now();
  const { state } = await ControlBook.read(control, settings, signal);
  const members = liveMembers(state, askedAtMs);
  // A join reads more books than the one that it is listed under.
  const books = settings.fixed?.books as string[] | null | undefined;
  const sources = books?.slice(0, MAX_BOOKS).map((name) => control.tenant.book(name)) ?? [control.source];
  const cursors = state.slots.map(({ cursor }) => cursor);
  const range = { ...selectionOf(settings), cursors, trimsAfter: state.began, signal };
  const counts = await Promise.all(
    sources.map((source) => (books ? countIfThere(source, range) : source.count(range))),
  );
  const oldestMs = cursors.map((_, partition) => Math.min(...counts.map(({ times }) => times![partition] || Infinity)));
  const partitions = state.slots.map(({ cursor, owner }, partition) => ({
    partition,
    cursor,
    owner: members.some(({ id }) => id === owner) ? owner : null,
    lag: counts.reduce((sum, each) => sum + each.counts![partition]!, 0),
    ...sinceOf(oldestMs[partition]!),
  }));
  const lag = counts.reduce((sum, { count }) => sum + count, 0);
  const lagCapped = counts.some(({ more }) => more);
  const isUnattended = members.length === 0 && !isServed && !state.isVisited;
  const isStalled = isUnattended || isStuck(state, members, oldestMs, askedAtMs);
  const moving = lag === 0 ? "caught_up" : isStalled ? "stalled" : "working";
  const health = counts.some(({ missed }) => missed) ? "missed_records" : moving;
  const since = sinceOf(Math.min(...oldestMs));
  return { ...identityOf(control.name, settings), health, lag, ...since, lagCapped, members, partitions };
}

function sinceOf(oldestMs: number): { since?: string } {
  return oldestMs === Infinity ? {} : { since: new Date(oldestMs).toISOString() };
}

/** `oldestMs` has the time of each partition's oldest waiting record, or Infinity. */
function isStuck({ slots }: GroupState, members: MemberInfo[], oldestMs: number[], nowMs: number): boolean {
  const limitMs = stallMsOf(members);
  const movedAtMs = (partition: number): number => Date.parse(slots[partition]!.movedAt ?? "") || nowMs;
  return oldestMs.some((timeMs, partition) => nowMs - Math.max(timeMs, movedAtMs(partition)) > limitMs);
}
