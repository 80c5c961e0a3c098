/** Decides what a member should do, from the group's state and the time alone. It has no clock and no I/O. */
import type { Condition } from "../../index.ts";
import { BEATS_PER_LEASE, LeaseTracker } from "../bookkeeping/leases.ts";
import { beatTag, type ControlEntry, fenceTag, type GroupState, ownedBy, RESET_TAG } from "./group-state.ts";

export interface ConditionalEntry {
  entry: ControlEntry;
  unless?: Condition[];
}

/** A beat may come this much later than its interval before the member counts as out of touch. */
const LATENESS = 1.5;

export class Membership {
  readonly id: string;
  /** Until this time, no other member can have found this one's lease expired. */
  leaseEndsAtMs: number = 0;
  /** Log time minus monotonic time, as of its last beat. It is too low by that beat's travel time. */
  logOffsetMs: number = 0;
  readonly leaseMs: number;
  private readonly leases: LeaseTracker = new LeaseTracker();
  private commits: number = 0;

  constructor(id: string, leaseMs: number) {
    this.id = id;
    this.leaseMs = leaseMs;
  }

  /** The shortest lease sets everyone's pace, since a member needs its own beats to tell silence from an outage. */
  beatEveryMs(state: GroupState): number {
    return Math.min(this.leaseMs, ...state.members.map(({ leaseMs }) => leaseMs)) / BEATS_PER_LEASE;
  }

  /** Call when the state was loaded afresh. Beats may have been missed, so every lease is renewed. */
  loaded(state: GroupState, nowMs: number): void {
    for (const { id, leaseMs } of state.members) this.leases.renew(id, leaseMs, nowMs);
  }

  saw(entry: ControlEntry, nowMs: number): void {
    if (entry.type === "beat") this.leases.renew(entry.member, entry.leaseMs, nowMs);
  }

  /** Call when the state includes a beat of this member's, and so includes any eviction from before it. */
  beatCameBack(state: GroupState, sentAtMs: number, nowMs: number): void {
    const isFirst = this.leaseEndsAtMs === 0;
    this.leaseEndsAtMs = sentAtMs + this.leaseMs;
    this.leases.inTouch(nowMs, LATENESS * this.beatEveryMs(state));
    const seenAt = state.members.find(({ id }) => id === this.id)?.seenAt;
    if (seenAt === undefined) return;
    this.logOffsetMs = Date.parse(seenAt) - nowMs;
    // Silence from before this member came counts too, but for one beat at most, since it may have been an outage.
    for (const { id, leaseMs, seenAt: otherSeenAt, holder } of isFirst ? state.members : []) {
      const silentMs = Math.min(Date.parse(seenAt) - Date.parse(otherSeenAt), leaseMs / BEATS_PER_LEASE);
      if (silentMs > 0 && holder === undefined) this.leases.renew(id, leaseMs - silentMs, nowMs);
    }
  }

  /** How long until the next lease expires, if this member stays in touch. */
  untilExpiryMs(nowMs: number): number {
    return this.leases.untilExpiryMs(nowMs);
  }

  /** Evicts members whose leases have expired. The conditions refuse that if the member has written meanwhile. */
  evictions(state: GroupState, nowMs: number): ConditionalEntry[] {
    return this.leases.expired(nowMs).flatMap((member): ConditionalEntry[] => {
      if (member !== this.id && state.members.some(({ id }) => id === member)) {
        const unless = [beatTag(member), fenceTag(member)].map((tag) => ({ tag, after: state.position }));
        return [{ entry: { type: "leave", member, isEviction: true }, unless }];
      }
      this.leases.forget(member);
      return [];
    });
  }

  /** The claim or release that brings this member to its fair number of partitions, if one can be made now. */
  move(state: GroupState): ControlEntry | undefined {
    const free = ownedBy(state, null);
    for (const [member, deficit] of deficits(state)) {
      const partitions = free.splice(0, Math.max(deficit, 0));
      if (member !== this.id) continue;
      if (deficit < 0) return { type: "release", member, partitions: ownedBy(state, member).slice(deficit) };
      return partitions.length > 0 ? { type: "claim", member, partitions } : undefined;
    }
    return undefined;
  }

  terms(state: GroupState): Map<number, number> {
    return new Map(ownedBy(state, this.id).map((partition) => [partition, state.slots[partition]!.term]));
  }

  holds(state: GroupState, terms: ReadonlyMap<number, number>): boolean {
    return [...terms].every(([at, term]) => state.slots[at]!.owner === this.id && state.slots[at]!.term === term);
  }

  nextCommit(): number {
    return ++this.commits;
  }

  /** The conditions of a commit by a member that still held its assignment at `after`. */
  fence(after: number): Condition[] {
    return [fenceTag(this.id), RESET_TAG].map((tag) => ({ tag, after }));
  }
}

/**
 * How many partitions each member lacks of its fair number, oldest member first. If they do not divide evenly, the
 * extra ones go to members that have one already, then by age, so that no move changes anybody's fair number.
 */
function deficits({ members, slots }: GroupState): Map<string, number> {
  const least = Math.floor(slots.length / members.length);
  const held = new Map(members.map(({ id }) => [id, 0]));
  for (const { owner } of slots) if (owner !== null) held.set(owner, held.get(owner)! + 1);
  const ranked = [...held].sort(([, a], [, b]) => Number(b > least) - Number(a > least));
  const favoured = new Set(ranked.slice(0, slots.length % members.length).map(([id]) => id));
  return new Map([...held].map(([id, count]) => [id, least + Number(favoured.has(id)) - count]));
}
