import type { Change } from "../../../packages/log/entry.ts";
import type { Shard } from "../../../packages/log/state.ts";
import { hasQuorum, sealWhere, type LeaderView } from "./leader-view.ts";

export const DEFAULT_GRACE_MS: number = 10_000;

/** The other active shard that should inherit: one that works, and has inherited least. */
export function pickSuccessor(view: LeaderView, shard: Shard): Shard | undefined {
  const { state } = view;
  const inherited = new Map<Shard | undefined, number>();
  for (const name of state.shards.keys()) {
    const heir = state.heirOf(name);
    inherited.set(heir, (inherited.get(heir) ?? 0) + 1);
  }
  const rankOf = (heir: Shard): number =>
    (hasQuorum(view, heir.servers, heir.quorum) ? 0 : state.shards.size) + inherited.get(heir)!;
  return state
    .activeShards()
    .filter((other) => other !== shard)
    .sort((a, b) => rankOf(a) - rankOf(b))[0];
}

/** Tells writers to leave a shard. With no grace it is sealed in the same entry. */
export function announceFinalizing(view: LeaderView, shard: Shard, successor: string, graceMs: number): Change[] {
  const deadline = view.logTime() + graceMs;
  return [
    { type: "finalizing", shard: shard.name, successor, deadline },
    ...(graceMs === 0 ? finish(view, shard) : []),
  ];
}

/** Ends the finalizing of one shard that its writers have left, or whose grace is over. */
export function finishFinalizing(view: LeaderView): Change[] {
  const finalizing = [...view.state.shards.values()].filter((shard) => shard.state === "finalizing");
  if (finalizing.length === 0) return [];
  const written = new Set([...view.state.open.values()].map(({ shard }) => shard));
  const due = finalizing.find(({ name, deadline }) => !written.has(name) || view.logTime() >= deadline!);
  return due === undefined ? [] : finish(view, due);
}

function finish(view: LeaderView, { name }: Shard): Change[] {
  view.host.note("info", "shard is finalized", { shard: name });
  return [...sealWhere(view, ({ shard }) => shard === name), { type: "finalized", shard: name }];
}
