/**
 * The entries of a control book, and how they fold into a group's state. docs/formats.md describes both. Stored entries
 * must always fold as they did, and a snapshot stores `GroupState` as JSON, so its field names are fixed. Whatever is
 * appended, a partition has at most one owner, and only that owner can commit its cursor.
 */
import { SNAPSHOT_TAG } from "../bookkeeping/snapshot.ts";

export const CONTROL_FORMAT: number = 2;

/** The tag of a record that ends every member's assignment. */
export const RESET_TAG: string = "reset";

/** The longest `blamed` list of a partition. It bounds the state's size, and the crashes that a step is allowed. */
export const MAX_BLAMES: number = 12;

export type CursorMark = [partition: number, cursor: number, note?: unknown];

/** Marks a commit as part of a crash search. It names the one step that the member is about to run, if any. */
export interface Trial {
  partition?: number;
  step?: string;
}

export type ControlEntry =
  | { type: "beat"; member: string; name: string; leaseMs: number; holder?: string | undefined }
  | { type: "claim" | "release"; member: string; partitions: number[] }
  /** `basis` is the position at which the member's assignment began, and `n` counts its commits. */
  | { type: "commit"; member: string; n: number; basis: number; marks: CursorMark[]; trial?: Trial | undefined }
  | { type: "leave"; member: string; isEviction?: boolean }
  | { type: "rewind"; cursor: number }
  | { type: "snapshot"; roster: GroupState };

export interface MemberState {
  id: string;
  name: string;
  leaseMs: number;
  /** The log time of its last beat. */
  seenAt: string;
  /** Set if it is a service's worker, and names its lease there. It needs no beats while it is the only member. */
  holder?: string | undefined;
}

/** How many owners in a row were evicted with no ordinary commit between, and the seq of the last eviction. */
export type Crashes = { count: number; at: number };

export interface PartitionSlot {
  owner: string | null;
  /** The seq of the last claim or rewind. */
  term: number;
  cursor: number;
  note?: unknown;
  /** The commit that set the cursor. A member whose append got no answer looks here to see if it was written. */
  commit?: { member: string; n: number; seq: number } | undefined;
  /** The log time at which an owner's lowest cursor last moved. Until then, that of the first claim or the rewind. */
  movedAt?: string | undefined;
  crashes?: Crashes | undefined;
  /** The step that the owner runs alone. */
  trying?: string | undefined;
  /** The steps that were running alone when an owner was evicted, with an item for each eviction. */
  blamed?: string[] | undefined;
}

export interface GroupState {
  /** Every record up to here is folded in. */
  position: number;
  /** The log's position at the creation or the last rewind. */
  began: number;
  /** Oldest first. */
  members: MemberState[];
  slots: PartitionSlot[];
  /** Whether the last member to join was a service's worker. Those leave whenever the tenant is idle. */
  isVisited?: boolean | undefined;
}

export function initialState(settings: { partitions: number; began: number }): GroupState {
  const { partitions, began } = settings;
  const slots = Array.from({ length: partitions }, () => ({ owner: null, term: 0, cursor: 0 }));
  return { position: began, began, members: [], slots };
}

export function beatTag(member: string): string {
  return `beat:${member}`;
}

/** The tag of every record that takes a partition from the member or moves its cursors. */
export function fenceTag(member: string): string {
  return `fence:${member}`;
}

export function tagOf(entry: ControlEntry): string {
  if (entry.type === "snapshot") return SNAPSHOT_TAG;
  if (entry.type === "rewind") return RESET_TAG;
  return entry.type === "beat" || entry.type === "claim" ? beatTag(entry.member) : fenceTag(entry.member);
}

export function ownedBy(state: GroupState, member: string | null): number[] {
  return state.slots.flatMap(({ owner }, partition) => (owner === member ? [partition] : []));
}

export function foldControl(state: GroupState, entry: ControlEntry, seq: number, time: string): void {
  const { members, slots } = state;
  state.position = seq;
  switch (entry.type) {
    case "beat": {
      const { member: id, name, leaseMs, holder } = entry;
      const at = members.findIndex((member) => member.id === id);
      members[at < 0 ? members.length : at] = { id, name, leaseMs, seenAt: time, holder };
      if (at < 0) state.isVisited = holder !== undefined;
      return;
    }
    case "claim":
      if (!members.some(({ id }) => id === entry.member)) return;
      for (const slot of slotsOf(state, entry.partitions, null))
        Object.assign(slot, { owner: entry.member, term: seq, trying: undefined, movedAt: slot.movedAt ?? time });
      return;
    case "release":
      for (const slot of slotsOf(state, entry.partitions, entry.member)) slot.owner = null;
      return;
    case "commit":
      return foldCommit(slots, entry, seq, time);
    case "leave":
      state.members = members.filter(({ id }) => id !== entry.member);
      for (const slot of slots) {
        if (slot.owner !== entry.member) continue;
        slot.owner = null;
        if (entry.isEviction) countCrash(slot, seq);
      }
      return;
    case "rewind":
      state.began = seq;
      for (const slot of slots)
        Object.assign(slot, { term: seq, cursor: entry.cursor, note: undefined, blamed: undefined, movedAt: time });
      return;
    case "snapshot":
      return;
  }
}

function foldCommit(slots: PartitionSlot[], entry: ControlEntry & { type: "commit" }, seq: number, time: string): void {
  const { member, n, basis, trial } = entry;
  const marks = entry.marks.filter(
    ([partition]) => slots[partition]?.owner === member && slots[partition].term <= basis,
  );
  // A member works through its partitions in the log's order, so one that waits for its turn is not stuck.
  const lowest = marks.reduce((least, [partition]) => Math.min(least, slots[partition]!.cursor), Infinity);
  const hasMoved = marks.every(([, cursor]) => cursor > lowest);
  for (const [partition, cursor, note] of marks) {
    const slot = Object.assign(slots[partition]!, { cursor, note, commit: { member, n, seq } });
    if (hasMoved) slot.movedAt = time;
    slot.trying = trial?.partition === partition ? trial.step : undefined;
    if (trial === undefined) slot.crashes = undefined;
  }
}

function countCrash(slot: PartitionSlot, at: number): void {
  const { crashes, trying: step, blamed = [] } = slot;
  slot.crashes = { count: (crashes?.count ?? 0) + 1, at };
  if (step !== undefined) slot.blamed = [...blamed, step].slice(-MAX_BLAMES);
}

function slotsOf(state: GroupState, partitions: number[], owner: string | null): PartitionSlot[] {
  return partitions.flatMap((partition) => state.slots[partition] ?? []).filter((slot) => slot.owner === owner);
}

export interface MemberInfo {
  id: string;
  name: string;
  leaseMs: number;
  /** The time of its last heartbeat, RFC 3339. */
  seenAt: string;
  partitions: number[];
  /** For an app across tenants: the function that it serves. */
  function?: string;
}

/** Only a live member can evict, so the last member to crash stays in the state. This hides it once its lease is over. */
export function liveMembers(state: GroupState, nowMs: number): MemberInfo[] {
  return state.members
    .filter(({ seenAt, leaseMs, holder }) => holder !== undefined || Date.parse(seenAt) + leaseMs > nowMs)
    .map(({ id, name, leaseMs, seenAt }) => ({ id, name, leaseMs, seenAt, partitions: ownedBy(state, id) }));
}
