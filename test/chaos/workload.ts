import { setTimeout as sleep } from "node:timers/promises";
import { isPassing } from "../../packages/sdk/core/retry.ts";
import { type LogRecord, type Tenant, WeftlogError } from "../../packages/sdk/index.ts";
import type { AppendCall, History, ReadCall, SeenRecord, Stream, SubscriptionCall } from "../checkers/history.ts";
import { emptyHistory } from "../checkers/history.ts";
import type { Random } from "../simulation/random.ts";
import { defer } from "../support/cleanup.ts";
import type { Cluster } from "../support/cluster.ts";
import { until } from "../support/until.ts";
import { PATIENCE_MS } from "./patience.ts";

export const TENANT = "chaos";
const KEYED_BOOK = "keyed";
const PLACEMENTS = { anywhere: undefined, pinned: { shards: ["s1"] }, [KEYED_BOOK]: { by: "key" as const } };
const BOOKS = Object.keys(PLACEMENTS);
const TAGS = ["red", "blue"];
/** Only conditional appends carry it, so that their conditions hold about as often as not. */
const GUARDED_TAG = "guarded";
/** One client each. The impatient one gives up within an outage, and so meets every way for an append to end. */
const RETRY_MS = [30_000, 30_000, 1500];
const TURN_MS = 10;
/** Appends that span shards wait for each other, so a long backlog would outlast the outage that made it. */
const MAX_UNANSWERED = 50;
const WEIGHTS = { append: 60, idempotent: 8, conditional: 8, linearizable: 10, positioned: 10, subscribe: 0.5 };

interface User {
  name: string;
  tenant: Tenant;
  unanswered: number;
  /** When the latest of its acknowledged appends began. */
  servedMs: number;
}

/** SDK clients that prefer different gateways, and the history of all that they ask and are told. */
export class Workload {
  readonly history: History = emptyHistory(TENANT);
  /** What no history can hold, such as an error that no fault excuses. */
  readonly violations: string[] = [];
  private readonly random: Random;
  private readonly users: User[] = [];
  private readonly followers: SubscriptionCall[] = [];
  private readonly following = new Set<AbortController>();
  private position = 0;
  private values = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(random: Random) {
    this.random = random;
  }

  async start(cluster: Cluster) {
    for (const [index, retryMs] of RETRY_MS.entries()) {
      const url = index % 2 === 0 ? cluster.urls : cluster.urls.toReversed();
      const client = await cluster.connect({ url, retryMs, silenceMs: 2500 });
      this.users.push({ name: `c${index}`, tenant: client.tenant(TENANT), unanswered: 0, servedMs: 0 });
    }
    const { tenant } = this.users[0]!;
    await tenant.create();
    for (const [book, placement] of Object.entries(PLACEMENTS)) {
      await tenant.book(book).create(placement && { placement });
    }
    for (const [index, book] of BOOKS.entries()) {
      this.followers.push(this.subscribe(this.users[index % this.users.length]!, { book, after: 0 }));
    }
    this.timer = setInterval(() => this.turn(), TURN_MS);
    defer(() => this.stop());
  }

  /** Waits until every client has had an append acknowledged that it began after this call. Gives the wait in ms. */
  async progress() {
    const nowMs = performance.now();
    await until(
      "every client to append again",
      () => this.users.every(({ servedMs }) => servedMs > nowMs),
      PATIENCE_MS,
    );
    return Math.round(performance.now() - nowMs);
  }

  /** Every call must be answered, and the subscribers that have followed from the start must reach the end. */
  async finish() {
    await this.progress();
    clearInterval(this.timer);
    await until("the last answers", () => this.users.every(({ unanswered }) => unanswered === 0), PATIENCE_MS);
    const end = this.position;
    await until(
      "the subscribers to reach the end",
      () => this.followers.every(({ cursor }) => cursor >= end),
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
    if (user.unanswered >= MAX_UNANSWERED) return;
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
    else await this.read(user, operation === "positioned" ? this.position : undefined);
  }

  private async append(user: User, records: Drawn[], options: { unless?: Stream[]; idempotencyKey?: string } = {}) {
    const call: AppendCall = {
      startedMs: performance.now(),
      orders: records.map(({ book, key }) => `${user.name}/${book}/${book === KEYED_BOOK ? key : ""}`),
      records,
      unless: options.unless ?? [],
    };
    this.history.appends.push(call);
    try {
      const { first, last } = await user.tenant.append(records.map(toNewRecord), options);
      call.outcome = first;
      this.position = Math.max(this.position, last);
      user.servedMs = Math.max(user.servedMs, call.startedMs);
    } catch (error) {
      if (!(error instanceof WeftlogError)) throw error;
      call.outcome = error.code;
      if (error.code !== "condition_failed") this.failed("an append", error);
    }
    call.endedMs = performance.now();
    return call.outcome;
  }

  /** The repeat, by any client, is not in the history: it must write nothing that the first might not have. */
  private async appendTwice(user: User) {
    const records = this.drawRecords();
    const idempotencyKey = records[0]!.value;
    const outcome = await this.append(user, records, { idempotencyKey });
    if (typeof outcome !== "number" && outcome !== "outcome_unknown") return;
    await sleep(this.random.between(0, 1000));
    const { first } = await this.random.pick(this.users).tenant.append(records.map(toNewRecord), { idempotencyKey });
    if (typeof outcome === "number" && first !== outcome) {
      this.violations.push(`exactly once: ${idempotencyKey} was acknowledged at seq ${outcome}, and again at ${first}`);
    }
  }

  private async read(user: User, position: number | undefined) {
    // One in four reads old records, which no cache holds and which repair may have moved.
    const stream = this.drawStream(this.random.chance(0.25) ? this.position : 30);
    const call: ReadCall = { ...stream, position, startedMs: performance.now() };
    this.history.reads.push(call);
    const { book, ...selection } = stream;
    const consistency = position === undefined ? { linearizable: true } : { position };
    const page = await user.tenant.book<string>(book).page({ ...selection, ...consistency, limit: 12 });
    call.endedMs = performance.now();
    call.page = { ...page, records: page.records.map(toSeen) };
    this.position = Math.max(this.position, page.position);
  }

  private subscribe(user: User, stream: Stream, forMs?: number) {
    const call: SubscriptionCall = { ...stream, startedMs: performance.now(), records: [], cursor: stream.after };
    this.history.subscriptions.push(call);
    const controller = new AbortController();
    const { signal } = controller;
    this.following.add(controller);
    if (forMs !== undefined) setTimeout(() => controller.abort(), forMs).unref();
    const { book, ...selection } = stream;
    const options = { ...selection, position: this.position, follow: true, signal };
    const follow = async () => {
      for await (const { records, cursor } of user.tenant.book<string>(book).pages(options)) {
        for (const record of records) call.records.push(toSeen(record));
        call.cursor = cursor;
      }
    };
    void follow()
      .catch((error: unknown) => signal.aborted || this.violations.push(`a subscription ended: ${String(error)}`))
      .finally(() => this.following.delete(controller));
    return call;
  }

  /** No fault that the copies tolerate may show as damage, a missing book or a cursor from the future. */
  private failed(what: string, error: unknown) {
    if (!(error instanceof WeftlogError)) this.violations.push(`${what} threw ${String(error)}`);
    else if (!isPassing(error)) this.violations.push(`${what} failed as ${error.code}: ${error.message}`);
  }

  private drawRecords() {
    const { random } = this;
    const drawTags = () => TAGS.filter(() => random.chance(0.3));
    return Array.from({ length: random.pick([1, 1, 1, 2, 3]) }, () => this.record(random.pick(BOOKS), drawTags()));
  }

  private record(book: string, tags: string[]): Drawn {
    return { book, tags, key: `k${this.random.integer(0, 7)}`, value: `v${++this.values}` };
  }

  private drawStream(reach: number): Stream {
    const { random } = this;
    const after = Math.max(0, this.position - random.integer(0, reach));
    return { book: random.pick(BOOKS), tag: random.pick([undefined, ...TAGS]), after };
  }
}

type Drawn = AppendCall["records"][number] & { key: string };

function toNewRecord({ value, ...labels }: Drawn) {
  return { ...labels, data: value };
}

function toSeen({ seq, data }: LogRecord<string>): SeenRecord {
  return { seq, value: data };
}
