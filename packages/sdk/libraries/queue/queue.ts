import { handled, unlessAborted } from "../../../primitives/abort.ts";
import { type Abortable, type Codec, type JsonText, type Tenant, WeftlogError } from "../../index.ts";
import { checkFields, checkInteger, hasCode, invalid, signalOf } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { CompactingWriter, warnCompactionFailed } from "../bookkeeping/compaction.ts";
import type { ScheduleOwner } from "../schedules/schedules.ts";
import {
  checkSignal,
  type DeadLetterOptions,
  type PopOptions,
  type PushOptions,
  type QueueOptions,
} from "./core/options.ts";
import { QueueBook, type QueueUse } from "./core/queue-book.ts";
import type { QueueAction, QueueSettings } from "./core/records.ts";
import { deadBatches, type DeadLetter, deadLettersOf, settledTime } from "./dead-letters.ts";
import { type ErrorData, errorDataOf, reasonText } from "./engine/action-writer.ts";
import { QueueEngine } from "./engine/engine.ts";
import { decodeBody } from "./engine/message-bodies.ts";
import { type ClaimedMessage, type Demand, ONE_MESSAGE } from "./engine/popper.ts";
import { type Depth, depthOf, descriptionOf, type QueueDescription } from "./inspect.ts";
import { type Message, messageOf } from "./message.ts";
import { type PreparedPush, Pusher } from "./pusher.ts";
import { ringAlarms } from "./ringing.ts";
import { type QueueSchedule, type QueueScheduleOptions, QueueSchedules } from "./schedules.ts";
import { popAlone, type QueueJob } from "./suspects.ts";
import { checkWork, QueueWorker, type Worker, type WorkHandler, type WorkOptions } from "./worker.ts";

export interface DeadLetterSelection extends Abortable {
  /** By default all the dead letters. */
  ids?: readonly number[] | undefined;
}

const FULL_ADVICE = "A queue makes room as its messages are acknowledged, and its dead letters discarded";
const POP_FIELDS = ["waitMs", "visibilityMs", "signal"];

/** A handle on a queue. Making the handle sends no request, and its first use creates the queue if need be. */
export class Queue<Data = unknown> {
  readonly tenant: Tenant;
  readonly name: string;
  protected readonly queueBook: QueueBook;
  private readonly codec: Codec<Data> | undefined;
  protected readonly pusher: Pusher<Data>;
  private readonly ownSchedules: QueueSchedules<Data>;
  /** Whose schedules the alarms stand for: the queue's own, or for a function's queue, its app's. */
  private readonly alarmOwner: ScheduleOwner<unknown>;
  private readonly workers: Set<Worker> = new Set();
  private engine: QueueEngine | undefined;
  /** The last engine that was made, which may still be loading its state. */
  protected newest: QueueEngine | undefined;
  private starting: Promise<QueueEngine> | undefined;
  private readonly closeBegun: AbortController = new AbortController();
  private closing: Promise<void> | undefined;
  /** Set late in `close`. Until then, handlers that are still running may push and settle. */
  private isClosed: boolean = false;
  /** Counts calls and workers under way. At 0 the client has no reference to the handle, so it can be collected. */
  private uses: number = 0;
  private unhook: (() => void) | undefined;

  constructor(
    tenant: Tenant,
    name: string,
    options: QueueOptions<Data>,
    use?: QueueUse,
    alarmOwner?: ScheduleOwner<unknown>,
  ) {
    this.tenant = tenant;
    this.name = name;
    this.queueBook = new QueueBook(tenant, name, options, use);
    this.codec = options.codec;
    this.pusher = new Pusher(this.queueBook, options.codec, new CompactingWriter(() => this.reclaim(), FULL_ADVICE));
    this.ownSchedules = new QueueSchedules(this.queueBook, this.pusher, options.codec);
    this.alarmOwner = alarmOwner ?? this.ownSchedules;
  }

  /** Resolves once the message is durable. Pushes of one handle keep the order of their calls. */
  push(data: Data | JsonText, options: PushOptions = {}): Promise<{ id: number }> {
    return this.isClosed ? Promise.reject(this.closedError()) : this.pusher.push(data, options);
  }

  /** A push as a record, to go in a tenant's `append` with others. Nothing is pushed until that is accepted. */
  prepare(data: Data | JsonText, options: PushOptions = {}): Promise<PreparedPush> {
    return this.isClosed ? Promise.reject(this.closedError()) : this.pusher.prepare(data, options);
  }

  /** The next message, or `undefined` if none came in time or the handle closed meanwhile. */
  async pop(options: PopOptions = {}): Promise<Message<Data> | undefined> {
    checkFields("options", options, POP_FIELDS);
    if (options.waitMs !== Infinity) checkDuration("waitMs", options.waitMs, 0);
    checkDuration("visibilityMs", options.visibilityMs, 1);
    checkSignal(options.signal);
    const endsAtMs = performance.now() + (options.waitMs ?? 0);
    return this.inUse(async () => {
      for (let asked = options; ; asked = { ...options, waitMs: Math.max(endsAtMs - performance.now(), 0) }) {
        const [job] = await this.take(asked);
        if (job === undefined || job.crashes === 0) return job?.message;
        const message = await popAlone(job, [this.closeBegun.signal, this.tenant.closing]);
        if (message !== undefined) return message;
      }
    });
  }

  /** Runs the handler on messages until the worker, this handle or the client is closed. */
  work(handler: WorkHandler<Data>, options: WorkOptions = {}): Worker {
    if (this.closing !== undefined) throw this.closedError();
    const { queueBook, tenant } = this;
    tenant.closing.throwIfAborted();
    checkWork(handler, options, queueBook.visit !== undefined);
    // A visit's engine opens the book and reads it at once.
    const settings = async (): Promise<QueueSettings> =>
      queueBook.visit ? (await this.started(undefined)).log.settings : queueBook.open();
    const take = (asked: PopOptions, demand: Demand): Promise<QueueJob<Data>[]> => this.take(asked, demand);
    const source = { subject: queueBook.subject, closing: tenant.closing, visit: queueBook.visit, settings, take };
    const worker = new QueueWorker(source, handler, options);
    this.workers.add(worker);
    const closed = this.inUse(() => worker.closed).finally(() => this.workers.delete(worker));
    return { closed, close: () => worker.close() };
  }

  /** Pushes a message at each time of a cron pattern. It replaces the schedule of that name, unless that is the same. */
  schedule(name: string, options: QueueScheduleOptions<Data>): Promise<QueueSchedule<Data> & { created: boolean }> {
    return this.isClosed ? Promise.reject(this.closedError()) : this.ownSchedules.set(name, options);
  }

  /** Removes a schedule, and resolves with whether there was one. Messages that it has pushed stay. */
  unschedule(name: string, options: Abortable = {}): Promise<boolean> {
    return this.isClosed ? Promise.reject(this.closedError()) : this.ownSchedules.all.remove(name, options);
  }

  /** By name. */
  schedules(options: Abortable = {}): Promise<QueueSchedule<Data>[]> {
    return this.ownSchedules.all.list(options);
  }

  async depth(options: Abortable = {}): Promise<Depth> {
    return this.using(signalOf(options), (engine) => depthOf(engine, options.signal));
  }

  /** The depth, the age of the oldest message, and the settings. It writes nothing, so the scope `read` suffices. */
  async describe(options: Abortable = {}): Promise<QueueDescription> {
    return this.using(signalOf(options), (engine) => descriptionOf(engine, this.name, options.signal));
  }

  /** By rising id. */
  async *deadLetters(options: DeadLetterOptions = {}): AsyncGenerator<DeadLetter<Data>, void> {
    checkFields("options", options, ["after", "limit", "signal"]);
    const { after, limit, signal } = options;
    checkInteger("after", after, 0);
    checkInteger("limit", limit, 1);
    const letters = await this.using(signal, async (engine) => deadLettersOf(engine, { after, limit }, this.codec));
    for (;;) {
      const { done, value } = await this.inUse(() => unlessAborted(signal, () => letters.next().catch(this.rethrow)));
      if (done) return;
      yield value;
    }
  }

  /** Makes dead letters ready again, with all their attempts. Resolves with how many there were. */
  redrive(options: DeadLetterSelection = {}): Promise<number> {
    return this.actOnDead("redrive", options);
  }

  /** Removes dead letters for good. Resolves with how many there were. */
  discard(options: DeadLetterSelection = {}): Promise<number> {
    return this.actOnDead("discard", options);
  }

  /** Trims finished messages now. Consumers do this by themselves, and so does a `push` that a quota refuses. */
  async compact(options: Abortable = {}): Promise<void> {
    return this.using(signalOf(options), ({ compactor }) => compactor.compactNow());
  }

  /** Closes the handle's workers, ends its pops and finishes its writes. The client's `close` does this too. */
  close(): Promise<void> {
    return (this.closing ??= this.shutDown());
  }

  /** Removes the queue with all its messages. A later push or pop makes it anew. */
  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    await this.pusher.handedOver();
    try {
      await this.queueBook.book.delete(options);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    } finally {
      this.queueBook.forget();
    }
    this.engine?.halt(this.queueBook.deletedError());
  }

  private async shutDown(): Promise<void> {
    this.closeBegun.abort();
    await Promise.all([...[...this.workers].map((worker) => worker.close()), this.engine?.popper.endPops()]);
    this.isClosed = true;
    await Promise.allSettled([this.pusher.handedOver(), this.starting]);
    await this.engine?.stop(this.closedError());
  }

  /** A worker gives its `demand`, and a pop none. */
  private async take(options: PopOptions, demand?: Demand): Promise<QueueJob<Data>[]> {
    const { waitMs = 0, signal } = options;
    const engine = this.followingEngine ?? (await this.started(signal));
    const { visibilityMs = engine.log.settings.visibilityMs } = options;
    const terms = { visibilityMs, isWorker: demand !== undefined };
    const jobs: QueueJob<Data>[] = [];
    while (this.closing === undefined && jobs.length === 0) {
      const deliveries = await engine.popper.pop(waitMs, terms, demand ?? ONE_MESSAGE, signal).catch(this.rethrow);
      if (deliveries.length === 0) break;
      const burials: Promise<boolean>[] = [];
      for (const delivery of deliveries) {
        const job = this.jobOf(delivery);
        const decoded = job.crashes > 0 || this.decode(delivery, job.message);
        if (decoded === true) jobs.push(job);
        else burials.push(handled(decoded));
      }
      if (jobs.length === 0) await Promise.all(burials);
    }
    return jobs;
  }

  private jobOf(delivery: ClaimedMessage): QueueJob<Data> {
    const { id, claim, crashes, isLast, visibilityMs } = delivery;
    const message = messageOf(delivery, undefined as Data, this.send);
    return {
      message,
      visibilityMs,
      crashes,
      isLast,
      start: async () => (await this.send(["start", id, claim])) && this.decode(delivery, message),
      postpone: (delayMs) => this.send(["release", id, claim, delayMs]),
    };
  }

  /** Sets the message's data. If the codec refuses it, the message becomes a dead letter and this gives false. */
  private decode({ id, claim, body }: ClaimedMessage, message: { data: Data }): true | Promise<false> {
    try {
      message.data = decodeBody(body.data, this.codec);
      return true;
    } catch (error) {
      return this.send(["bury", id, claim, reasonText(error)], errorDataOf(error)).then(() => false);
    }
  }

  private reclaim(): Promise<boolean> {
    return this.using(undefined, ({ compactor }) => compactor.reclaim()).catch((error: unknown) => {
      if (!this.isClosed) warnCompactionFailed(this.tenant, this.queueBook.title, error);
      return false;
    });
  }

  private async actOnDead(verb: "redrive" | "discard", options: DeadLetterSelection): Promise<number> {
    checkFields("options", options, ["ids", "signal"]);
    const { ids, signal } = options;
    if (ids !== undefined && !Array.isArray(ids)) throw invalid("ids", "must be an array of messages' ids");
    for (const id of ids ?? []) checkInteger("ids", id ?? NaN, 1);
    return this.using(signal, async (engine) => {
      const timeMs = await settledTime(engine);
      const named = [...new Set(ids)].flatMap((id) => engine.log.state.slots.get(id) ?? []).sort((a, b) => a.id - b.id);
      let count = 0;
      for (const slots of ids === undefined ? deadBatches(engine, 0, Infinity, timeMs) : [named]) {
        signal?.throwIfAborted();
        const sent = slots.filter(({ phase }) => phase === "dead").map(({ id }) => engine.actions.send([verb, id]));
        count += (await Promise.all(sent)).filter(Boolean).length;
      }
      return count;
    });
  }

  private readonly send = (action: QueueAction, error?: ErrorData): Promise<boolean> => {
    const { engine } = this;
    if (!engine?.isRunning || this.isClosed) return this.using(undefined, ({ actions }) => actions.send(action, error));
    return this.inUse(() => engine.actions.send(action, error).catch(this.rethrow));
  };

  private readonly rethrow = (error: unknown): never => {
    throw this.queueBook.explained(error);
  };

  /** The engine, if it needs no `checkAlive`: a subscriber would have seen a deletion, and a visit is short. */
  private get followingEngine(): QueueEngine | undefined {
    const { engine } = this;
    return engine?.isRunning && (engine.log.isFollowing || engine.log.visit) && !this.isClosed ? engine : undefined;
  }

  protected using<Value>(
    signal: AbortSignal | undefined,
    use: (engine: QueueEngine) => Promise<Value>,
  ): Promise<Value> {
    return this.withEngine(signal, (engine) => unlessAborted(signal, () => use(engine)));
  }

  /** The signal ends only the wait for the engine. */
  protected withEngine<Value>(
    signal: AbortSignal | undefined,
    use: (engine: QueueEngine) => Promise<Value>,
  ): Promise<Value> {
    return this.inUse(async () => use(await this.started(signal)).catch(this.rethrow));
  }

  private async started(signal: AbortSignal | undefined): Promise<QueueEngine> {
    checkSignal(signal);
    if (this.isClosed) throw this.closedError();
    const start = async (): Promise<QueueEngine> => {
      if (this.engine?.isRunning) await this.engine.checkAlive();
      if (this.engine?.isRunning) return this.engine;
      this.engine = undefined;
      const engine = await QueueEngine.start(this.queueBook, (made) => (this.newest = made));
      engine.popper.onAlarms = () => ringAlarms(engine, this.queueBook, this.alarmOwner);
      return (this.engine = engine);
    };
    const starting = (): Promise<QueueEngine> => (this.starting ??= start().finally(() => (this.starting = undefined)));
    return this.followingEngine ?? unlessAborted(signal, starting);
  }

  /** While `work` runs, closing the client also closes this handle, and so waits for it. */
  private async inUse<Value>(work: () => Promise<Value>): Promise<Value> {
    if (this.uses === 0 && !this.isClosed) this.unhook = this.tenant.beforeClose(() => this.close());
    this.uses++;
    try {
      return await work();
    } finally {
      if (--this.uses === 0) this.unhook?.();
    }
  }

  protected closedError(): WeftlogError {
    return new WeftlogError("invalid", `this handle on ${this.queueBook.title} is closed; make another with queue()`);
  }
}
