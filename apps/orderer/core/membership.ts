import type { Change } from "../../../packages/log/entry.ts";
import { chooseServers, planShard, sharesZone } from "./seating.ts";
import { copiesFor } from "./settings.ts";
import { departedServers, MAX_CHANGES, type View } from "./view.ts";

const STARTING_ORIGIN = "start";

/** Registers the servers that report, whether new, or back after they were forgotten. Each is a spare at first. */
export function joins({ state, roster, host }: View): Change[] {
  const unknown = roster.live("storage-heartbeat").filter(({ from, name, zone }) => {
    const known = state.servers.get(from);
    return known === undefined || known.name !== name || known.zone !== zone;
  });
  return unknown.slice(0, MAX_CHANGES).map(({ from: server, name, zone }) => {
    host.note("info", "storage server joins", { server: name, zone });
    return { type: "join", server, name, zone };
  });
}

/** Forgets absent servers on which nothing depends any more. */
export function departures(view: View): Change[] {
  return departedServers(view)
    .slice(0, MAX_CHANGES)
    .map((server) => ({ type: "forget", server }));
}

/** The next of the shards that a log starts with. `calmMs` is how long ago the last server joined. */
export function startingShard(view: View, calmMs: number): Change[] {
  const { state, settings, timing } = view;
  if (state.shards.size >= (state.log === 0 ? settings.shards : 1)) return [];
  const servers = chooseServers(view, { count: copiesFor(settings.policy, settings), onlySpares: true });
  // Servers start in any order, and one in a zone of its own may be about to turn up.
  if (servers === undefined || (sharesZone(view, servers) && calmMs < timing.absenceMs)) return [];
  return [{ type: "shard", shard: planShard(view, settings.policy, servers, STARTING_ORIGIN) }];
}
