import type { Change, Member } from "../../../packages/log/entry.ts";
import { memberId, MISSING_COPY } from "../../../packages/log/state.ts";
import { chooseServers, planShard, sharesZone } from "./choose-servers.ts";
import { departedServers, MAX_CHANGES, type LeaderView } from "./leader-view.ts";
import { copiesFor } from "./settings.ts";

const STARTING_ORIGIN = "start";
/** Processes that crash and come back under new names must not make the state grow for ever. */
export const MAX_DOWN_MEMBERS: number = 256;

/** Registers the servers that report, whether new, or back after they were forgotten. Each is a spare at first. */
export function joins({ state, detector, host }: LeaderView): Change[] {
  const unknown = detector.live("storage-heartbeat").filter(({ from, name, zone }) => {
    const known = state.servers.get(from);
    return known === undefined || known.name !== name || known.zone !== zone;
  });
  return unknown.slice(0, MAX_CHANGES).map(({ from: server, name, zone }) => {
    host.note("info", "storage server joins", { server: name, zone });
    return { type: "join", server, name, zone };
  });
}

/** Forgets absent servers that nothing depends on. One that was not drained or replaced stays listed as down. */
export function departures(view: LeaderView): Change[] {
  const { state, detector } = view;
  const departed = departedServers(view).slice(0, MAX_CHANGES);
  return departed.flatMap((server): Change[] => {
    const { name, draining } = state.servers.get(server)!;
    const isReplaced = name.startsWith(MISSING_COPY) || detector.namesakes(name).some((id) => detector.isLive(id));
    const forget: Change = { type: "forget", server };
    return draining || isReplaced ? [forget] : [forget, { type: "expect", member: { role: "storage", name } }];
  });
}

/** Records each gateway and orderer that reports as a member, until it says that it is being stopped. */
export function expectations(view: LeaderView): Change[] {
  const { members } = view.state;
  const changes: Change[] = [];
  for (const [id, { member, isLeaving }] of heardMembers(view)) {
    if (isLeaving === members.has(id)) changes.push({ type: isLeaving ? "release" : "expect", member });
  }
  // A server that has replaced a lost one of its name may have been silent just when that one was forgotten.
  for (const { name } of view.detector.live("storage-heartbeat")) {
    const member = { role: "storage", name } as const;
    if (members.has(memberId(member))) changes.push({ type: "release", member });
  }
  for (const member of downMembers(view).slice(0, -MAX_DOWN_MEMBERS)) changes.push({ type: "release", member });
  return changes.slice(0, MAX_CHANGES);
}

/** The members that are silent, in the order in which they became members. */
export function downMembers(view: LeaderView): Member[] {
  const heard = heardMembers(view);
  return [...view.state.members].filter(([id]) => !heard.has(id)).map(([, member]) => member);
}

function heardMembers({ detector }: LeaderView): Map<string, { member: Member; isLeaving: boolean }> {
  const heard = new Map<string, { member: Member; isLeaving: boolean }>();
  for (const role of ["gateway", "orderer"] as const) {
    for (const { from, name, isLeaving = false } of detector.newest(`${role}-heartbeat`)) {
      const member = { role, name };
      // A process announces only once that it is leaving, so that counts even if the heartbeat is old by now.
      if (isLeaving || detector.isLive(from)) heard.set(memberId(member), { member, isLeaving });
    }
  }
  return heard;
}

/** Adds the next of the shards that a log starts with. `sinceJoinMs` is how long ago the last server joined. */
export function startingShard(view: LeaderView, sinceJoinMs: number): Change[] {
  const { state, settings, timing } = view;
  if (state.shards.size >= (state.log === 0 ? settings.shards : 1)) return [];
  const servers = chooseServers(view, { count: copiesFor(settings.policy, settings), onlySpares: true });
  // Wait a while before putting two copies in one zone: a server in another zone may be about to start.
  if (servers === undefined || (sharesZone(view, servers) && sinceJoinMs < timing.absenceMs)) return [];
  return [{ type: "shard", shard: planShard(view, settings.policy, servers, STARTING_ORIGIN) }];
}
