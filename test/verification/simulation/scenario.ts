import type { OrdererSettings } from "../../../apps/orderer/core/settings.ts";
import type { Change } from "../../../packages/log/entry.ts";
import type { LeaderReply, LeaderRequest, Message, MessageOf } from "../../../packages/log/messages.ts";
import type { TenantSettings } from "../../../packages/wire/calls.ts";
import { Random } from "../../../testbed/random.ts";
import type { Stream } from "../checkers/history.ts";
import type { AppendSpec, Client } from "./client.ts";
import type { Machine } from "./machine.ts";
import { type Plan, TIMING } from "./plan.ts";
import { Tenant } from "./tenant.ts";
import { settleAndVerify } from "./verify.ts";
import { World } from "./world.ts";

const PLAIN: Omit<Plan, "settings"> = {
  isAlone: false,
  gateways: 2,
  storages: 3,
  orderers: 2,
  zones: 0,
  timing: TIMING,
  gateway: { cacheBytes: 1 },
  fileBytes: 1e6,
  repairBytesPerSecond: undefined,
  latencyMs: 1,
  syncMs: 1,
  metalogMs: 1,
  taskMs: 0,
  clonesContract: false,
  metalogPage: 1024,
};

/** A cluster for a scripted test. It has no faults but those that the test causes. */
export class Scenario extends World {
  /** Of the first tenant: one for each gateway, and bound to it. */
  readonly clients: Client[] = [];
  private readonly tenants: Tenant[] = [];

  /** Resolves once the cluster has its shards, and one tenant with its books. */
  static async start(plan: Partial<typeof PLAIN> = {}, settings: Partial<OrdererSettings> = {}) {
    const whole: Plan = { ...PLAIN, ...plan, settings: { shards: 1, policy: "replace", fanIn: 64, ...settings } };
    const scenario = new Scenario(whole, new Random(1));
    scenario.admin.gateways = scenario.all("gateway").slice(0, 1);
    await scenario.until("the shards are made", () => scenario.state.shards.size === whole.settings.shards);
    scenario.clients.push(...(await scenario.addTenant({})).clients);
    await scenario.clock.runFor(TIMING.detectMs);
    return scenario;
  }

  /** Waits until the tenant is made. It has a client for each gateway. */
  async addTenant(settings: TenantSettings) {
    const number = this.tenants.length + 1;
    const tenant = new Tenant(this, { number, name: `tenant${number}`, settings });
    this.tenants.push(tenant);
    for (const each of this.all("gateway")) {
      tenant.addClient(`at-${each.name}`, { retryMs: 30_000, gateways: [each], canWait: true });
    }
    tenant.open();
    await this.until("the tenant is made", () => tenant.isOpen);
    return tenant;
  }

  /** Appends to the pinned book, unless told otherwise, and waits for the outcome. */
  async append(append: Partial<AppendSpec> = {}, client = this.clients[0]!) {
    const call = client.append({ records: [{ book: "pinned" }], ...append });
    await this.until("the append is answered", () => call.outcome);
    return call.outcome!;
  }

  /** The seqs that the last gateway gives; `undefined` if the read fails. */
  async read(stream: Partial<Stream> = {}) {
    const call = this.clients.at(-1)!.read({ book: "pinned", after: 0, ...stream });
    await this.until("the read is answered", () => call.endedMs);
    return call.page?.records.map(({ seq }) => seq);
  }

  /** Sends the leader a request from the first gateway's role. It is for requests that no call of the admin makes. */
  async askLeader(request: LeaderRequest) {
    const { process, gateway } = this.all("gateway")[0]!;
    let reply: LeaderReply | undefined;
    process!.run(() => gateway!.role.leaderClient.ask(request, (given) => (reply = given)));
    await this.until("the leader replies", () => reply);
    return reply!;
  }

  serversOf(shard: string) {
    return this.state.shards.get(shard)!.servers.map((id) => this.server(id));
  }

  server(id: string) {
    return this.machines.find(({ diskId }) => diskId === id)!;
  }

  changes<Type extends Change["type"]>(type: Type) {
    const all = this.monitor.entries.flatMap((entry) => entry?.changes ?? []);
    return all.filter((change): change is Extract<Change, { type: Type }> => change.type === type);
  }

  /** Returns a list that gets each message of the type sent from now on. */
  capture<Type extends Message["type"]>(type: Type) {
    const heard: (MessageOf<Type> & { to: string })[] = [];
    this.network.taps.push((message, _, to) => {
      if (message.type === type) heard.push({ ...(message as MessageOf<Type>), to });
    });
    return heard;
  }

  /** Keeps new entries from a machine, on the bus and in the metalog. Returns the function that ends this. */
  withholdEntries(machine: Machine) {
    const cutsOff = (other: Machine) => other === machine;
    const lift = this.network.block(({ type }, _, to) => (type === "entry" || type === "entries") && to === machine);
    this.metalog.outages.add(cutsOff);
    return () => {
      lift();
      this.metalog.outages.delete(cutsOff);
    };
  }

  /** Ends all faults and runs every checker. */
  verify() {
    this.heal();
    return settleAndVerify(this, this.tenants);
  }
}
