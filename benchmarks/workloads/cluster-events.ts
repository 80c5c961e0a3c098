import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "weftlog";
import { DEFAULT_DETECT_MS } from "../../packages/log/timing.ts";
import type { Policy, ShardStatus } from "../../packages/wire/status.ts";
import type { Cluster, Member } from "../../testbed/cluster.ts";

const FREEZE_MS = 1.5 * DEFAULT_DETECT_MS;

export interface Step {
  /** Runs under load. */
  happen(): Promise<unknown>;
  /** Runs afterwards, so that the next event finds a whole cluster. */
  undo?(): Promise<unknown>;
}

export interface ClusterEvent {
  name: string;
  /** What its longest gap is held against: a calm run's, or the detection timeout. */
  target?: "calm" | "detection";
  /** Whether it changes the shard automatically. Such changes back off if they come in a row. */
  failsOver?: boolean;
  prepare(cluster: Cluster, client: Client, run: number): Promise<Step>;
}

export const CALM: ClusterEvent = { name: "calm", prepare: async () => ({ happen: async () => {} }) };

const addShard: ClusterEvent = {
  name: "add a shard",
  target: "calm",
  prepare: async (_, client) => ({ happen: () => client.shards.add() }),
};

/** Follows `addShard`. The writer has stayed on the older shard, which this takes away. */
const finalizeShard: ClusterEvent = {
  name: "finalize a shard",
  target: "calm",
  async prepare(cluster, client) {
    const { name } = await busiestShard(cluster);
    const isFinalized = (shard: ShardStatus): boolean => shard.name === name && shard.state === "finalized";
    return {
      happen: () => client.shards.finalize(name),
      undo: () => cluster.until(`${name} to be finalized`, ({ shards }) => shards.some(isFinalized)),
    };
  },
};

const killStorage: ClusterEvent["prepare"] = async (cluster, _, run) => kill(await seatedServer(cluster, run));

const freezeStorage: ClusterEvent = {
  name: "false suspicion of storage",
  failsOver: true,
  async prepare(cluster, _, run) {
    const server = await seatedServer(cluster, run);
    const happen = async (): Promise<void> => {
      server.freeze();
      await sleep(FREEZE_MS);
      server.thaw();
    };
    return { happen };
  },
};

const killLeader: ClusterEvent = {
  name: "kill the leading orderer",
  target: "detection",
  prepare: async (cluster) => kill(await cluster.leader()),
};

const failOver: ClusterEvent = { name: "kill storage", target: "detection", failsOver: true, prepare: killStorage };

/** Each policy has one cluster, on which its events take turns. */
export const EVENTS: Record<Policy, ClusterEvent[]> = {
  mask: [CALM, addShard, finalizeShard, { name: "kill storage", target: "calm", prepare: killStorage }, killLeader],
  replace: [failOver, freezeStorage],
  finalize: [failOver],
};

function kill(member: Member): Step {
  return { happen: () => member.kill(), undo: () => member.restart() };
}

async function busiestShard(cluster: Cluster): Promise<ShardStatus> {
  return cluster.until("an active shard", ({ shards }) => {
    return shards.filter(({ state }) => state === "active").sort((a, b) => b.records - a.records)[0];
  });
}

async function seatedServer(cluster: Cluster, run: number): Promise<Member> {
  const { servers } = await busiestShard(cluster);
  return cluster.member(servers[run % servers.length]!);
}
