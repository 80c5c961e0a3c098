import type { Change } from "../../../packages/log/entry.ts";
import type { Segment } from "../../../packages/log/state.ts";
import { chooseServers } from "./choose-servers.ts";
import { isDraining, isGone, type LeaderView } from "./leader-view.ts";

/** How many segments are being copied at once, at most. */
const MAX_RECRUITS = 16;

/** Restores sealed segments' copies. A recruit copies the segment, and then replaces a lost or draining holder. */
export function reReplicate(view: LeaderView): Change[] {
  const { state, detector } = view;
  const leaving = new Set([...state.servers.keys()].filter((id) => isDraining(view, id) || isGone(view, id)));
  const changes: Change[] = [];
  const underReplicated: Segment[] = [];
  let recruitsLeft = MAX_RECRUITS;
  for (const segment of state.segments.values()) {
    const hasSource = segment.holders.some((id) => detector.isLive(id));
    if (segment.recruit !== undefined) {
      changes.push(...conclude(view, segment, segment.recruit.to));
      if (hasSource) recruitsLeft--;
    } else if (segment.sealed && hasSource && segment.holders.some((id) => leaving.has(id))) {
      underReplicated.push(segment);
    }
  }
  for (const segment of underReplicated) {
    const recruits = recruitsLeft > 0 ? recruit(view, segment, leaving) : [];
    changes.push(...recruits);
    recruitsLeft -= recruits.length;
  }
  return changes;
}

function conclude(view: LeaderView, segment: Segment, recruit: string): Change[] {
  const { host, detector } = view;
  const heartbeat = detector.last("storage-heartbeat", recruit);
  // An older report may be of a copy that the server has dropped since.
  if (heartbeat?.copied.includes(segment.id) && heartbeat.position >= segment.changedAt) {
    host.note("debug", "segment handed over", { segment: segment.id });
    return [{ type: "handover", segment: segment.id }];
  }
  if (!detector.isSuspected(recruit)) return [];
  host.note("debug", "recruit dismissed", { segment: segment.id });
  return [{ type: "dismiss", segment: segment.id }];
}

function recruit(view: LeaderView, segment: Segment, leaving: Set<string>): Change[] {
  const { holders } = segment;
  const candidates = holders.filter((id) => leaving.has(id));
  // A draining holder still has its copy, so a lost holder is replaced first.
  const from = candidates.find((id) => view.detector.isSuspected(id)) ?? candidates[0]!;
  const keep = holders.filter((id) => id !== from);
  const prefer = view.state.successorOf(segment.shard)?.servers;
  const to = chooseServers(view, { count: holders.length, keep, avoid: holders, prefer })?.at(-1);
  return to === undefined ? [] : [{ type: "recruit", segment: segment.id, from, to }];
}
