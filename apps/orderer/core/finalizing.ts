import type { Change } from "../../../packages/log/entry.ts";
import type { Shard } from "../../../packages/log/state.ts";
import { hasQuorum, sealWhere, type View } from "./view.ts";

export const DEFAULT_GRACE_MS: number = 10_000;

/** The other active shard that should inherit: one that works, and has inherited least. */
export function pickSuccessor(view: View, shard: Shard): Shard | undefined {
  const { state } = view;
  const rankOf = (heir: Shard): number =>
    (hasQuorum(view, heir.servers, heir.quorum) ? 0 : state.shards.size) +
    [...state.shards.keys()].filter((name) => state.heirOf(name) === heir).length;
  return state
    .activeShards()
    .filter((other) => other !== shard)
    .sort((a, b) => rankOf(a) - rankOf(b))[0];
}

/** Tells writers to leave a shard. With no grace it is sealed in the same entry. */
export function announceFinalizing(view: View, shard: Shard, successor: string, graceMs: number): Change[] {
  const deadline = view.logTime() + graceMs;
  return [
    { type: "finalizing", shard: shard.name, successor, deadline },
    ...(graceMs === 0 ? finish(view, shard) : []),
  ];
}

/** Ends the finalizing of shards that their writers have left, or whose grace is over. */
export function finishFinalizing(view: View): Change[] {
  const finalizing = [...view.state.shards.values()].filter((shard) => shard.state === "finalizing");
  const isDrained = ({ name }: Shard): boolean => ![...view.state.open.values()].some(({ shard }) => shard === name);
  return finalizing.flatMap((shard) =>
    isDrained(shard) || view.logTime() >= shard.deadline! ? finish(view, shard) : [],
  );
}

function finish(view: View, { name }: Shard): Change[] {
  view.host.note("info", "shard is finalized", { shard: name });
  return [...sealWhere(view, ({ shard }) => shard === name), { type: "finalized", shard: name }];
}
