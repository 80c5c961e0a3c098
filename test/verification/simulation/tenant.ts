import type { TenantSettings } from "../../../packages/wire/calls.ts";
import type { Placement } from "../../../packages/wire/placement.ts";
import { type BookCreation, emptyHistory, type Span, type TenantHistory } from "../checkers/history.ts";
import { Client, KEYED_BOOK } from "./client.ts";
import * as front from "./front.ts";
import type { Machine } from "./machine.ts";
import type { Process } from "./process.ts";
import type { World } from "./world.ts";

const PLACEMENTS: Record<string, Placement | undefined> = {
  anywhere: undefined,
  pinned: { shards: ["s1"] },
  [KEYED_BOOK]: { by: "key" },
};
export const BOOKS = Object.keys(PLACEMENTS);

export interface TenantPlan {
  id: number;
  name: string;
  settings: TenantSettings;
  /** It has one book, and nobody appends to it. */
  isIdle?: boolean;
}

/** One life of a tenant, and its clients. */
export class Tenant {
  readonly plan: TenantPlan;
  readonly history: TenantHistory;
  readonly clients: Client[] = [];
  /** Every tenant has the same names, but makes them in another order, so that their ids differ. */
  readonly books: string[];
  /** Whether it has been made, with all its books. */
  isOpen = false;
  /** How many idempotency keys it has used. */
  keys = 0;
  private readonly world: World;
  private firstGateway: Process | undefined;

  constructor(world: World, plan: TenantPlan) {
    const turn = plan.id % BOOKS.length;
    this.world = world;
    this.plan = plan;
    this.books = [...BOOKS.slice(turn), ...BOOKS.slice(0, turn)].slice(0, plan.isIdle ? 1 : undefined);
    this.history = { ...emptyHistory(`${plan.name}#${plan.id}`, plan.settings.quota), oneGatewayUntilMs: Infinity };
  }

  get id() {
    return this.plan.id;
  }

  get isSettled() {
    const { deletion } = this.history;
    const isDeleting = deletion !== undefined && deletion.endedMs === undefined;
    return this.isOpen && !isDeleting && this.clients.every(({ unanswered }) => unanswered === 0);
  }

  addClient(name: string, retryMs: number, gateways?: Machine[]) {
    const client = new Client(this.world, this, name, retryMs, gateways);
    this.clients.push(client);
    return client;
  }

  open(admin = this.clients[0]!) {
    const { id, name, settings } = this.plan;
    admin.persist(front.command({ type: "openTenant", name, settings }, id), () => {
      for (const book of this.books) this.makeBook(admin, book);
    });
  }

  /** Its clients go on as if nothing had happened. */
  delete(done: () => void) {
    const deletion: Span = (this.history.deletion = { startedMs: this.world.clock.nowMs });
    const deleted = () => {
      deletion.endedMs = this.world.clock.nowMs;
      done();
    };
    this.clients[0]!.persist(front.command({ type: "closeTenant" }, this.id), deleted, "not_found");
  }

  /** The same request, which also notes whether a second gateway has now had an append of this tenant. */
  noting<Answer>(request: front.Request<Answer>): front.Request<Answer> {
    return (log, reply, process) => {
      if (process !== (this.firstGateway ??= process)) this.endOneGateway();
      request(log, reply, process);
    };
  }

  endOneGateway() {
    this.history.oneGatewayUntilMs = Math.min(this.history.oneGatewayUntilMs, this.world.clock.nowMs);
  }

  private makeBook(admin: Client, book: string) {
    const { creations } = this.history;
    const placement = PLACEMENTS[book];
    const creation: BookCreation = { book, startedMs: this.world.clock.nowMs };
    creations.push(creation);
    admin.persist(
      front.command({ type: "createBook", book, settings: placement ? { placement } : {} }, this.id),
      () => {
        Object.assign(creation, { outcome: "exists", endedMs: this.world.clock.nowMs });
        this.isOpen = creations.every(({ outcome }) => outcome === "exists");
      },
    );
  }
}
