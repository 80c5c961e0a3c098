import type { Quota, TenantSettings } from "../../../packages/wire/calls.ts";
import type { Random } from "../../../testbed/random.ts";
import type { Client } from "./client.ts";
import { TENANT } from "./front.ts";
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
/** Active tenants' ids are this far apart, so that some differ in only the lowest byte, and some in only a higher one. */
const ID_STEPS = [1, 256, 65_536];
const FIRST_IDLE_ID = 1000;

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

/** The tenants that a seed has. */
export interface Crowd {
  active: number;
  idle: number;
  /** That of the last active tenant. */
  flood: Flood | undefined;
}

/** The dear ones are rare, so that a seed stays cheap. */
export function drawCrowd(random: Random): Crowd {
  if (random.chance(0.2)) return { active: 1, idle: 0, flood: undefined };
  const flood = random.weighted({ none: 85, overTheNarrowWindow: 11, overTheFetchWindow: 2, overAShortSlice: 2 })!;
  return {
    active: random.pick([2, 2, 3]),
    idle: random.chance(0.01) ? 1000 : random.pick([0, 4, 12]),
    flood: flood === "none" ? undefined : FLOODS[flood],
  };
}

/** A run's tenants. They all have the same names for books and tags, and the same producer ids and idempotency keys. */
export class Population {
  readonly crowd: Crowd;
  /** Deleted ones too. The first has no quota, and is never deleted. */
  readonly tenants: Tenant[] = [];
  readonly clients: Client[] = [];
  readonly heavy: Tenant | undefined;
  private readonly world: World;
  private readonly idStep: number;

  constructor(world: World, crowd: Crowd) {
    this.world = world;
    this.crowd = crowd;
    this.idStep = world.random.pick(ID_STEPS);
    for (let index = 0; index < crowd.active; index++) {
      const isHeavy = crowd.flood !== undefined && index === crowd.active - 1;
      const tenant = this.addActive(isHeavy ? "heavy" : `tenant${index + 1}`, this.drawSettings(index > 0 && !isHeavy));
      if (isHeavy) this.heavy = tenant;
    }
    for (let index = 0; index < crowd.idle; index++) {
      this.add({ id: FIRST_IDLE_ID + 2 * index, name: `idle${index + 1}`, settings: {}, isIdle: true });
    }
    if (crowd.idle >= 1000) world.trace.tally("a thousand tenants");
  }

  /** Runs the clock until the tenants and their books exist. */
  open() {
    for (const tenant of this.tenants) tenant.open(this.clients[0]);
    this.world.until("the tenants are made", () => this.tenants.every(({ isOpen }) => isOpen));
  }

  /** One of any tenant that has been made, even if it is gone. */
  pickClient() {
    return this.world.random.pick(this.clients.filter(({ tenant }) => tenant.isOpen));
  }

  /** Deletes a tenant, and makes a new one of the same name. */
  replace(tenant: Tenant) {
    if (tenant === this.tenants[0] || tenant.history.deletion !== undefined) return;
    tenant.delete(() => {
      this.world.trace.tally("tenant is made again");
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
    const earlier = this.tenants.filter(({ plan }) => !plan.isIdle).length;
    const tenant = this.add({ id: TENANT + earlier * this.idStep, name, settings });
    for (let left = random.integer(1, earlier === 0 ? 3 : 2); left > 0; left--) {
      this.clients.push(tenant.addClient(`client${left}`, random.pick([150, 1000, 30_000])));
    }
    return tenant;
  }

  private add(plan: TenantPlan) {
    const tenant = new Tenant(this.world, plan);
    this.tenants.push(tenant);
    if (!plan.isIdle) this.world.trace.event("world", "tenant is planned", plan);
    return tenant;
  }
}
