import { scratchDir } from "../../testbed/scratch.ts";
import { compare, sideOf } from "../harness/contest.ts";
import { startPeer } from "../harness/peer.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { startTenant } from "../systems/weftlog.ts";
import { retwisOn } from "../workloads/retwis-store.ts";
import { loadRetwis } from "../workloads/retwis.ts";

export const summary: string = "Retwis on a store, against MongoDB";

export async function run({ quick, disk }: Settings): Promise<Report> {
  const theirs = await startPeer("mongodb", scratchDir(disk), quick);
  const system = retwisOn(await startTenant(scratchDir(disk)));
  const ours = sideOf(system.name, await loadRetwis(system), quick);
  return compare({ unit: "Operations", ours, theirs, least: 1.25, quick });
}
