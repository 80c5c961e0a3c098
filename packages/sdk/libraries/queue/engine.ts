import { hasCode } from "../../internal.ts";
import { ActionWriter } from "./action-writer.ts";
import { Backlog } from "./backlog.ts";
import { QueueCompactor } from "./compactor.ts";
import { EntryLog } from "./entry-log.ts";
import { MessageBodies } from "./message-bodies.ts";
import { Popper } from "./popper.ts";
import type { QueueBook } from "./queue-book.ts";
import type { QueueSettings } from "./records.ts";

/** The parts that a handle needs for all but pushing. While idle, it has no timer or subscription. */
export class QueueEngine {
  readonly log: EntryLog;
  readonly bodies: MessageBodies;
  readonly backlog: Backlog;
  readonly actions: ActionWriter;
  readonly popper: Popper;
  readonly compactor: QueueCompactor;
  private readonly lifetime: AbortController = new AbortController();

  private constructor(queueBook: QueueBook, settings: QueueSettings) {
    this.log = new EntryLog(queueBook, settings, this.lifetime.signal);
    this.bodies = new MessageBodies(this.log);
    this.backlog = new Backlog(this.log, this.bodies);
    this.actions = new ActionWriter(this.log);
    this.popper = new Popper(this.log, this.backlog, this.bodies, this.actions);
    this.compactor = new QueueCompactor(this.log, this.backlog, this.bodies);
    this.log.onWritten = () => this.compactor.consider();
    this.log.onFailure = (error) => this.halt(queueBook.explained(error));
    this.log.onOrphans = (claimed) => claimed.forEach(({ id, claim }) => this.actions.release(id, claim));
  }

  static async start(queueBook: QueueBook): Promise<QueueEngine> {
    const engine = new QueueEngine(queueBook, await queueBook.open());
    await engine.log.load().catch((error: unknown) => Promise.reject(queueBook.explained(error)));
    return engine;
  }

  get isRunning(): boolean {
    return !this.lifetime.signal.aborted;
  }

  /** Halts if the queue was deleted while the engine was not following it. */
  async checkAlive(): Promise<void> {
    await this.log.checkSame().catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
      this.log.onFailure(error);
    });
  }

  /** Ends the pops, finishes the writes that are under way, and halts. */
  async stop(reason: Error): Promise<void> {
    await this.popper.endPops();
    await this.actions.drained();
    await this.compactor.finish();
    this.halt(reason);
  }

  /** Rejects every call that is waiting. */
  halt(reason: unknown): void {
    this.lifetime.abort(reason);
    void this.compactor.stop();
  }
}
