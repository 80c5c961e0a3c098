import type { Change } from "../../../packages/log/entry.ts";
import type { Shard } from "../../../packages/log/state.ts";
import { hasQuorum, sealWhere, type LeaderView } from "./leader-view.ts";

export const DEFAULT_GRACE_MS: number = 10_000;

/** Picks the active shard to take over a shard's appends: one with a quorum, that succeeds the fewest shards. */
export function pickSuccessor(view: LeaderView, shard: Shard): Shard | undefined {
  const { state } = view;
  const inherited = new Map<Shard | undefined, number>();
  for (const name of state.shards.keys()) {
    const heir = state.successorOf(name);
    inherited.set(heir, (inherited.get(heir) ?? 0) + 1);
  }
  const rankOf = (heir: Shard): number =>
    (hasQuorum(view, heir.servers, heir.quorum) ? 0 : state.shards.size) + inherited.get(heir)!;
  const others = state.activeShards().filter((other) => other !== shard);
  return others.sort((a, b) => rankOf(a) - rankOf(b))[0];
}

/** Tells writers to leave a shard within `graceMs`. If that is 0, the same entry seals its segments. */
export function announceFinalizing(view: LeaderView, shard: Shard, successor: string, graceMs: number): Change[] {
  const announce: Change = { type: "finalizing", shard: shard.name, successor, deadline: view.logTime() + graceMs };
  return graceMs === 0 ? [announce, ...finish(view, shard)] : [announce];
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
