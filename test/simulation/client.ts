import assert from "node:assert/strict";
import { Outbox } from "../../packages/sdk/core/outbox.ts";
import { isPassing } from "../../packages/sdk/core/retry.ts";
import { textOf } from "../../packages/wire/bytes.ts";
import type { Problem } from "../../packages/wire/errors.ts";
import { type Page, PageReader } from "../../packages/wire/page.ts";
import type {
  AppendCall,
  History,
  ReadCall,
  SeenRecord,
  Stream,
  SubscriptionCall,
  TrimCall,
} from "../checkers/history.ts";
import * as front from "./front.ts";
import { Link, NO_GATEWAY } from "./link.ts";
import type { Machine } from "./machine.ts";
import type { World } from "./world.ts";

/** Placed by key, so that only records with the same key keep their order. */
export const KEYED_BOOK = "keyed";
const PAUSE_MS = 30;
const WAIT_MS = 150;

export interface AppendWish {
  records: { book: string; tags?: string[]; key?: string | undefined }[];
  unless?: Stream[];
  isIdempotent?: boolean;
}

/** A user of the log: the SDK's outbox, and reads. It notes in the history all that it asks and is told. */
export class Client {
  readonly name: string;
  readonly link: Link;
  /** The highest seq or position that it has been told. */
  position = 0;
  /** How many of its calls have no answer yet. */
  unanswered = 0;
  private readonly world: World;
  private readonly history: History;
  private readonly outbox: Outbox;
  private wakeAtMs = Infinity;
  private wasCutOff = false;
  private values = 0;

  constructor(world: World, history: History, name: string, retryMs: number, gateways?: Machine[]) {
    this.world = world;
    this.history = history;
    this.name = name;
    this.link = new Link(world, gateways);
    this.outbox = new Outbox("tenant", retryMs, {
      now: () => world.clock.nowMs,
      randomBytes: (count) => Uint8Array.from({ length: count }, () => world.random.integer(0, 255)),
      weigh: () => {},
      askPlacements: (books, reply) => this.callForOutbox(front.placements(books), reply),
      send: (request, reply) => {
        const isConnected = this.link.connect();
        if (isConnected) this.callForOutbox(front.append(request), reply);
        else this.wasCutOff = true;
        return isConnected;
      },
    });
  }

  append({ records: wished, unless = [], isIdempotent = false }: AppendWish, done?: () => void) {
    const records = wished.map((record) => ({ tags: [], ...record, value: `${this.name}-${++this.values}` }));
    const orders = records.map(({ book, key }) => `${this.name}/${book}/${book === KEYED_BOOK ? key : ""}`);
    const call: AppendCall = { startedMs: this.begin("append", { records, unless }), orders, records, unless };
    const tell = (outcome: NonNullable<AppendCall["outcome"]>) => {
      assert(call.outcome === undefined, "outcomes: a caller is told twice");
      const event = `append ${typeof outcome === "number" ? "acknowledged" : outcome}`;
      Object.assign(call, { outcome, endedMs: this.end(event, { value: records[0]!.value, outcome }) });
      if (typeof outcome === "number") this.position = Math.max(this.position, outcome + records.length - 1);
      // The outbox must not be called back from here.
      if (done) this.world.clock.after(0.01, done);
    };
    this.history.appends.push(call);
    const encoded = records.map(({ value, ...labels }) => ({ ...labels, data: JSON.stringify(value) }));
    this.outbox.append(
      { records: encoded, unless, shard: undefined, idempotencyKey: isIdempotent ? records[0]!.value : undefined },
      { records: records.length, resolve: ({ first }) => tell(first), reject: ({ code }) => tell(code) },
    );
    this.wakeAt(this.world.clock.nowMs);
    return call;
  }

  read(request: Stream & { position?: number | undefined; limit?: number }, done?: (call: ReadCall) => void) {
    const call: ReadCall = { ...request, startedMs: this.begin("read", request) };
    this.history.reads.push(call);
    this.link.call(front.read({ ...request, tags: tagsOf(request) }), (page) => {
      if ("code" in page) this.expectHarmless(page);
      else call.page = { ...page, records: this.open(page) };
      call.endedMs = this.end("code" in page ? `read ${page.code}` : "read answered", call.page);
      done?.(call);
    });
    return call;
  }

  /** Follows a stream until `endedMs` is set on the call that it returns, as a trim past its cursor does. */
  subscribe(stream: Stream) {
    const { clock } = this.world;
    const call: SubscriptionCall = { ...stream, startedMs: clock.nowMs, records: [], cursor: stream.after };
    const request = { book: stream.book, tags: tagsOf(stream), limit: 5, waitMs: WAIT_MS };
    const next = () =>
      this.link.call(front.read({ ...request, after: call.cursor, position: call.cursor }), (page) => {
        if (call.endedMs !== undefined) return;
        if ("code" in page) {
          this.expectHarmless(page);
          if (page.code === "trimmed") call.endedMs = clock.nowMs;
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
    this.link.call(front.command({ type: "trim", book, through }), (effect) => {
      call.floor = "code" in effect ? undefined : effect.floor;
      call.endedMs = this.end("trim answered", { floor: call.floor });
    });
  }

  /** Repeats a request that does no harm when repeated, until it succeeds. Runs the clock meanwhile. */
  insist<Answer extends object>(what: string, request: front.Request<Answer>) {
    let result: Answer | undefined;
    const attempt = () =>
      this.link.call(request, (answer) => {
        if ("code" in answer) this.world.clock.after(PAUSE_MS, attempt);
        else result = answer;
      });
    attempt();
    this.world.until(what, () => result);
    return result!;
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

  /** No fault that the copies tolerate may show as damage, a missing book or a cursor from the future. */
  private expectHarmless(problem: Problem) {
    assert(
      isPassing(problem) || problem.code === "trimmed",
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

  private callForOutbox<Answer extends object>(
    request: front.Request<Answer>,
    reply: (answer: Answer | Problem) => void,
  ) {
    this.link.call(request, (answer) => {
      if ("outcome" in answer) this.world.trace.tally(`verdict: ${String(answer.outcome)}`);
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
