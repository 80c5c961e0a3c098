import type { Fetched } from "../../../packages/log/fetcher.ts";
import type { LeaderRequest } from "../../../packages/log/messages.ts";
import type { Trimmed } from "../../../packages/log/ports.ts";
import { until } from "../../../packages/log/runtime/running.ts";
import type { LogState } from "../../../packages/log/state.ts";
import { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import type { BookRow, Catalog } from "../../../packages/vlog/index/catalog.ts";
import type { Command, Effect } from "../../../packages/vlog/index/commands.ts";
import { commandPart } from "../../../packages/vlog/index/frame-header.ts";
import type { Decision } from "../../../packages/vlog/index/log-index.ts";
import { streamKey } from "../../../packages/vlog/index/store/keys.ts";
import type { Query } from "../../../packages/vlog/read/page-read.ts";
import type { VirtualLogs } from "../../../packages/vlog/virtual-logs.ts";
import type { Frame } from "../../../packages/vlog/write/shard-writer.ts";
import type { Count } from "../../../packages/wire/calls.ts";
import { type Problem, problemOf, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AuxStore } from "../auxiliary/store.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { Accounts } from "../quota/accounts.ts";

const FINISH_MS = 15_000;
export const ABANDONED: Problem = { code: "unavailable", message: "the request was ended before its work was done" };
const STOPPING: Problem = { code: "unavailable", message: "the server is stopping" };

/** Promises over the callbacks of one log's `VirtualLogs`. */
export class OpenLog {
  readonly name: string;
  readonly role: VirtualLogs;
  readonly accounts: Accounts;
  /** Only while the log serves. */
  readonly aux: () => AuxStore;
  /** The gateway's, shared by all its logs. */
  readonly scheduler: Scheduler;
  /** By tenant. */
  readonly largeDeletions: KeyedQueue = new KeyedQueue();
  /** By what is removed: see `removing`. */
  readonly removals: KeyedQueue = new KeyedQueue();
  /** By tenant, the frames whose records are being checked in slices. */
  readonly largeFrames: KeyedQueue = new KeyedQueue();
  /** The way to fail each call that waits on the role, which answers nothing once its driver has stopped. */
  private readonly waiting: Set<() => void> = new Set();
  /** Why it takes no more requests. */
  private closed: Problem | undefined;

  constructor(name: string, role: VirtualLogs, accounts: Accounts, scheduler: Scheduler, aux: () => AuxStore) {
    this.accounts = accounts;
    this.aux = aux;
    this.scheduler = scheduler;
    this.name = name;
    this.role = role;
  }

  get catalog(): Catalog {
    return this.role.index.catalog;
  }

  get state(): LogState {
    return this.role.state;
  }

  get position(): number {
    return this.role.index.position;
  }

  get isServing(): boolean {
    return this.closed === undefined && this.role.whyNotServing() === undefined;
  }

  /** Throws unless the log can serve now. */
  requireServing(): void {
    if (this.closed) throw WeftlogError.from(this.closed);
    const reason = this.role.whyNotServing();
    if (reason !== undefined) throw new WeftlogError("unavailable", `${reason}; try again`);
  }

  /** With no position, waits for every append that was answered before this call. */
  reach(position?: number): Promise<void> {
    return this.ask((settle) => this.role.reach(position, (problem) => settle(problem, undefined)));
  }

  /** What `find` gives, after catching up if it gave nothing at first. */
  async find<Found>(find: () => Found | undefined): Promise<Found | undefined> {
    return find() ?? this.reach().then(find);
  }

  /** `nextTurn` paces the steps after the first, and fails the read if it rejects. */
  read(query: Query, nextTurn?: () => Promise<void>): Promise<Page> {
    return this.ask((settle) =>
      this.role.read(paced(query, nextTurn, settle), (page) =>
        "code" in page ? settle(page) : settle(undefined, page),
      ),
    );
  }

  count(query: Query, nextTurn: () => Promise<void>): Promise<Count> {
    return this.ask((settle) =>
      this.role.count(paced(query, nextTurn, settle), (count) =>
        "code" in count ? settle(count) : settle(undefined, count),
      ),
    );
  }

  /** Waits until the tenant's stored bytes, and if asked its tags, know of every trim. Resolves with the tags, or 0. */
  recount(tenant: number, withTags: boolean): Promise<number> {
    const { trimmedBytes, tagCounts } = this.role.index;
    return this.ask((settle) =>
      trimmedBytes.settle(tenant, () => {
        if (withTags) tagCounts.recount(tenant, (tags) => settle(undefined, tags));
        else settle(undefined, 0);
      }),
    );
  }

  readEntries(from: number): Promise<Uint8Array[] | Trimmed | undefined> {
    return this.ask((settle) => this.role.metalog.read(from, (found) => settle(undefined, found)));
  }

  fetchBatches(segment: number, from: number, to: number): Promise<Fetched> {
    return this.ask((settle) =>
      this.role.fetcher.fetch(segment, { kind: "batches", from, to }, (found) => settle(undefined, found)),
    );
  }

  petition(petition: LeaderRequest): Promise<unknown> {
    const silence: Problem = { code: "outcome_unknown", message: `no orderer of log "${this.name}" answered` };
    return this.ask((settle) => {
      this.role.leaderClient.ask(petition, (ruling) => settle(ruling ? ruling.problem : silence, ruling?.result));
    });
  }

  submit(frame: Frame): Promise<Decision> {
    if (this.closed) return Promise.resolve({ problem: this.closed });
    return new Promise((resolve) => this.role.submit(frame, resolve));
  }

  /** Unless it `needsRoom`, it may use the reserve of a full disk. */
  async command(tenant: number, command: Command, needsRoom: boolean = false): Promise<Effect> {
    const decision = await this.submit({ tenant, ...commandPart(tenant, command), needsRoom });
    const effect = "effect" in decision ? decision.effect : (decision as Effect);
    if (effect.problem !== undefined) throw WeftlogError.from(effect.problem);
    return effect;
  }

  /** The last seq of a book, or of a tag (a byte text) in it, that no trim of the book has passed; or 0. */
  lastSeq(tenant: number, book: BookRow, tag?: string): number {
    const { lastRecords: ends, postings } = this.role.index;
    const end = tag === undefined ? undefined : ends.get(streamKey(tenant, book.id), tag);
    if (end !== undefined) return end.seq > book.floor ? end.seq : 0;
    return postings.last(streamKey(tenant, book.id, tag), book.floor);
  }

  /** Takes no more, lets frames in flight finish and writes the index out, for as long as `isOrderly`; then closes. */
  async finish(isOrderly: () => boolean): Promise<void> {
    const deadlineMs = performance.now() + FINISH_MS;
    const isOver = (): boolean => !isOrderly() || performance.now() > deadlineMs;
    this.closed ??= STOPPING;
    await until(() => isOver() || this.role.isIdle);
    this.close();
    await until(() => isOver() || !this.role.flush());
  }

  /** Fails all that waits, and all that comes later. */
  close(reason?: string): void {
    this.closed ??= reason === undefined ? STOPPING : { code: "unavailable", message: `${reason}; try again` };
    this.role.abandon();
    this.accounts.fail(this.closed);
    this.role.watchers.wakeAll();
    for (const fail of this.waiting) fail();
  }

  private ask<Value>(start: (settle: (problem: Problem | undefined, value?: Value) => void) => void): Promise<Value> {
    return new Promise((resolve, reject) => {
      const settle = (problem: Problem | undefined, value?: Value): void => {
        this.waiting.delete(fail);
        if (problem === undefined) resolve(value as Value);
        else reject(WeftlogError.from(problem));
      };
      const fail = (): void => settle(this.closed);
      if (this.closed) return fail();
      this.waiting.add(fail);
      start(settle);
    });
  }
}

function paced(query: Query, nextTurn: (() => Promise<void>) | undefined, fail: (problem: Problem) => void): Query {
  if (nextTurn === undefined) return query;
  return { ...query, inTurn: (step) => void nextTurn().then(step, (error: unknown) => fail(problemOf(error))) };
}
