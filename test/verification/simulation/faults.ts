import { copiesFor } from "../../../apps/orderer/core/settings.ts";
import type { Message } from "../../../packages/log/messages.ts";
import type { Client } from "./client.ts";
import type { Machine } from "./machine.ts";
import { POLICIES } from "./plan.ts";
import type { World } from "./world.ts";

export interface FaultTargets {
  world: World;
  clients: Client[];
}

/** Starts a fault. If it lasts, returns the function that ends it. */
type Fault = (targets: FaultTargets) => (() => void) | void;

const MESSAGE_TYPES: Message["type"][] = [
  "store",
  "head",
  "report",
  "durable",
  "entry",
  "entries",
  "fetched",
  "leader-request",
  "leader-reply",
];

/** These can strike one process as well as a cluster. */
export const PROCESS_FAULTS: Record<string, Fault> = {
  crash: ({ world }) => crash([victim(world)]),
  powerCut: ({ world }) => (world.random.chance(0.3) ? crash(world.machines) : undefined),
  /** Few crashes at a random moment meet a write that can be torn. */
  crashInWrite({ world }) {
    const machine = victim(world);
    const { journal } = machine.disk;
    journal.onWrite = (sectors) => {
      if (sectors > 1 || world.random.chance(0.2)) world.clock.after(0, () => journal.onWrite && machine.crash());
    };
    return () => {
      journal.onWrite = undefined;
      machine.start();
    };
  },
  lostIndex({ world }) {
    const machine = world.random.pick(world.all("gateway"));
    machine.loseIndex();
    return () => machine.start();
  },
  pause({ world }) {
    const { process } = victim(world);
    process?.pause();
    return () => process?.resume();
  },
  clockJump({ world }) {
    victim(world).wallOffsetMs += world.random.between(-1, 1) * world.random.pick([500, 60_000, 1e10]);
  },
  lostConnection: ({ world, clients }) => world.random.pick(clients).connection.drop(),
  busyGateway({ world, clients }) {
    const { connection } = world.random.pick(clients);
    connection.refusalChance = 0.3;
    return () => void (connection.refusalChance = 0);
  },
};

export const CLUSTER_FAULTS: Record<string, Fault> = {
  ...PROCESS_FAULTS,
  addShard({ world: { admin, random, plan } }) {
    // A late heartbeat can make a lost disk seem live, so ask only for as many copies as there are machines.
    const possible = POLICIES.filter((policy) => copiesFor(policy, plan.settings) <= plan.storages);
    admin.call("shard.add", { policy: random.pick(possible) });
  },
  finalizeShard({ world: { admin, random, state } }) {
    const shard = random.pick([...state.shards.keys()]) ?? "s1";
    admin.call("shard.finalize", { shard, graceSeconds: random.pick([0, 0.03, 0.5]) });
  },
  lostDisk({ world }) {
    const machine = world.random.pick(world.random.chance(0.8) ? world.all("storage") : world.machines);
    if (!toleratesLossOf(world, machine)) return undefined;
    world.trace.event(machine.name, "disk is lost");
    machine.replaceDisk();
    return () => machine.start();
  },
  oneWayPartition({ world }) {
    const [senders, receivers] = [some(world), some(world)];
    return world.network.block((_, from, to) => from !== to && senders.has(from) && receivers.has(to));
  },
  isolation({ world }) {
    const machine = victim(world);
    const [isMute, isDeaf] = world.random.pick([
      [true, true],
      [true, false],
      [false, true],
    ]);
    return world.network.block(
      (_, from, to) => from !== to && ((isMute! && from === machine) || (isDeaf! && to === machine)),
    );
  },
  falseSuspicion({ world }) {
    const machine = victim(world);
    return world.network.block(({ type }, from) => from === machine && type.endsWith("heartbeat"));
  },
  lostKindOfMessage({ world }) {
    const [lost, receivers] = [world.random.pick(MESSAGE_TYPES), some(world)];
    return world.network.block(({ type }, _, to) => type === lost && receivers.has(to));
  },
  metalogOutage({ world }) {
    const machines = world.random.pick([new Set(world.machines), new Set([victim(world)])]);
    const cutsOff = (machine: Machine) => machines.has(machine);
    world.metalog.outages.add(cutsOff);
    return () => void world.metalog.outages.delete(cutsOff);
  },
  voidEntry({ world: { metalog, random } }) {
    const repeat = random.chance(0.5) ? random.pick(metalog.entries)?.bytes : undefined;
    metalog.push(repeat ?? Uint8Array.of(random.integer(0, 255), 2, 3, 4, 5, 6));
  },
  retirement({ world }) {
    const machine = world.leader;
    machine?.process?.run(() => machine.orderer?.retire());
    return () => crash(machine ? [machine] : [])();
  },
  drain({ world }) {
    if (!canSpareAServer(world)) return;
    const { diskId } = world.random.pick(world.all("storage"));
    world.trace.event(diskId, "drain is asked");
    world.admin.call("server.drain", { server: diskId });
  },
  lostMachine({ world }) {
    const machine = victim(world);
    const role = machine.roles[0]!;
    const hasPeer = world.all(role).some((other) => other !== machine && !other.isLostForGood);
    if (role === "storage" ? !canSpareAServer(world) || !toleratesLossOf(world, machine) : !hasPeer) return;
    world.trace.event(machine.name, `${role} is lost for good`);
    machine.replaceDisk();
    machine.isLostForGood = true;
  },
};

/**
 * A run takes away one storage server at most, and only if enough are left for the shard with the most copies.
 * Otherwise it could never return to full copies.
 */
function canSpareAServer({ trace, plan }: World) {
  const spared = trace.count("drain is asked") + trace.count("storage is lost for good");
  return spared === 0 && plan.storages > Math.max(plan.settings.copies!, 3);
}

function crash(machines: Machine[]) {
  for (const machine of machines) machine.crash();
  return () => machines.forEach((machine) => machine.start());
}

/** A random machine, with extra weight on the leader. */
function victim(world: World) {
  return (world.random.chance(0.2) ? world.leader : undefined) ?? world.random.pick(world.machines);
}

function some({ machines, random }: World) {
  return new Set(machines.filter(() => random.chance(0.5)));
}

/** A batch is sure to be on only a quorum of its servers, so fewer than a quorum of them may lose their disks. */
function toleratesLossOf(world: World, doomed: Machine) {
  const kept = new Set(world.machines.filter((machine) => machine !== doomed).map(({ diskId }) => diskId));
  const { shards, segments } = world.state;
  const groups = [
    ...[...shards.values()].filter(({ state }) => state !== "finalized"),
    ...[...segments.values()].map(({ holders, recruit, quorum }) => ({
      servers: recruit ? [...holders, recruit.to] : holders,
      quorum,
    })),
  ];
  return groups.every(({ servers, quorum }) => servers.filter((id) => !kept.has(id)).length < quorum);
}
