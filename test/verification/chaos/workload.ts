import { setTimeout as sleep } from "node:timers/promises";
import { type Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import type { TenantSettings } from "../../../packages/wire/calls.ts";
import { defer } from "../../../testbed/cleanup.ts";
import type { Random } from "../../../testbed/random.ts";
import { until } from "../../../testbed/until.ts";
import type {
  AppendCall,
  BookCreation,
  ReadCall,
  Stream,
  SubscriptionCall,
  TenantHistory,
  UsageCall,
  WrittenRecord,
} from "../checkers/history.ts";
import { emptyHistory } from "../checkers/history.ts";
import type { Access, AppendOptions } from "./access.ts";
import { PATIENCE_MS } from "./patience.ts";

const KEYED_BOOK = "keyed";
const PLACEMENTS = { anywhere: undefined, pinned: { shards: ["s1"] }, [KEYED_BOOK]: { by: "key" as const } };
const BOOKS = Object.keys(PLACEMENTS);
const TAGS = ["red", "blue"];
/** Only conditional appends carry it, so that their conditions hold about as often as not. */
const GUARDED_TAG = "guarded";
/** Appends that span shards wait for each other, so a long backlog would outlast the outage that made it. */
const MAX_UNANSWERED = 20;
const WEIGHTS = {
  append: 60,
  idempotent: 8,
  conditional: 8,
  linearizable: 10,
  positioned: 10,
  subscribe: 0.5,
  createBook: 0.5,
  usage: 0.1,
};

export interface TenantPlan {
  name: string;
  log: string;
  settings: TenantSettings;
  /** Between two operations. */
  turnMs: number;
  maxUnanswered?: number;
  /** For each record. */
  padding?: number;
}

interface User {
  access: Access;
  unanswered: number;
  /** When the latest of its acknowledged appends began. */
  servedMs: number;
}

/** One tenant's clients, and the history of all that they ask and are told. */
export class Workload {
  readonly history: TenantHistory;
  private readonly plan: TenantPlan;
  private readonly tenant: Tenant;
  private readonly random: Random;
  /** Gets what no history can hold, such as an error that no fault excuses. */
  private readonly incidents: string[];
  private users: User[] = [];
  private readonly followers: SubscriptionCall[] = [];
  private readonly following = new Set<AbortController>();
  private position = 0;
  private values = 0;
  /** Every tenant counts from 1, and so uses the same idempotency keys. */
  private keys = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(plan: TenantPlan, tenant: Tenant, random: Random, incidents: string[]) {
    this.plan = plan;
    this.tenant = tenant;
    this.random = random;
    this.incidents = incidents;
    this.history = emptyHistory(plan.name, plan.settings.quota);
  }

  async create() {
    await this.tenant.create({ log: this.plan.log, ...this.plan.settings });
    await Promise.all(BOOKS.map((book) => this.createBook(book)));
  }

  start(accesses: Access[]) {
    this.users = accesses.map((access) => ({ access, unanswered: 0, servedMs: 0 }));
    // From the last, so that one follower uses server-sent events.
    for (const [index, book] of BOOKS.entries()) {
      this.followers.push(this.subscribe(this.users.at(-1 - (index % this.users.length))!, { book, after: 0 }));
    }
    this.timer = setInterval(() => this.turn(), this.plan.turnMs);
    defer(() => this.stop());
  }

  /** Whether every client has had an append acknowledged that it began after that time. */
  isServedSince(sinceMs: number) {
    return this.users.every(({ servedMs }) => servedMs > sinceMs);
  }

  /** Every call must be answered, and the subscribers that have followed from the start must reach the end. */
  async finish() {
    const { name } = this.plan;
    clearInterval(this.timer);
    await until(
      `the last answers of ${name}`,
      () => this.users.every(({ unanswered }) => unanswered === 0),
      PATIENCE_MS,
    );
    // An idle subscriber is not told of other books' records.
    const endOf = (book: string) =>
      this.history.appends.reduce((end, { outcome, records }) => {
        const index = records.findLastIndex((record) => record.book === book);
        return typeof outcome === "number" && index >= 0 ? Math.max(end, outcome + index) : end;
      }, 0);
    const ends = this.followers.map(({ book }) => endOf(book));
    await until(
      `the subscribers of ${name} to reach the end`,
      () => this.followers.every(({ cursor }, index) => cursor >= ends[index]!),
      PATIENCE_MS,
    );
    this.stop();
  }

  private stop() {
    clearInterval(this.timer);
    for (const controller of this.following) controller.abort();
  }

  private turn() {
    const user = this.random.pick(this.users);
    if (user.unanswered >= (this.plan.maxUnanswered ?? MAX_UNANSWERED)) return;
    user.unanswered++;
    void this.operate(user)
      .catch((error: unknown) => this.failed("a call", error))
      .finally(() => user.unanswered--);
  }

  private async operate(user: User) {
    const { random } = this;
    const operation = random.weighted(WEIGHTS);
    if (operation === "append") await this.append(user, this.drawRecords());
    else if (operation === "idempotent") await this.appendTwice(user);
    else if (operation === "conditional") {
      const book = random.pick(BOOKS);
      const unless = [{ book, tag: GUARDED_TAG, after: Math.max(0, this.position - random.integer(0, 80)) }];
      await this.append(user, [this.record(book, [GUARDED_TAG])], { unless });
    } else if (operation === "subscribe") this.subscribe(user, this.drawStream(300), random.between(500, 10_000));
    else if (operation === "createBook") await this.createBook(`extra${random.integer(1, 8)}`);
    else if (operation === "usage") await askUsage(this.history, this.tenant);
    else await this.read(user, operation === "positioned" ? this.position : undefined);
  }

  private async append(user: User, records: WrittenRecord[], wished: AppendOptions = {}) {
    const { access } = user;
    const options = access.isOrdered ? wished : { idempotencyKey: `key${++this.keys}`, ...wished };
    const orderOf = ({ book, key }: WrittenRecord) => `${access.name}/${book}/${book === KEYED_BOOK ? key : ""}`;
    const call: AppendCall = {
      startedMs: performance.now(),
      orders: access.isOrdered ? records.map(orderOf) : [],
      records,
      unless: options.unless ?? [],
      sender: options.idempotencyKey ?? access.name,
    };
    this.history.appends.push(call);
    try {
      const { first, last } = await access.append(records, options);
      call.outcome = first;
      this.position = Math.max(this.position, last);
      user.servedMs = Math.max(user.servedMs, call.startedMs);
    } catch (error) {
      if (!(error instanceof WeftlogError)) throw error;
      call.outcome = error.code;
      if (error.code === "quota_exceeded") call.refusedBy = error.details.field;
      else if (error.code !== "condition_failed") this.failed("an append", error);
    }
    call.endedMs = performance.now();
    return call.outcome;
  }

  /** The repeat, by any client, is not in the history: it must write nothing that the first might not have. */
  private async appendTwice(user: User) {
    const records = this.drawRecords();
    const idempotencyKey = `key${++this.keys}`;
    const outcome = await this.append(user, records, { idempotencyKey });
    if (typeof outcome !== "number" && (outcome !== "outcome_unknown" || this.plan.settings.quota?.producers)) return;
    await sleep(this.random.between(0, 1000));
    const { first } = await this.random.pick(this.users).access.append(records, { idempotencyKey });
    if (typeof outcome === "number" && first !== outcome) {
      this.incidents.push(
        `exactly once: ${records[0]!.value} was acknowledged at seq ${outcome}, and again at ${first}`,
      );
    }
  }

  private async createBook(book: string) {
    const call: BookCreation = { book, startedMs: performance.now() };
    const placement = PLACEMENTS[book as keyof typeof PLACEMENTS];
    this.history.creations.push(call);
    try {
      await this.tenant.book(book).create(placement && { placement });
      call.outcome = "exists";
    } catch (error) {
      if (!(error instanceof WeftlogError) || error.code !== "quota_exceeded") throw error;
      call.outcome = error.code;
    }
    call.endedMs = performance.now();
  }

  private async read(user: User, position: number | undefined) {
    // One in four reads old records, which no cache holds and which repair may have moved.
    const stream = this.drawStream(this.random.chance(0.25) ? this.position : 30);
    const call: ReadCall = { ...stream, position, startedMs: performance.now() };
    this.history.reads.push(call);
    call.page = await user.access.page(stream, position, 12);
    call.endedMs = performance.now();
    this.position = Math.max(this.position, call.page.position);
  }

  private subscribe(user: User, stream: Stream, forMs?: number) {
    const call: SubscriptionCall = { ...stream, startedMs: performance.now(), records: [], cursor: stream.after };
    this.history.subscriptions.push(call);
    const controller = new AbortController();
    const { signal } = controller;
    this.following.add(controller);
    if (forMs !== undefined) setTimeout(() => controller.abort(), forMs).unref();
    const follow = async () => {
      for await (const { records, cursor } of user.access.follow(stream, this.position, signal)) {
        call.records.push(...records);
        call.cursor = cursor;
      }
    };
    void follow()
      .catch((error: unknown) => signal.aborted || this.incidents.push(`a subscription ended: ${String(error)}`))
      .finally(() => this.following.delete(controller));
    return call;
  }

  /** No fault that the copies tolerate may show as damage, a missing book or a cursor from the future. */
  private failed(what: string, error: unknown) {
    const whose = `${what} of ${this.plan.name}`;
    if (!(error instanceof WeftlogError)) this.incidents.push(`${whose} threw ${String(error)}`);
    else if (!isRetryable(error)) this.incidents.push(`${whose} failed as ${error.code}: ${error.message}`);
  }

  private drawRecords() {
    const { random } = this;
    const drawTags = () => TAGS.filter(() => random.chance(0.3));
    return Array.from({ length: random.pick([1, 1, 1, 2, 3]) }, () => this.record(random.pick(BOOKS), drawTags()));
  }

  private record(book: string, tags: string[]): WrittenRecord {
    const { name, padding } = this.plan;
    return { book, tags, key: `k${this.random.integer(0, 7)}`, value: `${name}-${++this.values}`, padding };
  }

  private drawStream(reach: number): Stream {
    const { random } = this;
    const after = Math.max(0, this.position - random.integer(0, reach));
    return { book: random.pick(BOOKS), tag: random.pick([undefined, ...TAGS]), after };
  }
}

export async function askUsage(history: TenantHistory, tenant: Tenant) {
  const call: UsageCall = { startedMs: performance.now() };
  history.usages.push(call);
  call.usage = await tenant.usage();
  call.endedMs = performance.now();
}
