import { checkFields, checkInteger } from "../../wire/checks.ts";
import { invalid, WeftlogError } from "../../wire/errors.ts";
import { onAbort } from "../../wire/waiting.ts";
import { checkDuration, delayMs, outlast, type Retry } from "../bookkeeping/backoff.ts";
import { BEATS_PER_LEASE } from "../bookkeeping/leases.ts";
import type { Abortable } from "../index.ts";
import { isObserved } from "../telemetry/instruments.ts";
import { processing, type Subject } from "../telemetry/operation.ts";
import { reasonOf } from "./actions.ts";
import type { Message } from "./message.ts";
import { checkSignal, type PopOptions } from "./options.ts";

export interface WorkOptions extends Abortable {
  /** The most handlers that run at once. 16 by default. */
  concurrency?: number | undefined;
  /** How soon others get the messages of a worker that died. A running handler's is extended. */
  visibilityMs?: number | undefined;
  /** The delay after a first failure, which doubles each time. 100 by default. */
  backoffMs?: number | undefined;
  /** The longest such delay. 10,000 by default. */
  maxBackoffMs?: number | undefined;
}

export interface Attempt {
  readonly id: number;
  readonly key: string | undefined;
  /** From 1. */
  readonly attempt: number;
  /** Aborted when the worker learns that the message is no longer its own. */
  readonly signal: AbortSignal;
}

/** Returning acknowledges the message, and throwing fails the attempt. */
export type WorkHandler<Data> = (data: Data, attempt: Attempt) => unknown;

export interface Worker {
  /** Resolves once it has closed. Rejects if it cannot go on, as when the queue is deleted. */
  readonly closed: Promise<void>;
  /** Takes no more messages, and waits for the running handlers and their acknowledgements. */
  close(): Promise<void>;
}

export interface Supply<Data> {
  subject: Subject;
  visibilityMs(): Promise<number>;
  pop(options: PopOptions): Promise<Message<Data> | undefined>;
}

class Running implements Attempt {
  readonly id: number;
  readonly key: string | undefined;
  readonly attempt: number;
  #controller: AbortController | undefined;

  constructor({ id, key, attempt }: Message<unknown>) {
    this.id = id;
    this.key = key;
    this.attempt = attempt;
  }

  /** Made on demand, since it costs more than all else about a message. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  lose(): void {
    const reason = new WeftlogError("condition_failed", `message ${this.id} outlived its visibility, and was taken`);
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

export class QueueWorker<Data> implements Worker {
  readonly closed: Promise<void>;
  private readonly supply: Supply<Data>;
  private readonly handler: WorkHandler<Data>;
  private readonly retry: Retry;
  private readonly stopping: AbortController = new AbortController();
  private readonly running: Map<Message<Data>, Running> = new Map();
  /** So that extensions do not pile up in an outage. */
  private readonly extending: Set<Message<Data>> = new Set();
  private failure: { error: unknown } | undefined;

  constructor(supply: Supply<Data>, handler: WorkHandler<Data>, options: WorkOptions) {
    if (typeof handler !== "function") throw invalid("handler", "must be a function");
    checkFields("options", options, ["concurrency", "visibilityMs", "backoffMs", "maxBackoffMs", "signal"]);
    const { backoffMs = 100, maxBackoffMs = Math.max(backoffMs, 10_000) } = options;
    checkInteger("concurrency", options.concurrency, 1);
    checkDuration("visibilityMs", options.visibilityMs, 1);
    checkDuration("backoffMs", backoffMs, 0);
    checkDuration("maxBackoffMs", maxBackoffMs, 0);
    checkSignal(options.signal);
    this.supply = supply;
    this.handler = handler;
    this.retry = { attempts: Infinity, backoffMs, maxBackoffMs };
    this.closed = this.run(options).finally(onAbort(options.signal, () => this.stopping.abort()));
  }

  close(): Promise<void> {
    this.stopping.abort();
    return this.closed.catch(() => {});
  }

  private async run({ concurrency = 16, visibilityMs }: WorkOptions): Promise<void> {
    const usualMs = await this.persist(() => this.supply.visibilityMs());
    if (usualMs !== undefined) {
      const ms = visibilityMs ?? usualMs;
      const beat = setInterval(() => this.extendAll(), ms / BEATS_PER_LEASE);
      await Promise.all(Array.from({ length: concurrency }, () => this.runLane(ms)));
      clearInterval(beat);
    }
    if (this.failure !== undefined) throw this.failure.error;
  }

  /** The next pop does not wait for the last ack, so that the two share a round trip. */
  private async runLane(visibilityMs: number): Promise<void> {
    const options = { waitMs: Infinity, visibilityMs, signal: this.stopping.signal };
    let settled: Promise<unknown> | undefined;
    for (;;) {
      const message = await this.persist(() => this.supply.pop(options));
      if (message === undefined) break;
      const settle = await this.handle(message);
      await settled;
      settled = settle().catch(() => this.persist(settle));
    }
    await settled;
  }

  private async handle(message: Message<Data>): Promise<() => Promise<boolean>> {
    const attempt = new Running(message);
    this.running.set(message, attempt);
    const { id: seq, traceparent } = message;
    const handle = (): unknown => this.handler(message.data, attempt);
    try {
      await (isObserved() ? processing(this.supply.subject, { seq, traceparent }, handle) : handle());
      return () => message.ack();
    } catch (error) {
      return () => message.nack({ delayMs: delayMs(this.retry, message.attempt), reason: reasonOf(error) });
    } finally {
      this.running.delete(message);
    }
  }

  private extendAll(): void {
    for (const [message, attempt] of this.running) {
      if (this.extending.has(message)) continue;
      this.extending.add(message);
      void message
        .extend()
        .then((isHeld) => (isHeld || !this.running.has(message) ? undefined : attempt.lose()))
        .catch(() => {})
        .finally(() => this.extending.delete(message));
    }
  }

  /** Outlasts outages. Gives `undefined` once the worker stops, which any other failure makes it do. */
  private persist<Value>(attempt: () => Promise<Value>): Promise<Value | undefined> {
    return outlast(this.stopping.signal, attempt).catch((error: unknown) => {
      if (!this.stopping.signal.aborted) this.failure = { error };
      this.stopping.abort();
      return undefined;
    });
  }
}
