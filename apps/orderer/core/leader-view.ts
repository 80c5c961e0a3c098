import type { Change } from "../../../packages/log/entry.ts";
import type { Host } from "../../../packages/log/ports.ts";
import type { LogState, Segment } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { FailureDetector } from "./failure-detector.ts";
import type { OrdererSettings } from "./settings.ts";

/** What a leader decides from: the state, which is true, and the roster, which is only what it has heard. */
export interface LeaderView {
  host: Host;
  state: LogState;
  roster: FailureDetector;
  timing: Timing;
  settings: OrdererSettings;
  /** The whole log runs in this process. */
  isAlone: boolean;
  logTime(): number;
  maxEntryBytes(): number;
}

/** Work that can be split takes at most this many changes to an entry. With the longest names they take half of one. */
export const MAX_CHANGES: number = 400;

export function sealWhere({ state }: LeaderView, isDue: (segment: Segment) => boolean): Change[] {
  return [...state.open.values()].filter(isDue).map(({ id }) => ({ type: "seal", segment: id }));
}

/** Whether enough of these servers seem up for batches on them to be ordered. */
export function hasQuorum({ roster }: LeaderView, servers: readonly string[], quorum: number): boolean {
  return servers.filter((id) => !roster.isSuspected(id)).length >= quorum;
}

/** What records may still take on the fullest of these servers that is up. */
export function roomOf({ roster }: LeaderView, servers: readonly string[]): number {
  const live = servers.filter((id) => !roster.isSuspected(id));
  return Math.min(...live.map((id) => roster.last("storage-heartbeat", id)?.roomBytes ?? Infinity));
}

/**
 * With fewer than half the servers heard within `withinMs`, the fault is more likely here than there. Replaced disks
 * and departed servers do not count, or enough of them would keep every leader deaf for good.
 */
export function isDeaf(view: LeaderView, withinMs: number = view.timing.detectMs): boolean {
  const { state, roster } = view;
  const unheard = [...state.servers.keys()].filter((id) => roster.silentMs(id) > withinMs);
  const heard = state.servers.size - unheard.length;
  if (unheard.length <= heard) return false;
  const departed = new Set(departedServers(view));
  return unheard.filter((id) => !departed.has(id) && !isReborn(view, id)).length > heard;
}

/** The long absent servers on which nothing depends any more. */
export function departedServers(view: LeaderView): string[] {
  const absent = [...view.state.servers.keys()].filter((id) => view.roster.silentMs(id) > view.timing.absenceMs);
  if (absent.length === 0) return [];
  const [seats, holding] = [seatCounts(view), holdingServers(view)];
  return absent.filter((id) => !seats.has(id) && !holding.has(id));
}

/** Whether a server is not expected back: long absent, or come back under its name with an empty disk. */
export function isGone(view: LeaderView, id: string): boolean {
  const { roster, timing } = view;
  return roster.isSuspected(id) && (isReborn(view, id) || roster.silentMs(id) > timing.absenceMs);
}

function isReborn({ state, roster }: LeaderView, id: string): boolean {
  const name = state.servers.get(id)?.name;
  if (name === undefined) return false;
  const isHeir = (other: string): boolean => other !== id && state.servers.get(other)?.name === name;
  return roster.namesakes(name).some((other) => isHeir(other) && roster.isLive(other));
}

export function isDraining({ state }: LeaderView, id: string): boolean {
  return state.servers.get(id)?.draining === true;
}

/** How many shards that still take batches each server sits in. */
export function seatCounts({ state }: LeaderView): Map<string, number> {
  const seats = new Map<string, number>();
  for (const { state: stage, servers } of state.shards.values()) {
    if (stage !== "finalized") for (const id of servers) seats.set(id, (seats.get(id) ?? 0) + 1);
  }
  return seats;
}

/** The servers that hold a segment, or are to. */
export function holdingServers({ state }: LeaderView): Set<string> {
  return new Set(
    [...state.segments.values()].flatMap(({ holders, recruit }) => [...holders, ...(recruit ? [recruit.to] : [])]),
  );
}
