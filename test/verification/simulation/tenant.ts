import { addressOf } from "../../../apps/gateway/auth/tokens.ts";
import type { Service } from "../../../apps/gateway/contract/service.ts";
import type { TenantSettings } from "../../../packages/wire/calls.ts";
import type { Placement } from "../../../packages/wire/placement.ts";
import { type BookCreation, emptyHistory, type Span, type TenantHistory } from "../checkers/history.ts";
import { Client, type ClientOptions, KEYED_BOOK } from "./client.ts";
import { ADMIN_TOKEN } from "./gateway.ts";
import type { World } from "./world.ts";

const PLACEMENTS: Record<string, Placement | undefined> = {
  anywhere: undefined,
  pinned: { shards: ["s1"] },
  [KEYED_BOOK]: { by: "key" },
};
export const BOOKS = Object.keys(PLACEMENTS);

export interface TenantPlan {
  /** Counts the run's tenants, from 1. Its id is the directory's to choose. */
  number: number;
  name: string;
  settings: TenantSettings;
  /** It has one book and no token, and nobody appends to it. */
  isIdle?: boolean;
}

/** A tenant from its creation to its deletion, and its clients. One that later takes its name is another `Tenant`. */
export class Tenant {
  readonly plan: TenantPlan;
  readonly history: TenantHistory;
  readonly clients: Client[] = [];
  /** Every tenant has the same names, but makes them in another order, so that their ids differ. */
  readonly books: string[];
  /** Whether it has been made, with all its books. */
  isOpen = false;
  /** What its clients authenticate with. It is the admin's until the tenant has one of its own. */
  token = ADMIN_TOKEN;
  /** How many idempotency keys it has used. */
  keys = 0;
  private readonly world: World;
  private firstGateway: Service | undefined;

  constructor(world: World, plan: TenantPlan) {
    const turn = plan.number % BOOKS.length;
    this.world = world;
    this.plan = plan;
    this.books = [...BOOKS.slice(turn), ...BOOKS.slice(0, turn)].slice(0, plan.isIdle ? 1 : undefined);
    this.history = { ...emptyHistory(`${plan.name}#${plan.number}`, plan.settings.quota), oneGatewayUntilMs: Infinity };
  }

  /** As its token shows. An idle tenant has none. */
  get id() {
    return addressOf(this.token)?.tenant;
  }

  get isSettled() {
    const { deletion } = this.history;
    const isDeleting = deletion !== undefined && deletion.endedMs === undefined;
    return this.isOpen && !isDeleting && this.clients.every(({ unanswered }) => unanswered === 0);
  }

  addClient(name: string, options: ClientOptions) {
    const client = new Client(this.world, this, name, options);
    this.clients.push(client);
    return client;
  }

  /** Has the admin make the tenant, its token and its books. */
  open() {
    const { admin } = this.world;
    const { name: tenant, settings, isIdle } = this.plan;
    const makeBooks = () => this.books.forEach((book) => this.makeBook(book));
    admin.retry("tenant.create", { tenant, ...settings }, () => {
      if (isIdle) return makeBooks();
      admin.retry("token.create", { tenant }, ({ token }) => {
        this.token = token;
        makeBooks();
      });
    });
  }

  /** Its clients go on as if nothing had happened. */
  delete(done: () => void) {
    const deletion: Span = (this.history.deletion = { startedMs: this.world.clock.nowMs });
    const deleted = () => {
      deletion.endedMs = this.world.clock.nowMs;
      done();
    };
    this.world.admin.retry("tenant.delete", { tenant: this.plan.name }, deleted, "not_found");
  }

  /** Some quotas are exact only while one gateway has had all of a tenant's appends, so the checkers must know. */
  noteAppendAt(gateway: Service) {
    if (gateway !== (this.firstGateway ??= gateway)) this.endOneGateway();
  }

  endOneGateway() {
    this.history.oneGatewayUntilMs = Math.min(this.history.oneGatewayUntilMs, this.world.clock.nowMs);
  }

  private makeBook(book: string) {
    const { creations } = this.history;
    const placement = PLACEMENTS[book];
    const creation: BookCreation = { book, startedMs: this.world.clock.nowMs };
    creations.push(creation);
    this.world.admin.retry("book.create", { tenant: this.plan.name, book, ...(placement && { placement }) }, () => {
      Object.assign(creation, { outcome: "exists", endedMs: this.world.clock.nowMs });
      this.isOpen = creations.every(({ outcome }) => outcome === "exists");
    });
  }
}
