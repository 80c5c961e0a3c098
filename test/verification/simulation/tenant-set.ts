import type { Quota, TenantSettings } from "../../../packages/wire/calls.ts";
import type { Random } from "../../../testbed/random.ts";
import type { Client } from "./client.ts";
import { Tenant, type TenantPlan } from "./tenant.ts";
import type { World } from "./world.ts";

export const WEIGHTS = [0.1, 1, 1, 8];
/** Each is small enough for a few appends to reach. */
const QUOTAS: Quota[] = [
  { books: 4 },
  { books: 3 },
  { producers: 2 },
  { producers: 5 },
  { storedBytes: 150 },
  { storedBytes: 400 },
  { tags: 2 },
  { appendRecordsPerSecond: 6 },
];
/** With this many tenants made between two others, the ids of those two have the same lowest byte. */
const IDS_BETWEEN = 255;

/** What the heavy tenant appends at one moment. `padding` is for each record. */
export interface Flood {
  appends: number;
  records: number;
  padding: number;
}

/** The gateway's windows and slices keep their real sizes, so each of these is just over one of them. */
const FLOODS = {
  overTheNarrowWindow: { appends: 7, records: 1, padding: 110_000 },
  overTheFetchWindow: { appends: 6, records: 1, padding: 480_000 },
  overAShortSlice: { appends: 1, records: 4200, padding: 0 },
};

/** How many tenants of each kind a seed has. */
export interface TenantMix {
  active: number;
  idle: number;
  /** If there is one, the last active tenant is the heavy one that sends it. */
  flood: Flood | undefined;
}

/** The costly mixes are rare, so that a seed stays cheap. */
export function drawTenantMix(random: Random): TenantMix {
  if (random.chance(0.2)) return { active: 1, idle: 0, flood: undefined };
  const flood = random.weighted({ none: 85, overTheNarrowWindow: 11, overTheFetchWindow: 2, overAShortSlice: 2 })!;
  return {
    active: random.pick([2, 2, 3]),
    idle: random.chance(0.03) ? random.pick([IDS_BETWEEN, IDS_BETWEEN, 1000]) : random.pick([0, 4, 12]),
    flood: flood === "none" ? undefined : FLOODS[flood],
  };
}

/** A run's tenants. They all have the same names for books and tags, and the same producer ids and idempotency keys. */
export class TenantSet {
  readonly mix: TenantMix;
  /** Deleted ones too. The first has no quota, and is never deleted. */
  readonly tenants: Tenant[] = [];
  readonly clients: Client[] = [];
  readonly heavy: Tenant | undefined;
  private readonly world: World;

  constructor(world: World, mix: TenantMix) {
    this.world = world;
    this.mix = mix;
    for (let index = 0; index < mix.active; index++) {
      const isHeavy = mix.flood !== undefined && index === mix.active - 1;
      const tenant = this.addActive(isHeavy ? "heavy" : `tenant${index + 1}`, this.drawSettings(index > 0 && !isHeavy));
      if (isHeavy) this.heavy = tenant;
    }
    for (let index = 0; index < mix.idle; index++) {
      this.add({ name: `idle${index + 1}`, settings: {}, isIdle: true });
    }
    if (mix.idle >= 1000) world.trace.increment("a thousand tenants");
  }

  /** Runs the clock until the tenants and their books exist. */
  async open() {
    const idle = this.tenants.filter(({ plan }) => plan.isIdle);
    // The directory gives out ids in order, so this gives the first two active tenants the ids 1 and 257.
    const early = idle.length < IDS_BETWEEN ? [] : [this.tenants.slice(0, 1), idle.slice(0, IDS_BETWEEN)];
    for (const group of [...early, this.tenants]) {
      for (const tenant of group) if (!tenant.isOpen) tenant.open();
      await this.world.until("the tenants are made", () => group.every(({ isOpen }) => isOpen));
    }
  }

  /** A client of any tenant that has been made, even if that tenant has been deleted since. */
  pickClient() {
    return this.world.random.pick(this.clients.filter(({ tenant }) => tenant.isOpen));
  }

  /** Deletes a tenant, and makes a new one of the same name. */
  replace(tenant: Tenant) {
    if (tenant === this.tenants[0] || tenant.history.deletion !== undefined) return;
    tenant.delete(() => {
      this.world.trace.increment("tenant is made again");
      this.addActive(tenant.plan.name, this.drawSettings(true)).open();
    });
  }

  private drawSettings(mayBeLimited: boolean): TenantSettings {
    const { random } = this.world;
    const quotas = mayBeLimited ? QUOTAS.filter(() => random.chance(0.2)) : [];
    return { weight: random.pick(WEIGHTS), quota: Object.assign({}, ...quotas) as Quota };
  }

  private addActive(name: string, settings: TenantSettings) {
    const { random } = this.world;
    const isFirst = this.tenants.length === 0;
    const tenant = this.add({ name, settings });
    for (let left = random.integer(1, isFirst ? 3 : 2); left > 0; left--) {
      // The admin's token would follow a name to its next tenant, so it is used only for the one that is never deleted.
      const isAdmin = isFirst && random.chance(0.3);
      const options = { retryMs: random.pick([150, 1000, 30_000]), canWait: random.chance(0.5), isAdmin };
      this.clients.push(tenant.addClient(`client${left}`, options));
    }
    return tenant;
  }

  private add(plan: Omit<TenantPlan, "number">) {
    const tenant = new Tenant(this.world, { ...plan, number: this.tenants.length + 1 });
    this.tenants.push(tenant);
    if (!plan.isIdle) this.world.trace.event("world", "tenant is planned", plan);
    return tenant;
  }
}
