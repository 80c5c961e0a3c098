import type { Change } from "../../../packages/log/entry.ts";
import type { Host } from "../../../packages/log/ports.ts";
import type { LogState, Segment } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { FailureDetector } from "./failure-detector.ts";
import type { OrdererSettings } from "./settings.ts";

/** What a leader decides from. `state` is certain, while `detector` knows only what this orderer has heard. */
export interface LeaderView {
  host: Host;
  state: LogState;
  detector: FailureDetector;
  timing: Timing;
  settings: OrdererSettings;
  /** The whole log runs in this process. */
  isAlone: boolean;
  logTime(): number;
  maxEntryBytes(): number;
}

/** The most changes in one entry, for work that can be split. With the longest names they fill half of an entry. */
export const MAX_CHANGES: number = 400;

export function sealWhere({ state }: LeaderView, isDue: (segment: Segment) => boolean): Change[] {
  return [...state.open.values()].filter(isDue).map(({ id }) => ({ type: "seal", segment: id }));
}

/** Whether enough of these servers seem up for batches on them to be ordered. */
export function hasQuorum({ detector }: LeaderView, servers: readonly string[], quorum: number): boolean {
  return servers.filter((id) => !detector.isSuspected(id)).length >= quorum;
}

/** The bytes that records may still take on the fullest of these servers, leaving out suspected ones. */
export function roomBytesOf({ detector }: LeaderView, servers: readonly string[]): number {
  const live = servers.filter((id) => !detector.isSuspected(id));
  return Math.min(...live.map((id) => detector.last("storage-heartbeat", id)?.roomBytes ?? Infinity));
}

/**
 * Whether this orderer has heard fewer than half the storage servers within `withinMs`, so that the fault is likely its
 * own. Replaced and departed servers do not count, or enough of them would make every leader seem isolated for good.
 */
export function isIsolated(view: LeaderView, withinMs: number = view.timing.detectMs): boolean {
  const { state, detector } = view;
  const unheard = [...state.servers.keys()].filter((id) => detector.silentMs(id) > withinMs);
  const heard = state.servers.size - unheard.length;
  if (unheard.length <= heard) return false;
  const departed = new Set(departedServers(view));
  return unheard.filter((id) => !departed.has(id) && !isReplaced(view, id)).length > heard;
}

/** The long absent servers on which nothing depends any more. */
export function departedServers(view: LeaderView): string[] {
  const absent = [...view.state.servers.keys()].filter((id) => view.detector.silentMs(id) > view.timing.absenceMs);
  if (absent.length === 0) return [];
  const [shardsOf, holding] = [shardCounts(view), holdingServers(view)];
  return absent.filter((id) => !shardsOf.has(id) && !holding.has(id));
}

/** Whether a server is not expected back: it is long absent, or one with an empty disk has taken its name. */
export function isGone(view: LeaderView, id: string): boolean {
  const { detector, timing } = view;
  return detector.isSuspected(id) && (isReplaced(view, id) || detector.silentMs(id) > timing.absenceMs);
}

function isReplaced({ state, detector }: LeaderView, id: string): boolean {
  const name = state.servers.get(id)?.name;
  if (name === undefined) return false;
  const isReplacement = (other: string): boolean => other !== id && state.servers.get(other)?.name === name;
  return detector.namesakes(name).some((other) => isReplacement(other) && detector.isLive(other));
}

export function isDraining({ state }: LeaderView, id: string): boolean {
  return state.servers.get(id)?.draining === true;
}

/** For each server, the number of shards that it belongs to and that are not finalized. */
export function shardCounts({ state }: LeaderView): Map<string, number> {
  const shardsOf = new Map<string, number>();
  for (const { state: stage, servers } of state.shards.values()) {
    if (stage !== "finalized") for (const id of servers) shardsOf.set(id, (shardsOf.get(id) ?? 0) + 1);
  }
  return shardsOf;
}

/** The servers that hold a segment, or are recruited for one. */
export function holdingServers({ state }: LeaderView): Set<string> {
  const segments = [...state.segments.values()];
  return new Set(segments.flatMap(({ holders, recruit }) => (recruit ? [...holders, recruit.to] : holders)));
}
