import { handled } from "../../../../primitives/abort.ts";
import { hasCode } from "../../../internal.ts";
import type { Visit, VisitState } from "../../pool/visit.ts";
import type { QueueBook } from "../core/queue-book.ts";
import type { QueueSettings } from "../core/records.ts";
import { ActionWriter } from "./action-writer.ts";
import { Backlog, VISIT_PAGE_RECORDS } from "./backlog.ts";
import { QueueCompactor } from "./compactor.ts";
import { EntryLog } from "./entry-log.ts";
import { MessageBodies } from "./message-bodies.ts";
import { Popper } from "./popper.ts";

/** The parts that a handle needs for all but pushing. While idle, it has no timer or subscription. */
export class QueueEngine implements VisitState {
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

  /** `onMade` gets the engine before it loads its state. */
  static async start(queueBook: QueueBook, onMade?: (engine: QueueEngine) => void): Promise<QueueEngine> {
    const { book, visit } = queueBook;
    // Most tenants' queues fit in one page, which then stands in for all the reads of a start.
    const first = visit && handled(book.page({ limit: VISIT_PAGE_RECORDS, onTrimmed: "skip", linearizable: true }));
    const engine = new QueueEngine(queueBook, await queueBook.open());
    onMade?.(engine);
    try {
      const page = await first;
      if (page !== undefined && !page.more && engine.log.loadFrom(page)) engine.backlog.takeIn(page);
      else await engine.log.load();
    } catch (error) {
      throw queueBook.explained(error);
    }
    if (visit) visit.state = engine;
    return engine;
  }

  get isRunning(): boolean {
    return !this.lifetime.signal.aborted;
  }

  isIdle(): boolean {
    return this.log.state.inFlight === 0 && !this.backlog.mayHaveReady;
  }

  /** While every pop is served, nothing reads the new pushes, so a wake-up that is unread counts. */
  hasBacklog(): boolean {
    return this.backlog.mayHaveReady || (!this.popper.isServing && this.log.visit!.wokenAt > this.backlog.position);
  }

  dueAtMs(): number {
    return this.log.state.dueAtMs;
  }

  bytes(): number {
    return this.log.memoryBytes + this.bodies.bytes;
  }

  /** Halts if the queue was deleted while the engine was not following it. */
  async checkAlive(): Promise<void> {
    await this.log.failIfDeleted().catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
    });
  }

  /** Ends the pops, finishes the writes that are under way, and halts. */
  async stop(reason: Error): Promise<void> {
    await this.popper.endPops();
    await this.actions.drained();
    await this.compactor.finish();
    if (this.log.visit && this.isRunning) await this.report(this.log.visit).catch(() => {});
    this.halt(reason);
  }

  /** Rejects every call that is waiting. */
  halt(reason: unknown): void {
    this.lifetime.abort(reason);
    void this.compactor.stop();
  }

  /** It reads past all of this handle's own writes, so that they do not wake the tenant again. */
  private async report(visit: Visit): Promise<void> {
    const { backlog, log } = this;
    const through =
      backlog.knowsAllLanes && backlog.position >= log.state.position ? backlog.position : await backlog.refreshAll();
    visit.waitingAt = undefined;
    if (!this.backlog.mayHaveReady) visit.outcome = { through, dueAtMs: this.dueAtMs() };
  }
}
