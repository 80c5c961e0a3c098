import type { OrdererSettings } from "../../../apps/orderer/core/settings.ts";
import type { Change } from "../../../packages/log/entry.ts";
import type { Message, MessageOf, LeaderRequest } from "../../../packages/log/messages.ts";
import type { TenantSettings } from "../../../packages/wire/calls.ts";
import { Random } from "../../../testbed/random.ts";
import type { Stream } from "../checkers/history.ts";
import type { AppendWish, Client } from "./client.ts";
import * as front from "./front.ts";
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
  metalogPage: 1024,
};

/** A world with no fault but those that a test scripts. It starts with its shards and books made. */
export class Stage extends World {
  /** Of the first tenant: one for each gateway, and bound to it. */
  readonly clients: Client[];
  private readonly tenants: Tenant[] = [];

  constructor(plan: Partial<typeof PLAIN> = {}, settings: Partial<OrdererSettings> = {}) {
    super({ ...PLAIN, ...plan, settings: { shards: 1, policy: "replace", fanIn: 64, ...settings } }, new Random(1));
    this.until("the shards are made", () => this.state.shards.size === this.plan.settings.shards);
    this.clients = [...this.addTenant({}).clients];
    this.clock.runFor(TIMING.detectMs);
  }

  /** Waits until it is made. It has a client for each gateway. */
  addTenant(settings: TenantSettings) {
    const tenant = new Tenant(this, { id: front.TENANT + this.tenants.length, name: "tenant", settings });
    this.tenants.push(tenant);
    for (const each of this.all("gateway")) tenant.addClient(`at-${each.name}`, 30_000, [each]);
    tenant.open();
    this.until("the tenant is made", () => tenant.isOpen);
    return tenant;
  }

  /** Appends to the pinned book, unless told otherwise, and waits for the outcome. */
  append(wish: Partial<AppendWish> = {}, client = this.clients[0]!) {
    const call = client.append({ records: [{ book: "pinned" }], ...wish });
    this.until("the append is answered", () => call.outcome);
    return call.outcome!;
  }

  /** The seqs that the last gateway gives; `undefined` if the read fails. */
  read(stream: Partial<Stream> = {}) {
    const call = this.clients.at(-1)!.read({ book: "pinned", after: 0, ...stream });
    this.until("the read is answered", () => call.endedMs);
    return call.page?.records.map(({ seq }) => seq);
  }

  ask(petition: LeaderRequest) {
    return this.clients[0]!.insist(`${petition.type} is granted`, front.petition(petition));
  }

  serversOf(shard: string) {
    return this.state.shards.get(shard)!.servers.map((id) => this.server(id));
  }

  server(id: string) {
    return this.machines.find(({ diskId }) => diskId === id)!;
  }

  changes<Type extends Change["type"]>(type: Type) {
    const all = this.ledger.entries.flatMap((entry) => entry?.changes ?? []);
    return all.filter((change): change is Extract<Change, { type: Type }> => change.type === type);
  }

  /** A list that gets each message of the type sent from now on. */
  overhear<Type extends Message["type"]>(type: Type) {
    const heard: (MessageOf<Type> & { to: string })[] = [];
    this.network.taps.push((message, _, to) => {
      if (message.type === type) heard.push({ ...(message as MessageOf<Type>), to });
    });
    return heard;
  }

  /** Keeps new entries from a machine, on the bus and in the metalog. Returns the way to let them through. */
  withholdEntries(machine: Machine) {
    const cutsOff = (other: Machine) => other === machine;
    const lift = this.network.block(({ type }, _, to) => type === "entry" && to === machine);
    this.metalog.outages.add(cutsOff);
    return () => {
      lift();
      this.metalog.outages.delete(cutsOff);
    };
  }

  /** Ends all faults and runs every checker. */
  verify() {
    this.heal();
    settleAndVerify(this, this.tenants);
  }
}
