import assert from "node:assert/strict";
import { Outbox } from "../../../packages/sdk/append/core/outbox.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { textOf } from "../../../packages/wire/bytes.ts";
import type { CallName, Params, Selector } from "../../../packages/wire/calls.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import { type Page, PageReader } from "../../../packages/wire/page.ts";
import type { ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { Random } from "../../../testbed/random.ts";
import type {
  AppendCall,
  BookCreation,
  ErasureCall,
  ReadCall,
  SeenRecord,
  Stream,
  SubscriptionCall,
  TenantHistory,
  TrimCall,
  UsageCall,
} from "../checkers/history.ts";
import { callOf, Connection, NO_GATEWAY, type Request } from "./connection.ts";
import { ADMIN_TOKEN } from "./gateway.ts";
import type { Machine } from "./machine.ts";
import type { Tenant } from "./tenant.ts";
import type { World } from "./world.ts";

/** Placed by key, so that only records with the same key keep their order. */
export const KEYED_BOOK = "keyed";
const PAUSE_MS = 30;
const WAIT_MS = 150;
const RECORDS_TRACED = 5;

export interface AppendSpec {
  records: { book: string; tags?: string[]; key?: string | undefined; padding?: number }[];
  unless?: Stream[];
  isIdempotent?: boolean;
}

export interface ClientOptions {
  /** How long the outbox tries to get an append through. */
  retryMs: number;
  /** The gateways that it may use. By default, all. */
  gateways?: Machine[];
  /** Whether a request that is over a rate is held, as on the SDK's socket, or refused, as over HTTP. */
  canWait?: boolean;
  /** Whether it uses the admin's token in place of the tenant's, so that the gateway asks the directory. */
  isAdmin?: boolean;
}

/** A user of one tenant. It appends through the SDK's outbox, and records each request and answer in the history. */
export class Client {
  readonly name: string;
  readonly tenant: Tenant;
  readonly connection: Connection;
  /** The highest seq or position that it has been told. */
  position = 0;
  /** How many of its calls have no answer yet. */
  unanswered = 0;
  private readonly world: World;
  private readonly history: TenantHistory;
  private readonly outbox: Outbox;
  private readonly options: ClientOptions;
  private wakeAtMs = Infinity;
  private wasCutOff = false;
  private values = 0;

  constructor(world: World, tenant: Tenant, name: string, options: ClientOptions) {
    this.world = world;
    this.options = options;
    // Each tenant's first client draws the same producer ids, and so does each second one.
    const ids = new Random(tenant.clients.length);
    this.tenant = tenant;
    this.history = tenant.history;
    this.name = `${tenant.history.name}/${name}`;
    this.connection = new Connection(world, options.gateways);
    this.outbox = new Outbox(tenant.plan.name, options.retryMs, {
      now: () => world.clock.nowMs,
      randomBytes: (count) => Uint8Array.from({ length: count }, () => ids.integer(0, 255)),
      addWaitingBytes: () => {},
      isCongested: () => Math.floor(world.clock.nowMs / 50) % 4 === 0,
      askPlacements: (books, reply) => this.callForOutbox(this.callOf("book.placements", { books }), reply),
      send: (given, reply) => {
        // As a real connection does. The outbox reuses a large frame's memory once it has given up on the frame.
        const request = { ...given, frame: given.frame.slice() };
        const isConnected = this.connection.connect();
        const append: Request<Verdict> = (service, signal) => {
          tenant.noteAppendAt(service);
          return service.append(this.token, request, options.canWait ? signal : undefined);
        };
        if (isConnected) this.callForOutbox(append, reply);
        else this.wasCutOff = true;
        return isConnected;
      },
    });
  }

  append({ records: given, unless = [], isIdempotent = false }: AppendSpec, done?: () => void) {
    const records = given.map((record) => ({ tags: [], ...record, value: `${this.name}-${++this.values}` }));
    const orders = records.map(({ book, key }) => `${this.name}/${book}/${book === KEYED_BOOK ? key : ""}`);
    // Other tenants use the same keys.
    const idempotencyKey = isIdempotent ? `key${++this.tenant.keys}` : undefined;
    const startedMs = this.begin("append", { records: records.slice(0, RECORDS_TRACED), unless });
    const call: AppendCall = { startedMs, orders, records, unless, sender: idempotencyKey ?? this.name };
    const tell = (outcome: NonNullable<AppendCall["outcome"]>, refusedBy?: string) => {
      if (refusedBy !== undefined) this.world.trace.increment(`append over the quota ${refusedBy}`);
      assert(outcome !== "unauthenticated" || this.history.deletion, "outcomes: a valid token is refused");
      assert(call.outcome === undefined, "outcomes: a caller is told twice");
      const event = `append ${typeof outcome === "number" ? "acknowledged" : outcome}`;
      Object.assign(call, { outcome, refusedBy, endedMs: this.end(event, { value: records[0]!.value, outcome }) });
      if (typeof outcome === "number") this.position = Math.max(this.position, outcome + records.length - 1);
      // The outbox must not be called back from here.
      if (done) this.world.clock.after(0.01, done);
    };
    this.history.appends.push(call);
    const encoded = records.map(({ value, padding = 0, ...labels }) => ({
      ...labels,
      data: JSON.stringify(value) + " ".repeat(padding),
    }));
    this.outbox.append(
      { records: encoded, unless, shard: undefined, idempotencyKey },
      {
        records: records.length,
        resolve: ({ first }) => tell(first),
        reject: ({ code, details }) => tell(code, code === "quota_exceeded" ? details.field : undefined),
      },
    );
    this.wakeAt(this.world.clock.nowMs);
    return call;
  }

  read(request: Stream & { position?: number | undefined; limit?: number }, done?: (call: ReadCall) => void) {
    const call: ReadCall = { ...request, startedMs: this.begin("read", request) };
    this.history.reads.push(call);
    this.connection.send(this.readOf({ ...request, tags: tagsOf(request) }), (page) => {
      if ("code" in page) this.expectHarmless(page);
      else call.page = { ...page, records: this.open(page) };
      call.endedMs = this.end("code" in page ? `read ${page.code}` : "read answered", call.page);
      done?.(call);
    });
    return call;
  }

  /** Follows a stream until `endedMs` is set on the call that it returns, as a trim or a deletion does. */
  subscribe(stream: Stream) {
    const { clock } = this.world;
    const call: SubscriptionCall = { ...stream, startedMs: clock.nowMs, records: [], cursor: stream.after };
    const request = { book: stream.book, tags: tagsOf(stream), limit: 5, waitMs: WAIT_MS };
    const next = () =>
      this.connection.send(this.readOf({ ...request, after: call.cursor, position: call.cursor }), (page) => {
        if (call.endedMs !== undefined) return;
        if ("code" in page) {
          this.expectHarmless(page);
          if (!isRetryable(page)) call.endedMs = clock.nowMs;
          else clock.after(PAUSE_MS, next);
          return;
        }
        call.records.push(...this.open(page));
        call.cursor = page.cursor;
        next();
      });
    this.history.subscriptions.push(call);
    next();
    return call;
  }

  trim(book: string, through: number) {
    const call: TrimCall = { book, through, startedMs: this.begin("trim", { book, through }) };
    this.history.trims.push(call);
    this.connection.send(this.callOf("book.trim", { book, through }), (answer) => {
      call.floor = "code" in answer ? undefined : answer.floor;
      call.endedMs = this.end("trim answered", { floor: call.floor });
    });
  }

  /** The checkers know no trim of a tag. To them it is an erasure that may have happened, so a real one must follow. */
  trimTag(book: string, tag: string, done: () => void) {
    (this.history.erasures ??= []).push({ book, tag, startedMs: this.begin("trim", { book, tag }) });
    this.connection.send(this.callOf("book.trim", { book, tag, through: this.position }), () => {
      this.end("trim answered", {});
      done();
    });
  }

  erase(erasure: Selector & Pick<ErasureCall, "book">, done: (call: ErasureCall) => void) {
    const { book, ...selector } = erasure;
    const call: ErasureCall = { ...erasure, startedMs: this.begin("erase", erasure) };
    (this.history.erasures ??= []).push(call);
    const request =
      book === undefined ? this.callOf("tenant.erase", selector) : this.callOf("book.erase", { book, ...selector });
    this.connection.send(request, (answer) => {
      call.erased = "code" in answer ? undefined : answer.erased;
      call.endedMs = this.end("code" in answer ? `erase ${answer.code}` : "erase acknowledged", answer);
      done(call);
    });
  }

  createBook(book: string) {
    const call: BookCreation = { book, startedMs: this.begin("create", { book }) };
    this.history.creations.push(call);
    this.connection.send(this.callOf("book.create", { book }), (answer) => {
      call.outcome = "code" in answer ? answer.code : "exists";
      if ("code" in answer && answer.code === "quota_exceeded") call.refusedBy = answer.field;
      call.endedMs = this.end(`create: ${call.outcome}`, { book });
    });
  }

  askUsage(done?: (call: UsageCall) => void) {
    const call: UsageCall = { startedMs: this.begin("usage", {}) };
    this.history.usages.push(call);
    this.connection.send(this.callOf("tenant.usage", {}), (usage) => {
      if ("code" in usage) this.expectHarmless(usage);
      else call.usage = usage;
      call.endedMs = this.end("usage answered", call.usage);
      done?.(call);
    });
  }

  readOf(request: Omit<ReadRequest, "tenant">): Request<Page> {
    return (service, signal) => service.read(this.token, { ...request, tenant: this.tenant.plan.name }, signal);
  }

  private callOf<Name extends CallName>(name: Name, params: Omit<Params<Name>, "tenant">) {
    const inTenant = { ...params, tenant: this.tenant.plan.name } as Params<Name>;
    return callOf(this.token, name, inTenant, this.options.canWait);
  }

  private get token() {
    return this.options.isAdmin ? ADMIN_TOKEN : this.tenant.token;
  }

  private begin(event: string, fields: object) {
    this.unanswered++;
    this.world.trace.event(this.name, event, fields);
    return this.world.clock.nowMs;
  }

  private end(event: string, fields: object | undefined) {
    this.unanswered--;
    this.world.trace.event(this.name, event, fields);
    return this.world.clock.nowMs;
  }

  /** The simulated faults never destroy a quorum, so no read may fail with damage, a missing book or a stale cursor. */
  private expectHarmless(problem: Problem) {
    const isDeleted = ["not_found", "unauthenticated"].includes(problem.code) && this.history.deletion !== undefined;
    assert(
      isRetryable(problem) || problem.code === "trimmed" || isDeleted,
      `pages: a read fails as ${problem.code}: ${problem.message}`,
    );
  }

  private open(page: Page) {
    const records: SeenRecord[] = [];
    for (const reader = new PageReader(page); reader.next();) {
      records.push({ seq: reader.seq, value: JSON.parse(textOf(reader.record.data())) as string });
    }
    this.position = Math.max(this.position, page.position);
    return records;
  }

  private callForOutbox<Answer extends object>(request: Request<Answer>, reply: (answer: Answer | Problem) => void) {
    this.connection.send(request, (answer) => {
      if ("outcome" in answer) this.world.trace.increment(`verdict: ${String(answer.outcome)}`);
      if ("frameBytes" in answer && answer.frameBytes) this.world.trace.increment("frame is held to its rate");
      if ("code" in answer && answer.code === "outcome_unknown") this.tenant.endOneGateway();
      reply(answer);
      this.wakeAt(this.world.clock.nowMs);
    });
  }

  private wakeAt(atMs: number) {
    if (atMs >= this.wakeAtMs) return;
    this.wakeAtMs = atMs;
    this.world.clock.at(atMs, () => {
      if (this.wakeAtMs === atMs) this.pump();
    });
  }

  private pump() {
    this.wakeAtMs = Infinity;
    this.wakeAt(this.outbox.pump());
    if (!this.wasCutOff) return;
    this.wasCutOff = false;
    this.outbox.unreachable(NO_GATEWAY);
    this.wakeAt(this.world.clock.nowMs + PAUSE_MS);
  }
}

function tagsOf({ tag }: Stream) {
  return tag === undefined ? undefined : [tag];
}
