import type { Abortable } from "../../../index.ts";
import { signalOf } from "../../../internal.ts";
import { ControlBook } from "../../membership/control-book.ts";
import { type Control, MAX_BOOKS, selectionOf } from "../../membership/control.ts";
import { liveMembers, type MemberInfo } from "../../membership/group-state.ts";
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
}

export interface GroupDescription extends Identity {
  lag: number;
  /** Whether a count stopped at its limit, so that the true lag is higher. */
  lagCapped: boolean;
  members: MemberInfo[];
  partitions: PartitionInfo[];
}

export async function describeConsumer(control: Control, options: Abortable): Promise<GroupDescription> {
  const signal = signalOf(options);
  const settings = await control.get(signal);
  const askedAtMs = Date.now();
  const { state } = await ControlBook.read(control, settings, signal);
  const members = liveMembers(state, askedAtMs);
  // A join reads more books than the one that it is listed under.
  const books = settings.fixed?.books as string[] | null | undefined;
  const sources = books?.slice(0, MAX_BOOKS).map((name) => control.tenant.book(name)) ?? [control.source];
  const range = { ...selectionOf(settings), cursors: state.slots.map(({ cursor }) => cursor), signal };
  const counts = await Promise.all(
    sources.map((source) => (books ? countIfThere(source, range) : source.count(range))),
  );
  const partitions = state.slots.map(({ cursor, owner }, partition) => ({
    partition,
    cursor,
    owner: members.some(({ id }) => id === owner) ? owner : null,
    lag: counts.reduce((sum, each) => sum + each.counts![partition]!, 0),
  }));
  const lag = counts.reduce((sum, { count }) => sum + count, 0);
  const lagCapped = counts.some(({ more }) => more);
  return { ...identityOf(control.name, settings), lag, lagCapped, members, partitions };
}
