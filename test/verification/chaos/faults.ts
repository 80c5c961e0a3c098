import { setTimeout as sleep } from "node:timers/promises";
import { type Client, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { type ClusterStatus, POLICIES, type ShardStatus } from "../../../packages/wire/status.ts";
import type { Child } from "../../../testbed/child.ts";
import type { Cluster, Member, RoleName } from "../../../testbed/cluster.ts";
import type { Random } from "../../../testbed/random.ts";
import { LOGS, statusWhen } from "./patience.ts";

export const FAULT_KINDS = [
  "kill",
  "freeze",
  "partition",
  "wipe-storage",
  "wipe-gateway",
  "wipe-orderer",
  "nats-kill",
  "nats-freeze",
  "blackout",
  "shard-add",
  "shard-finalize",
] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

const NEED_STATUS = new Set<FaultKind>(["shard-add", "shard-finalize"]);
const MAX_ACTIVE_SHARDS = 6;
const ADMIN_CALL_MS = 10_000;

/** Deals faults in rounds from a shuffled deck, so that every kind comes up soon. A round undoes all that it did. */
export class Faults {
  readonly counts = new Map<FaultKind, number>();
  private readonly cluster: Cluster;
  private readonly admin: Client;
  private readonly random: Random;
  private readonly print: (line: string) => void;
  /** The ids of wiped storage servers. */
  private readonly lost = new Set<string>();
  /** The processes that this round has taken. */
  private readonly taken = new Set<Member | number>();
  private deck: FaultKind[] = [];
  private decks = 0;
  private shards = 0;

  constructor(cluster: Cluster, admin: Client, random: Random, print: (line: string) => void) {
    this.cluster = cluster;
    this.admin = admin;
    this.random = random;
    this.print = print;
  }

  get hasDealtEveryKind() {
    return this.decks > (this.deck.length === 0 ? 0 : 1);
  }

  /** Up to three faults that overlap. All chance is drawn before the first begins, so a seed fixes the schedule. */
  async round() {
    const kinds = this.deal();
    let status: ClusterStatus | undefined;
    if (kinds.includes("wipe-storage")) status = await this.fullCopies();
    else if (kinds.some((kind) => NEED_STATUS.has(kind))) {
      status = await statusWhen(this.cluster, "a status", () => true);
    }
    this.taken.clear();
    const faults = kinds.map((kind) => {
      const inflict = this.plan(kind, status!);
      return sleep(this.random.between(0, 700)).then(inflict);
    });
    for (const result of await Promise.allSettled(faults)) if (result.status === "rejected") throw result.reason;
  }

  /** A wiped server is forgotten only once it holds nothing, so a status from before the wipe cannot pass. */
  async fullCopies() {
    const startMs = performance.now();
    const status = await statusWhen(this.cluster, "full copies", ({ shards, servers }) => {
      const isHeard = ({ name }: Member) => servers.some((server) => server.name === name && server.state !== "down");
      const isWhole = (shard: ShardStatus) => shard.liveCopies === shard.copies && shard.repairing === 0;
      const isRepaired = shards.every(isWhole) && !servers.some(({ id }) => this.lost.has(id));
      return isRepaired && this.cluster.all("storage").every(isHeard);
    });
    this.print(`${status.shards.length} shards have full copies after ${Math.round(performance.now() - startMs)} ms`);
    return status;
  }

  private deal() {
    if (this.deck.length === 0) {
      const cards: FaultKind[] = [...FAULT_KINDS, "kill", "freeze", "partition"];
      while (cards.length > 0) this.deck.push(...cards.splice(this.random.integer(0, cards.length - 1), 1));
      this.decks++;
    }
    // A blackout takes every process, so it has a round to itself.
    const blackout = this.deck.indexOf("blackout");
    const count = Math.min(this.random.pick([1, 2, 3, 3]), blackout < 0 ? Infinity : Math.max(blackout, 1));
    // Wipes choose first, since only one role will do for them.
    const rank = (kind: FaultKind) => (kind.startsWith("wipe") ? 0 : 1);
    return this.deck.splice(0, count).sort((a, b) => rank(a) - rank(b));
  }

  private plan(kind: FaultKind, status: ClusterStatus): () => Promise<void> {
    const { random, cluster } = this;
    // From well within the time to detect a failure to past that after which a server's copies are remade.
    const forMs = Math.round(random.chance(0.3) ? random.between(50, 800) : random.between(1200, 4000));
    const during = (target: string, begin: () => unknown, end: () => unknown) => async () => {
      this.note(kind, `${target} for ${forMs} ms`);
      await begin();
      await sleep(forMs);
      await end();
    };
    switch (kind) {
      case "kill": {
        const member = this.takeMember();
        return during(
          member.name,
          () => kill(member.name, member.child),
          () => member.restart(),
        );
      }
      case "freeze": {
        const member = this.takeMember();
        return during(
          member.name,
          () => member.freeze(),
          () => member.thaw(),
        );
      }
      case "partition": {
        const member = this.takeMember();
        const direction = random.pick(["both", "both", "requests", "replies"] as const);
        // What was held back is either lost or delivered late.
        const isLost = random.chance(0.5);
        return during(
          `${member.name} (${direction} ${isLost ? "lost" : "delayed"})`,
          () => member.proxies.forEach((proxy) => proxy.stall(direction)),
          () => (isLost ? member.rejoin() : member.proxies.forEach((proxy) => proxy.resume())),
        );
      }
      case "wipe-storage":
      case "wipe-gateway":
      case "wipe-orderer": {
        const member = this.takeMember(kind.slice("wipe-".length) as RoleName);
        if (kind === "wipe-storage") {
          for (const { id, name } of status.servers) if (name === member.name) this.lost.add(id);
        }
        return during(
          member.name,
          () => kill(member.name, member.child).then(() => member.wipe()),
          () => member.restart(),
        );
      }
      case "nats-kill": {
        const index = this.take([0, 1, 2]);
        return during(
          `nats-${index}`,
          () => this.killNats(index),
          () => cluster.nats.restart(index),
        );
      }
      case "nats-freeze": {
        const index = this.take([0, 1, 2]);
        const signal = (name: NodeJS.Signals) => () => cluster.nats.children[index]!.process.kill(name);
        return during(`nats-${index}`, signal("SIGSTOP"), signal("SIGCONT"));
      }
      case "blackout":
        return during(
          "every process",
          () => this.killAll(),
          () => this.restartAll(),
        );
      case "shard-add": {
        const [log, policy] = [random.pick(LOGS), random.pick(POLICIES)];
        return () => this.administer((signal) => this.addShard(activeShards(status, log), policy, signal));
      }
      case "shard-finalize": {
        const [log, choice, graceSeconds] = [random.pick(LOGS), random.next(), random.pick([0, 0.1, 5])];
        return () =>
          this.administer((signal) => this.finalizeShard(activeShards(status, log), choice, graceSeconds, signal));
      }
    }
  }

  private async addShard(active: ShardStatus[], policy: ShardStatus["policy"], signal: AbortSignal) {
    if (active.length >= MAX_ACTIVE_SHARDS) return;
    const [shard, { log }] = [`added-${++this.shards}`, active[0]!];
    await this.admin.shards.add({ shard, log, policy, signal });
    this.note("shard-add", `${shard} (${policy}) to ${log}`);
  }

  /** Every policy stays in use: the last shard of one is first given a twin. */
  private async finalizeShard(active: ShardStatus[], choice: number, graceSeconds: number, signal: AbortSignal) {
    const twinned = active.filter((shard) => active.some((other) => other !== shard && other.policy === shard.policy));
    const candidates = twinned.length > 0 ? twinned : active;
    const { name, log, policy } = candidates[Math.floor(choice * candidates.length)]!;
    if (twinned.length === 0) await this.addShard(active, policy, signal);
    await this.admin.shards.finalize(name, { log, graceSeconds, signal });
    this.note("shard-finalize", `${name} (${policy}) of ${log} within ${graceSeconds} s`);
  }

  /** Amid faults a change may find no leader, too few servers, or its shard gone. It is then not counted. */
  private async administer(change: (signal: AbortSignal) => Promise<void>) {
    const signal = AbortSignal.timeout(ADMIN_CALL_MS);
    try {
      await change(signal);
    } catch (error) {
      const isRefusal = error instanceof WeftlogError && (isRetryable(error) || error.code === "invalid");
      if (!isRefusal && !signal.aborted) throw error;
      this.print(`a change of shards did not go through: ${(error as Error).message}`);
    }
  }

  private killNats(index: number) {
    return kill(`nats-${index}`, this.cluster.nats.children[index]!);
  }

  private killAll() {
    const { members, nats } = this.cluster;
    return Promise.all([
      ...members.map(({ name, child }) => kill(name, child)),
      ...nats.urls.map((_, index) => this.killNats(index)),
    ]);
  }

  private restartAll() {
    const { members, nats } = this.cluster;
    return Promise.all([
      ...members.map((member) => member.restart()),
      ...nats.urls.map((_, index) => nats.restart(index)),
    ]);
  }

  private takeMember(role?: RoleName) {
    return this.take(role === undefined ? this.cluster.members : this.cluster.all(role));
  }

  private take<Target extends Member | number>(targets: Target[]) {
    const target = this.random.pick(targets.filter((each) => !this.taken.has(each)));
    this.taken.add(target);
    return target;
  }

  private note(kind: FaultKind, text: string) {
    this.counts.set(kind, (this.counts.get(kind) ?? 0) + 1);
    this.print(`${kind} ${text}`);
  }
}

function activeShards({ shards }: ClusterStatus, log: string) {
  return shards.filter((shard) => shard.log === log && shard.state === "active");
}

async function kill(name: string, child: Child) {
  if (!child.running) throw new Error(`${name} had ended by itself`);
  child.destroy();
  const { code, signal } = await child.exited;
  if (signal !== "SIGKILL") throw new Error(`${name} had ended by itself (${code ?? signal})`);
}
